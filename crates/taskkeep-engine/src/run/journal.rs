//! Gathers a turn's acts into the next commit.

use std::collections::{BTreeMap, BTreeSet};

use taskkeep_core::{
    Json, Metadata, Timestamp,
    lifecycle::{Chunk, Command, Ending as Kind, Event, Output, Phase, Policy, Record},
    model::{Message, Part},
    to_json,
};
use taskkeep_store::{Change, Clear};
use tokio::sync::oneshot;

use super::notes::{self, encode};
use crate::{Ending, offload::sized, turn::SavedStep};

/// However its text is escaped, an act of this size fits in one row of either store.
const MAX_ACT_BYTES: usize = 128 << 20;

/// Told once an act is on disk.
pub(crate) type OnDisk = oneshot::Sender<()>;

/// Something that an agent does in its turn.
pub(crate) enum Act {
    Progress(Vec<Part>, Metadata),
    Write(Chunk),
    Checkpoint(Json, Option<OnDisk>),
    Step(String, SavedStep, Option<OnDisk>),
    End(Ending),
}

impl Act {
    /// About how much memory it takes until it is stored.
    pub(crate) fn weight(&self) -> usize {
        const FRAMING: usize = 512;
        let of_parts = |parts: &[Part]| parts.iter().map(Part::weight).sum::<usize>();
        let of_json = |json: &Json| json.text().len();
        let content = match self {
            Self::Progress(parts, metadata) => {
                of_parts(parts) + metadata.values().map(of_json).sum::<usize>()
            }
            Self::Write(chunk) => chunk.artifact.weight(),
            Self::Checkpoint(state, _) => of_json(state),
            Self::Step(_, step, _) => step.weight(),
            Self::End(Ending { kind, checkpoint }) => {
                let said = match kind {
                    Kind::Complete(parts)
                    | Kind::Fail(parts)
                    | Kind::Reject(parts)
                    | Kind::Reply(parts)
                    | Kind::Ask(parts)
                    | Kind::NeedAuth(parts) => of_parts(parts),
                    Kind::Crash { reason, .. } => reason.len(),
                    Kind::Wait(_) => 0,
                };
                said + checkpoint.as_ref().map_or(0, of_json)
            }
        };
        FRAMING + content
    }
}

/// What to do once a commit is on disk.
#[derive(Default)]
pub(super) struct Receipt {
    pub(super) waiting: Vec<OnDisk>,
    pub(super) weight: u32,
}

pub(super) struct Journal {
    /// Ahead of the store by what has not been committed.
    pub(super) record: Record,
    pub(super) output: Output,
    pub(super) checkpoint: Option<Json>,
    /// The names of this turn's steps, in any attempt.
    pub(super) steps: BTreeSet<String>,
    pub(super) has_notes: bool,
    pub(super) receipt: Receipt,
    policy: Policy,
    /// The notes that hold output of steps which no checkpoint covers yet.
    uncovered: Vec<String>,
    events: Vec<Event>,
    notes: BTreeMap<String, Option<Vec<u8>>>,
    clear: Clear,
    pub(super) is_dirty: bool,
}

impl Journal {
    pub(super) fn new(record: Record, policy: Policy) -> Self {
        Self {
            record,
            output: Output::default(),
            checkpoint: None,
            steps: BTreeSet::new(),
            has_notes: true,
            receipt: Receipt::default(),
            policy,
            uncovered: Vec::new(),
            events: Vec::new(),
            notes: BTreeMap::new(),
            clear: Clear::Nothing,
            is_dirty: false,
        }
    }

    /// The journal of a task that is not stored yet.
    pub(super) fn opening(
        (record, submitted): (Record, Event),
        policy: Policy,
        options: &notes::Options,
    ) -> Self {
        let mut journal = Self::new(record, policy);
        journal.events.push(submitted);
        journal.has_notes = false;
        if let (name, Some(value)) = options.to_note() {
            journal.set(name, value);
        }
        journal
    }

    pub(super) fn is_running(&self) -> bool {
        self.record.phase == Phase::Running
    }

    /// Keeps what `act` saves, and returns the command that goes with it.
    pub(super) fn note(&mut self, act: Act) -> Command {
        if act.weight() > MAX_ACT_BYTES {
            let limit = MAX_ACT_BYTES >> 20;
            let reason = format!("The agent sent more than the limit of {limit} MiB in one piece.");
            return Command::End(Kind::Fail(vec![Part::text(reason)]));
        }
        match act {
            Act::Progress(parts, metadata) => Command::Progress { parts, metadata },
            Act::Write(chunk) => Command::Write(chunk),
            Act::Checkpoint(state, on_disk) => {
                self.receipt.waiting.extend(on_disk);
                let baselines = self.output.baselines();
                let baselines = (!baselines.is_empty()).then(|| encode(&baselines));
                if self.record.turn.interrupted {
                    self.notes.insert(notes::BASELINES.into(), baselines);
                }
                self.notes.extend(self.uncovered.drain(..).map(|name| (name, None)));
                Command::Checkpoint { changed: self.save(state) }
            }
            Act::Step(name, step, on_disk) => {
                self.receipt.waiting.extend(on_disk);
                let quoted = to_json(&name);
                self.set(format!("{}{quoted}", notes::STEP_VALUE), encode(&step.value));
                if !step.chunks.is_empty() {
                    let note = format!("{}{quoted}", notes::STEP_CHUNKS);
                    self.set(note.clone(), encode(&step.chunks));
                    self.uncovered.push(note);
                }
                Command::Step { new: self.steps.insert(name) }
            }
            Act::End(Ending { kind, checkpoint }) => {
                // A retry runs the same turn again, so a checkpoint meant for the next would mislead it.
                if let Some(state) = checkpoint.filter(|_| !matches!(kind, Kind::Crash { .. })) {
                    self.save(state);
                }
                Command::End(kind)
            }
        }
    }

    /// Applies `command`. If the state machine refuses it, the task fails with that reason.
    pub(super) fn apply(&mut self, command: Command, now: Timestamp) {
        self.is_dirty = true;
        let crashed = matches!(command, Command::End(Kind::Crash { .. }));
        let ends_turn = matches!(command, Command::End(_)) && !crashed;
        match self.output.apply(&mut self.record, command, &self.policy, now) {
            Ok(events) => self.events.extend(events),
            Err(refusal) => {
                tracing::warn!(task = self.record.id, agent = self.record.scope.agent, "{refusal}");
                if self.is_running() {
                    self.apply(Command::End(Kind::Fail(vec![Part::text(refusal.message)])), now);
                }
                return;
            }
        }
        if self.record.state.is_terminal() {
            self.notes.clear();
            self.clear = if self.has_notes { Clear::Prefix("") } else { Clear::Nothing };
        } else if ends_turn {
            self.clear = Clear::Prefix(notes::THIS_TURN);
            if !self.output.sizes().is_empty() {
                self.set(notes::ARTIFACT_SIZES.into(), encode(self.output.sizes()));
            }
        } else if crashed {
            metrics::counter!("taskkeep_retries_total", "agent" => self.record.scope.agent.clone())
                .increment(1);
        }
    }

    /// Everything since the last call. The future only encodes it.
    pub(super) fn take(&mut self) -> (impl Future<Output = Change> + use<>, Receipt) {
        self.is_dirty = false;
        let (record, events) = (self.record.clone(), std::mem::take(&mut self.events));
        let notes = std::mem::take(&mut self.notes).into_iter().collect();
        let clear = std::mem::replace(&mut self.clear, Clear::Nothing);
        let bytes = events.iter().map(content_bytes).sum();
        let change = sized(bytes, move || Change { notes, clear, ..Change::new(record, events) });
        (change, std::mem::take(&mut self.receipt))
    }

    /// Whether the checkpoint changed.
    fn save(&mut self, state: Json) -> bool {
        let changed = self.checkpoint.as_ref() != Some(&state);
        if changed {
            self.set(notes::CHECKPOINT.into(), encode(&state));
            self.checkpoint = Some(state);
        }
        changed
    }

    fn set(&mut self, name: String, value: Vec<u8>) {
        self.has_notes = true;
        self.notes.insert(name, Some(value));
    }
}

fn content_bytes(event: &Event) -> usize {
    match event {
        Event::Submitted { message, .. } => message.weight(),
        Event::Resumed { message, .. } | Event::Status { message, .. } => {
            message.as_ref().map_or(0, Message::weight)
        }
        Event::Chunk(chunk) => chunk.artifact.weight(),
    }
}
