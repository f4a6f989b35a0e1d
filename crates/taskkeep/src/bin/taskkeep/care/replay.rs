//! Walks a whole store, and folds each task from its log alone.

use anyhow::Result;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use taskkeep::{Task, model::Fold};
use taskkeep_core::lifecycle::{Event, Record};
use taskkeep_store::{Archive, Entry, ExchangeEntry, LogQuery, StoreError};

const IN_A_SCAN: u32 = 1000;

/// Every task, while `bar` counts them.
pub(super) fn tasks<'a>(
    archive: &'a dyn Archive,
    bar: &'a ProgressBar,
) -> impl Stream<Item = Result<Entry, StoreError>> + 'a {
    let pages = stream::try_unfold(0, move |after| async move {
        let page = archive.scan(after, IN_A_SCAN).await?;
        let last = page.last().map(|last| last.key);
        Ok::<_, StoreError>(last.map(|last| (stream::iter(page).map(Ok), last)))
    });
    pages.try_flatten().inspect(|_| bar.inc(1))
}

pub(super) fn exchanges(
    archive: &dyn Archive,
) -> impl Stream<Item = Result<ExchangeEntry, StoreError>> + '_ {
    let pages = stream::try_unfold(0, move |after| async move {
        let page = archive.scan_exchanges(after, IN_A_SCAN).await?;
        let last = page.last().map(|last| last.key);
        Ok::<_, StoreError>(last.map(|last| (stream::iter(page).map(Ok), last)))
    });
    pages.try_flatten()
}

/// A bar that is as long as the store has tasks.
pub(super) async fn task_bar(archive: &dyn Archive) -> Result<ProgressBar> {
    let bar = super::progress("{wide_bar} {human_pos}/{human_len} tasks, {eta} left")?;
    let tallies = archive.tallies(None, true).await.unwrap_or_default();
    bar.set_length(tallies.iter().map(|tally| tally.tasks).sum());
    Ok(bar)
}

/// The task as of event `upto`, or as it is now if it has fewer, with its record as of the first
/// read. `None` if it has been deleted.
pub(super) async fn fold(
    archive: &dyn Archive,
    id: &str,
    upto: u64,
    chunks: bool,
) -> Result<Option<(Record, Task)>, StoreError> {
    let damaged = |problem: String| Err(StoreError::Damaged(problem));
    let (mut record, mut fold, mut seen) = (None, Fold::default(), 0);
    loop {
        let Some(reading) = archive.read(id, LogQuery::after(seen)).await? else {
            return Ok(None);
        };
        let end = upto.min(record.get_or_insert(reading.record).seq);
        for page in reading.pages {
            let before = seen;
            for (seq, event) in page.events()?.take_while(|(seq, _)| *seq <= end) {
                if seq != seen + 1 {
                    return damaged(format!("its log goes from event {seen} to event {seq}"));
                }
                if matches!(event, Event::Submitted { .. }) != (seq == 1) {
                    return damaged("its log does not have one request, at its start".into());
                }
                if fold.task().status.state.is_terminal() {
                    return damaged(format!("event {seq} comes after the task's end"));
                }
                let is_chunk = matches!(event, Event::Chunk(_));
                if page.only_chunks && !is_chunk {
                    return damaged(format!("event {seq} is filed as output, and is not"));
                }
                if chunks || !is_chunk {
                    fold.apply(event);
                }
                seen = seq;
            }
            if seen == before && seen < end {
                return damaged(format!("event {} is missing", seen + 1));
            }
        }
        if seen >= end {
            return Ok(record.map(|record| (record, fold.into_task())));
        }
        if !reading.more {
            return damaged(format!("its log stops at event {seen} of {end}"));
        }
    }
}
