//! An attempt of a turn begins.

use crate::{
    Metadata,
    lifecycle::{EntryKind, Phase, record::Transition},
    model::TaskState,
};

impl Transition<'_> {
    pub(super) fn start(&mut self) {
        // What an attempt that was cut short had received, this one receives again.
        self.record.progress.inbox_read -= std::mem::take(&mut self.turn().receiving.taken);
        self.turn().is_inherited = false;
        self.set_phase(Phase::Running);
        if self.record.state == TaskState::Submitted {
            return self.set_status(TaskState::Working, Vec::new(), Metadata::new());
        }
        let (attempt, reason) = (self.record.attempt(), self.record.reason());
        let retry = self.turn().interrupted;
        self.turn().last_act = self.now.micros();
        if retry {
            let metadata = Metadata::from([("attempt".into(), u64::from(attempt).into())]);
            self.set_status(TaskState::Working, Vec::new(), metadata);
        }
        self.entry(EntryKind::Started { attempt, retry, reason });
    }
}
