//! What is written to a store.

use std::sync::Arc;

use taskkeep_core::{
    Error, Timestamp,
    lifecycle::{Event, Record, Scope},
    model::Message,
    to_json,
};

use crate::{Result, Webhook, offload::sized};

/// A page is closed once it is this large, so that a slow reader holds little at a time.
const PAGE_BYTES: usize = 64 << 10;

/// One atomic step of one task.
#[derive(Debug)]
pub struct Change {
    /// The task after the step. If it is running, the caller holds its lease.
    pub record: Record,
    /// The step's events. The last of them has the number `record.seq`.
    pub events: Arc<[Event]>,
    /// The same events, as they are stored.
    pub pages: Vec<Page>,
    /// Notes to set, or with `None` to delete.
    pub notes: Vec<(String, Option<Vec<u8>>)>,
    /// Notes to delete after those are set.
    pub clear: Clear,
    /// A webhook to add, as [`Store::put_webhook`](crate::Store::put_webhook) does.
    pub webhook: Option<Webhook>,
}

impl Change {
    /// A step that leads to `record` by `events`, and touches no note.
    pub fn new(record: Record, events: Vec<Event>) -> Self {
        Self {
            pages: Page::pack(record.seq + 1 - events.len() as u64, &events),
            events: events.into(),
            record,
            notes: Vec::new(),
            clear: Clear::Nothing,
            webhook: None,
        }
    }

    /// The bytes of its pages and notes.
    pub(crate) fn values(&self) -> impl Iterator<Item = &[u8]> {
        let notes = self.notes.iter().filter_map(|note| note.1.as_deref());
        self.pages.iter().map(|page| &page.body[..]).chain(notes)
    }
}

/// Which of a task's notes to delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clear {
    /// None.
    Nothing,
    /// Those whose name starts with this. An empty prefix deletes all.
    Prefix(&'static str),
}

/// Consecutive events of one task that were committed together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page {
    /// The number of the last event.
    pub last: u64,
    /// Whether every event is a chunk, so that a read with no artifacts can skip the page.
    pub only_chunks: bool,
    /// A JSON array of the events.
    pub body: Vec<u8>,
}

impl Page {
    fn pack(first: u64, events: &[Event]) -> Vec<Self> {
        let mut pages: Vec<Self> = Vec::new();
        for (event, seq) in events.iter().zip(first..) {
            let (json, is_chunk) = (to_json(event), matches!(event, Event::Chunk(_)));
            match pages.last_mut() {
                Some(page) if page.body.len() + json.len() < PAGE_BYTES => {
                    page.body.pop();
                    page.body.push(b',');
                    page.body.extend_from_slice(json.as_bytes());
                    page.body.push(b']');
                    page.last = seq;
                    page.only_chunks &= is_chunk;
                }
                _ => pages.push(Self {
                    last: seq,
                    only_chunks: is_chunk,
                    body: [b"[", json.as_bytes(), b"]"].concat(),
                }),
            }
        }
        pages
    }

    /// The events, each with its number.
    pub fn events(&self) -> Result<impl Iterator<Item = (u64, Event)> + use<>> {
        let events: Vec<Event> = serde_json::from_slice(&self.body)?;
        let first = (self.last + 1).saturating_sub(events.len() as u64);
        Ok((first..).zip(events))
    }

    /// [`Self::events`] for async code, which a large page would hold up.
    pub async fn into_events(self) -> Result<impl Iterator<Item = (u64, Event)>> {
        sized(self.body.len(), move || self.events()).await
    }
}

/// The right to write a running task.
///
/// Whoever else touches the task starts a new epoch, so a former holder can write nothing more.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fence {
    /// Raised by each claim, and each client command.
    pub epoch: i64,
    /// How many writes the holder has made. It tells a repeated write from the next one.
    pub writes: i64,
}

impl Fence {
    /// The fence after one more write by its holder.
    pub fn advanced(self) -> Self {
        Self { writes: self.writes + 1, ..self }
    }

    pub(crate) fn taken_over(self) -> Self {
        Self { epoch: self.epoch + 1, writes: 0 }
    }
}

/// A task whose lease the caller holds.
#[derive(Debug, Clone, PartialEq)]
pub struct Held {
    /// The task.
    pub record: Record,
    /// The right to write it.
    pub fence: Fence,
}

/// A digest of a message and its scope, which is equal for a retry and for nothing else.
pub type RequestKey = [u8; 16];

/// What became of a message the first time that it came.
#[derive(Debug, Clone, PartialEq)]
pub enum Handled {
    /// It made or answered a task.
    Task {
        /// The task.
        id: String,
        /// The event that holds the message.
        seq: u64,
    },
    /// It got this plain reply.
    Reply(Box<Message>),
}

/// A message and its plain reply, with no task.
#[derive(Debug, Clone, PartialEq)]
pub struct Exchange {
    /// Whose it is.
    pub scope: Scope,
    /// When the reply was made.
    pub at: Timestamp,
    /// The client's message, with its context's id.
    pub request: Message,
    /// The agent's.
    pub reply: Message,
}

type Decision = std::result::Result<Option<Change>, Error>;

/// Decides a client's command, given the task as it is.
#[derive(Clone)]
pub struct Decide {
    pub(crate) bytes: usize,
    decide: Arc<dyn Fn(Record) -> Decision + Send + Sync>,
}

impl Decide {
    /// `decide` does no I/O, because it may run while the task is locked. If the command's `bytes`
    /// are many it may run beforehand instead, and then again should the task have changed.
    pub fn new(bytes: usize, decide: impl Fn(Record) -> Decision + Send + Sync + 'static) -> Self {
        Self { bytes, decide: Arc::new(decide) }
    }

    /// What the command does to `record`. `None` means that there is nothing to write.
    pub fn on(&self, record: Record) -> Decision {
        (self.decide)(record)
    }
}

/// What came of a write on a client's behalf.
#[derive(Debug)]
pub enum Outcome {
    /// It is on disk.
    Stored(Box<Change>, Fence),
    /// Its request key is known, and nothing was written.
    Duplicate(Handled),
    /// There was nothing to write.
    Unchanged,
    /// It was refused, and nothing was written.
    Refused(Error),
}

impl Outcome {
    pub(crate) fn queue_full(limit: u64) -> Self {
        Self::Refused(Error::new(
            taskkeep_core::ErrorKind::ResourceExhausted,
            format!(
                "You have {limit} tasks waiting for this agent, which is the limit. Retry later."
            ),
        ))
    }
}
