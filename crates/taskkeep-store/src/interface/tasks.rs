//! Writing and listing tasks.

use std::sync::Arc;

use async_trait::async_trait;
use taskkeep_core::{
    Error, ErrorKind, Timestamp,
    lifecycle::{Record, Scope},
    model::TaskState,
};

use super::Webhook;
use crate::{Change, ExchangeRow, Result, Snapshot};

/// Writes and lists tasks. Every write that adds events makes the task's idle webhooks due.
#[async_trait]
pub trait Tasks {
    /// Stores a new task, unless its request is known or its queue is full. If its
    /// [ticket](Change::ticket) is not its line's next, the result is [`Written::Unchanged`].
    async fn create(&self, task: NewTask) -> Result<Written>;

    /// Applies a command to the task as it is, unless the request is known. If the change
    /// [evicts](Change::evicts), the epoch of whoever held the task ends.
    async fn amend(&self, amendment: Amendment) -> Result<Written>;

    /// Writes the next change to a task that the caller holds. Repeating a write that was committed
    /// changes nothing, and has the same result.
    async fn advance(&self, fence: Fence, change: Arc<Change>) -> Result<Advanced>;

    /// A change that [may wait](Change::may_wait) can be held back for a moment, to share its
    /// commit. This ends that, since something more pressing is queued behind one.
    fn hurry(&self) {}

    /// Keeps a snapshot of a task, unless it has a later one of that kind.
    async fn save_snapshot(&self, id: &str, snapshot: Snapshot) -> Result<()>;

    /// What became of the message with that key.
    async fn handled(&self, key: RequestKey) -> Result<Option<Handled>>;

    /// One page of tasks.
    async fn list(&self, filter: Filter) -> Result<Listing>;
}

/// A digest of a message and its scope, which is equal for a retry and for nothing else.
pub type RequestKey = [u8; 16];

/// A task to be stored for the first time.
#[derive(Debug)]
pub struct NewTask {
    /// Its first change.
    pub change: Change,
    /// The key of the message that makes it.
    pub request: Option<RequestKey>,
    /// A webhook that came with that message.
    pub webhook: Option<Webhook>,
    /// Refuse it if its scope has this many tasks that are `submitted`.
    pub queue_limit: Option<u64>,
    /// Set if the server has just made its context, so that there is no need to look for other tasks there.
    pub opens_its_context: bool,
}

impl From<Change> for NewTask {
    fn from(change: Change) -> Self {
        Self { change, request: None, webhook: None, queue_limit: None, opens_its_context: false }
    }
}

/// Decides a command, given the task as it is. `None` means that there is nothing to write. It runs
/// while the task is locked, so it must do no I/O.
pub type Decide = Box<dyn FnOnce(Record) -> std::result::Result<Option<Change>, Error> + Send>;

/// A command on a task that exists.
pub struct Amendment {
    /// The task.
    pub id: String,
    /// The key of the message that the command came in.
    pub request: Option<RequestKey>,
    /// A webhook that came with that message. It starts at the change's first event.
    pub webhook: Option<Webhook>,
    /// What to write.
    pub decide: Decide,
}

/// What came of a write on a client's behalf.
#[derive(Debug)]
pub enum Written {
    /// It is on disk, and this is the task's fence now.
    Stored(Box<Change>, Fence),
    /// Its request key is known, and nothing was written.
    Duplicate(Handled),
    /// There was nothing to write.
    Unchanged,
    /// It was refused, and nothing was written.
    Refused(Error),
}

impl Written {
    /// The refusal of a task that is past its [`NewTask::queue_limit`].
    pub fn queue_full(limit: u64) -> Self {
        let problem = format!(
            "You have {limit} tasks waiting for this agent, which is the limit. Retry later."
        );
        Self::Refused(Error::new(ErrorKind::ResourceExhausted, problem))
    }
}

/// What came of a write by a task's holder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Advanced {
    /// It is on disk, and the fence is now [`Fence::advanced`].
    Stored,
    /// The holder's epoch is over, and nothing was written.
    Fenced,
    /// The change requires the inbox to be read and it is not, so nothing was written.
    InboxUnread,
}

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
    /// It got a plain reply.
    Exchange(Box<ExchangeRow>),
}

/// The right to write a task.
///
/// Whoever takes the task starts a new epoch, so a former holder can write nothing more.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fence {
    /// Raised by each claim, and by each command that evicts.
    pub epoch: i64,
    /// How many writes the holder has made. It tells a repeated write from the next one.
    pub writes: i64,
}

impl Fence {
    /// The fence after one more write by its holder.
    pub fn advanced(self) -> Self {
        Self { writes: self.writes + 1, ..self }
    }

    /// The fence of the task's next holder.
    pub fn taken_over(self) -> Self {
        Self { epoch: self.epoch + 1, writes: 0 }
    }

    /// The fence after a command's `change`.
    pub fn amended_by(self, change: &Change) -> Self {
        if change.evicts { self.taken_over() } else { self }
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
    pub limit: Option<u32>,
}

impl Filter {
    /// Every task of `scope`.
    pub fn all(scope: Scope) -> Self {
        Self { scope, context: None, state: None, since: None, cursor: None, limit: None }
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

impl Cursor {
    /// The place just after this task.
    pub fn after(last: &Record) -> Self {
        Self { updated: last.updated, id: last.id.clone() }
    }
}

/// One page of a listing.
#[derive(Debug)]
pub struct Listing {
    /// The latest status first.
    pub records: Vec<Record>,
    /// How many tasks match, over all pages.
    pub total: u64,
}
