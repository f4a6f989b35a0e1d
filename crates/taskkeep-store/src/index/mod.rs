//! The console's index, over any database: the words of each request, and sums of usage.
//!
//! It is made in the background, a segment of 1024 keys at a time, and is only a short cut: a segment
//! that is not there, being new or having lost a task, is read from its tasks. So an answer is never
//! stale, and no send waits for it.

mod search;
mod usage;
mod words;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeInclusive,
    time::Duration,
};

use taskkeep_core::lifecycle::Record;

pub use self::{
    search::{Found, find_tasks},
    usage::{Spent, sum_usage},
};
use self::{usage::Sums, words::Buckets};
use crate::{
    Index, Keyed, Page, Result, Segment, Store, StoreError, interface::SEGMENT_KEYS,
    purge::politely,
};

const POLL: Duration = Duration::from_secs(2);
/// Several nodes do not commit keys in order. One is taken to be committed or lost this many polls
/// after a higher one was seen, which is twice the time limit of a write.
const POLLS_TO_SETTLE: usize = 5;
/// A task's first page is at most 256 KiB.
const TASKS_IN_A_READ: usize = 128;

type Task = Keyed<(Record, Option<Page>)>;

/// Keeps the index of `store` up to date, until it is dropped. Any number of nodes may do so.
pub async fn keep_index(store: &dyn Store) {
    let Some(index) = store.index() else { return };
    let polls = if store.lease().is_some() { POLLS_TO_SETTLE } else { 0 };
    let mut keeper = Keeper { store, index, polls, highest: VecDeque::new(), refreshed: -1 };
    loop {
        if let Err(error) = keeper.catch_up().await {
            tracing::debug!("cannot bring the index up to date, and will try again: {error}");
        }
        // Unevenly, so that two nodes seldom make the same segment.
        tokio::time::sleep(POLL.mul_f32(1.0 + fastrand::f32() / 4.0)).await;
    }
}

struct Keeper<'a> {
    store: &'a dyn Store,
    index: &'a dyn Index,
    polls: usize,
    /// The highest key at each of the last polls.
    highest: VecDeque<i64>,
    /// The last segment whose unfinished tasks were looked at again.
    refreshed: i64,
}

impl Keeper<'_> {
    async fn catch_up(&mut self) -> Result<()> {
        let Some((lowest, highest)) = self.index.keys().await? else { return Ok(()) };
        self.highest.push_back(highest);
        let is_settled = self.highest.len() > self.polls;
        let Some(settled) = self.highest.pop_front_if(|_| is_settled) else { return Ok(()) };
        let stored: BTreeMap<_, _> = self.index.segments().await?.into_iter().collect();
        for number in (lowest / SEGMENT_KEYS..settled / SEGMENT_KEYS).rev() {
            if !stored.contains_key(&number) {
                match politely(self.make(number)).await {
                    // It must not keep the others from being made. A search that comes to it says so.
                    Err(StoreError::Damaged(_)) => {}
                    made => made?,
                }
            }
        }
        let open = stored.range(self.refreshed + 1..).find(|(_, is_open)| **is_open);
        self.refreshed = open.map_or(-1, |(number, _)| *number);
        match open {
            Some((number, _)) => usage::refresh(self.index, *number).await,
            None => Ok(()),
        }
    }

    async fn make(&self, number: i64) -> Result<()> {
        let (mut buckets, mut sums, mut tasks) = (Buckets::default(), Sums::default(), 0);
        for keys in keys_of(number).chunks(TASKS_IN_A_READ) {
            for Keyed { key, row: (record, page) } in self.index.tasks_at(keys.into(), true).await?
            {
                buckets.add(
                    key,
                    &record,
                    &words::text_of(self.store.reads(), &record, page).await?,
                );
                sums.add(key, &record);
                tasks += 1;
            }
        }
        let (is_open, sums, buckets) =
            (sums.is_open(), sums.encode(number), buckets.encode(number));
        self.index.put_segment(Segment { number, tasks, is_open, sums, buckets }).await
    }
}

fn keys_of(segment: i64) -> Vec<i64> {
    (segment * SEGMENT_KEYS..(segment + 1) * SEGMENT_KEYS).collect()
}

/// The index, and the numbers of the segments that have tasks, unless there are none.
async fn extent(store: &dyn Store) -> Result<Option<(&dyn Index, RangeInclusive<i64>)>> {
    let Some(index) = store.index() else { return Ok(None) };
    index.catch_up().await?;
    let keys = index.keys().await?;
    Ok(keys.map(|(lowest, highest)| (index, lowest / SEGMENT_KEYS..=highest / SEGMENT_KEYS)))
}
