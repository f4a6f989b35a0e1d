//! A task's log and private history, in pages, and the snapshots that stand for a log's start.

use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Timestamp,
    blob::Stored,
    lifecycle::{Entry, Event},
    model::Task,
};

use super::{Address, Encoder, Value};

/// A page is closed once it is this large, so that a slow reader holds little at a time.
const PAGE_BYTES: usize = 64 << 10;
const PAGE_EVENTS: usize = 512;
/// Pages that have other events than chunks are joined up to this size.
const MIXED_BYTES: usize = 1800;

/// Consecutive events of one task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page {
    /// The number of the last event.
    pub last: u64,
    /// Whether every event is a chunk, so that a read with no artifacts can skip the page.
    pub only_chunks: bool,
    /// A JSON array of the events.
    pub value: Value,
}

/// The private entries of one commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EntryPage {
    /// The number of the last entry.
    pub last: u64,
    /// A JSON array of the entries.
    pub value: Value,
}

/// The fold of a log up to some event. It saves time, and holds nothing that the log does not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// The last event that it covers.
    pub seq: u64,
    /// Whether it has the artifacts. A task has one snapshot of each kind at most.
    pub artifacts: bool,
    /// The task.
    pub value: Value,
}

impl Snapshot {
    /// A log of this many events gets none, so a read of the usual short task need not look for one.
    pub(crate) const SHORT_LOG: u64 = 4;
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SnapshotBody {
    pub(crate) task: Task,
    /// When each message of the history was said.
    pub(crate) said: Vec<Timestamp>,
    /// The positions of the artifacts that end in written text.
    #[serde(default, skip_serializing_if = "std::collections::BTreeSet::is_empty")]
    pub(crate) written: std::collections::BTreeSet<usize>,
}

impl Page {
    /// A log's first page, which has the request.
    pub(crate) fn first(last: u64, events: &[u8]) -> Self {
        Self { last, only_chunks: false, value: events.to_vec().into() }
    }

    /// The pages of `events`, the first of which has the number `first`.
    pub(super) fn pack(
        encoder: &mut Encoder,
        task: &str,
        first: u64,
        events: &[Event],
    ) -> Vec<Self> {
        let (mut pages, mut json, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
        let mut only_chunks = true;
        for (position, event) in events.iter().enumerate() {
            json.reserve(512);
            json.push(if json.is_empty() { b'[' } else { b',' });
            blobs.extend(Stored::encode_into(&mut json, event));
            only_chunks &= matches!(event, Event::Chunk(_));
            let (count, is_last) = (position + 1, position + 1 == events.len());
            if json.len() >= PAGE_BYTES || count % PAGE_EVENTS == 0 || is_last {
                json.push(b']');
                let (bytes, blobs) = (std::mem::take(&mut json).into(), std::mem::take(&mut blobs));
                let last = first + position as u64;
                let value = encoder
                    .value(Address::Page { task, last, only_chunks }, Stored { bytes, blobs });
                pages.push(Self { last, only_chunks, value });
                only_chunks = true;
            }
        }
        pages
    }

    /// The same events in fewer pages. None of `pages` may be spilled.
    pub(crate) fn join(task: &str, pages: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let (mut joined, mut pages) = (Vec::new(), pages.into_iter().peekable());
        while let Some(mut page) = pages.next() {
            let furthest = page.last + PAGE_EVENTS as u64;
            let fits = |page: &Self, next: &Self| {
                // A read with no artifacts can skip only a page of nothing but chunks.
                let limit =
                    if page.only_chunks && next.only_chunks { PAGE_BYTES } else { MIXED_BYTES };
                page.value.bytes.len() + next.value.bytes.len() <= limit && next.last <= furthest
            };
            if pages.peek().is_some_and(|next| fits(&page, next)) {
                let length = Address::trusted_body(&page.value.bytes).len();
                page.value.bytes.truncate(length);
                while let Some(next) = pages.next_if(|next| fits(&page, next)) {
                    // Two arrays become one: the brackets between them give way to a comma.
                    page.value.bytes.pop();
                    page.value.bytes.push(b',');
                    page.value.bytes.extend(&Address::trusted_body(&next.value.bytes)[1..]);
                    (page.last, page.only_chunks) =
                        (next.last, page.only_chunks && next.only_chunks);
                }
                let Self { last, only_chunks, .. } = page;
                page.value.bytes = Address::Page { task, last, only_chunks }.wrap(page.value.bytes);
            }
            joined.push(page);
        }
        joined
    }
}

impl EntryPage {
    pub(super) fn pack(encoder: &mut Encoder, task: &str, last: u64, entries: &[Entry]) -> Self {
        Self {
            last,
            value: encoder.value(Address::Entries { task, last }, Stored::encode(entries)),
        }
    }
}
