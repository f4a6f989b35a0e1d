//! Which tasks are applied when.
//!
//! The longer a running task stays pending, the less of it is ever written to the tables: its pages
//! are joined, and its steps are erased. So a round takes those that have stopped, if it can.

use std::time::{Duration, Instant};

use super::pending::{Listed, Listing};

/// Fewer tasks are not worth the pages that any round writes.
const FEWEST: usize = 32;
/// Everyone waits for a round, so it is kept short.
const MOST: usize = 256;
/// The longest that a change stays pending.
const MAX_AGE: Duration = Duration::from_secs(2);
/// The oldest task keeps every later row from being deleted.
const MAX_ROW_BYTES: u64 = 4 << 20;
/// With this much in memory a round is due, and with twice as much the journal takes no more.
const DUE_BYTES: usize = 8 << 20;

impl Listing {
    pub(super) fn is_full(&self) -> bool {
        self.bytes >= 2 * DUE_BYTES
    }

    pub(super) fn overdue_at(&self) -> Option<Instant> {
        self.tasks.values().next().map(|oldest| oldest.since + MAX_AGE)
    }

    /// The numbers of the tasks to apply now. The journal's rows so far have `written` bytes.
    pub(super) fn round(&self, written: u64, is_quiet: bool) -> Vec<u64> {
        let Some(oldest) = self.tasks.values().next() else { return Vec::new() };
        if oldest.since.elapsed() >= MAX_AGE
            || written - oldest.written_before >= MAX_ROW_BYTES
            || self.bytes >= DUE_BYTES
        {
            return self.tasks.keys().copied().take(self.stopped.clamp(FEWEST, MOST)).collect();
        }
        let is_forced = is_quiet || self.stopped >= MOST;
        if self.stopped < FEWEST && !is_forced {
            return Vec::new();
        }
        // New tasks get their keys in the order that they came, so one that runs holds up the later ones.
        let runs = |listed: &Listed| listed.pending.record.is_running();
        let round: Vec<u64> = (self.tasks.iter())
            .filter(|(_, listed)| !runs(listed) || listed.pending.birth.is_some())
            .take_while(|(_, listed)| is_forced || !runs(listed))
            .map(|(task, _)| *task)
            .take(MOST)
            .collect();
        if is_forced || round.len() >= FEWEST { round } else { Vec::new() }
    }
}
