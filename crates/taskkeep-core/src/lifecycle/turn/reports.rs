//! Counts each report of usage once.
//!
//! One that is made inside a step always counts, since a retry either skips the step or pays for it
//! again. Any other may be about a step that was skipped, so it counts unless an earlier attempt made
//! the same report since the checkpoint. Reports are matched by their figures and not by their order,
//! which parallel work does not keep.

use std::collections::BTreeMap;

use super::ActiveTurn;
use crate::{
    Error, Timestamp,
    lifecycle::{Effect, EntryKind, Usage, variable},
    to_json,
};

/// How often each report has been counted since the checkpoint, by its variable.
pub(super) type Counted = BTreeMap<String, u32>;

#[derive(Debug, Default)]
pub(super) struct Reports {
    counted: Counted,
    /// By this attempt.
    made: Counted,
}

impl Reports {
    pub(super) fn new(counted: Counted) -> Self {
        Self { counted, made: Counted::new() }
    }

    /// A retry goes on from this checkpoint, and will not make this attempt's reports again.
    pub(super) fn cover(&mut self, effects: &mut Vec<Effect>) {
        for (name, made) in std::mem::take(&mut self.made) {
            match self.counted.remove(&name).unwrap_or(0).saturating_sub(made) {
                0 => effects.push(Effect::Erase(name)),
                left => {
                    effects.push(variable::store(&name, &left));
                    self.counted.insert(name, left);
                }
            }
        }
    }
}

impl ActiveTurn {
    pub(super) fn report(
        &mut self,
        usage: Usage,
        within: &[String],
        now: Timestamp,
    ) -> Result<(), Error> {
        usage.check()?;
        if let Some(of_the_step) = self.steps.usage_of_innermost(within) {
            // It needs no commit of its own: the step's end carries it.
            usage.add_to_few(of_the_step);
            usage.add_to_few(&mut self.record.progress.usage);
            return Ok(());
        }
        let name = format!("{}{}", variable::REPORT, to_json(&usage));
        let Reports { counted, made } = &mut self.reports;
        let made = *made.entry(name.clone()).and_modify(|made| *made += 1).or_insert(1);
        if counted.get(&name).is_none_or(|counted| made > *counted) {
            self.pending.effects.push(variable::store(&name, &made));
            counted.insert(name, made);
            usage.add_to_few(&mut self.record.progress.usage);
            self.transition(now).entry(EntryKind::Usage(usage));
        }
        Ok(())
    }
}
