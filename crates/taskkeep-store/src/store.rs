//! The interface that every database implements.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use taskkeep_core::{Timestamp, lifecycle::Scope};
use tokio::sync::broadcast;

use crate::{
    Archive, Change, Conversation, Decide, Exchange, Fence, Filter, Handled, Held, Listing,
    LogQuery, Outcome, Reading, RequestKey, Result, Snapshot, Webhook,
};

/// Values that a task's turns need and clients never see, such as its checkpoint, by name.
pub type Notes = BTreeMap<String, Vec<u8>>;

/// One of an agent's two queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Tasks whose next turn needs a slot.
    Turns = 0,
    /// Pauses that time out. They need no slot, so they must not queue for one.
    Deadlines = 1,
}

/// The work that a claim found.
#[derive(Debug)]
pub struct Claimed<T> {
    /// Now leased to the caller.
    pub items: Vec<T>,
    /// When the next of those that are left falls due, if any is waiting.
    pub next_due: Option<Timestamp>,
}

/// A hint that something changed. Nothing depends on one arriving.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Wake {
    /// Another node wrote to this task.
    Task(String),
    /// Another node queued work for this agent.
    Queue(String),
    /// A webhook has something to send.
    Webhooks,
}

/// A durable home for tasks.
///
/// A write is atomic, and on disk before it returns or any read can see it. It goes ahead even if
/// its future is dropped, unless it is [large](crate::offload::LARGE): that one may come to nothing
/// instead. Every write that adds events makes the task's idle webhooks due.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// How long a lease lasts. `None` means that no other node shares the store, so that leases
    /// last until it is opened again.
    fn lease(&self) -> Option<Duration>;

    /// The operator's view, which the console and the metrics need.
    fn archive(&self) -> Option<&dyn Archive> {
        None
    }

    /// Hints from now on.
    fn wakes(&self) -> broadcast::Receiver<Wake>;

    /// The value of a store-wide setting. The first caller's `value` becomes it, unless `replace`.
    async fn setting(&self, name: &str, value: Vec<u8>, replace: bool) -> Result<Vec<u8>>;

    /// Stores a new task, unless `key` is known. A task that is still `submitted` is refused if
    /// its scope has `max_queued` of those.
    async fn create(
        &self,
        change: Change,
        key: Option<RequestKey>,
        max_queued: u64,
    ) -> Result<Outcome>;

    /// Applies a client's command, unless `key` is known, and ends the epoch of whoever ran the task.
    async fn amend(&self, id: &str, key: Option<RequestKey>, decide: Decide) -> Result<Outcome>;

    /// Writes the next step of a task that the caller holds; its fence is then
    /// [`Fence::advanced`]. Returns false, and writes nothing, if the epoch is over. Repeating a
    /// write that was committed changes nothing and returns true.
    async fn advance(&self, fence: Fence, change: Arc<Change>) -> Result<bool>;

    /// Leases up to `limit` of an agent's tasks that are due at `now`, or whose lease has lapsed.
    /// Owners take turns, and each owner's oldest task goes first.
    async fn claim(
        &self,
        agent: &str,
        lane: Lane,
        now: Timestamp,
        limit: u32,
    ) -> Result<Claimed<Held>>;

    /// Extends the leases of these tasks, each given with its epoch. Returns the ids of those
    /// whose epoch is over.
    async fn renew(&self, held: Vec<(String, i64)>) -> Result<Vec<String>>;

    /// The last event's number and the epoch of each of these tasks that exists, after its id.
    async fn probe(&self, ids: Vec<String>) -> Result<Vec<(String, u64, i64)>>;

    /// A task, and a stretch of its log.
    async fn read(&self, id: &str, query: LogQuery) -> Result<Option<Reading>>;

    /// Keeps a snapshot, with or without artifacts, unless there is a later one of that kind.
    async fn save_snapshot(&self, id: &str, chunks: bool, snapshot: Snapshot) -> Result<()>;

    /// A task's notes.
    async fn notes(&self, id: &str) -> Result<Notes>;

    /// One page of tasks.
    async fn list(&self, filter: Filter) -> Result<Listing>;

    /// What became of the message with that key.
    async fn handled(&self, key: RequestKey) -> Result<Option<Handled>>;

    /// Stores a plain exchange, unless `key` is known: then it returns what the first one got.
    async fn add_exchange(
        &self,
        exchange: Exchange,
        key: Option<RequestKey>,
    ) -> Result<Option<Handled>>;

    /// A context's latest plain exchanges: `limit` at most, which take `max_bytes` at most as stored.
    async fn exchanges(
        &self,
        scope: &Scope,
        context: &str,
        limit: u32,
        max_bytes: usize,
    ) -> Result<Conversation>;

    /// Adds a webhook to a task, due at once. If its id is in use, the config is replaced, the
    /// cursor is kept, failures are forgotten and the epoch ends.
    async fn put_webhook(&self, webhook: Webhook) -> Result<()>;

    /// A task's webhooks, by id.
    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>>;

    /// Deletes a webhook, if it exists.
    async fn delete_webhook(&self, task_id: &str, id: &str) -> Result<()>;

    /// Leases up to `limit` webhooks that are due at `now`, each for `lease` at least.
    async fn claim_webhooks(
        &self,
        now: Timestamp,
        limit: u32,
        lease: Duration,
    ) -> Result<Claimed<Webhook>>;

    /// Saves a leased webhook's progress. With a `lease`, the caller keeps it that much longer.
    /// With none it is released: until `retry_at` if that is set, for good if it is abandoned,
    /// and else until its task has the event `next`, which may be at once. Returns false, and
    /// writes nothing, if the webhook is gone or its epoch is over.
    async fn settle_webhook(&self, webhook: Webhook, lease: Option<Duration>) -> Result<bool>;
}
