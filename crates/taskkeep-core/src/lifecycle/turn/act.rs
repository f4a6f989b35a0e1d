//! What an agent can do in its turn.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Json, Metadata,
    blob::HasParts,
    lifecycle::{Annotation, Birth, Cause, Chunk, Edits, Failure, Reply, Usage},
    model::{Message, Part, TaskState, metadata_weight},
};

/// The largest act. A larger one fails its task.
pub const MAX_ACT_BYTES: usize = 128 << 20;

/// A checkpoint, a step's result, or a value in memory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// The value.
    pub value: Json,
    /// What the agent's package needs to give it back as the same types. It is kept apart from the
    /// value, where a client's JSON could pass for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub types: Option<Json>,
}

impl<T: Into<Json>> From<T> for Kept {
    fn from(value: T) -> Self {
        Self { value: value.into(), types: None }
    }
}

impl Kept {
    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        self.types.iter().chain([&self.value]).map(|json| json.text().len()).sum()
    }
}

/// Something that an agent does in its turn.
#[derive(Debug, Clone, PartialEq)]
pub enum Act {
    /// Reports progress, with metadata for the update event.
    Progress(Vec<Part>, Metadata),
    /// Annotates the progress or the ending that comes next.
    Annotate(Box<Annotation>),
    /// Writes to an artifact.
    Write {
        /// What it writes.
        chunk: Chunk,
        /// The open steps that this happens inside.
        within: Vec<String>,
    },
    /// Saves a point to resume from.
    Checkpoint(Kept),
    /// Comes to a step. If an earlier attempt finished it, the agent skips it and says no more.
    StartStep {
        /// The step's name.
        name: String,
        /// The open steps that this happens inside.
        within: Vec<String>,
    },
    /// Saves the result of a step.
    FinishStep {
        /// The step's name.
        name: String,
        /// Its result.
        value: Kept,
        /// Its output, from an agent that keeps track of that itself.
        chunks: Vec<Chunk>,
    },
    /// Gives up the step of this name. If the turn goes on, what the step wrote is taken back.
    FailStep(String, Option<Failure>),
    /// Adds to the task's usage.
    Report {
        /// What a call took.
        usage: Usage,
        /// The open steps that this happens inside.
        within: Vec<String>,
    },
    /// Gives all changes to memory since the last checkpoint, for the next one or the ending to commit.
    Remember {
        /// The changes.
        edits: Edits,
        /// How many bytes of the stored memory they keep.
        keep: usize,
    },
    /// Fixes what a call to receive gives: the next messages of the inbox.
    Offer(Vec<Message>),
    /// Ends a call to receive. The agent has what that was offered, if anything.
    Take,
    /// Starts a child under this key, unless it has been started.
    Spawn(String, Box<Birth>),
    /// Answers the child that has this id, and was found in this state.
    AnswerChild(String, TaskState, Box<Reply>),
    /// Cancels the child that has this id.
    CancelChild(String),
    /// Names the task on another server that does this one's work, and must not outlive it.
    Delegate(String),
    /// Ends the turn, and saves a checkpoint for the next.
    End(TurnEnd, Option<Kept>),
}

/// How a turn ends. The parts are what the client is told.
#[derive(Debug, Clone, PartialEq)]
pub enum TurnEnd {
    /// The work is done.
    Complete(Vec<Part>),
    /// The work broke, for good.
    Fail(Vec<Part>),
    /// The agent declines.
    Reject(Vec<Part>),
    /// A plain answer. Within a task it completes the task.
    Reply(Vec<Part>),
    /// Pause for an answer.
    Ask(Vec<Part>),
    /// Pause for a credential.
    NeedAuth(Vec<Part>),
    /// Take the next turn after this long.
    Wait(Duration),
    /// Take the next turn when the children have ended or one has paused, or after this long.
    Join(Option<Duration>),
    /// The work broke in a way that the client is not shown.
    Error {
        /// A sentence that is safe to show to the client.
        reason: String,
        /// The cause, for operators.
        failure: Failure,
    },
    /// The attempt was cut short.
    Crash {
        /// By what.
        cause: Cause,
        /// A sentence that is safe to show to the client.
        reason: String,
    },
    /// Something that the work needs is away. The same turn runs again later.
    Postpone {
        /// After this long.
        after: Duration,
        /// A sentence that is safe to show to the client.
        reason: String,
    },
    /// The agent went down before it was given the turn.
    NotStarted,
}

impl TurnEnd {
    /// The ending of an attempt that ran for its whole `turn_timeout`.
    pub fn timed_out(limit: Duration) -> Self {
        Self::Fail(vec![Part::text(format!("The agent timed out after {limit:?}."))])
    }

    /// The ending of an attempt that a shutdown did not wait for.
    pub fn shut_down() -> Self {
        let reason = "The server was shut down while the agent was working.".into();
        Self::Crash { cause: Cause::Shutdown, reason }
    }

    /// Whether it leaves the work in good order. Work that breaks off keeps its output as it is.
    pub(super) fn is_orderly(&self) -> bool {
        matches!(
            self,
            Self::Complete(_)
                | Self::Reply(_)
                | Self::Ask(_)
                | Self::NeedAuth(_)
                | Self::Wait(_)
                | Self::Join(_)
        )
    }

    /// About how many bytes its content takes.
    pub fn weight(&self) -> usize {
        match self {
            Self::Complete(parts)
            | Self::Fail(parts)
            | Self::Reject(parts)
            | Self::Reply(parts)
            | Self::Ask(parts)
            | Self::NeedAuth(parts) => parts.iter().map(Part::weight).sum(),
            Self::Crash { reason, .. } | Self::Postpone { reason, .. } => reason.len(),
            Self::Wait(_) | Self::Join(_) | Self::Error { .. } | Self::NotStarted => 0,
        }
    }
}

impl Act {
    /// About how many bytes its content takes.
    pub fn weight(&self) -> usize {
        let of_parts = |parts: &[Part]| parts.iter().map(Part::weight).sum::<usize>();
        let of_json = |json: &Json| json.text().len();
        match self {
            Self::Progress(parts, metadata) => {
                of_parts(parts) + metadata.values().map(of_json).sum::<usize>()
            }
            Self::Annotate(annotation) => annotation.weight(),
            Self::Write { chunk, .. } => chunk.artifact.weight() + metadata_weight(&chunk.metadata),
            Self::Checkpoint(state) => state.weight(),
            Self::StartStep { .. }
            | Self::FailStep(..)
            | Self::Report { .. }
            | Self::Take
            | Self::CancelChild(_)
            | Self::Delegate(_) => 0,
            // These have limits of their own.
            Self::Remember { .. } | Self::Offer(_) => 0,
            Self::FinishStep { value, chunks, .. } => {
                value.weight() + chunks.iter().map(|chunk| chunk.artifact.weight()).sum::<usize>()
            }
            Self::Spawn(_, birth) => birth.message.weight(),
            Self::AnswerChild(.., reply) => reply.message.weight(),
            Self::End(end, checkpoint) => {
                end.weight() + checkpoint.as_ref().map_or(0, Kept::weight)
            }
        }
    }
}

impl HasParts for Act {
    fn each_part(&mut self, visit: &mut dyn FnMut(&mut Part)) {
        use TurnEnd::{Ask, Complete, Fail, NeedAuth, Reject, Reply};
        match self {
            Self::Progress(parts, _)
            | Self::End(
                Complete(parts) | Fail(parts) | Reject(parts) | Reply(parts) | Ask(parts)
                | NeedAuth(parts),
                _,
            ) => parts.each_part(visit),
            Self::Write { chunk, .. } => chunk.each_part(visit),
            Self::FinishStep { chunks, .. } => chunks.each_part(visit),
            Self::Spawn(_, birth) => birth.message.each_part(visit),
            Self::AnswerChild(.., reply) => reply.each_part(visit),
            Self::Annotate(_)
            | Self::Checkpoint(_)
            | Self::StartStep { .. }
            | Self::FailStep(..)
            | Self::Report { .. }
            | Self::Remember { .. }
            | Self::Offer(_)
            | Self::Take
            | Self::CancelChild(_)
            | Self::Delegate(_)
            | Self::End(..) => {}
        }
    }
}
