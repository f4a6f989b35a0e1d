//! All that the model keeps of one task.

use std::collections::BTreeMap;

use taskkeep_core::{
    Timestamp,
    lifecycle::{Decision, Event, Record, Schedule, Summary},
};
use taskkeep_store::*;
use tokio::time::Instant;

pub(crate) struct Row {
    /// The id of its first message, or for a child that message's text. Unlike its own, that is the same in every run of a test.
    pub(crate) name: String,
    pub(crate) record: Record,
    pub(crate) events: Vec<Event>,
    pub(crate) variables: BTreeMap<String, Value>,
    pub(super) entries: Vec<EntryPage>,
    pub(super) inbox: Vec<Value>,
    pub(super) snapshots: BTreeMap<bool, Snapshot>,
    pub(crate) fence: Fence,
    /// Where it waits, or would if its lease ended.
    pub(super) place: Option<(Lane, Timestamp)>,
    pub(super) leased_until: Option<Instant>,
    pages: Vec<Page>,
    /// Those that it has ever sent, whose blobs last as long as it does.
    letters: Vec<Value>,
}

impl Row {
    pub(super) fn name_of(first: &Change) -> String {
        let request = first.events[0].message().unwrap();
        first.record.parent().map_or_else(|| request.message_id.clone(), |_| request.text())
    }

    pub(super) fn new(first: &Change) -> Self {
        Self {
            name: Self::name_of(first),
            record: first.record.clone(),
            events: Vec::new(),
            variables: BTreeMap::new(),
            entries: Vec::new(),
            inbox: Vec::new(),
            snapshots: BTreeMap::new(),
            fence: Fence::default(),
            place: None,
            leased_until: None,
            pages: Vec::new(),
            letters: Vec::new(),
        }
    }

    /// A task that starts to run is leased until `lease_end`.
    pub(super) fn write(&mut self, change: &Change, fence: Fence, lease_end: Instant) {
        self.make_room_after(change.record.seq - change.events.len() as u64);
        self.events.extend(change.events.iter().cloned());
        self.pages.extend(change.pages.iter().cloned());
        self.entries.extend(change.entry_page.clone());
        self.inbox.extend(change.posts.iter().cloned());
        self.letters.extend(change.letters.iter().map(|letter| letter.value.clone()));
        (self.record, self.fence) = (change.record.clone(), fence);
        match change.schedule {
            Some(Schedule::Running) => {
                (self.place, self.leased_until) = (Lane::of(Schedule::Now), Some(lease_end))
            }
            Some(schedule) => (self.place, self.leased_until) = (Lane::of(schedule), None),
            None => {}
        }
        if let Some(lifetime) = change.erase {
            self.variables.retain(|name, _| !name.starts_with(lifetime.prefix()));
        }
        for (name, value) in change.variables.clone() {
            match value {
                Some(value) => self.variables.insert(name, value),
                None => self.variables.remove(&name),
            };
        }
    }

    /// Only a writer that should have been fenced has anything to overwrite.
    fn make_room_after(&mut self, seq: u64) {
        if seq != self.events.len() as u64 {
            self.events.truncate(seq as usize);
            let (summary, mut progress) =
                (Summary { seq: self.events.len() as u64, ..(*self.record).clone() }, Vec::new());
            self.record.encode_progress(&mut progress);
            let decision = Decision { events: self.events.clone(), ..Decision::default() };
            self.pages = Change::new(Record::decode(summary, &progress).unwrap(), decision).pages;
        }
    }

    /// Flips a bit of its first page.
    pub(crate) fn damage(&mut self) {
        self.pages[0].value.bytes[5] ^= 1;
    }

    pub(super) fn head(&self) -> Head {
        Head { id: self.record.id.clone(), seq: self.record.seq, epoch: self.fence.epoch }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Value> {
        (self.pages.iter().map(|page| &page.value))
            .chain(self.entries.iter().map(|page| &page.value))
            .chain(self.snapshots.values().map(|snapshot| &snapshot.value))
            .chain(self.variables.values())
            .chain(&self.inbox)
            .chain(&self.letters)
    }

    pub(super) fn read(&self, query: &LogQuery, budget: usize) -> Option<Reading> {
        if query.owner.as_ref().is_some_and(|owner| *owner != self.record.scope.owner) {
            return None;
        }
        let end = query.end(&self.record);
        let snapshot = self.snapshots.get(&query.artifacts);
        let snapshot = snapshot
            .filter(|snapshot| query.start == Start::Snapshot && snapshot.seq <= end)
            .cloned();
        let mut seen = match query.start {
            Start::After(seq) => seq,
            Start::Snapshot => snapshot.as_ref().map_or(0, |snapshot| snapshot.seq),
        };
        let (mut pages, mut bytes, mut rest) = (Vec::new(), 0, self.pages.iter());
        while seen < end && bytes <= budget {
            let page = rest.find(|page| page.last > seen)?;
            seen = page.last;
            if query.artifacts || !page.only_chunks {
                bytes += page.value.bytes.len();
                pages.push(page.clone());
            }
        }
        Some(Reading { record: self.record.clone(), snapshot, pages, more: seen < end })
    }
}
