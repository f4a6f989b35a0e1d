//! The changes that are in the journal and not yet in the tables, as memory holds them.

use std::{collections::BTreeMap, time::Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use taskkeep_core::lifecycle::{Lifetime, Record, Schedule};

use crate::{Change, EntryPage, Fence, Lane, Page, RequestKey, Value, sqlite::rows::TaskRow};

/// A larger change is worth its own rows, and would only be written twice.
const MAX_CHANGE_BYTES: usize = 16 << 10;
/// About what a change takes in memory, beside its values.
const CHANGE_BYTES: usize = 128;
/// A stream's pages are joined this many at a time, which leaves little for a round to do.
const LOOSE_PAGES: usize = 8;

/// Changes to one task that need nothing but its row, its log, its entries and its variables.
#[derive(Clone)]
pub(in crate::sqlite) struct Pending {
    pub(in crate::sqlite) record: Record,
    pub(in crate::sqlite) fence: Fence,
    /// Set if the tables do not have the task.
    pub(in crate::sqlite) birth: Option<Birth>,
    /// Set if it is given a place: among the running, or none.
    pub(super) runs: Option<bool>,
    pub(super) pages: Vec<Page>,
    /// How many of the first of those have been joined.
    pub(super) joined: usize,
    pub(super) entry_pages: Vec<EntryPage>,
    pub(super) erase: Option<Lifetime>,
    pub(super) variables: BTreeMap<String, Option<Value>>,
    pub(in crate::sqlite) bytes: usize,
}

/// How a task came.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::sqlite) struct Birth {
    pub(in crate::sqlite) request: Option<RequestKey>,
    pub(in crate::sqlite) opens_its_context: bool,
}

impl Pending {
    /// `None` if the change is not a plain one. `fence` is the task's after it.
    pub(in crate::sqlite) fn of(
        change: &Change,
        fence: Fence,
        birth: Option<Birth>,
    ) -> Option<Self> {
        let Change {
            record,
            events: _,
            pages,
            entries: _,
            entry_page,
            schedule,
            erase,
            variables,
            evicts: _,
            requires_inbox_read: _,
            posts,
            letters,
            memory,
            ticket,
            leaves_line,
            shows_to_parent,
        } = change;
        let is_tied = !(posts.is_empty() && letters.is_empty() && memory.is_empty())
            || (ticket.is_some() || *leaves_line || *shows_to_parent);
        let has_blobs = change.lasting_blobs().next().is_some()
            || variables.values().flatten().any(|value| !value.blobs.is_empty());
        let (is_queued, bytes) = (schedule.and_then(Lane::of).is_some(), change.size());
        (!is_tied && !has_blobs && !is_queued && bytes <= MAX_CHANGE_BYTES).then(|| Self {
            record: record.clone(),
            fence,
            birth,
            runs: schedule.map(|schedule| schedule == Schedule::Running),
            pages: pages.clone(),
            joined: 0,
            entry_pages: entry_page.iter().cloned().collect(),
            erase: *erase,
            variables: variables.clone(),
            bytes: CHANGE_BYTES + bytes,
        })
    }

    /// Adds the task's next changes.
    pub(super) fn add(&mut self, later: Self) {
        (self.record, self.fence) = (later.record, later.fence);
        self.runs = later.runs.or(self.runs);
        self.pages.extend(later.pages);
        if self.pages.len() >= self.joined + LOOSE_PAGES {
            let joined = Page::join(&self.record.id, self.pages.drain(self.joined..));
            self.pages.extend(joined);
            self.joined = self.pages.len();
        }
        self.entry_pages.extend(later.entry_pages);
        if let Some(lifetime) = later.erase {
            self.variables.retain(|name, _| !name.starts_with(lifetime.prefix()));
        }
        self.erase = self.erase.max(later.erase);
        self.variables.extend(later.variables);
        self.bytes += later.bytes;
    }

    pub(super) fn request(&self) -> Option<RequestKey> {
        self.birth?.request
    }

    /// All of it as one change, but for the pages of entries.
    pub(in crate::sqlite) fn into_change(self) -> (Change, Vec<EntryPage>) {
        let Self { record, runs, pages, entry_pages, erase, variables, .. } = self;
        let schedule = runs.map(|runs| if runs { Schedule::Running } else { Schedule::Never });
        let pages = Page::join(&record.id, pages);
        (Change { schedule, pages, erase, variables, ..Change::empty(record) }, entry_pages)
    }
}

/// What is pending and committed. The writer keeps it, and readers look at it.
pub(in crate::sqlite) type Ledger = Mutex<Listing>;

#[derive(Default)]
pub(in crate::sqlite) struct Listing {
    /// By the journal's number for them, and so the oldest first.
    pub(super) tasks: BTreeMap<u64, Listed>,
    numbers: HashMap<String, u64>,
    pub(super) bytes: usize,
    /// How many have ended or paused.
    pub(super) stopped: usize,
}

pub(super) struct Listed {
    pub(super) pending: Pending,
    pub(super) first_row: i64,
    /// The bytes of the journal's rows up to that one.
    pub(super) written_before: u64,
    pub(super) since: Instant,
}

/// The end of a task's log, which the tables may not have.
pub(in crate::sqlite) struct Tail {
    pub(in crate::sqlite) record: Record,
    pub(in crate::sqlite) pages: Vec<Page>,
    fence: Fence,
    is_new: bool,
}

impl Tail {
    /// Whether it is news to tables that have this row of the task, or none.
    pub(in crate::sqlite) fn is_ahead_of(&self, row: Option<&TaskRow>) -> bool {
        row.map_or(self.is_new, |row| (row.record.seq, row.fence) < (self.record.seq, self.fence))
    }
}

impl Listing {
    pub(in crate::sqlite) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(in crate::sqlite) fn has(&self, id: &str) -> bool {
        self.numbers.contains_key(id)
    }

    /// What is pending of a task's log, from the page that has the event after `seen`.
    pub(in crate::sqlite) fn tail(&self, id: &str, seen: u64) -> Option<Tail> {
        let (_, Pending { record, fence, birth, pages, .. }) = self.of(id)?;
        let pages = pages[pages.partition_point(|page| page.last <= seen)..].to_vec();
        Some(Tail { record: record.clone(), pages, fence: *fence, is_new: birth.is_some() })
    }

    pub(super) fn of(&self, id: &str) -> Option<(u64, &Pending)> {
        let task = *self.numbers.get(id)?;
        Some((task, &self.tasks.get(&task)?.pending))
    }

    pub(super) fn add(&mut self, task: u64, pending: Pending, first_row: i64, written_before: u64) {
        self.bytes += pending.bytes;
        // Only a running task is written to, so it had not stopped before.
        self.stopped += usize::from(!pending.record.is_running());
        match self.tasks.get_mut(&task) {
            Some(listed) => listed.pending.add(pending),
            None => {
                self.numbers.insert(pending.record.id.clone(), task);
                self.tasks.insert(
                    task,
                    Listed { pending, first_row, written_before, since: Instant::now() },
                );
            }
        }
    }

    pub(super) fn remove(&mut self, task: u64) -> Option<Pending> {
        let pending = self.tasks.remove(&task)?.pending;
        self.numbers.remove(&pending.record.id);
        self.bytes -= pending.bytes;
        self.stopped -= usize::from(!pending.record.is_running());
        Some(pending)
    }
}
