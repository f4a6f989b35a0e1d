//! Reads of one task: its log, snapshots and notes.

use rusqlite::{Connection, OptionalExtension, params, types::ValueRef};

use super::{
    pieces::{Staged, whole},
    tasks::{self, Stored},
};
use crate::{LogQuery, Notes, Page, Reading, Result, Snapshot};

const SEQ_BITS: u32 = 28;
const MAX_SEQ: u64 = (1 << SEQ_BITS) - 1;

/// The key in `log` of the page that ends with event `seq`.
pub(super) fn position(task: i64, seq: u64) -> i64 {
    (task << SEQ_BITS) | seq.min(MAX_SEQ) as i64
}

pub(super) fn read(db: &Connection, id: &str, query: &LogQuery) -> Result<Option<Reading>> {
    let is_wanted =
        |task: &Stored| query.owner.as_ref().is_none_or(|owner| *owner == task.record.scope.owner);
    let Some(Stored { key, record, .. }) = tasks::find(db, id)?.filter(is_wanted) else {
        return Ok(None);
    };
    let upto = query.upto.min(record.seq);
    let snapshot = match query.after {
        Some(_) => None,
        None => db
            .prepare_cached(
                "SELECT seq, body FROM snapshots WHERE task = ?1 AND chunks = ?2 AND seq <= ?3",
            )?
            .query_and_then(params![key, query.chunks, upto as i64], |row| {
                Result::Ok(Snapshot {
                    seq: row.get::<_, i64>(0)? as u64,
                    body: whole(db, row.get_ref(1)?)?,
                })
            })?
            .next()
            .transpose()?,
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
        let events = row.get_ref(2)?;
        if events != ValueRef::Null {
            let body = whole(db, events)?;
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
    staged: &Staged,
) -> Result<()> {
    let seq = snapshot.seq as i64;
    let wanted: Option<i64> = db
        .prepare_cached(
            "SELECT key FROM tasks WHERE id = ?1
             AND NOT EXISTS (SELECT 1 FROM snapshots WHERE task = key AND chunks = ?2 AND seq >= ?3)",
        )?
        .query_row(params![id, chunks, seq], |row| row.get(0))
        .optional()?;
    if let Some(key) = wanted {
        db.prepare_cached(
            "INSERT INTO snapshots VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET seq = ?3, body = ?4",
        )?
        .execute(params![key, chunks, seq, staged.adopt(db, &snapshot.body)?])?;
    }
    Ok(())
}

pub(super) fn notes(db: &Connection, id: &str) -> Result<Notes> {
    db.prepare_cached(
        "SELECT name, value FROM notes WHERE task = (SELECT key FROM tasks WHERE id = ?1)",
    )?
    .query_and_then([id], |row| Ok((row.get(0)?, whole(db, row.get_ref(1)?)?)))?
    .collect()
}

pub(super) fn probe(db: &Connection, ids: &[String]) -> Result<Vec<(String, u64, i64)>> {
    let found = ids.iter().filter_map(|id| tasks::find(db, id).transpose());
    found.map(|task| task.map(|task| (task.record.id, task.record.seq, task.fence.epoch))).collect()
}
