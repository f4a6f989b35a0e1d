//! A task's private history: what happened to it that A2A clients are not shown. The JSON form of
//! an entry is a storage format.

use serde::{Deserialize, Serialize};

use super::{Failure, Reason, Usage};
use crate::Timestamp;

/// How many entries a task keeps. One that polls on a timer would otherwise grow for ever.
pub const MAX_ENTRIES: u64 = 100_000;

/// One item of a task's private history. Entries are numbered from 1, apart from events, so they
/// leave no gap in a stream's ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When.
    pub at: Timestamp,
    /// The number of the event that it goes with, or that came last before it.
    pub after: u64,
    /// What happened.
    pub kind: EntryKind,
}

/// What an [`Entry`] records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EntryKind {
    /// An attempt began. A task's very first has no entry, since its `working` event says as much.
    Started {
        /// Which attempt of its turn, from 1.
        attempt: u32,
        /// Whether an earlier attempt of the turn was cut short.
        retry: bool,
        /// Why the turn runs.
        reason: Reason,
    },
    /// An attempt began under another version of the agent than the one before it.
    Version {
        /// That of this attempt and those after it. Empty if the agent states none.
        version: String,
    },
    /// An attempt was cut short.
    Crashed {
        /// Which attempt of its turn.
        attempt: u32,
        /// By what.
        cause: Cause,
        /// If the server died: the attempt's last sign of life before that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        since: Option<Timestamp>,
    },
    /// A step ended.
    Step {
        /// Its name.
        name: String,
        /// The attempt that ran it.
        attempt: u32,
        /// When it began, if the agent said.
        started: Option<Timestamp>,
        /// The size of its result. `None` if it failed.
        bytes: Option<usize>,
        /// What its agent reported inside it, by model.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        usage: Vec<Usage>,
        /// Why it failed, if the agent said.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<Failure>,
    },
    /// The agent reported usage outside any step.
    Usage(Usage),
    /// The turn ended with a `wait`.
    Waiting {
        /// When the next is due.
        until: Timestamp,
    },
    /// The turn ended with a `join`.
    Joining,
    /// An operator did what the event shows as the client's doing.
    Operator {
        /// The owner that the operator is known as.
        name: String,
    },
    /// The task is a retry, and has taken over all of its events so far.
    Retried {
        /// The task that failed.
        of: String,
        /// The finished children that it has taken over.
        children: Vec<String>,
    },
    /// The turn ended in an error.
    Error(Failure),
}

impl EntryKind {
    /// What it adds to the task's usage.
    pub fn usage(&self) -> &[Usage] {
        match self {
            Self::Step { usage, .. } => usage,
            Self::Usage(usage) => std::slice::from_ref(usage),
            _ => &[],
        }
    }
}

/// What cut an attempt short.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// The agent asked for a retry.
    Agent,
    /// The agent's process died.
    Process {
        /// How many other turns ran in it, one of which may be to blame.
        others: u32,
    },
    /// The server died, or lost its lease.
    Server,
    /// The server was asked to stop.
    Shutdown,
}
