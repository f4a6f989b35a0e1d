//! A store as its operator sees it: across owners, and beside a live server.

use async_trait::async_trait;
use taskkeep_core::{
    Timestamp,
    lifecycle::{Record, Scope},
    model::TaskState,
};

use super::{Cursor, Reads};
use crate::{ExchangeRow, Result, StoreError, format::row::Cells};

/// Reads and deletes that cross owners. It has connections of its own, so that it keeps no client
/// waiting for one, and each of its writes is short.
#[async_trait]
pub trait Admin: Send + Sync + 'static {
    /// What tasks hold.
    fn reads(&self) -> &dyn Reads;

    /// The counts of one owner, or of each.
    async fn tallies(&self, owner: Option<String>) -> Result<Vec<Tally>>;

    /// The counts of all owners added together. Their `owner` is empty.
    async fn totals(&self) -> Result<Vec<Tally>>;

    /// The matching tasks, the latest status first. It costs a look into the index for each owner,
    /// agent and state that matches, however many tasks there are.
    async fn search(&self, search: Search) -> Result<Vec<Record>>;

    /// The tasks that have these ids, in no order.
    async fn records(&self, ids: Vec<String>) -> Result<Vec<Record>>;

    /// The latest plain exchanges before the key `before`, of the owner and agent that `search` names.
    async fn latest_exchanges(&self, search: Search, before: i64) -> Result<Vec<ScannedExchange>>;

    /// Tasks that have a webhook whose last call failed, of one owner or of any: `limit` at most.
    async fn with_failing_webhooks(&self, owner: Option<String>, limit: u32)
    -> Result<Vec<Record>>;

    /// The next tasks after the key `after`, in the order that they were stored.
    async fn scan(&self, after: i64, limit: u32) -> Result<Vec<ScannedTask>>;

    /// The next plain exchanges after the key `after`.
    async fn scan_exchanges(&self, after: i64, limit: u32) -> Result<Vec<ScannedExchange>>;

    /// The exchange with that key, unless it has been deleted.
    async fn exchange(&self, key: i64) -> Result<Option<ExchangeRow>>;

    /// The state of all webhooks.
    async fn backlog(&self) -> Result<Backlog>;

    /// What is wrong with the store as a whole: its file, its counts, and its contexts' memory.
    async fn faults(&self) -> Result<Vec<String>>;

    /// Deletes those of these tasks that have ended, and have no letter left in the outbox and no
    /// unfinished parent, with all that is theirs. Returns how many.
    async fn delete_tasks(&self, ids: Vec<String>) -> Result<u64>;

    /// Deletes the task with that key of a scan, whatever its state. Returns how many.
    async fn discard_task(&self, key: i64) -> Result<u64>;

    /// Deletes these exchanges. Returns how many.
    async fn delete_exchanges(&self, keys: Vec<i64>) -> Result<u64>;

    /// Looks at the next contexts after the key `after`, and deletes the memory of those that have no
    /// task or exchange left. Returns the last key, if there was any.
    async fn delete_empty_contexts(&self, after: i64, limit: u32) -> Result<Option<i64>>;

    /// Clears away what deleting has left behind.
    async fn tidy(&self) -> Result<()>;
}

/// Which tasks to find. A field that is `None` matches all.
#[derive(Debug, Clone, Default)]
pub struct Search {
    /// Only this owner's.
    pub owner: Option<String>,
    /// Only this agent's.
    pub agent: Option<String>,
    /// Only those of this context.
    pub context: Option<String>,
    /// Only those in one of these states.
    pub states: Vec<TaskState>,
    /// Only those that sort after this one.
    pub cursor: Option<Cursor>,
    /// Leave out those with a webhook that has something left to send.
    pub delivered: bool,
    /// How many at most.
    pub limit: u32,
}

impl Search {
    /// Whether it covers that owner and agent.
    pub fn covers(&self, Scope { owner, agent }: &Scope) -> bool {
        self.owner.as_ref().is_none_or(|only| only == owner)
            && self.agent.as_ref().is_none_or(|only| only == agent)
    }
}

/// How many tasks one owner has with one agent in one state.
#[derive(Debug, Clone)]
pub struct Tally {
    /// The owner.
    pub owner: String,
    /// The agent.
    pub agent: String,
    /// The state.
    pub state: TaskState,
    /// More than none.
    pub tasks: u64,
}

impl Tally {
    /// From a row that has the four fields in order.
    pub(crate) fn decode(row: &impl Cells) -> Result<Self> {
        let unknown = || StoreError::Damaged("a count has no known state".into());
        Ok(Self {
            owner: row.text(0)?.into(),
            agent: row.text(1)?.into(),
            state: TaskState::from_number(row.integer(2)?).ok_or_else(unknown)?,
            tasks: row.integer(3)? as u64,
        })
    }
}

/// A task that a scan came to.
#[derive(Debug)]
pub struct ScannedTask {
    /// Its place in the scan.
    pub key: i64,
    /// Its id, as far as that can be read.
    pub id: String,
    /// Whether it has a snapshot of either kind.
    pub has_snapshot: bool,
}

/// A plain exchange that a scan came to, without its messages.
#[derive(Debug)]
pub struct ScannedExchange {
    /// Its place in the scan.
    pub key: i64,
    /// Whose it is.
    pub owner: String,
    /// Its context.
    pub context: String,
    /// When the reply was made.
    pub at: Timestamp,
    /// The agent that made it.
    pub agent: String,
}

impl ScannedExchange {
    /// The columns of [`Self::decode`], in order.
    pub(crate) const COLUMNS: &str = "key, owner, context, at, agent";

    pub(crate) fn decode(row: &impl Cells) -> Result<Self> {
        let (owner, context) = (row.text(1)?.into(), row.text(2)?.into());
        Ok(Self {
            key: row.integer(0)?,
            owner,
            context,
            at: Timestamp::from_micros(row.integer(3)?),
            agent: row.text(4)?.into(),
        })
    }
}

/// The state of all webhooks.
#[derive(Debug, Default)]
pub struct Backlog {
    /// How many have something to send.
    pub pending: u64,
    /// How many have been given up.
    pub abandoned: u64,
    /// When the first of the pending ones fell due, or began to fail.
    pub since: Option<Timestamp>,
}
