//! A context's line: its unfinished tasks in the order that they came, under `queue` and `interrupt`.
//!
//! A task joins with the context's next ticket, which the store hands out once. So what the task saw
//! of the line is still all that is ahead of it. Whenever a task joins behind another, or leaves, a
//! letter has the line's first task released.

use serde::{Deserialize, Serialize};

use super::{Decision, Effect, Letter, Phase, Record, record::Transition};
use crate::{Error, ErrorKind, Metadata, Timestamp, model::Part};

/// How many unfinished tasks a context's line may have.
pub const MAX_LINE: u64 = 1000;

/// What becomes of a new message in a context that has an unfinished task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Conversation {
    /// It runs beside that task.
    #[default]
    Parallel,
    /// It starts when the tasks before it have ended.
    Queue,
    /// It cancels that task, and takes its place.
    Interrupt,
}

/// A context's line, as of one instant.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line {
    /// How many tasks have ever joined it.
    pub tickets: u64,
    /// How many are in it.
    pub length: u64,
    /// The first of those, as many as [`Conversation::tasks_to_read`] asks for.
    pub tasks: Vec<Record>,
}

/// Where a new task joins its line.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Place {
    ticket: u64,
    /// The first task of the line, and how many are ahead in all.
    behind: Option<(String, u64)>,
    displaced: Vec<String>,
}

impl Conversation {
    /// How much of a line a decision needs.
    pub fn tasks_to_read(self) -> u32 {
        if self == Self::Interrupt { MAX_LINE as u32 } else { 1 }
    }
}

impl Line {
    /// The paused task that a message which names only the context is the answer to.
    pub fn asking(&self) -> Option<&Record> {
        let (first, behind) = self.tasks.split_first()?;
        let is_displaced = behind.iter().any(|task| task.replaces().is_some());
        (first.state.is_paused() && !is_displaced).then_some(first)
    }

    /// The place of a new task, unless the line is full.
    pub fn place(&self, conversation: Conversation) -> Result<Place, Error> {
        if self.length >= MAX_LINE {
            let problem = format!(
                "This context has {MAX_LINE} unfinished tasks, which is the limit. Retry later."
            );
            return Err(Error::new(ErrorKind::ResourceExhausted, problem));
        }
        let displaced = self.tasks.iter().filter(|_| conversation == Conversation::Interrupt);
        Ok(Place {
            ticket: self.tickets + 1,
            behind: self.tasks.first().map(|first| (first.id.clone(), self.length)),
            displaced: displaced.map(|task| task.id.clone()).collect(),
        })
    }
}

impl Place {
    /// The place of a task that opens its context.
    pub fn first() -> Self {
        Self { ticket: 1, ..Self::default() }
    }

    /// Whether the task has to wait for others.
    pub fn is_behind(&self) -> bool {
        self.behind.is_some()
    }
}

impl Record {
    /// Whether it has yet to be told that it is first in its line.
    pub fn is_behind(&self) -> bool {
        self.phase() == Phase::Behind || self.progress.ties.is_behind
    }

    /// Puts a task that has just been submitted in its context's line.
    pub fn join_line(&mut self, place: Place, now: Timestamp) -> Decision {
        let mut decision = Decision::default();
        Transition { record: self, decision: &mut decision, now }.join_line(place);
        decision
    }
}

impl Transition<'_> {
    pub(super) fn join_line(&mut self, Place { ticket, behind, displaced }: Place) {
        let ties = &mut self.record.progress.ties;
        (ties.is_in_line, ties.replaces) = (true, displaced.last().cloned());
        self.effect(Effect::JoinLine(ticket));
        let Some((first, ahead)) = behind else { return };
        let note = match (displaced.last(), ahead) {
            (Some(last), _) => format!("Waiting for task {last} to stop."),
            (None, 1) => format!("Waiting for task {first} of this context to end."),
            (None, _) => {
                format!("Waiting for {ahead} tasks of this context to end. The first is {first}.")
            }
        };
        self.set_status(self.record.state, vec![Part::text(note)], Metadata::new());
        self.set_phase(Phase::Behind);
        // The latest first, so that none of them is released only to be canceled.
        displaced.into_iter().rev().for_each(|task| self.send(task, Letter::Displace));
        // Those ahead may all have ended since the line was read.
        self.call_the_next();
    }

    pub(super) fn leave_line(&mut self) {
        self.effect(Effect::LeaveLine);
        self.call_the_next();
    }

    /// The task is first in its line.
    pub(super) fn release(&mut self) {
        let was_behind = std::mem::take(&mut self.record.progress.ties.is_behind);
        match self.record.phase() {
            Phase::Behind => self.set_phase(Phase::Ready),
            pause @ Phase::Paused { .. } if was_behind => {
                self.set_phase(pause);
                // A node may have claimed the pause, to time it out.
                self.effect(Effect::Evict);
            }
            _ => {}
        }
    }

    fn call_the_next(&mut self) {
        let (agent, context) = (self.record.scope.agent.clone(), self.record.context.clone());
        self.send(self.record.id.clone(), Letter::NextInLine { agent, context });
    }
}
