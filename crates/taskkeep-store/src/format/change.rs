//! A decision, as the rows that it writes.

use std::{collections::BTreeMap, sync::Arc};

use taskkeep_core::{
    Error, ErrorKind,
    blob::{Blob, BlobId, Stored},
    lifecycle::{Decision, Effect, Entry, Event, Lifetime, MAX_UNREAD, Record, Schedule},
};

use super::{Address, Encoder, EntryPage, MemoryRow, Page, Value};

/// More chunks than this are company enough for each other.
const FEW_CHUNKS: usize = 16;

/// One atomic write to one task.
#[derive(Debug)]
pub struct Change {
    /// The task after the change.
    pub record: Record,
    /// The new events. The last of them has the number `record.seq`.
    pub events: Arc<[Event]>,
    /// The same events, as they are stored.
    pub pages: Vec<Page>,
    /// The new private entries.
    pub entries: Vec<Entry>,
    /// The same entries, as they are stored.
    pub entry_page: Option<EntryPage>,
    /// The task's new place in the queues. With `None` it keeps its place, or its lease.
    pub schedule: Option<Schedule>,
    /// Variables to delete, before those of `variables` are set.
    pub erase: Option<Lifetime>,
    /// Variables to set, or with `None` to delete.
    pub variables: BTreeMap<String, Option<Value>>,
    /// Whether a command takes the task from whoever holds it.
    pub evicts: bool,
    /// Whether it must be refused if the inbox has more messages than the record has read.
    pub requires_inbox_read: bool,
    /// Messages for the task's own inbox.
    pub posts: Vec<Value>,
    /// Letters for the outbox.
    pub letters: Vec<Outgoing>,
    /// Changes to its context's memory, in order.
    pub memory: Vec<MemoryRow>,
    /// The ticket with which a new task joins its context's line.
    pub ticket: Option<u64>,
    /// Whether it leaves that line.
    pub leaves_line: bool,
    /// Whether its row among its parent's children is written.
    pub shows_to_parent: bool,
}

/// A letter on its way to another task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outgoing {
    /// The id of that task.
    pub to: String,
    /// The letter.
    pub value: Value,
}

/// What keeps a blob from being erased. The numbers are a storage format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    /// A task's log, private history, inbox and letters, which all last as long as it does.
    Task = 0,
    /// One of a task's variables, whose name is the slot.
    Variable = 1,
    /// One of a task's snapshots, whose kind is the slot.
    Snapshot = 2,
    Exchange = 3,
    /// An upload that is under way.
    Upload = 4,
}

impl Change {
    /// The change that leads to `record` by `decision`, with every value in its row.
    pub fn new(record: Record, decision: Decision) -> Self {
        Self::encode(record, decision, None)
    }

    /// The change that writes nothing but the record.
    pub(crate) fn empty(record: Record) -> Self {
        Self::new(record, Decision::default())
    }

    /// Like [`Self::new`], but a value that is too large for a row goes into blobs. They must be
    /// uploaded before the change is written.
    pub fn spilling(record: Record, decision: Decision) -> (Self, Vec<Blob>) {
        let mut blobs = Vec::new();
        (Self::encode(record, decision, Some(&mut blobs)), blobs)
    }

    fn encode(record: Record, decision: Decision, spilled: Option<&mut Vec<Blob>>) -> Self {
        let Decision { events, entries, effects } = decision;
        let (task, mut encoder) = (&*record.id, Encoder { owner: &record.scope.owner, spilled });
        let (mut schedule, mut erase, mut variables) = (None, None, BTreeMap::new());
        let (mut evicts, mut requires_inbox_read) = (false, false);
        let (mut posts, mut letters) = (Vec::new(), Vec::new());
        let (mut memory, mut ticket, mut leaves_line, mut shows_to_parent) =
            (Vec::new(), None, false, false);
        for effect in effects {
            match effect {
                Effect::Schedule(next) => schedule = Some(next),
                Effect::Store(name, value) => drop(variables.insert(name, Some(value))),
                Effect::Erase(name) => drop(variables.insert(name, None)),
                Effect::EraseAll(lifetime) => {
                    variables.retain(|name, _| !name.starts_with(lifetime.prefix()));
                    erase = erase.max(Some(lifetime));
                }
                Effect::Evict => evicts = true,
                Effect::RequireInboxRead => requires_inbox_read = true,
                Effect::Remember(edits) => {
                    memory.extend(MemoryRow::encode(&record.scope, &record.context, &edits))
                }
                Effect::JoinLine(number) => ticket = Some(number),
                Effect::LeaveLine => leaves_line = true,
                Effect::ShowToParent => shows_to_parent = true,
                Effect::Post(message) => {
                    posts.push(encoder.value(Address::Inbox { task }, Stored::encode(&message)));
                }
                Effect::Send { to, letter } => {
                    let address = Address::Letter { from: task, to: &to };
                    letters.push(Outgoing {
                        value: encoder.value(address, Stored::encode(&letter)),
                        to,
                    });
                }
            }
        }
        let variables = variables.into_iter().map(|(name, value)| {
            let value =
                value.map(|value| encoder.value(Address::Variable { task, name: &name }, value));
            (name, value)
        });
        Self {
            variables: variables.collect(),
            pages: Page::pack(&mut encoder, task, record.seq + 1 - events.len() as u64, &events),
            entry_page: (!entries.is_empty())
                .then(|| EntryPage::pack(&mut encoder, task, record.entries(), &entries)),
            events: events.into(),
            entries,
            record,
            schedule,
            erase,
            evicts,
            requires_inbox_read,
            posts,
            letters,
            memory,
            ticket,
            leaves_line,
            shows_to_parent,
        }
    }

    /// This change, unless it posts to an inbox that is full. That has had `posted` messages.
    pub fn unless_overfilling(self, posted: u64) -> Result<Self, Error> {
        if !self.posts.is_empty() && posted - self.record.inbox_read() >= MAX_UNREAD {
            let problem = format!(
                "The task has {MAX_UNREAD} unread messages, which is the limit. Retry later."
            );
            return Err(Error::new(ErrorKind::ResourceExhausted, problem));
        }
        Ok(self)
    }

    /// Whether it has a few chunks of unfinished output, and nothing that an agent or a client waits for.
    pub fn may_wait(&self) -> bool {
        let has_more =
            self.schedule.is_some() || !self.variables.is_empty() || !self.entries.is_empty();
        !has_more
            && (1..=FEW_CHUNKS).contains(&self.events.len())
            && self.events.iter().all(|it| matches!(it, Event::Chunk(chunk) if !chunk.last_chunk))
    }

    /// The number of its first event, or if it has none that of the task's last.
    pub fn first_event(&self) -> u64 {
        self.record.seq - (self.events.len() as u64).saturating_sub(1)
    }

    /// The values that last as long as the task does.
    fn lasting(&self) -> impl Iterator<Item = &Value> {
        let pages = self.pages.iter().map(|page| &page.value);
        let entries = self.entry_page.iter().map(|page| &page.value);
        pages
            .chain(entries)
            .chain(&self.posts)
            .chain(self.letters.iter().map(|letter| &letter.value))
    }

    /// The blobs that must be kept for as long as the task is.
    pub fn lasting_blobs(&self) -> impl Iterator<Item = &BlobId> {
        self.lasting().flat_map(|value| &value.blobs)
    }

    /// How many bytes it writes.
    pub fn size(&self) -> usize {
        let memory = self.memory.iter().flat_map(|row| &row.piece);
        self.lasting()
            .chain(self.variables.values().flatten())
            .chain(memory)
            .map(|value| value.bytes.len())
            .sum()
    }
}
