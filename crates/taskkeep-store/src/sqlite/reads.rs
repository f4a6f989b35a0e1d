//! Reads of what one task holds.

use std::collections::BTreeMap;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, params};
use taskkeep_core::blob::BlobId;

use super::{
    journal::Tail,
    readers::Readers,
    rows::{MAX_SEQ, TaskRow, position},
};
use crate::{
    EntryPage, LogQuery, Page, Reading, Reads, Result, Snapshot, Start, StoreError, Value,
    format::row::Cells,
};

#[async_trait]
impl Reads for Readers {
    async fn log(&self, id: &str, query: LogQuery) -> Result<Option<Reading>> {
        let seen = if let Start::After(seq) = query.start { seq } else { 0 };
        let (tail, id) = (self.tail(id, seen), id.to_owned());
        self.run_as_is(move |db| log(db, &id, &query, tail)).await
    }

    async fn entries(&self, id: &str, after: u64, limit: u32) -> Result<Vec<EntryPage>> {
        let select = "SELECT at & 268435455, entries FROM tasks CROSS JOIN entries
                      WHERE id = ?1 AND at > (key << 28) + ?2 AND at < (key + 1) << 28 ORDER BY at LIMIT ?3";
        let task = id.to_owned();
        self.run_for(Some(id), move |db| {
            db.prepare_cached(select)?
                .query_and_then(params![task, after.min(MAX_SEQ) as i64, limit], |row| {
                    Ok(EntryPage {
                        last: row.integer(0)? as u64,
                        value: row.bytes(1)?.to_vec().into(),
                    })
                })?
                .collect()
        })
        .await
    }

    async fn variables(&self, id: &str) -> Result<BTreeMap<String, Value>> {
        let select =
            "SELECT name, value FROM variables WHERE task = (SELECT key FROM tasks WHERE id = ?1)";
        let task = id.to_owned();
        self.run_for(Some(id), move |db| {
            db.prepare_cached(select)?
                .query_and_then([task], |row| Ok((row.get(0)?, row.bytes(1)?.to_vec().into())))?
                .collect()
        })
        .await
    }

    async fn inbox(&self, id: &str, position: u64) -> Result<Option<Value>> {
        let select =
            "SELECT message FROM inbox WHERE at = (SELECT key << 28 FROM tasks WHERE id = ?1) + ?2";
        let (id, position) = (id.to_owned(), position.min(MAX_SEQ) as i64);
        self.run_as_is(move |db| value(db, select, params![id, position])).await
    }

    async fn blob(&self, id: BlobId) -> Result<Option<Value>> {
        let select = "SELECT bytes FROM blobs WHERE id = ?1 AND EXISTS (SELECT 1 FROM blob_refs WHERE blob = ?1)";
        self.run_as_is(move |db| value(db, select, [id.0])).await
    }
}

fn value(db: &Connection, select: &str, params: impl rusqlite::Params) -> Result<Option<Value>> {
    let mut select = db.prepare_cached(select)?;
    select.query_and_then(params, |row| Ok(row.bytes(0)?.to_vec().into()))?.next().transpose()
}

fn log(db: &Connection, id: &str, query: &LogQuery, tail: Option<Tail>) -> Result<Option<Reading>> {
    let row = TaskRow::by_id(db, id)?;
    let tail = tail.filter(|tail| tail.is_ahead_of(row.as_ref()));
    let (key, stored) = row.as_ref().map_or((0, 0), |row| (row.key, row.record.seq));
    let (record, pending) = match (tail, row) {
        (Some(Tail { record, pages, .. }), _) => (record, pages),
        (None, Some(TaskRow { record, .. })) => (record, Vec::new()),
        (None, None) => return Ok(None),
    };
    if query.owner.as_ref().is_some_and(|owner| *owner != record.scope.owner) {
        return Ok(None);
    }
    let (upto, artifacts) = (query.end(&record), query.artifacts);
    let (snapshot, mut seen) = match query.start {
        Start::After(seq) => (None, seq),
        Start::Snapshot if upto.min(stored) <= Snapshot::SHORT_LOG => (None, 0),
        Start::Snapshot => {
            let snapshot = snapshot(db, key, artifacts, upto)?;
            let seq = snapshot.as_ref().map_or(0, |snapshot| snapshot.seq);
            (snapshot, seq)
        }
    };
    let mut select = db.prepare_cached(
        "SELECT at, only_chunks, CASE WHEN ?3 OR NOT only_chunks THEN events END
         FROM log WHERE at > ?1 AND at <= ?2 ORDER BY at",
    )?;
    let mut rows = select.query(params![position(key, seen), position(key, MAX_SEQ), artifacts])?;
    let (mut pages, mut bytes, mut pending) = (Vec::new(), 0, pending.into_iter());
    while seen < upto && bytes < LogQuery::BUDGET {
        let cut =
            move || StoreError::Damaged(format!("the log of task {id} stops at event {seen}"));
        let page = if seen < stored {
            let row = rows.next()?.ok_or_else(cut)?;
            let events = row.get_ref(2)?.as_bytes_or_null().map_err(rusqlite::Error::from)?;
            let value = events.unwrap_or_default().to_vec().into();
            Page { last: row.integer(0)? as u64 & MAX_SEQ, only_chunks: row.get(1)?, value }
        } else {
            pending.next().ok_or_else(cut)?
        };
        seen = page.last;
        if artifacts || !page.only_chunks {
            bytes += page.value.bytes.len();
            pages.push(page);
        }
    }
    Ok(Some(Reading { record, snapshot, pages, more: seen < upto }))
}

fn snapshot(db: &Connection, task: i64, artifacts: bool, upto: u64) -> Result<Option<Snapshot>> {
    let found: Option<(i64, Vec<u8>)> = db
        .prepare_cached(
            "SELECT seq, body FROM snapshots WHERE task = ?1 AND artifacts = ?2 AND seq <= ?3",
        )?
        .query_row(params![task, artifacts, upto as i64], |row| row.try_into())
        .optional()?;
    Ok(found.map(|(seq, body)| Snapshot { seq: seq as u64, artifacts, value: body.into() }))
}
