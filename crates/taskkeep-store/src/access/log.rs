//! Pages through a task's log.

use std::collections::VecDeque;

use taskkeep_core::{
    blob::Stored,
    lifecycle::{Event, JoinedEvents, Record},
};

use super::{
    content::{decode, read_body},
    meter::charge,
};
use crate::{
    LogQuery, Page, Reads, Result, Snapshot, Start, StoreError, format::Address, offload::sized,
};

const EVENTS_IN_A_BATCH: usize = 2048;

/// Reads a stretch of a log, a page at a time. It ends where the log did when it was opened.
pub struct LogReader<'a> {
    reads: &'a dyn Reads,
    /// The task, as of the first read.
    pub record: Record,
    /// What the events follow, if the query allowed for it.
    pub(super) snapshot: Option<Snapshot>,
    query: LogQuery,
    pages: VecDeque<Page>,
    more: bool,
    /// The last event that has been given, or that the stretch starts after.
    seen: u64,
    /// How many bytes of pages have been decoded.
    pub(super) bytes: usize,
}

impl<'a> LogReader<'a> {
    /// `None` if there is no such task.
    pub async fn open(reads: &'a dyn Reads, id: &str, mut query: LogQuery) -> Result<Option<Self>> {
        let Some(reading) = reads.log(id, query.clone()).await? else { return Ok(None) };
        query.upto = Some(query.end(&reading.record));
        let seen = match query.start {
            Start::After(seq) => seq,
            Start::Snapshot => reading.snapshot.as_ref().map_or(0, |snapshot| snapshot.seq),
        };
        let (record, snapshot, more) = (reading.record, reading.snapshot, reading.more);
        Ok(Some(Self {
            reads,
            record,
            snapshot,
            query,
            pages: reading.pages.into(),
            more,
            seen,
            bytes: 0,
        }))
    }

    /// The last event of the stretch.
    pub fn end(&self) -> u64 {
        self.query.end(&self.record)
    }

    /// The events of the next page, each with its number. `None` at the stretch's end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<(u64, Event)>>> {
        let Some((last, json)) = self.next_json().await? else { return Ok(None) };
        let events: Vec<Event> = decode(json).await?;
        // A token is far larger as an event than its text tells.
        charge(size_of_val(&events[..])).await;
        self.numbered(last, events).map(Some)
    }

    /// Like [`Self::next_page`], for a fold, which may have a run of tokens as one.
    pub(super) async fn next_to_fold(&mut self) -> Result<Option<Vec<Event>>> {
        let Some((last, mut json)) = self.next_json().await? else { return Ok(None) };
        if self.query.artifacts && last <= self.end() {
            let (joined, bytes) = sized(json.len(), || (Stored::decode(&json), json)).await;
            let JoinedEvents { events, count } = joined?;
            if self.seen + count == last {
                self.seen = last;
                return Ok(Some(events));
            }
            // Some of the page is from before the stretch.
            json = bytes;
        }
        let events = self.numbered(last, decode(json).await?)?;
        Ok(Some(events.into_iter().map(|(_, event)| event).collect()))
    }

    /// The next page's last number, and its events.
    async fn next_json(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
        if self.pages.is_empty() && self.more {
            let query = LogQuery { start: Start::After(self.seen), ..self.query.clone() };
            let reading =
                self.reads.log(&self.record.id, query).await?.ok_or(StoreError::Deleted)?;
            (self.pages, self.more) = (reading.pages.into(), reading.more);
        }
        let Some(Page { last, only_chunks, value }) = self.pages.pop_front() else {
            return Ok(None);
        };
        let address = Address::Page { task: &self.record.id, last, only_chunks };
        let json = read_body(self.reads, address, value).await?;
        self.bytes += json.len();
        Ok(Some((last, json)))
    }

    /// Those of a page's events that are wanted.
    fn numbered(&mut self, last: u64, events: Vec<Event>) -> Result<Vec<(u64, Event)>> {
        let first = (last + 1).saturating_sub(events.len() as u64);
        let (seen, end, artifacts) = (self.seen, self.end(), self.query.artifacts);
        // A read with no artifacts skips pages, so only a full one can tell that a page is lost.
        if artifacts && first > seen + 1 {
            let id = &self.record.id;
            return Err(StoreError::Damaged(format!(
                "the log of task {id:?} goes from event {seen} to event {first}"
            )));
        }
        self.seen = last;
        let is_wanted = |(seq, event): &(u64, Event)| {
            (seen + 1..=end).contains(seq) && (artifacts || !matches!(event, Event::Chunk(_)))
        };
        Ok((first..).zip(events).filter(is_wanted).collect())
    }

    /// The events of the pages that one read of the store gives: a few hundred kilobytes of them at most.
    pub async fn next_batch(&mut self) -> Result<Vec<(u64, Event)>> {
        let mut events = self.next_page().await?.unwrap_or_default();
        while !self.pages.is_empty() && events.len() < EVENTS_IN_A_BATCH {
            events.extend(self.next_page().await?.into_iter().flatten());
        }
        Ok(events)
    }
}
