//! The index of tasks. Its writes share the writer's commits, and so cost no sync of their own.

use async_trait::async_trait;
use rusqlite::{Connection, Row, params, types::ValueRef};
use taskkeep_core::{lifecycle::Record, to_json};

use super::{SqliteStore, rows::MAX_SEQ};
use crate::{
    Index, Keyed, Page, Result, Segment,
    format::row::{COLUMN_COUNT, COLUMNS, Cells, decode_listed},
    interface::{BUCKETS, SEGMENT_KEYS},
};

impl SqliteStore {
    /// Runs a query whose one parameter is a JSON array of `keys`.
    async fn at_each<T: Send + 'static>(
        &self,
        select: String,
        keys: Vec<i64>,
        decode: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let read = move |db: &Connection| {
            db.prepare_cached(&select)?.query_and_then([to_json(&keys)], decode)?.collect()
        };
        self.readers.run_as_is(read).await
    }
}

#[async_trait]
impl Index for SqliteStore {
    async fn catch_up(&self) -> Result<()> {
        self.writer.catch_up(None).await
    }

    async fn keys(&self) -> Result<Option<(i64, i64)>> {
        let select = "SELECT (SELECT min(key) FROM tasks), (SELECT max(key) FROM tasks)";
        let read =
            |db: &Connection| Ok(db.prepare_cached(select)?.query_row([], |row| row.try_into())?);
        let (lowest, highest): (Option<i64>, Option<i64>) = self.readers.run_as_is(read).await?;
        Ok(lowest.zip(highest))
    }

    async fn segments(&self) -> Result<Vec<(i64, bool)>> {
        let read = |db: &Connection| {
            let mut select = db.prepare_cached("SELECT n, is_open FROM segments")?;
            select.query_and_then([], |row| Ok(row.try_into()?))?.collect()
        };
        self.readers.run_as_is(read).await
    }

    async fn tasks_at(
        &self,
        keys: Vec<i64>,
        requests: bool,
    ) -> Result<Vec<Keyed<(Record, Option<Page>)>>> {
        let first_page = match requests {
            true => {
                "(SELECT at FROM log WHERE at > key << 28 AND at < (key + 1) << 28 ORDER BY at LIMIT 1)"
            }
            false => "NULL",
        };
        let select = format!(
            "SELECT {COLUMNS}, key, at, events FROM tasks LEFT JOIN log ON at = {first_page}
             WHERE key IN (SELECT value FROM json_each(?1))"
        );
        self.at_each(select, keys, |row| {
            let page = match row.get_ref(COLUMN_COUNT + 1)? {
                ValueRef::Integer(at) => {
                    Some(Page::first(at as u64 & MAX_SEQ, row.bytes(COLUMN_COUNT + 2)?))
                }
                _ => None,
            };
            Ok(Keyed { key: row.integer(COLUMN_COUNT)?, row: (decode_listed(row)?, page) })
        })
        .await
    }

    async fn put_segment(&self, segment: Segment) -> Result<()> {
        self.writer.run_as_is(move |batch| put(&batch.db, &segment)).await
    }

    async fn buckets(&self, places: Vec<i64>) -> Result<Vec<Keyed<Vec<u8>>>> {
        let select = "SELECT at, words FROM buckets WHERE at IN (SELECT value FROM json_each(?1))";
        self.at_each(select.into(), places, |row| Keyed::decode(row)).await
    }

    async fn sums(&self, segments: Vec<i64>) -> Result<Vec<Keyed<Vec<u8>>>> {
        let select = "SELECT n, sums FROM segments WHERE n IN (SELECT value FROM json_each(?1))";
        self.at_each(select.into(), segments, |row| Keyed::decode(row)).await
    }

    async fn replace_sums(
        &self,
        segment: i64,
        old: Vec<u8>,
        new: Vec<u8>,
        is_open: bool,
    ) -> Result<()> {
        let update = "UPDATE segments SET sums = ?3, is_open = ?4 WHERE n = ?1 AND sums = ?2";
        self.writer
            .run_as_is(move |batch| {
                Ok(batch.db.execute(update, params![segment, old, new, is_open]).map(drop)?)
            })
            .await
    }
}

fn put(db: &Connection, Segment { number, tasks, is_open, sums, buckets }: &Segment) -> Result<()> {
    let insert = "INSERT OR IGNORE INTO segments SELECT ?1, ?2, ?3
                  WHERE ?4 = (SELECT count(*) FROM tasks WHERE key >= ?1 * ?5 AND key < (?1 + 1) * ?5)";
    if db.prepare_cached(insert)?.execute(params![number, is_open, sums, tasks, SEGMENT_KEYS])? > 0
    {
        for (place, words) in (number * BUCKETS..).zip(buckets) {
            db.prepare_cached("INSERT OR REPLACE INTO buckets VALUES (?1, ?2)")?
                .execute(params![place, words])?;
        }
    }
    Ok(())
}
