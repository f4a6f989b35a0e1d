//! Parents and children.
//!
//! A parent keeps a variable for each child. Each child keeps its state in a row that the store can
//! find by the parent, and sends a letter when it pauses or ends. So nothing but a parent's own turn
//! and the end of its join ever writes to the parent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Decision, Effect, Letter, Phase, Place, Record, RequestOptions, Scope, record::Transition,
    variable,
};
use crate::{
    Timestamp,
    model::{Message, Part, TaskState},
    protojson::is_default,
};

/// How many ancestors a task may have.
pub const MAX_DEPTH: u32 = 10;
/// How many children a task may have.
pub const MAX_CHILDREN: u32 = 10_000;

/// What a new child is made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Birth {
    /// Its agent.
    pub agent: String,
    /// Its request, with its own and its context's ids.
    pub message: Message,
    /// What comes with that.
    pub options: RequestOptions,
    /// Whether its agent keeps each context's tasks in a line.
    pub joins_line: bool,
    /// How many ancestors it has.
    pub depth: u32,
}

/// What a parent remembers of a child. Its JSON form is a storage format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spawned {
    /// How many children came before it.
    pub(super) number: u32,
    pub(super) key: String,
    pub(super) agent: String,
    /// The last of its pauses that has woken the parent, by event.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) woke_at: u64,
    /// The last of its pauses that the parent has answered, and in which turn.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) answered: (u64, u64),
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_canceled: bool,
    /// Set if it had ended when this task took it over from a failed one.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) ended: Option<TaskState>,
    /// The ids of the children that it has taken the place of, in retries of its parent.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) formerly: Vec<String>,
}

/// A task's children, by id.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster(pub(super) BTreeMap<String, Spawned>);

/// How a child stands, in the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Standing {
    /// Its id.
    pub id: String,
    /// Its state.
    pub state: TaskState,
    /// If it is paused, the event of its question.
    pub seq: u64,
}

/// A child, as its parent's turn sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Child {
    /// Its task's id.
    pub id: String,
    /// The key that it was spawned with.
    pub key: String,
    /// Its agent.
    pub agent: String,
    /// Its state when the attempt began.
    pub state: TaskState,
}

/// Why a join is over. It is only good for the turn that it was found for.
#[derive(Debug, Clone, PartialEq)]
pub struct Wake {
    turn: u64,
    /// The child whose pause is the cause, as it is to be remembered.
    paused: Option<(String, Spawned)>,
}

impl Spawned {
    /// Whether the parent has already sent what ends this pause.
    fn has_dealt_with(&self, pause: &Standing) -> bool {
        self.is_canceled || self.answered.0 >= pause.seq
    }

    pub(super) fn to_store(&self, id: &str) -> Effect {
        variable::store(format!("{}{id}", variable::CHILD), self)
    }
}

impl Roster {
    /// The children in the order that they were spawned, given how all that exist stand. One that an
    /// earlier attempt of this turn answered is still shown as asking, so that a retry goes the same way.
    pub fn children(&self, parent: &Record, standings: &[Standing]) -> Vec<Child> {
        let standings: BTreeMap<_, _> = standings.iter().map(|it| (&it.id, it)).collect();
        let mut spawned: Vec<_> = self.0.iter().collect();
        spawned.sort_by_key(|(_, child)| child.number);
        let view = |(id, child): (&String, &Spawned)| Child {
            id: id.clone(),
            key: child.key.clone(),
            agent: child.agent.clone(),
            state: match standings.get(id) {
                _ if child.answered.1 == parent.turn_number() => TaskState::InputRequired,
                None => child.ended.unwrap_or(TaskState::Submitted),
                Some(now) if now.state.is_paused() && child.has_dealt_with(now) => {
                    TaskState::Working
                }
                Some(now) => now.state,
            },
        };
        spawned.into_iter().map(view).collect()
    }

    /// The present id of each child that the agent may know by an earlier one.
    pub fn renamed(&self) -> BTreeMap<String, String> {
        let pairs = self.0.iter().flat_map(|(id, it)| it.formerly.iter().map(move |was| (was, id)));
        pairs.map(|(was, id)| (was.clone(), id.clone())).collect()
    }
}

impl Record {
    /// A new child of the task `parent`, which is `owner`'s.
    pub fn born(parent: String, owner: String, birth: Birth, now: Timestamp) -> (Self, Decision) {
        let Birth { agent, message, options, joins_line, depth } = birth;
        let (mut record, mut decision) =
            Self::submit(Scope { owner, agent }, message, &options, now);
        (record.progress.ties.parent, record.progress.ties.depth) = (Some(parent), depth);
        decision.effects.push(Effect::ShowToParent);
        if joins_line {
            decision.extend(record.join_line(Place::first(), now));
        }
        (record, decision)
    }

    /// Ends a child that has just been born, and has no room in its agent's queue.
    pub fn turn_away(&mut self, reason: String, now: Timestamp) -> Decision {
        let mut decision = Decision::default();
        Transition { record: self, decision: &mut decision, now }
            .finish(TaskState::Rejected, vec![Part::text(reason)]);
        decision
    }

    /// Whether the task waits for its children.
    pub fn is_joining(&self) -> bool {
        matches!(self.phase(), Phase::Joining { .. })
    }

    /// The wake of a join whose children, of which `ended` have ended, are all done.
    pub fn wake_for_endings(&self, ended: u64) -> Option<Wake> {
        (ended + u64::from(self.progress.ties.inherited) >= u64::from(self.children()))
            .then(|| Wake { turn: self.turn_number(), paused: None })
    }

    /// The wake of a join for the first of these pauses that is news. It uses up only that one, so
    /// a parent that deals with one pause in a turn misses none.
    pub fn wake_for_a_pause(&self, roster: &Roster, paused: &[Standing]) -> Option<Wake> {
        let known = paused.iter().filter_map(|pause| Some((pause, roster.0.get(&pause.id)?)));
        let (pause, child) = known
            .filter(|(pause, child)| child.woke_at < pause.seq && !child.has_dealt_with(pause))
            .min_by_key(|(_, child)| child.number)?;
        let child = Spawned { woke_at: pause.seq, ..child.clone() };
        Some(Wake { turn: self.turn_number(), paused: Some((pause.id.clone(), child)) })
    }
}

impl Transition<'_> {
    pub(super) fn wake(&mut self, Wake { turn, paused }: Wake) {
        if self.record.is_joining() && self.record.turn_number() == turn {
            self.decision.effects.extend(paused.map(|(id, child)| child.to_store(&id)));
            self.set_phase(Phase::Ready);
            // A node may have claimed the join, to time it out.
            self.effect(Effect::Evict);
        }
    }

    /// Tells the tasks that are tied to this one of its new phase.
    pub(super) fn tell_ties(&mut self, phase: Phase) {
        if let Some(parent) = self.record.parent().map(str::to_owned) {
            self.effect(Effect::ShowToParent);
            if matches!(phase, Phase::Paused { .. } | Phase::Ended) {
                self.send(parent, Letter::CheckChildren);
            }
        }
        if phase != Phase::Ended {
            return;
        }
        if self.record.progress.ties.is_in_line {
            self.leave_line();
        }
        if self.record.children() > 0 {
            self.send(self.record.id.clone(), Letter::CancelChildren);
        }
    }

    /// For a task that ends while its agent may not be there to do this.
    pub(super) fn cancel_remote(&mut self) {
        if let Some(id) = self.record.progress.ties.remote.take() {
            let agent = self.record.scope.agent.clone();
            self.send(self.record.id.clone(), Letter::CancelRemote { agent, id });
        }
    }
}
