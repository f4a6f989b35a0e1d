//! Steps: work whose result is stored, so that a retry of the turn skips it.
//!
//! A crash takes output back to the last checkpoint, a finished step's output included. So that
//! output is stored with the step, and written again when a retry skips the step. Once a checkpoint
//! covers it, the stored copy is erased.

use std::collections::{BTreeMap, BTreeSet};

use super::{Kept, SavedStep, undo::Written};
use crate::{
    Error, ErrorKind, Timestamp,
    lifecycle::{Chunk, Effect, EntryKind, Failure, Usage, record::Transition, variable},
};

/// A step that fails after this many entries keeps no traceback, so that a loop cannot fill the store.
const ENTRIES_WITH_TRACEBACKS: u64 = 1000;

#[derive(Debug, Default)]
pub(super) struct Steps {
    /// The steps that any attempt of this turn has finished, each with the output that this
    /// attempt has yet to write again.
    finished: BTreeMap<String, Vec<Chunk>>,
    open: BTreeMap<String, OpenStep>,
    /// The finished steps whose output this attempt has written since its last checkpoint.
    uncovered: BTreeSet<String>,
}

#[derive(Debug)]
struct OpenStep {
    started: Timestamp,
    output: Vec<Written>,
    usage: Vec<Usage>,
    /// The steps that it began inside.
    within: Vec<String>,
    /// Set once one of those has failed. Its output then waits until the step is come to again.
    is_orphaned: bool,
}

impl OpenStep {
    fn note_unfinished(self, task: &mut Transition, name: String, mut error: Option<Failure>) {
        if task.record.entries() >= ENTRIES_WITH_TRACEBACKS {
            error = error.map(Failure::without_traceback);
        }
        let (attempt, started, usage) = (task.record.attempt(), Some(self.started), self.usage);
        task.entry(EntryKind::Step { name, attempt, started, bytes: None, usage, error });
    }
}

impl Steps {
    pub(super) fn new(saved: &BTreeMap<String, SavedStep>) -> Self {
        let finished = saved.iter().map(|(name, step)| (name.clone(), step.chunks.clone()));
        Self { finished: finished.collect(), ..Self::default() }
    }

    /// Opens a step, or if it is finished already returns the output to write in its place.
    pub(super) fn start(&mut self, name: String, within: &[String], now: Timestamp) -> Vec<Chunk> {
        let Some(output) = self.finished.get_mut(&name).map(std::mem::take) else {
            let (is_orphaned, within) = (self.is_orphaned(within), within.to_vec());
            let (output, usage) = Default::default();
            self.open.insert(name, OpenStep { started: now, output, usage, within, is_orphaned });
            return Vec::new();
        };
        if !output.is_empty() {
            self.uncovered.insert(name);
        }
        output
    }

    pub(super) fn is_open(&self, name: &str) -> bool {
        self.open.contains_key(name)
    }

    pub(super) fn any_open(&self) -> Option<String> {
        self.open.keys().next().cloned()
    }

    pub(super) fn usage_of_innermost(&mut self, within: &[String]) -> Option<&mut Vec<Usage>> {
        let name = within.iter().rfind(|name| self.is_open(name))?;
        Some(&mut self.open.get_mut(name)?.usage)
    }

    pub(super) fn is_orphaned(&self, within: &[String]) -> bool {
        within.iter().any(|name| self.open.get(name).is_some_and(|step| step.is_orphaned))
    }

    /// A retry skips a step as a whole, so each step around a write has to keep it.
    pub(super) fn record(&mut self, chunk: &Chunk, within: &[String]) {
        let is_orphaned = self.is_orphaned(within);
        for name in within {
            if let Some(step) =
                self.open.get_mut(name).filter(|step| step.is_orphaned == is_orphaned)
            {
                step.output.push(Written { chunk: chunk.clone(), within: within.to_vec() });
            }
        }
    }

    pub(super) fn finish(
        &mut self,
        task: &mut Transition,
        name: String,
        Kept { value, types }: &Kept,
        reported: Vec<Chunk>,
    ) {
        let mut open = self.open.remove(&name);
        let usage = open.as_mut().map(|step| std::mem::take(&mut step.usage)).unwrap_or_default();
        let started = open.as_ref().map(|step| step.started);
        let is_owed = open.as_ref().is_some_and(|step| step.is_orphaned);
        let output = match open.filter(|_| reported.is_empty()) {
            Some(step) => step.output.into_iter().map(|written| written.chunk).collect(),
            None => reported,
        };
        task.effect(variable::store(variable::of_step(variable::STEP_VALUE, &name), value));
        if let Some(types) = types {
            task.effect(variable::store(variable::of_step(variable::STEP_TYPES, &name), types));
        }
        if !output.is_empty() {
            task.effect(variable::store(variable::of_step(variable::STEP_OUTPUT, &name), &output));
            self.uncovered.extend((!is_owed).then(|| name.clone()));
        }
        if self.finished.insert(name.clone(), if is_owed { output } else { Vec::new() }).is_none() {
            task.turn().progressed = true;
            let (attempt, bytes) = (task.record.attempt(), Some(value.text().len()));
            task.entry(EntryKind::Step { name, attempt, started, bytes, usage, error: None });
        }
    }

    /// `taken_back` is what it wrote. Each finished step inside it owes its share of that again.
    pub(super) fn fail(
        &mut self,
        task: &mut Transition,
        name: String,
        taken_back: Vec<Written>,
        error: Option<Failure>,
    ) {
        let Some(step) = self.open.remove(&name) else { return };
        for other in self.open.values_mut() {
            if other.within.contains(&name) {
                other.is_orphaned = true;
            } else {
                other.output.retain(|written| !written.is_within(&name));
            }
        }
        for Written { chunk, within } in taken_back {
            for inner in within {
                if let Some(owed) = self.finished.get_mut(&inner) {
                    owed.push(chunk.clone());
                    self.uncovered.remove(&inner);
                }
            }
        }
        step.note_unfinished(task, name, error);
    }

    /// Notes the steps that are open when an attempt breaks off. Their output stays as it is.
    pub(super) fn cut_off(&mut self, task: &mut Transition) {
        for (name, step) in std::mem::take(&mut self.open) {
            step.note_unfinished(task, name, None);
        }
    }

    /// Lets a checkpoint cover the output so far, unless some of that is an open step's.
    pub(super) fn cover(&mut self, task: &mut Transition) -> Result<(), Error> {
        if let Some((name, _)) = self.open.iter().find(|(_, step)| !step.output.is_empty()) {
            let problem = format!(
                "Cannot save while step {name:?} is writing: after a crash, it would write the same output again. Save before or after the step."
            );
            return Err(Error::new(ErrorKind::UnsupportedOperation, problem));
        }
        for name in std::mem::take(&mut self.uncovered) {
            task.effect(Effect::Erase(variable::of_step(variable::STEP_OUTPUT, &name)));
        }
        Ok(())
    }
}
