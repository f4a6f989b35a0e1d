//! The transitions. Each checks before it changes anything, so a refusal leaves no trace.

use std::time::Duration;

use super::{
    Cause, Command, Ending, Event, OnCrash, Phase, Policy, Reason, Record, Scope, TurnState,
};
use crate::{
    Error, ErrorKind, Json, Metadata, Timestamp,
    model::{Message, Part, Role, TaskState},
};

/// How many attempts a turn gets, however much each of them saves.
const MAX_ATTEMPTS_IN_ALL: u32 = 100;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How many events a task may have before its agent is stopped.
const MAX_EVENTS: u64 = 100_000_000;

impl Record {
    /// A new task, and its first event. `message` already holds the task's and the context's ids.
    pub fn submit(scope: Scope, message: Message, now: Timestamp) -> (Self, Event) {
        let record = Self {
            id: message.task_id.clone(),
            context: message.context_id.clone(),
            scope,
            created: now,
            state: TaskState::Submitted,
            updated: now,
            seq: 1,
            phase: Phase::Ready,
            turn: TurnState::default(),
        };
        (record, Event::Submitted { at: now, message })
    }

    /// What the engine must do with a task that it has claimed from the store's queue.
    pub fn when_claimed(&self) -> Command {
        match self.phase {
            // Nobody holds it, yet it was running.
            Phase::Running => Command::End(Ending::Crash {
                cause: Cause::Server,
                reason: "The server stopped while the agent was working.".into(),
            }),
            Phase::Paused { .. } => Command::Expire,
            Phase::Ready | Phase::Sleeping { .. } | Phase::Ended => Command::Start,
        }
    }

    /// Applies `command`, and returns the event that records it, if clients can tell.
    pub fn apply(
        &mut self,
        command: Command,
        policy: &Policy,
        now: Timestamp,
    ) -> Result<Option<Event>, Error> {
        match (command, &self.phase) {
            (Command::Answer(message), _) => self.answer(message, now).map(Some),
            (Command::Authorize, _) => self.authorize(now).map(Some),
            (Command::Cancel, _) => self.cancel(now),
            (Command::Start, Phase::Ready | Phase::Sleeping { .. }) => Ok(self.start(now)),
            (Command::Expire, Phase::Paused { expires: Some(_) }) => {
                let reason = "Nobody answered before the pause timed out.";
                Ok(Some(self.finish(TaskState::Failed, vec![Part::text(reason)], now)))
            }
            (Command::Progress { .. } | Command::Write(_), Phase::Running)
                if self.seq >= MAX_EVENTS =>
            {
                let problem = format!("The task passed the limit of {MAX_EVENTS} events.");
                Err(Error::new(ErrorKind::InvalidAgentResponse, problem))
            }
            (Command::Progress { parts, metadata }, Phase::Running) => {
                Ok(Some(self.set_status(TaskState::Working, parts, metadata, now)))
            }
            (Command::Write(chunk), Phase::Running) => {
                self.seq += 1;
                Ok(Some(Event::Chunk(chunk)))
            }
            (Command::Checkpoint { changed }, Phase::Running) => {
                self.turn.baseline = self.seq;
                self.turn.checkpointed = true;
                self.turn.progressed |= changed;
                Ok(None)
            }
            (Command::Step { new }, Phase::Running) => {
                self.turn.progressed |= new;
                Ok(None)
            }
            (Command::End(ending), Phase::Running) => Ok(self.end(ending, policy, now)),
            _ => Err(unsupported(format!("The task is {}, so that cannot happen.", self.state))),
        }
    }

    fn answer(&mut self, mut message: Message, now: Timestamp) -> Result<Event, Error> {
        if !message.context_id.is_empty() && message.context_id != self.context {
            return Err(Error::invalid(
                "message.contextId",
                "is not the context of that task; leave it out, and it is inferred",
            ));
        }
        if self.state.is_terminal() {
            return Err(unsupported(format!(
                "The task is {} and takes no more messages. Start a new task in its context, with this one in referenceTaskIds.",
                self.state
            )));
        }
        if !self.state.is_paused() {
            let state = self.state;
            return Err(unsupported(format!("The task is {state}, and is not waiting for input.")));
        }
        // While a task is paused, its last event is the question.
        let question = self.message_id(self.seq);
        let named = message.metadata.get("inReplyTo").map(Json::parse::<Option<String>>);
        match named {
            None | Some(Ok(None)) => {}
            Some(Ok(Some(id))) if id == question => {}
            Some(_) => {
                return Err(unsupported(format!(
                    "The question in metadata.inReplyTo is over. The task now waits on {question}."
                )));
            }
        }
        message.context_id.clone_from(&self.context);
        Ok(self.resume(Reason::Answer, Some(message), now))
    }

    fn authorize(&mut self, now: Timestamp) -> Result<Event, Error> {
        match self.state {
            TaskState::AuthRequired => Ok(self.resume(Reason::Authorized, None, now)),
            state => Err(unsupported(format!(
                "The task is {state}, and is not waiting for authorization."
            ))),
        }
    }

    fn resume(&mut self, reason: Reason, message: Option<Message>, now: Timestamp) -> Event {
        let at = self.enter(TaskState::Working, now);
        self.phase = Phase::Ready;
        self.next_turn(reason);
        Event::Resumed { at, message }
    }

    fn cancel(&mut self, now: Timestamp) -> Result<Option<Event>, Error> {
        match self.state {
            TaskState::Canceled => Ok(None),
            state if state.is_terminal() => Err(Error::new(
                ErrorKind::TaskNotCancelable,
                format!("The task is already {state}, so it cannot be canceled."),
            )),
            _ => Ok(Some(self.finish(TaskState::Canceled, Vec::new(), now))),
        }
    }

    fn start(&mut self, now: Timestamp) -> Option<Event> {
        self.phase = Phase::Running;
        let mut metadata = Metadata::new();
        if self.turn.interrupted {
            metadata.insert("attempt".into(), u64::from(self.attempt()).into());
        } else if self.state == TaskState::Working {
            return None;
        }
        Some(self.set_status(TaskState::Working, Vec::new(), metadata, now))
    }

    fn end(&mut self, ending: Ending, policy: &Policy, now: Timestamp) -> Option<Event> {
        Some(match ending {
            Ending::Complete(parts) | Ending::Reply(parts) => {
                self.finish(TaskState::Completed, parts, now)
            }
            Ending::Fail(parts) => self.finish(TaskState::Failed, parts, now),
            Ending::Reject(parts) => self.finish(TaskState::Rejected, parts, now),
            Ending::Ask(parts) => self.pause(TaskState::InputRequired, parts, policy, now),
            Ending::NeedAuth(parts) => self.pause(TaskState::AuthRequired, parts, policy, now),
            Ending::Wait(span) => {
                self.phase = Phase::Sleeping { until: now.after(span) };
                self.next_turn(Reason::Timer);
                return None;
            }
            Ending::Crash { cause, reason } => self.crash(cause, reason, policy, now),
        })
    }

    fn crash(&mut self, cause: Cause, reason: String, policy: &Policy, now: Timestamp) -> Event {
        if policy.on_crash == OnCrash::Fail {
            return self.finish(TaskState::Failed, vec![Part::text(reason)], now);
        }
        let attempt = self.attempt();
        let turn = &mut self.turn;
        turn.interrupted = true;
        if std::mem::take(&mut turn.progressed) {
            turn.stalls = 0;
        } else if cause != Cause::Shutdown {
            turn.stalls += 1;
        }
        if cause == Cause::Shutdown {
            self.phase = Phase::Ready;
        } else {
            // A neighbour may have killed a shared process, so that is never the last attempt.
            let blamed = cause != Cause::Process { shared: true };
            if (blamed && turn.stalls >= policy.max_attempts) || attempt >= MAX_ATTEMPTS_IN_ALL {
                let reason = format!("{reason} Attempt {attempt} was the last.");
                return self.finish(TaskState::Failed, vec![Part::text(reason)], now);
            }
            turn.crashes += 1;
            turn.process_deaths += u32::from(matches!(cause, Cause::Process { .. }));
            let doublings = 2u32.saturating_pow(turn.stalls.saturating_sub(1));
            let backoff = FIRST_BACKOFF.saturating_mul(doublings).min(LONGEST_BACKOFF);
            self.phase = Phase::Sleeping { until: now.after(backoff) };
        }
        let note = vec![Part::text(format!("{reason} The work will resume."))];
        let metadata = Metadata::from([("crashedAttempt".into(), u64::from(attempt).into())]);
        self.set_status(TaskState::Working, note, metadata, now)
    }

    fn pause(
        &mut self,
        state: TaskState,
        parts: Vec<Part>,
        policy: &Policy,
        now: Timestamp,
    ) -> Event {
        let expires = policy.pause_timeout.map(|span| now.after(span));
        self.phase = Phase::Paused { expires };
        self.set_status(state, parts, Metadata::new(), now)
    }

    fn finish(&mut self, state: TaskState, parts: Vec<Part>, now: Timestamp) -> Event {
        self.phase = Phase::Ended;
        self.set_status(state, parts, Metadata::new(), now)
    }

    fn next_turn(&mut self, reason: Reason) {
        self.turn = TurnState {
            index: self.turn.index + 1,
            reason,
            baseline: self.seq,
            ..TurnState::default()
        };
    }

    fn set_status(
        &mut self,
        state: TaskState,
        parts: Vec<Part>,
        metadata: Metadata,
        now: Timestamp,
    ) -> Event {
        let at = self.enter(state, now);
        let message = (!parts.is_empty()).then(|| Message {
            message_id: self.message_id(self.seq),
            context_id: self.context.clone(),
            task_id: self.id.clone(),
            role: Role::Agent,
            parts,
            ..Message::default()
        });
        Event::Status { at, state, message, metadata }
    }

    /// Counts a status event, and returns its time.
    fn enter(&mut self, state: TaskState, now: Timestamp) -> Timestamp {
        self.state = state;
        self.seq += 1;
        self.updated = self.updated.max(now);
        self.updated
    }
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::UnsupportedOperation, message)
}
