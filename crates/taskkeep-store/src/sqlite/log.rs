//! Reads of one task: its log, snapshots and notes.

use rusqlite::{Connection, OptionalExtension, params};

use super::tasks::{self, Stored};
use crate::{LogQuery, Notes, Page, Reading, Result, Snapshot};

const SEQ_BITS: u32 = 28;
const MAX_SEQ: u64 = (1 << SEQ_BITS) - 1;

/// The key in `log` of the page that ends with event `seq`.
pub(super) fn position(task: i64, seq: u64) -> i64 {
    (task << SEQ_BITS) | seq.min(MAX_SEQ) as i64
}

pub(super) fn read(db: &Connection, id: &str, query: LogQuery) -> Result<Option<Reading>> {
    let Some(Stored { key, record, .. }) = tasks::find(db, id)? else {
        return Ok(None);
    };
    let upto = query.upto.min(record.seq);
    let snapshot = match query.after {
        Some(_) => None,
        None => db
            .prepare_cached(
                "SELECT seq, body FROM snapshots WHERE task = ?1 AND chunks = ?2 AND seq <= ?3",
            )?
            .query_row(params![key, query.chunks, upto as i64], |row| {
                Ok(Snapshot { seq: row.get::<_, i64>(0)? as u64, body: row.get(1)? })
            })
            .optional()?,
    };
    let mut seen = query.after.or(snapshot.as_ref().map(|snapshot| snapshot.seq)).unwrap_or(0);
    let mut select = db.prepare_cached(
        "SELECT at, only_chunks, CASE WHEN ?3 OR NOT only_chunks THEN events END
         FROM log WHERE at > ?1 AND at <= ?2 ORDER BY at",
    )?;
    let mut rows =
        select.query(params![position(key, seen), position(key, MAX_SEQ), query.chunks])?;
    let (mut pages, mut bytes) = (Vec::new(), 0);
    while seen < upto && bytes < LogQuery::BUDGET {
        let Some(row) = rows.next()? else {
            return Err(crate::StoreError::Damaged(format!(
                "the log of task {id} stops at event {seen}"
            )));
        };
        seen = row.get::<_, i64>(0)? as u64 & MAX_SEQ;
        if let Some(body) = row.get::<_, Option<Vec<u8>>>(2)? {
            bytes += body.len();
            pages.push(Page { last: seen, only_chunks: row.get(1)?, body });
        }
    }
    Ok(Some(Reading { record, snapshot, pages, more: seen < upto }))
}

pub(super) fn save_snapshot(
    db: &Connection,
    id: &str,
    chunks: bool,
    snapshot: &Snapshot,
) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO snapshots SELECT key, ?2, ?3, ?4 FROM tasks WHERE id = ?1
         ON CONFLICT DO UPDATE SET seq = ?3, body = ?4 WHERE seq < ?3",
    )?
    .execute(params![id, chunks, snapshot.seq as i64, snapshot.body])?;
    Ok(())
}

pub(super) fn notes(db: &Connection, id: &str) -> Result<Notes> {
    db.prepare_cached(
        "SELECT name, value FROM notes WHERE task = (SELECT key FROM tasks WHERE id = ?1)",
    )?
    .query_and_then([id], |row| Ok(row.try_into()?))?
    .collect()
}

pub(super) fn probe(db: &Connection, ids: &[String]) -> Result<Vec<(String, u64, i64)>> {
    let found = ids.iter().filter_map(|id| tasks::find(db, id).transpose());
    found.map(|task| task.map(|task| (task.record.id, task.record.seq, task.fence.epoch))).collect()
}
