//! What the state machine remembers of a task.

use serde::{Deserialize, Serialize};

use crate::{Timestamp, model::TaskState, protojson::is_default};

/// Whose a task is. Nothing in one scope can be seen from another.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    /// The caller who made it.
    pub owner: String,
    /// The agent that it was sent to.
    pub agent: String,
}

/// A task without its content. Its JSON form is a storage format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The task's id.
    pub id: String,
    /// The context's id.
    pub context: String,
    /// Whose it is.
    pub scope: Scope,
    /// When it was submitted.
    pub created: Timestamp,
    /// The state that clients see.
    pub state: TaskState,
    /// When the status was last set. It never goes back, even if the clock does.
    pub updated: Timestamp,
    /// The number of the last event.
    pub seq: u64,
    /// What the task waits for.
    pub phase: Phase,
    /// The turn that runs, runs next or ran last.
    pub turn: TurnState,
}

/// What a task waits for. Finer than its state: `working` may be any of the first three.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// A slot.
    Ready,
    /// The agent, which has been started.
    Running,
    /// A timer: the agent's own, or the back-off before a retry.
    Sleeping {
        /// When the turn may start.
        until: Timestamp,
    },
    /// The client.
    Paused {
        /// When the task fails for want of an answer.
        expires: Option<Timestamp>,
    },
    /// Nothing.
    Ended,
}

/// Why a turn runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    /// The task is new.
    #[default]
    Start,
    /// The client answered a pause.
    Answer,
    /// The client sent a credential.
    Authorized,
    /// A `wait` is over.
    Timer,
}

/// A turn's progress through its attempts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TurnState {
    /// How many turns came before.
    #[serde(skip_serializing_if = "is_default")]
    pub index: u64,
    /// Why it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Reason,
    /// How many attempts have crashed.
    #[serde(skip_serializing_if = "is_default")]
    pub crashes: u32,
    /// How many in a row of those saved nothing new.
    #[serde(skip_serializing_if = "is_default")]
    pub stalls: u32,
    /// How many of those went down with their agent process.
    #[serde(skip_serializing_if = "is_default")]
    pub process_deaths: u32,
    /// Whether this attempt has saved a changed checkpoint or a new step.
    #[serde(skip_serializing_if = "is_default")]
    pub progressed: bool,
    /// Whether the last checkpoint was saved in this turn.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpointed: bool,
    /// Whether an attempt was cut short, so that output may need to be put back.
    #[serde(skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// The last event before the turn's latest checkpoint, or before the turn.
    #[serde(skip_serializing_if = "is_default")]
    pub baseline: u64,
    /// The idempotency key of a turn that began before its task existed.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

impl Record {
    /// Which attempt of the turn this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.turn.crashes + 1
    }

    /// The same in every attempt of this turn, and in no other turn.
    pub fn idempotency_key(&self) -> String {
        match &self.turn.key {
            Some(key) => key.clone(),
            None => format!("{}-t{}", self.id, self.turn.index + 1),
        }
    }

    /// The id of the agent's message in event `seq`.
    pub(super) fn message_id(&self, seq: u64) -> String {
        format!("{}-{seq}", self.id)
    }
}
