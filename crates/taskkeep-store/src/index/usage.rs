//! Sums the usage of all tasks. The JSON of a segment's sums is a storage format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Timestamp,
    lifecycle::{Record, Scope, Usage},
    to_json,
};

use super::{extent, keys_of};
use crate::{Index, Keyed, Result, Search, Store, format::Address};

const SEGMENTS_IN_A_READ: usize = 16;
const MICROS_IN_A_DAY: i64 = 86_400_000_000;

/// What one owner's tasks with one agent have used of one model.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Spent {
    /// Whose they are.
    #[serde(flatten)]
    pub scope: Scope,
    /// The sum.
    #[serde(flatten)]
    pub usage: Usage,
}

/// The usage of a segment's tasks.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sums {
    /// Of those that have ended: by owner, by agent, and by the day that they began.
    ended: BTreeMap<String, BTreeMap<String, BTreeMap<i64, Vec<Usage>>>>,
    /// The keys of the others, whose usage may yet grow.
    open: Vec<i64>,
}

impl Sums {
    pub(super) fn add(&mut self, key: i64, record: &Record) {
        match record.state.is_terminal() {
            true => self.count(record),
            false => self.open.push(key),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn encode(&self, segment: i64) -> Vec<u8> {
        Address::Sums(segment).wrap(to_json(self).into_bytes())
    }

    fn decode(Keyed { key, row }: &Keyed<Vec<u8>>) -> Option<Self> {
        serde_json::from_slice(Address::Sums(*key).body(row).ok()?).ok()
    }

    fn count(&mut self, record: &Record) {
        for usage in record.usage() {
            let of_owner = self.ended.entry(record.scope.owner.clone()).or_default();
            let of_agent = of_owner.entry(record.scope.agent.clone()).or_default();
            usage.add_to(of_agent.entry(day(record.created)).or_default());
        }
    }

    /// Takes its unfinished tasks as they are now.
    async fn take_open(&mut self, index: &dyn Index) -> Result<Vec<Keyed<Record>>> {
        if !self.is_open() {
            return Ok(Vec::new());
        }
        let tasks = index.tasks_at(std::mem::take(&mut self.open), false).await?;
        Ok(tasks.into_iter().map(|Keyed { key, row: (row, _) }| Keyed { key, row }).collect())
    }
}

fn day(at: Timestamp) -> i64 {
    at.micros().div_euclid(MICROS_IN_A_DAY)
}

/// Adds to a segment's sums those of its tasks that have ended since it was made.
pub(super) async fn refresh(index: &dyn Index, segment: i64) -> Result<()> {
    let Some(stored) = index.sums(vec![segment]).await?.pop() else { return Ok(()) };
    let Some(mut sums) = Sums::decode(&stored) else { return Ok(()) };
    let were_open = sums.open.len();
    sums.take_open(index).await?.iter().for_each(|task| sums.add(task.key, &task.row));
    if sums.open.len() == were_open {
        return Ok(());
    }
    index.replace_sums(segment, stored.row, sums.encode(segment), sums.is_open()).await
}

/// The usage of the tasks whose owner and agent `search` covers, and that began on the day of `since`
/// or later, in UTC.
pub async fn sum_usage(
    store: &dyn Store,
    search: &Search,
    since: Option<Timestamp>,
) -> Result<Vec<Spent>> {
    let Some((index, segments)) = extent(store).await? else { return Ok(Vec::new()) };
    let mut all = BTreeMap::<Scope, Vec<Usage>>::new();
    for segments in Vec::from_iter(segments).chunks(SEGMENTS_IN_A_READ) {
        let stored = index.sums(segments.into()).await?;
        for segment in segments.iter().copied() {
            let sums = stored.iter().find(|it| it.key == segment).and_then(Sums::decode);
            let mut sums =
                sums.unwrap_or_else(|| Sums { open: keys_of(segment), ..Sums::default() });
            sums.take_open(index).await?.iter().for_each(|task| sums.count(&task.row));
            for (owner, of_owner) in sums.ended {
                for (agent, days) in of_owner {
                    let scope = Scope { owner: owner.clone(), agent };
                    if search.covers(&scope) {
                        let total = all.entry(scope).or_default();
                        let days = days.range(since.map_or(i64::MIN, day)..);
                        days.flat_map(|(_, used)| used).for_each(|usage| usage.add_to(total));
                    }
                }
            }
        }
    }
    let rows = all.into_iter().flat_map(|(scope, used)| {
        used.into_iter().map(move |usage| Spent { scope: scope.clone(), usage })
    });
    Ok(rows.collect())
}
