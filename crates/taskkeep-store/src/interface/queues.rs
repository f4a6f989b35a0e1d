//! Finding the tasks that are due, and holding them.

use std::time::Duration;

use async_trait::async_trait;
use taskkeep_core::{Timestamp, lifecycle::Schedule};
use tokio::sync::broadcast;

use super::Held;
use crate::Result;

/// Hands out due tasks, each to one holder.
#[async_trait]
pub trait Queues {
    /// How long a lease lasts. `None` means that no other node shares the store, so that leases
    /// last until it is opened again.
    fn lease(&self) -> Option<Duration>;

    /// Hints from now on.
    fn wakes(&self) -> broadcast::Receiver<Wake>;

    /// Leases an agent's tasks that are due, or whose lease has lapsed. Owners take turns, and each
    /// owner's oldest task goes first. A task whose record is damaged is logged and passed over.
    async fn claim(&self, claim: Claim) -> Result<Claimed<Held>>;

    /// Extends these leases. Returns the ids of the tasks whose epoch is over.
    async fn renew(&self, leases: Vec<Lease>) -> Result<Vec<String>>;

    /// How far each of these tasks has got, if it exists.
    async fn heads(&self, ids: Vec<String>) -> Result<Vec<Head>>;
}

/// One of an agent's queues. The numbers are a storage format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Tasks whose next turn needs a seat.
    Turns = 0,
    /// Pauses that time out. They need no seat, so they must not queue for one.
    Deadlines = 1,
    /// Tasks that sleep. They wait apart, so that many which wake together hold up no other.
    Timers = 3,
}

impl Lane {
    /// Where a task with this schedule waits, and until when. One that is due at once has time zero.
    pub fn of(schedule: Schedule) -> Option<(Self, Timestamp)> {
        let zero = Timestamp::default();
        match schedule {
            Schedule::Now => Some((Self::Turns, zero)),
            Schedule::At(at) => Some((Self::Timers, at.max(zero))),
            Schedule::Deadline(at) => Some((Self::Deadlines, at.max(zero))),
            Schedule::Running | Schedule::Never => None,
        }
    }
}

/// Which tasks to lease.
#[derive(Debug, Clone)]
pub struct Claim {
    /// This agent's.
    pub agent: String,
    /// From this queue.
    pub lane: Lane,
    /// That are due at this time.
    pub now: Timestamp,
    /// How many at most. With none, a claim only asks when the next is due.
    pub limit: u32,
}

/// The work that a claim found.
#[derive(Debug)]
pub struct Claimed<T> {
    /// Now leased to the caller.
    pub items: Vec<T>,
    /// When the next of those that are left falls due, if any is waiting.
    pub next_due: Option<Timestamp>,
}

impl<T> Claimed<T> {
    /// Adds what another claim found.
    pub fn add(&mut self, other: Self) {
        self.items.extend(other.items);
        self.next_due = self.next_due.into_iter().chain(other.next_due).min();
    }

    /// Leaves out what cannot be read. It stays leased, so it holds up none of the rest.
    pub(crate) fn of(rows: impl IntoIterator<Item = Result<T>>, next_due: Option<i64>) -> Self {
        let complain = |error: &_| tracing::error!("passed over queued work: {error}");
        let items = rows.into_iter().filter_map(|row| row.inspect_err(complain).ok());
        Self { items: items.collect(), next_due: next_due.map(Timestamp::from_micros) }
    }
}

/// A node's hold on a task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// The task.
    pub id: String,
    /// The epoch of its fence.
    pub epoch: i64,
}

/// How far a task has got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    /// The task.
    pub id: String,
    /// The number of its last event.
    pub seq: u64,
    /// The epoch of its fence.
    pub epoch: i64,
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
