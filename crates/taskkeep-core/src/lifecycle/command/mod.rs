//! What clients and the server can ask of a task. Each command has a file, and checks before it
//! changes anything, so a refusal leaves no trace.

mod answer;
mod cancel;
mod crash;
mod start;
mod submit;

pub use self::answer::Reply;
use super::{
    Cause, Decision, Effect, Phase, Policy, Record, RequestOptions, Wake, record::Transition,
};
use crate::{
    Error, ErrorKind, Metadata, Timestamp,
    model::{Message, Part, TaskState},
};

/// Something that is done to a task from outside its turn.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// The client sends the task a message. Nothing is decided if that has data for a typed question.
    Answer(Message, RequestOptions),
    /// One question gets an answer that has been checked. Nothing is decided if it is over.
    Reply(Box<Reply>),
    /// The client has sent a credential, which is given here sealed.
    Authorize(Vec<u8>),
    /// The client, or an operator, cancels.
    Cancel,
    /// The task's parent cancels it, or has ended.
    Dismiss,
    /// A newer message takes the task's place.
    Displace,
    /// The server finds that the task is first in its line.
    Release,
    /// The server finds that the task's join is over.
    Wake(Wake),
    /// The server has a seat for the turn.
    Start,
    /// The task is queued, and the server finds that its agent cannot start.
    Delay,
    /// The server cannot store what the turn decided, and never will.
    GiveUp,
    /// The server finds that a pause has timed out.
    Expire,
    /// The server finds that the node which ran the turn has gone.
    Recover,
    /// The operator of this name does a client's command for the owner.
    By(String, Box<Self>),
}

impl Command {
    /// Whether a turn may follow at once, so that it is worth having a seat ready.
    pub fn may_lead_to_a_turn(&self) -> bool {
        match self {
            Self::By(_, command) => command.may_lead_to_a_turn(),
            _ => matches!(self, Self::Answer(..) | Self::Reply(_) | Self::Authorize(_)),
        }
    }

    /// This command, as done by `operator` if there is one.
    pub fn by(self, operator: Option<&str>) -> Self {
        match operator {
            Some(name) => Self::By(name.into(), self.into()),
            None => self,
        }
    }
}

impl Record {
    /// What the server must do with a task that it has claimed from the store's queue.
    pub fn when_claimed(&self) -> Command {
        match self.phase() {
            Phase::Running => Command::Recover,
            Phase::Paused { .. } => Command::Expire,
            Phase::Ready
            | Phase::Sleeping { .. }
            | Phase::Joining { .. }
            | Phase::Behind
            | Phase::Ended
            | Phase::Damaged => Command::Start,
        }
    }

    /// Applies `command`, or refuses it and stays as it is.
    pub fn apply(
        &mut self,
        command: Command,
        policy: &Policy,
        now: Timestamp,
    ) -> Result<Decision, Error> {
        let (phase, state, mut decision) = (self.phase(), self.state, Decision::default());
        let mut task = Transition { record: self, decision: &mut decision, now };
        match (command, phase) {
            (Command::Answer(message, options), _) => task.answer(message, &options, policy)?,
            (Command::Reply(reply), _) => task.reply(*reply)?,
            (Command::Authorize(sealed), _) => task.authorize(sealed)?,
            (Command::Cancel, _) => task.cancel(None)?,
            (Command::Dismiss, _) => task.cancel(Some("Its parent no longer needs it."))?,
            (Command::Displace, _) => task.cancel(Some("A newer message took its place."))?,
            (Command::By(name, command), _) => {
                let event = task.record.seq + 1;
                *task.decision = task.record.apply(*command, policy, now)?;
                // A message for the inbox makes no event, and only the turn may then add an entry.
                if !task.decision.events.is_empty() {
                    task.note_operator(&name, event);
                }
            }
            (Command::Release, _) => task.release(),
            (Command::Wake(wake), _) => task.wake(wake),
            (
                Command::Start,
                Phase::Ready | Phase::Sleeping { .. } | Phase::Joining { until: Some(_) },
            ) => task.start(),
            (Command::Delay, Phase::Ready) => {
                let note = "The agent cannot start just now. The task waits until it can.";
                task.set_status(state, vec![Part::text(note)], Metadata::new());
            }
            (Command::GiveUp, _) if !state.is_terminal() => {
                let reason = "The task cannot be stored. The server's log has the cause.";
                task.finish(TaskState::Failed, vec![Part::text(reason)]);
                task.effect(Effect::Evict);
            }
            (Command::Expire, Phase::Paused { expires: Some(_) }) => {
                let reason = "Nobody answered before the pause timed out.";
                task.cancel_remote();
                task.finish(TaskState::Failed, vec![Part::text(reason)]);
            }
            (Command::Recover, Phase::Running) => {
                let reason = "The server stopped while the agent was working.";
                task.crash(Cause::Server, reason.into(), policy);
            }
            (
                Command::Start
                | Command::Delay
                | Command::GiveUp
                | Command::Expire
                | Command::Recover,
                _,
            ) => return Err(cannot(state)),
        }
        Ok(decision)
    }
}

pub(super) fn cannot(state: TaskState) -> Error {
    unsupported(format!("The task is {state}, so that cannot happen."))
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::UnsupportedOperation, message)
}
