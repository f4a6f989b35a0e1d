//! A store as its operator sees it: across owners, and beside a live server.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use taskkeep_core::{
    Timestamp,
    lifecycle::{Record, Scope},
    model::TaskState,
};

use crate::{
    Cursor, Exchange, LogQuery, Reading, Result, is_postgres, not_a_location,
    postgres::PostgresArchive, sqlite::SqliteArchive,
};

/// Opens a store that exists, without the lock that keeps servers out of it.
pub async fn attach(location: &str) -> Result<Arc<dyn Archive>> {
    if is_postgres(location) {
        return Ok(Arc::new(PostgresArchive::attach(location).await?));
    }
    if location.contains("://") {
        return Err(not_a_location());
    }
    Ok(Arc::new(SqliteArchive::attach(Path::new(location))?))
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

/// How many tasks one scope has in one state.
#[derive(Debug, Clone)]
pub struct Tally {
    /// Its owner is empty in a sum over owners.
    pub scope: Scope,
    /// The state.
    pub state: TaskState,
    /// More than none.
    pub tasks: u64,
}

/// A task that a scan came to.
#[derive(Debug)]
pub struct Entry {
    /// Its place in the scan.
    pub key: i64,
    /// Its id, as far as that can be read.
    pub id: String,
    /// Whether it has a snapshot of either kind.
    pub has_snapshot: bool,
}

/// A plain exchange that a scan came to, without its messages.
#[derive(Debug)]
pub struct ExchangeEntry {
    /// Its place in the scan.
    pub key: i64,
    /// Whose it is.
    pub owner: String,
    /// Its context.
    pub context: String,
    /// When the reply was made.
    pub at: Timestamp,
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

/// Reads and deletes that cross owners. It has connections of its own, so that it keeps no client
/// waiting for one, and each of its writes is short.
#[async_trait]
pub trait Archive: Send + Sync + 'static {
    /// The counts of one owner, or of each. With `summed`, owners are added together.
    async fn tallies(&self, owner: Option<String>, summed: bool) -> Result<Vec<Tally>>;

    /// The matching tasks, the latest status first. It costs a look into the index for each owner,
    /// agent and state that matches, however many tasks there are.
    async fn search(&self, search: Search) -> Result<Vec<Record>>;

    /// The next tasks after the key `after`, in the order that they were stored.
    async fn scan(&self, after: i64, limit: u32) -> Result<Vec<Entry>>;

    /// As [`Store::read`](crate::Store::read).
    async fn read(&self, id: &str, query: LogQuery) -> Result<Option<Reading>>;

    /// The next plain exchanges after the key `after`.
    async fn scan_exchanges(&self, after: i64, limit: u32) -> Result<Vec<ExchangeEntry>>;

    /// The exchange with that key, unless it has been deleted.
    async fn exchange(&self, key: i64) -> Result<Option<Exchange>>;

    /// The state of all webhooks.
    async fn backlog(&self) -> Result<Backlog>;

    /// What is wrong with the store as a whole: its file, and its counts.
    async fn faults(&self) -> Result<Vec<String>>;

    /// Deletes those of these tasks that have ended, with all that is theirs. Returns how many.
    async fn delete_tasks(&self, ids: Vec<String>) -> Result<u64>;

    /// Deletes these exchanges. Returns how many.
    async fn delete_exchanges(&self, keys: Vec<i64>) -> Result<u64>;

    /// Clears away what deleting has left behind.
    async fn tidy(&self) -> Result<()>;
}

pub(crate) fn tally(owner: String, agent: String, state: i64, tasks: i64) -> Option<Tally> {
    Some(Tally {
        scope: Scope { owner, agent },
        state: TaskState::from_number(state)?,
        tasks: tasks as u64,
    })
}

/// `failing_since` is as a webhook's JSON has it.
pub(crate) fn backlog(
    (pending, abandoned, due, failing_since): (i64, i64, Option<i64>, Option<String>),
) -> Backlog {
    let failing_since = failing_since.and_then(|since| since.parse().ok());
    Backlog {
        pending: pending as u64,
        abandoned: abandoned as u64,
        since: (due.map(Timestamp::from_micros).into_iter()).chain(failing_since).min(),
    }
}

/// How many counts differ from the rows, in SQL that both databases take.
pub(crate) fn miscounts(schema: &str) -> String {
    format!(
        "SELECT count(*) FROM (
             SELECT 1 FROM (
                 SELECT context, owner, agent, state, tasks AS n FROM {schema}.counts
                 UNION ALL SELECT '', owner, agent, state, -count(*) FROM {schema}.tasks GROUP BY 2, 3, 4
                 UNION ALL SELECT context, owner, agent, state, -count(*) FROM {schema}.tasks WHERE late GROUP BY 1, 2, 3, 4
             ) counted GROUP BY context, owner, agent, state HAVING sum(n) <> 0) wrong"
    )
}

pub(crate) fn miscounted(wrong: i64) -> Option<String> {
    (wrong > 0).then(|| format!("{wrong} of the counts by owner, agent and state are wrong"))
}
