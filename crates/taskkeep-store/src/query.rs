//! What is read from a store.

use taskkeep_core::{
    Timestamp,
    lifecycle::{Record, Scope},
    model::TaskState,
};

use crate::{Exchange, Page};

/// Which part of a task's log to read.
#[derive(Debug, Clone)]
pub struct LogQuery {
    /// Read the pages that end after this event. `None` starts from the snapshot, if there is
    /// one that is no later than `upto`, and else from the beginning.
    pub after: Option<u64>,
    /// Stop at the page that holds this event.
    pub upto: u64,
    /// Whether artifacts are wanted. This also picks one of a task's two snapshots.
    pub chunks: bool,
    /// Find the task only if it is this owner's. Another's costs no more than one that is unknown.
    pub owner: Option<String>,
}

impl LogQuery {
    /// A read stops at the first page that takes it past this many bytes.
    pub(crate) const BUDGET: usize = 256 << 10;

    /// Every event after `seq`.
    pub fn after(seq: u64) -> Self {
        Self { after: Some(seq), upto: u64::MAX, chunks: true, owner: None }
    }
}

/// A task and a stretch of its log, as of one instant.
#[derive(Debug)]
pub struct Reading {
    /// The task.
    pub record: Record,
    /// What the pages follow, if the query allowed for it.
    pub snapshot: Option<Snapshot>,
    /// In order. The first may also hold events from before the stretch.
    pub pages: Vec<Page>,
    /// Whether the read stopped early, to stay small. Go on after the last page.
    pub more: bool,
}

/// The fold of a log up to some event. It saves time, and holds nothing that the log does not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// The last event that it covers.
    pub seq: u64,
    /// Opaque to the store.
    pub body: Vec<u8>,
}

/// Which tasks to list.
#[derive(Debug, Clone)]
pub struct Filter {
    /// Only tasks of this scope.
    pub scope: Scope,
    /// Only tasks of this context.
    pub context: Option<String>,
    /// Only tasks in this state.
    pub state: Option<TaskState>,
    /// Only tasks updated at or after this time.
    pub since: Option<Timestamp>,
    /// Only tasks that sort after this one. It does not change the total.
    pub cursor: Option<Cursor>,
    /// How many at most.
    pub limit: u32,
}

impl Filter {
    /// Every task of `scope`.
    pub fn all(scope: Scope) -> Self {
        Self { scope, context: None, state: None, since: None, cursor: None, limit: u32::MAX }
    }
}

/// A place in a listing, which is sorted by these two fields, descending.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    /// The status time of the last task seen.
    pub updated: Timestamp,
    /// Its id.
    pub id: String,
}

/// One page of a listing.
#[derive(Debug)]
pub struct Listing {
    /// The latest status first.
    pub records: Vec<Record>,
    /// How many tasks match, over all pages.
    pub total: u64,
}

/// The latest plain exchanges of a context.
#[derive(Debug, Default)]
pub struct Conversation {
    /// Oldest first.
    pub exchanges: Vec<Exchange>,
    /// Whether earlier ones were left out.
    pub is_cut: bool,
}
