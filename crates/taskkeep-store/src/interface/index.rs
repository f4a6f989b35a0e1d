//! Where the index of tasks is kept. Nothing is written to it in a task's own commit.

use async_trait::async_trait;
use taskkeep_core::lifecycle::Record;

use super::Keyed;
use crate::{Page, Result};

/// How many keys a segment of the index covers. The schemas have this number too.
pub(crate) const SEGMENT_KEYS: i64 = 1024;
/// How many rows a segment's words are spread over. The schemas have this number too.
pub(crate) const BUCKETS: i64 = 32;

/// Keeps a row for each segment, and one for each of its buckets. Deleting a task deletes its segment.
#[async_trait]
pub trait Index: Send + Sync {
    /// Has the reads below see every commit so far. Without it they may lack the last two seconds',
    /// which spares running tasks the cost of that.
    async fn catch_up(&self) -> Result<()> {
        Ok(())
    }

    /// The lowest and the highest key of any task.
    async fn keys(&self) -> Result<Option<(i64, i64)>>;

    /// The numbers of the segments that are stored, each with whether it has unfinished tasks.
    async fn segments(&self) -> Result<Vec<(i64, bool)>>;

    /// The tasks that have these keys, in no order. With `requests`, each has its log's first page.
    async fn tasks_at(
        &self,
        keys: Vec<i64>,
        requests: bool,
    ) -> Result<Vec<Keyed<(Record, Option<Page>)>>>;

    /// Stores a segment, unless it is there already or no longer has that many tasks.
    async fn put_segment(&self, segment: Segment) -> Result<()>;

    /// The buckets at these places: a segment's number times the count of buckets, plus the bucket's.
    async fn buckets(&self, places: Vec<i64>) -> Result<Vec<Keyed<Vec<u8>>>>;

    /// The sums of these segments.
    async fn sums(&self, segments: Vec<i64>) -> Result<Vec<Keyed<Vec<u8>>>>;

    /// Replaces a segment's sums, if they are still `old`.
    async fn replace_sums(
        &self,
        segment: i64,
        old: Vec<u8>,
        new: Vec<u8>,
        is_open: bool,
    ) -> Result<()>;
}

/// The index of a run of keys, as it is stored.
#[derive(Debug)]
pub struct Segment {
    /// Its first key, divided by how many it covers.
    pub number: i64,
    /// How many tasks it was made from.
    pub tasks: i64,
    /// Whether some of those had not ended.
    pub is_open: bool,
    /// Their usage.
    pub sums: Vec<u8>,
    /// Their words.
    pub buckets: Vec<Vec<u8>>,
}
