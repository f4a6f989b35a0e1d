//! What the state machine remembers of a task, and the small moves that transitions are made of.

use std::{ops::Deref, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Decision, Effect, Entry, EntryKind, Event, Letter, Lifetime, MAX_ENTRIES, Schedule, Usage,
    failure::Summed, turn::Receiving, variable, version::Versions,
};
use crate::{
    Metadata, Timestamp,
    model::{Message, Part, Role, TaskState},
    protojson::is_default,
};

/// Whose a task is. Nothing in one scope can be seen from another.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    /// The caller who made it.
    pub owner: String,
    /// The agent that it was sent to.
    pub agent: String,
}

/// A task without its content. Only this module's parent can change one. Its [`Summary`] is read
/// as fields, like `record.state`.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub(super) summary: Summary,
    /// Boxed, because a record is moved far more often than it is made.
    pub(super) progress: Box<Progress>,
}

/// What a task is known by.
#[derive(Debug, PartialEq)]
pub struct Names {
    /// The task's id.
    pub id: String,
    /// The context's id.
    pub context: String,
    /// Whose it is.
    pub scope: Scope,
}

/// The part of a record that stores index and list by. Its [`Names`] are read as fields too.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    /// Shared, because each commit has its own copy of the record.
    pub names: Arc<Names>,
    /// When it was submitted.
    pub created: Timestamp,
    /// The state that clients see.
    pub state: TaskState,
    /// When the status was last set. It never goes back, even if the clock does.
    pub updated: Timestamp,
    /// The number of the last event.
    pub seq: u64,
}

/// The part of a record that no query looks into. Its JSON form is a storage format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Progress {
    pub(super) phase: Phase,
    /// The turn that runs, runs next or ran last.
    pub(super) turn: TurnState,
    /// How many private entries the task has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) entries: u64,
    /// How many messages of the inbox have been read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) inbox_read: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) ties: Ties,
    /// By model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) usage: Vec<Usage>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) versions: Option<Box<Versions>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cause: Option<Box<Summed>>,
}

impl Progress {
    pub(super) fn new(phase: Phase) -> Self {
        let (turn, ties, usage) = Default::default();
        Self { phase, turn, entries: 0, inbox_read: 0, ties, usage, versions: None, cause: None }
    }
}

/// How a task is tied to its client and to other tasks. Most have none of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Ties {
    /// How many messages of the inbox have joined the history.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) inbox_logged: u64,
    /// Whether its latest question has a schema.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) wants_typed_answer: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_in_line: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) replaces: Option<String>,
    /// Set for a retry that starts in a pause, until it is first in its line.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_behind: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) retry_of: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) origin: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) parent: Option<String>,
    /// How many ancestors it has.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) depth: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) children: u32,
    /// How many of those had ended when it took them over from a failed task.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) inherited: u32,
    /// The id of the task on another server that does its work.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) remote: Option<String>,
}

/// What a task waits for. Finer than its state: `working` may be any of the first four.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// A seat.
    Ready,
    /// The agent, which has been started.
    Running,
    /// A timer: the agent's own, or the back-off before a retry.
    Sleeping {
        /// When the turn may start.
        until: Timestamp,
    },
    /// Its children.
    Joining {
        /// When the next turn starts without them.
        until: Option<Timestamp>,
    },
    /// The tasks ahead of it in its context's line.
    Behind,
    /// The client.
    Paused {
        /// When the task fails for want of an answer.
        expires: Option<Timestamp>,
    },
    /// Nothing.
    Ended,
    /// An operator, since its record cannot be read. This is never stored.
    #[serde(skip)]
    Damaged,
}

/// Why a turn runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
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
    /// A message came while the task was working.
    Message,
    /// A `join` is over.
    Children,
}

/// Why a turn was told to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StopReason {
    /// The task was canceled.
    Canceled,
    /// The turn ran out of time.
    Timeout,
    /// The server is stopping.
    Shutdown,
    /// The task is no longer this turn's to write.
    Lost,
}

/// A turn's progress through its attempts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TurnState {
    /// How many turns came before.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) index: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) reason: Reason,
    /// How many attempts have crashed.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) crashes: u32,
    /// How many in a row of those saved nothing new, and were the turn's own fault.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) stalls: u32,
    /// How many of those went down with their agent process.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) process_deaths: u32,
    /// How many other turns went down in the last of those.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) fellow_suspects: u32,
    /// How many in a row went down with the server, and saved nothing new.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) server_deaths: u32,
    /// Whether this attempt runs with no other suspect of those deaths beside it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_alone: bool,
    /// How many attempts the agent has put off.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) postponed: u32,
    /// When it first did so, since it last saved something new.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) postponed_since: Option<Timestamp>,
    /// Whether this attempt has saved a changed checkpoint or a new step.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) progressed: bool,
    /// Whether the last checkpoint was saved in this turn.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) checkpointed: bool,
    /// Whether an attempt was cut short, so that output may need to be put back.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) interrupted: bool,
    /// The last event before the turn's latest checkpoint, or before the turn.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) baseline: u64,
    /// The idempotency key of a turn that began before its task existed, or in another task.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) receiving: Receiving,
    /// The time-out of the join that came before it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) join_for: Option<Duration>,
    /// When its agent last did something in this attempt, in microseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) last_act: i64,
    /// Whether it has yet to run since it was taken over from a failed task, or is to be taken over.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_inherited: bool,
}

impl TurnState {
    /// The same turn, with no attempt spent.
    pub(super) fn taken_over(self, key: String) -> Self {
        let Self { index, reason, checkpointed, receiving, join_for, is_inherited, .. } = self;
        let key = Some(key);
        Self {
            index,
            reason,
            checkpointed,
            key,
            receiving,
            join_for,
            is_inherited,
            ..Self::default()
        }
    }
}

impl Deref for Summary {
    type Target = Names;

    fn deref(&self) -> &Names {
        &self.names
    }
}

impl Deref for Record {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

impl Record {
    /// Stands in, in a listing, for a record that cannot be read.
    pub fn damaged(summary: Summary) -> Self {
        Self { summary, progress: Progress::new(Phase::Damaged).into() }
    }

    /// A record as it was stored: its summary, and what [`Self::encode_progress`] wrote.
    pub fn decode(summary: Summary, progress: &[u8]) -> serde_json::Result<Self> {
        Ok(Self { summary, progress: serde_json::from_slice(progress)? })
    }

    /// Appends all of the record that is not in its summary.
    pub fn encode_progress(&self, out: &mut Vec<u8>) {
        crate::blob::write_json(out, &self.progress);
    }

    /// What the task waits for.
    pub fn phase(&self) -> Phase {
        self.progress.phase
    }

    /// Whether an agent has been started on the task, and its turn has not ended.
    pub fn is_running(&self) -> bool {
        self.progress.phase == Phase::Running
    }

    /// Which turn of the task this is, from 1.
    pub fn turn_number(&self) -> u64 {
        self.progress.turn.index + 1
    }

    /// Why this turn runs.
    pub fn reason(&self) -> Reason {
        self.progress.turn.reason
    }

    /// Which attempt of the turn this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.progress.turn.crashes + 1
    }

    /// Set if the turn may be what keeps killing its agent's process: how many turns are under the
    /// same suspicion, this one included. One death makes no suspect, since it may have any cause.
    pub fn suspects_in_process(&self) -> Option<u32> {
        let turn = &self.progress.turn;
        (turn.process_deaths >= 2).then_some(turn.fellow_suspects + 1)
    }

    /// Whether the turn may be what keeps killing the server.
    pub fn is_suspect_in_server(&self) -> bool {
        self.progress.turn.server_deaths >= 2
    }

    /// Whether the task's last checkpoint was saved by an earlier attempt of this turn.
    pub fn is_resumed(&self) -> bool {
        self.progress.turn.checkpointed
    }

    /// The same in every attempt of this turn, and in no other turn.
    pub fn idempotency_key(&self) -> String {
        match &self.progress.turn.key {
            Some(key) => key.clone(),
            None => format!("{}-t{}", self.id, self.turn_number()),
        }
    }

    /// The number of the last private entry.
    pub fn entries(&self) -> u64 {
        self.progress.entries
    }

    /// Why it failed, in a line. An agent's error is for operators alone.
    pub fn cause(&self, for_operator: bool) -> Option<&str> {
        let cause = self.progress.cause.as_ref()?;
        Some(if for_operator || !cause.is_private {
            &cause.text
        } else {
            "The agent hit an error."
        })
    }

    /// What its own turns have used, by model.
    pub fn usage(&self) -> &[Usage] {
        &self.progress.usage
    }

    /// How many messages of the inbox have been read.
    pub fn inbox_read(&self) -> u64 {
        self.progress.inbox_read
    }

    /// How many messages of the inbox have joined the history.
    pub fn inbox_logged(&self) -> u64 {
        self.progress.ties.inbox_logged
    }

    /// Whether the task is paused on a question that has a schema.
    pub fn wants_typed_answer(&self) -> bool {
        self.progress.ties.wants_typed_answer && self.state == TaskState::InputRequired
    }

    /// The task that this one was to displace.
    pub fn replaces(&self) -> Option<&str> {
        self.progress.ties.replaces.as_deref()
    }

    /// The task that spawned this one.
    pub fn parent(&self) -> Option<&str> {
        self.progress.ties.parent.as_deref()
    }

    /// How many children it has spawned.
    pub fn children(&self) -> u32 {
        self.progress.ties.children
    }

    /// What to tell an agent that was running the task when it became this.
    pub fn why_evicted(&self) -> StopReason {
        match self.state {
            TaskState::Canceled => StopReason::Canceled,
            _ => StopReason::Lost,
        }
    }

    /// The id of the agent's message in event `seq`.
    pub(super) fn message_id(&self, seq: u64) -> String {
        format!("{}-{seq}", self.id)
    }
}

/// A record that is being changed, and the decision that says how.
pub(super) struct Transition<'a> {
    pub(super) record: &'a mut Record,
    pub(super) decision: &'a mut Decision,
    pub(super) now: Timestamp,
}

impl Transition<'_> {
    pub(super) fn turn(&mut self) -> &mut TurnState {
        &mut self.record.progress.turn
    }

    pub(super) fn effect(&mut self, effect: Effect) {
        self.decision.effects.push(effect);
    }

    pub(super) fn send(&mut self, to: String, letter: Letter) {
        self.effect(Effect::Send { to, letter: letter.into() });
    }

    pub(super) fn event(&mut self, event: Event) {
        self.record.summary.seq += 1;
        self.decision.events.push(event);
    }

    pub(super) fn entry(&mut self, kind: EntryKind) {
        // An error ends the task, so there is only one.
        if self.record.progress.entries < MAX_ENTRIES || matches!(kind, EntryKind::Error(_)) {
            self.record.progress.entries += 1;
            self.decision.entries.push(Entry { at: self.now, after: self.record.seq, kind });
        }
    }

    /// Notes that an operator, and not the client, caused that event.
    pub(super) fn note_operator(&mut self, name: &str, event: u64) {
        let before = self.decision.entries.len();
        self.entry(EntryKind::Operator { name: name.into() });
        self.decision.entries[before..].iter_mut().for_each(|entry| entry.after = event);
    }

    /// Sets the phase, and with it the task's place in the queues.
    pub(super) fn set_phase(&mut self, phase: Phase) {
        self.record.progress.phase = phase;
        self.effect(Effect::Schedule(match phase {
            Phase::Ready => Schedule::Now,
            Phase::Running => Schedule::Running,
            Phase::Sleeping { until } | Phase::Joining { until: Some(until) } => {
                Schedule::At(until)
            }
            Phase::Paused { expires: Some(at) } => Schedule::Deadline(at),
            Phase::Paused { expires: None }
            | Phase::Joining { until: None }
            | Phase::Behind
            | Phase::Ended
            | Phase::Damaged => Schedule::Never,
        }));
        self.tell_ties(phase);
    }

    /// Sets the state, and returns the time for its event.
    pub(super) fn set_state(&mut self, state: TaskState) -> Timestamp {
        let summary = &mut self.record.summary;
        (summary.state, summary.updated) = (state, summary.updated.max(self.now));
        summary.updated
    }

    /// Sets the state, and tells the client with `parts`.
    pub(super) fn set_status(&mut self, state: TaskState, parts: Vec<Part>, metadata: Metadata) {
        let at = self.set_state(state);
        let record = &self.record;
        let message = (!parts.is_empty()).then(|| Message {
            message_id: record.message_id(record.seq + 1),
            context_id: record.context.clone(),
            task_id: record.id.clone(),
            role: Role::Agent,
            parts,
            ..Message::default()
        });
        self.event(Event::Status { at, state, message, metadata, task_metadata: Metadata::new() });
    }

    /// Ends the task for good.
    pub(super) fn finish(&mut self, state: TaskState, parts: Vec<Part>) {
        if state == TaskState::Failed {
            let words = parts.iter().find_map(Part::as_text).unwrap_or_default();
            self.record.progress.cause = Some(Summed::new(words, false));
            // A retry goes on from a pause, or else with the turn that did not end.
            match self.record.phase() {
                Phase::Paused { .. } => self.turn().baseline = self.record.seq,
                _ => self.turn().is_inherited = true,
            }
        }
        self.set_status(state, parts, Metadata::new());
        self.set_phase(Phase::Ended);
        self.effect(match state {
            // Its steps and its checkpoint are what running it again would need.
            TaskState::Failed => Effect::Erase(variable::CREDENTIAL.into()),
            _ => Effect::EraseAll(Lifetime::Task),
        });
    }

    /// Adds what the client said to the log. The task is then `working`.
    pub(super) fn hear(&mut self, message: Option<Message>) {
        let at = self.set_state(TaskState::Working);
        self.event(Event::Resumed { at, message });
    }

    /// Queues the next turn, for something that came from outside.
    pub(super) fn resume(&mut self, reason: Reason, message: Option<Message>) {
        if self.turn().is_inherited {
            self.effect(Effect::EraseAll(Lifetime::Turn));
        }
        self.hear(message);
        self.queue();
        self.next_turn(reason);
    }

    /// Has the turn run as soon as its place in the line allows.
    pub(super) fn queue(&mut self) {
        self.set_phase(if self.record.progress.ties.is_behind {
            Phase::Behind
        } else {
            Phase::Ready
        });
    }

    pub(super) fn next_turn(&mut self, reason: Reason) {
        let (index, baseline) = (self.turn().index + 1, self.record.seq);
        *self.turn() = TurnState { index, reason, baseline, ..TurnState::default() };
    }
}
