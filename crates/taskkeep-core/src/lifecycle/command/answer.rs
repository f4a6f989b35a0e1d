//! A client ends a pause, with a message or with a credential, or steers a task that is not paused.

use serde::{Deserialize, Serialize};

use super::unsupported;
use crate::{
    Error, Json, Metadata,
    lifecycle::{Effect, Phase, Policy, Reason, RequestOptions, record::Transition, variable},
    model::{Message, Part, TaskState},
};

/// An answer to one question, with its data checked against that question's schema. Its JSON form
/// is a storage format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    /// The event of the question.
    pub question: u64,
    /// The answer.
    pub message: Message,
    /// What came with it.
    pub options: RequestOptions,
    /// If its data does not fit: what to ask next.
    pub ask_again: Vec<Part>,
}

crate::has_parts!(Reply { message, ask_again });

impl Transition<'_> {
    /// Decides nothing if the message has data that must first be checked.
    pub(super) fn answer(
        &mut self,
        mut message: Message,
        options: &RequestOptions,
        policy: &Policy,
    ) -> Result<(), Error> {
        self.address(&mut message)?;
        let state = self.record.state;
        if !state.is_paused() {
            // One that names a question is an answer that came too late.
            if !policy.steering || named_question(&message).is_some() {
                return Err(unsupported(format!(
                    "The task is {state}, and is not waiting for input."
                )));
            }
            self.steer(message);
            return Ok(());
        }
        self.check_question(&message)?;
        if !(self.record.wants_typed_answer() && message.parts.iter().any(Part::is_data)) {
            self.end_pause(message, options);
        }
        Ok(())
    }

    /// Decides nothing if the question is over.
    pub(super) fn reply(&mut self, reply: Reply) -> Result<(), Error> {
        let Reply { question, mut message, options, ask_again } = reply;
        let (state, pause) = (self.record.state, self.record.phase());
        if !state.is_paused() || self.record.seq != question {
            return Ok(());
        }
        self.address(&mut message)?;
        self.check_question(&message)?;
        if ask_again.is_empty() {
            self.end_pause(message, &options);
        } else {
            self.hear(Some(message));
            self.set_status(state, ask_again, Metadata::new());
            self.set_phase(pause);
            self.effect(Effect::Evict);
        }
        Ok(())
    }

    fn steer(&mut self, message: Message) {
        let is_idle = match self.record.phase() {
            // A wait, and not the back-off of a turn that has yet to finish.
            Phase::Sleeping { .. } => !self.turn().interrupted,
            Phase::Joining { .. } => true,
            _ => false,
        };
        if is_idle {
            self.resume(Reason::Message, Some(message));
            self.effect(Effect::Evict);
        } else {
            self.effect(Effect::Post(message.into()));
        }
    }

    fn check_question(&self, message: &Message) -> Result<(), Error> {
        // While a task is paused, its last event is the question.
        let question = self.record.message_id(self.record.seq);
        match named_question(message).map(Json::parse::<String>) {
            None => Ok(()),
            Some(Ok(id)) if id == question => Ok(()),
            Some(_) => Err(unsupported(format!(
                "The question in metadata.inReplyTo is over. The task now waits on {question}."
            ))),
        }
    }

    fn end_pause(&mut self, message: Message, options: &RequestOptions) {
        self.resume(Reason::Answer, Some(message));
        self.effect(options.to_store().unwrap_or_else(|| Effect::Erase(variable::OPTIONS.into())));
        // A node may have claimed the pause, to time it out.
        self.effect(Effect::Evict);
    }

    pub(super) fn authorize(&mut self, sealed: Vec<u8>) -> Result<(), Error> {
        let state = self.record.state;
        if state != TaskState::AuthRequired {
            let problem = format!("The task is {state}, and is not waiting for authorization.");
            return Err(unsupported(problem));
        }
        if self.turn().is_inherited {
            self.hear(None);
            self.queue();
        } else {
            self.resume(Reason::Authorized, None);
        }
        self.effect(Effect::Store(variable::CREDENTIAL.into(), sealed.into()));
        self.effect(Effect::Evict);
        Ok(())
    }

    /// Fills in the ids of a message to this task, unless the task cannot take it.
    fn address(&self, message: &mut Message) -> Result<(), Error> {
        let record = &self.record;
        if !message.context_id.is_empty() && message.context_id != record.context {
            return Err(Error::invalid(
                "message.contextId",
                "is not the context of that task; leave it out, and it is inferred",
            ));
        }
        if record.state.is_terminal() {
            return Err(unsupported(format!(
                "The task is {} and takes no more messages. Start a new task in its context, with this one in referenceTaskIds.",
                record.state
            )));
        }
        message.context_id.clone_from(&record.context);
        message.task_id.clone_from(&record.id);
        Ok(())
    }
}

fn named_question(message: &Message) -> Option<&Json> {
    message.metadata.get("inReplyTo").filter(|id| id.text() != "null")
}
