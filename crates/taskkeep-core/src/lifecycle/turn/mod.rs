//! A turn that is running: its agent's acts, and what the rules remember between them.

mod act;
mod annotation;
mod children;
mod end;
mod mailbox;
mod output;
mod reports;
mod saved;
mod steps;
mod style;
mod undo;

use std::collections::BTreeSet;

pub(super) use self::mailbox::Receiving;
pub use self::{
    act::{Act, Kept, MAX_ACT_BYTES, TurnEnd},
    annotation::Annotation,
    mailbox::{MAX_UNREAD, Mailbox},
    output::{MAX_ARTIFACTS, MAX_OUTPUT_BYTES, Rewind},
    saved::{Saved, SavedStep, split_history},
    style::{FirstAct, Style},
};
use self::{end::BeforeEnding, output::Output, reports::Reports, steps::Steps, undo::Undo};
use super::{
    Chunk, Decision, Edits, Effect, Entry, Event, Failure, Policy, Record, Roster, command::cannot,
    record::Transition, variable,
};
use crate::{
    Error, ErrorKind, Timestamp,
    model::{Part, TaskState},
};

/// How many events a task may have before its agent is stopped.
const MAX_EVENTS: u64 = 100_000_000;

/// A task in the hands of its agent. What it decides gathers until it is taken, so that many acts
/// can share a commit.
#[derive(Debug)]
pub struct ActiveTurn {
    /// Ahead of the store by what has not been committed.
    record: Record,
    pending: Decision,
    is_dirty: bool,
    policy: Policy,
    output: Output,
    checkpoint: Option<Kept>,
    steps: Steps,
    undo: Undo,
    reports: Reports,
    before_ending: Option<BeforeEnding>,
    /// The changes to memory that the next checkpoint or ending commits.
    memory: Edits,
    mailbox: Mailbox,
    roster: Roster,
    /// The children that this attempt has answered.
    answered: BTreeSet<String>,
    annotation: Option<Box<Annotation>>,
}

impl ActiveTurn {
    /// The turn of `record`, with nothing saved. `pending` led to that record, and is not stored yet.
    pub fn new(record: Record, pending: Decision, policy: Policy) -> Self {
        Self {
            mailbox: Mailbox::new(&record, Vec::new()),
            record,
            is_dirty: !pending.is_empty(),
            pending,
            policy,
            output: Output::default(),
            checkpoint: None,
            steps: Steps::default(),
            undo: Undo::default(),
            reports: Reports::default(),
            before_ending: None,
            memory: Edits::default(),
            roster: Roster::default(),
            answered: BTreeSet::new(),
            annotation: None,
        }
    }

    /// Takes up what earlier turns and attempts left. `rewind` is that of [`Saved::rewind`].
    pub fn restore(&mut self, saved: &Saved, rewind: Option<Rewind>) {
        self.output = rewind.map_or_else(|| Output::new(saved.sizes.clone()), Rewind::finish);
        self.checkpoint.clone_from(&saved.checkpoint);
        self.steps = Steps::new(&saved.steps);
        self.reports = Reports::new(saved.reports.clone());
        self.mailbox = Mailbox::new(&self.record, saved.offers.clone());
        self.roster.clone_from(&saved.roster);
    }

    /// Names a turn that runs before its task is stored. If it is lost and the client sends again,
    /// the task's id will differ, so the idempotency key has to come from the message.
    pub fn set_idempotency_key(&mut self, key: String) {
        self.record.progress.turn.key = Some(key);
    }

    /// The annotation for an ending that makes no task.
    pub fn take_annotation(&mut self) -> Annotation {
        *self.annotation.take().unwrap_or_default()
    }

    /// The task, with all that has been decided.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The private entries that [`Self::take`] would give.
    pub fn new_entries(&self) -> &[Entry] {
        &self.pending.entries
    }

    /// What has been decided since the last call, if anything.
    pub fn take(&mut self) -> Option<Decision> {
        std::mem::take(&mut self.is_dirty).then(|| std::mem::take(&mut self.pending))
    }

    /// The changes to memory, for a turn that ends in a plain reply and so makes no decision.
    pub fn take_memory(&mut self) -> Edits {
        std::mem::take(&mut self.memory)
    }

    /// Notes that this attempt runs with no other suspect of the server's deaths beside it, so that
    /// one more death is its own. Store that before its agent starts.
    pub fn run_alone(&mut self) {
        (self.record.progress.turn.is_alone, self.is_dirty) = (true, true);
    }

    /// Call it before [`Self::apply`]. An ending fails the steps that are still open. The result is
    /// set if `act` has to wait for a look at the log, to take back what a failed step wrote: feed it
    /// every event so far, and give it to [`Self::take_log`].
    pub fn prepare_for(&mut self, act: &Act, now: Timestamp) -> Option<Rewind> {
        if matches!(act, Act::End(end, _) if end.is_orderly()) && self.record.is_running() {
            // The turn leaves these behind.
            while let Some(name) = self.steps.any_open() {
                self.fail_step(name, None, now);
            }
            self.is_dirty |= !self.pending.is_empty();
        }
        goes_on(act).then(|| self.undo.rewind()).flatten()
    }

    /// Takes what [`Self::prepare_for`] asked for.
    pub fn take_log(&mut self, rewind: Rewind) {
        self.undo.learn(rewind);
    }

    /// Applies one act. An act that breaks a limit fails the task. Any other that is refused
    /// changes nothing.
    pub fn apply(&mut self, act: Act, now: Timestamp) -> Result<(), Error> {
        if !self.record.is_running() {
            return Err(cannot(self.record.state));
        }
        let annotation =
            self.annotation.take_if(|_| matches!(act, Act::Progress(..) | Act::End(..)));
        let before = self.pending.events.len();
        self.record.progress.turn.last_act = now.micros();
        let applied = self.try_apply(act, now);
        if let Some(annotation) = annotation
            && let Some([.., event]) = self.pending.events.get_mut(before..)
        {
            annotation.add_to(event);
        }
        if let Err(Error { kind: ErrorKind::InvalidAgentResponse, message, .. }) = &applied {
            self.end(TurnEnd::Fail(vec![Part::text(message)]), None, now);
        }
        self.is_dirty |= !self.pending.is_empty();
        applied
    }

    fn try_apply(&mut self, act: Act, now: Timestamp) -> Result<(), Error> {
        if act.weight() > MAX_ACT_BYTES {
            return Err(too_large());
        }
        if goes_on(&act) {
            for (id, content) in self.undo.take_back() {
                for chunk in self.output.replace(id, content) {
                    self.transition(now).event(Event::Chunk(chunk));
                }
                self.undo.forget(|step| self.steps.is_open(step));
            }
        }
        let mut task = Transition { record: &mut self.record, decision: &mut self.pending, now };
        match act {
            Act::Progress(parts, metadata) => {
                check_room(task.record)?;
                task.set_status(TaskState::Working, parts, metadata);
            }
            Act::Annotate(annotation) => self.annotation = Some(annotation),
            Act::Write { chunk, within } => self.write(chunk, &within, now)?,
            Act::Checkpoint(state) => {
                self.steps.cover(&mut task)?;
                self.checkpoint(state);
            }
            Act::StartStep { name, mut within } => {
                let output = self.steps.start(name.clone(), &within, now);
                within.push(name);
                for chunk in output {
                    self.write(chunk, &within, now)?;
                }
            }
            Act::FinishStep { name, value, chunks } => {
                self.steps.finish(&mut task, name, &value, chunks);
                self.undo.forget(|step| self.steps.is_open(step));
            }
            Act::FailStep(name, error) => self.fail_step(name, error, now),
            Act::Report { usage, within } => self.report(usage, &within, now)?,
            Act::Remember { edits, keep } => {
                self.memory = edits.check_size(keep).map(|()| edits)?
            }
            Act::Offer(messages) => self.offer(messages, now),
            Act::Take => self.take_offer(),
            Act::Spawn(key, birth) => self.spawn(key, *birth, now)?,
            Act::AnswerChild(id, state, reply) => self.answer_child(id, state, *reply, now)?,
            Act::CancelChild(id) => self.cancel_child(id, now)?,
            Act::Delegate(id) => {
                (self.record.progress.ties.remote, self.is_dirty) = (Some(id), true)
            }
            Act::End(end, checkpoint) => self.end(end, checkpoint, now),
        }
        Ok(())
    }

    fn write(&mut self, chunk: Chunk, within: &[String], now: Timestamp) -> Result<(), Error> {
        check_room(&self.record)?;
        self.steps.record(&chunk, within);
        if self.steps.is_orphaned(within) {
            return Ok(());
        }
        let (id, in_a_step) =
            (&chunk.artifact.artifact_id, within.iter().any(|step| self.steps.is_open(step)));
        if in_a_step || self.undo.covers(id) {
            let before = || self.output.before_writing(id, self.record.seq);
            self.undo.record(&chunk, within, before);
        }
        let mut put_back = Vec::new();
        let chunk = self.output.write(chunk, &mut put_back)?;
        for chunk in put_back.into_iter().chain(chunk.with_its_end_apart()) {
            self.transition(now).event(Event::Chunk(chunk));
        }
        Ok(())
    }

    fn fail_step(&mut self, name: String, error: Option<Failure>, now: Timestamp) {
        if self.steps.is_open(&name) {
            let mut task =
                Transition { record: &mut self.record, decision: &mut self.pending, now };
            let written = self.undo.fail(&name);
            self.steps.fail(&mut task, name, written, error);
        }
    }

    fn checkpoint(&mut self, state: Kept) {
        let changed = self.save(state) | self.commit_memory();
        self.save_mailbox();
        self.reports.cover(&mut self.pending.effects);
        let turn = &mut self.record.progress.turn;
        (turn.baseline, turn.checkpointed) = (self.record.summary.seq, true);
        turn.progressed |= changed;
        if turn.interrupted {
            self.pending.effects.push(match self.output.baselines() {
                none if none.is_empty() => Effect::Erase(variable::BASELINES.into()),
                baselines => variable::store(variable::BASELINES, &baselines),
            });
        }
        // The record has changed, even if nothing else has.
        self.is_dirty = true;
    }

    /// Says whether there was any change.
    fn commit_memory(&mut self) -> bool {
        let edits = Some(self.take_memory()).filter(|edits| !edits.is_empty());
        edits.map(|edits| self.pending.effects.push(Effect::Remember(edits))).is_some()
    }

    /// Stores the checkpoint, and says whether it differs from the one before.
    fn save(&mut self, state: Kept) -> bool {
        let changed = self.checkpoint.as_ref() != Some(&state);
        if changed {
            let effects = &mut self.pending.effects;
            effects.push(variable::store(variable::CHECKPOINT, &state.value));
            if let Some(types) = &state.types {
                effects.push(variable::store(variable::CHECKPOINT_TYPES, types));
            } else if self.checkpoint.as_ref().is_some_and(|earlier| earlier.types.is_some()) {
                effects.push(Effect::Erase(variable::CHECKPOINT_TYPES.into()));
            }
            self.checkpoint = Some(state);
        }
        changed
    }
}

/// Whether the turn goes on with `act`, in a way that its output has to be right for.
fn goes_on(act: &Act) -> bool {
    match act {
        Act::Write { .. } | Act::Checkpoint(_) | Act::StartStep { .. } => true,
        Act::End(end, _) => end.is_orderly(),
        _ => false,
    }
}

fn check_room(record: &Record) -> Result<(), Error> {
    if record.seq >= MAX_EVENTS {
        let problem = format!("The task passed the limit of {MAX_EVENTS} events.");
        return Err(Error::new(ErrorKind::InvalidAgentResponse, problem));
    }
    Ok(())
}

fn too_large() -> Error {
    let limit = MAX_ACT_BYTES >> 20;
    let problem = format!("The agent sent more than the limit of {limit} MiB in one piece.");
    Error::new(ErrorKind::InvalidAgentResponse, problem)
}
