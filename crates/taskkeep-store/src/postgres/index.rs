//! The index of tasks, on the operator's connections.

use async_trait::async_trait;
use taskkeep_core::lifecycle::Record;
use tokio_postgres::Row;

use super::PostgresAdmin;
use crate::{
    Index, Keyed, Page, Result, Segment,
    format::row::{COLUMN_COUNT, COLUMNS, Cells, decode_listed},
};

#[async_trait]
impl Index for PostgresAdmin {
    async fn keys(&self) -> Result<Option<(i64, i64)>> {
        let row = &self.query("SELECT min(key), max(key) FROM taskkeep.tasks", &[]).await?[0];
        Ok(row.try_get::<_, Option<i64>>(0)?.zip(row.try_get(1)?))
    }

    async fn segments(&self) -> Result<Vec<(i64, bool)>> {
        let rows = self.query("SELECT n, is_open FROM taskkeep.segments", &[]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    async fn tasks_at(
        &self,
        keys: Vec<i64>,
        requests: bool,
    ) -> Result<Vec<Keyed<(Record, Option<Page>)>>> {
        let select = format!(
            "SELECT {COLUMNS}, key, last, events FROM taskkeep.tasks LEFT JOIN LATERAL (
                 SELECT last, events FROM taskkeep.log WHERE $2 AND task = key ORDER BY last LIMIT 1) l ON true
             WHERE key = ANY ($1)"
        );
        let decode = |row: &Row| {
            let page = match row.try_get::<_, Option<i64>>(COLUMN_COUNT + 1)? {
                Some(last) => Some(Page::first(last as u64, row.bytes(COLUMN_COUNT + 2)?)),
                None => None,
            };
            Ok(Keyed { key: row.integer(COLUMN_COUNT)?, row: (decode_listed(row)?, page) })
        };
        self.query(&select, &[&keys, &requests]).await?.iter().map(decode).collect()
    }

    async fn put_segment(&self, segment: Segment) -> Result<()> {
        let Segment { number, tasks, is_open, sums, buckets } = &segment;
        let put = "SELECT taskkeep.put_segment($1, $2, $3, $4, $5)";
        self.query(put, &[number, tasks, is_open, sums, buckets]).await.map(drop)
    }

    async fn buckets(&self, places: Vec<i64>) -> Result<Vec<Keyed<Vec<u8>>>> {
        let select = "SELECT at, words FROM taskkeep.buckets WHERE at = ANY ($1)";
        self.query(select, &[&places]).await?.iter().map(Keyed::decode).collect()
    }

    async fn sums(&self, segments: Vec<i64>) -> Result<Vec<Keyed<Vec<u8>>>> {
        let select = "SELECT n, sums FROM taskkeep.segments WHERE n = ANY ($1)";
        self.query(select, &[&segments]).await?.iter().map(Keyed::decode).collect()
    }

    async fn replace_sums(
        &self,
        segment: i64,
        old: Vec<u8>,
        new: Vec<u8>,
        is_open: bool,
    ) -> Result<()> {
        let update =
            "UPDATE taskkeep.segments SET sums = $3, is_open = $4 WHERE n = $1 AND sums = $2";
        self.query(update, &[&segment, &old, &new, &is_open]).await.map(drop)
    }
}
