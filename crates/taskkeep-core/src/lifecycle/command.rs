//! What can be asked of a task, and the settings that bear on the answer.

use std::time::Duration;

use serde::Deserialize;

use super::Chunk;
use crate::{
    Metadata,
    model::{Message, Part},
};

/// Something that a client, the agent or the engine does to a task.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// The client answers a pause.
    Answer(Message),
    /// The client has sent a credential.
    Authorize,
    /// The client, or an operator, cancels.
    Cancel,
    /// The engine has a slot for the turn.
    Start,
    /// The engine finds that a pause has timed out.
    Expire,
    /// The agent reports progress.
    Progress {
        /// What to tell the client. May be empty.
        parts: Vec<Part>,
        /// Goes on the update event.
        metadata: Metadata,
    },
    /// The agent writes to an artifact.
    Write(Chunk),
    /// The agent saves a point to resume from.
    Checkpoint {
        /// Whether it differs from the one before.
        changed: bool,
    },
    /// The agent saves the result of a step.
    Step {
        /// Whether no earlier attempt saved it.
        new: bool,
    },
    /// The turn ends.
    End(Ending),
}

/// How a turn ends. The parts are what the client is told.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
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
    /// The attempt was cut short.
    Crash {
        /// By what.
        cause: Cause,
        /// A sentence that is safe to show to the client.
        reason: String,
    },
}

/// What cut an attempt short.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The agent asked for a retry.
    Agent,
    /// The agent's process died.
    Process {
        /// Whether other turns ran in it, one of which may be to blame.
        shared: bool,
    },
    /// The server died, or lost its lease.
    Server,
    /// The server was asked to stop. This spends no attempt.
    Shutdown,
}

/// What happens to a turn that is cut short.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnCrash {
    /// It runs again from its last checkpoint.
    Resume,
    /// The task fails.
    Fail,
}

/// An agent's rules for crashes and pauses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    /// What happens to a turn that is cut short.
    pub on_crash: OnCrash,
    /// How many attempts in a row may save nothing new before the task fails.
    pub max_attempts: u32,
    /// How long a pause may last.
    pub pause_timeout: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { on_crash: OnCrash::Resume, max_attempts: 5, pause_timeout: None }
    }
}

/// When a message makes a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    /// Always, and before the agent starts.
    #[default]
    Task,
    /// Unless the agent's first act is a reply.
    Hybrid,
    /// Never.
    Message,
}

/// What an act means for a turn that has no task yet.
#[derive(Debug, PartialEq)]
pub enum FirstAct {
    /// Make the task, and apply the command to it.
    Task(Command),
    /// Answer with a plain Message.
    Reply(Vec<Part>),
    /// Store nothing, and give the client this error.
    Refuse(crate::Error),
}

impl Style {
    /// Decides what becomes of a turn with no task, given its first act other than a read.
    pub fn decide(self, act: Command) -> FirstAct {
        use crate::{Error, ErrorKind};
        let refuse = |kind, text: String| FirstAct::Refuse(Error::new(kind, text));
        match (self, act) {
            (_, Command::End(Ending::Reply(parts))) if parts.is_empty() => refuse(
                ErrorKind::InvalidAgentResponse,
                "The agent's reply has no parts.".into(),
            ),
            (_, Command::End(Ending::Reply(parts))) => FirstAct::Reply(parts),
            (_, Command::End(Ending::Crash { reason, .. })) => refuse(
                ErrorKind::Unavailable,
                format!("{reason} Nothing was stored; send the message again."),
            ),
            (Self::Task | Self::Hybrid, act) => FirstAct::Task(act),
            (Self::Message, Command::End(Ending::Fail(parts) | Ending::Reject(parts))) => {
                let said: String = parts.iter().filter_map(Part::as_text).collect();
                refuse(ErrorKind::Internal, format!("The agent gave no reply. {said}"))
            }
            (Self::Message, _) => refuse(
                ErrorKind::InvalidAgentResponse,
                "The agent tried to make a task, but its style is \"message\", which may only read and reply."
                    .into(),
            ),
        }
    }
}
