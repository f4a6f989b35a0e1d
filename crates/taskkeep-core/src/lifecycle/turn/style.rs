//! Whether a message makes a task, or gets a plain reply.

use serde::{Deserialize, Serialize};

use super::{Act, MAX_ACT_BYTES, TurnEnd};
use crate::{Error, ErrorKind, model::Part};

/// When a message makes a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Apply the act, and wait for another.
    Undecided(Act),
    /// Apply the act, and store the task.
    Task(Act),
    /// Answer with a plain Message.
    Reply(Vec<Part>),
    /// Store nothing, and give the client this error.
    Refuse(Error),
}

impl Style {
    /// Decides what becomes of a turn with no task, given an act of its agent.
    pub fn decide(self, mut act: Act) -> FirstAct {
        let refuse = |kind, text: String| FirstAct::Refuse(Error::new(kind, text));
        let no_reply =
            |why: &str| refuse(ErrorKind::Internal, format!("The agent gave no reply. {why}"));
        let send_again = |why: &str| {
            refuse(
                ErrorKind::Unavailable,
                format!("{why} Nothing was stored; send the message again."),
            )
        };
        if act.weight() > MAX_ACT_BYTES {
            act = Act::End(TurnEnd::Fail(vec![Part::text(super::too_large().message)]), None);
        }
        if let Act::Remember { edits, keep } = &act
            && let Err(refusal) = edits.check_size(*keep)
        {
            act = Act::End(TurnEnd::Fail(vec![Part::text(refusal.message)]), None);
        }
        match (self, act) {
            (_, act @ (Act::Annotate(_) | Act::StartStep { .. } | Act::FailStep(..) | Act::Report { .. } | Act::Remember { .. } | Act::Take)) => FirstAct::Undecided(act),
            (_, Act::End(TurnEnd::Reply(parts), _)) if parts.is_empty() => {
                refuse(ErrorKind::InvalidAgentResponse, "The agent's reply has no parts.".into())
            }
            (_, Act::End(TurnEnd::Reply(parts), _)) => FirstAct::Reply(parts),
            (_, Act::End(TurnEnd::Crash { reason, .. }, _)) => send_again(&reason),
            (_, Act::End(TurnEnd::NotStarted, _)) => send_again("The agent is not running."),
            (Self::Task | Self::Hybrid, act) => FirstAct::Task(act),
            (Self::Message, Act::End(TurnEnd::Postpone { reason, .. }, _)) => send_again(&reason),
            (Self::Message, Act::End(TurnEnd::Fail(parts) | TurnEnd::Reject(parts), _)) => {
                no_reply(&parts.iter().filter_map(Part::as_text).collect::<String>())
            }
            (Self::Message, Act::End(TurnEnd::Error { reason, .. }, _)) => no_reply(&reason),
            (Self::Message, _) => refuse(
                ErrorKind::InvalidAgentResponse,
                "The agent tried to make a task, but its style is \"message\", which may only read and reply."
                    .into(),
            ),
        }
    }
}
