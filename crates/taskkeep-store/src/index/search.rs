//! Finds tasks by their words.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use taskkeep_core::lifecycle::Record;
use tokio::time::Instant;

use super::{
    TASKS_IN_A_READ, Task, extent, keys_of,
    words::{self, Term},
};
use crate::{Index, Keyed, Result, Search, Store, interface::SEGMENT_KEYS};

const SEGMENTS_IN_A_READ: usize = 64;
/// Any further words of a query are only checked against the requests.
const MAX_TERMS: usize = 6;
/// A search that has much to read gives what it has found after this long, and where to go on.
const PATIENCE: Duration = Duration::from_millis(800);

/// What a search has found.
#[derive(Debug, Default)]
pub struct Found {
    /// The newest first.
    pub records: Vec<Record>,
    /// Set if there may be more: the `before` of the next search.
    pub next: Option<i64>,
}

/// The tasks before the key `before` that have every word of `query`, and whose owner, agent and
/// state `search` covers.
pub async fn find_tasks(
    store: &dyn Store,
    query: &str,
    search: &Search,
    before: Option<i64>,
) -> Result<Found> {
    let (query, started, mut found) = (query.to_lowercase(), Instant::now(), Found::default());
    let mut wanted: Vec<_> = words::split(&query).collect();
    let Some((index, segments)) = extent(store).await?.filter(|_| !wanted.is_empty()) else {
        return Ok(found);
    };
    // A long word tends to be a rare one.
    wanted.sort_by_key(|word| Reverse(word.len()));
    let names = [("owner", &search.owner), ("agent", &search.agent)];
    let names =
        names.into_iter().filter_map(|(kind, name)| Some(Term::of_name(kind, name.as_ref()?)));
    let terms: Vec<_> =
        wanted.iter().take(MAX_TERMS).map(|word| Term::of(word)).chain(names).collect();

    let before = before.unwrap_or(i64::MAX);
    let last = (before.saturating_sub(1) / SEGMENT_KEYS).min(*segments.end());
    let segments: Vec<_> = (*segments.start()..=last).rev().collect();
    for segments in segments.chunks(SEGMENTS_IN_A_READ) {
        let mut keys = candidates(index, segments, &terms).await?;
        keys.retain(|key| *key < before);
        for keys in keys.chunks(TASKS_IN_A_READ) {
            let mut tasks: Vec<Task> = index.tasks_at(keys.into(), true).await?;
            tasks.sort_by_key(|task| Reverse(task.key));
            for Keyed { key, row: (record, page) } in tasks {
                if !(search.covers(&record.scope) && search.states.contains(&record.state)) {
                    continue;
                }
                let text = words::text_of(store.reads(), &record, page).await?;
                if wanted
                    .iter()
                    .all(|word| text.contains(word) && words::split(&text).any(|it| it == *word))
                {
                    found.records.push(record);
                }
                if found.records.len() >= search.limit as usize {
                    return Ok(Found { next: Some(key), ..found });
                }
            }
            if started.elapsed() > PATIENCE {
                return Ok(Found { next: keys.last().copied(), ..found });
            }
        }
    }
    Ok(found)
}

/// The keys in those segments that may have every term, the highest first. That is all the keys of a
/// segment that is not stored, or is damaged.
async fn candidates(index: &dyn Index, segments: &[i64], terms: &[Term]) -> Result<Vec<i64>> {
    let places = segments.iter().flat_map(|segment| terms.iter().map(|term| term.place(*segment)));
    let buckets = index.buckets(places.collect()).await?;
    let buckets: BTreeMap<_, _> = buckets.into_iter().map(|it| (it.key, it.row)).collect();
    let mut all = Vec::new();
    for segment in segments.iter().copied() {
        let of_term = |term: &Term| term.keys(segment, buckets.get(&term.place(segment))?).ok();
        let common = terms.iter().filter_map(of_term).reduce(|mut keys, mut others| {
            others.sort_unstable();
            keys.retain(|key| others.binary_search(key).is_ok());
            keys
        });
        all.extend(common.unwrap_or_else(|| keys_of(segment)));
    }
    all.sort_unstable_by_key(|key| Reverse(*key));
    all.dedup();
    Ok(all)
}
