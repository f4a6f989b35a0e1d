//! How many turns of one agent run at once, and who goes next.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use taskkeep_core::{Error, ErrorKind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A waiting message with no task is held in memory, not in the store, so fewer may wait.
const MAX_WAITING_MESSAGES: u64 = 1024;

pub(crate) type Slot = OwnedSemaphorePermit;

pub(crate) struct Slots {
    free: Arc<Semaphore>,
    backlog: AtomicBool,
    /// Only one message of each owner waits for a slot, so that owners take turns.
    lines: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Slots {
    pub(crate) fn new(slots: usize) -> Self {
        Self {
            free: Arc::new(Semaphore::new(slots.clamp(1, Semaphore::MAX_PERMITS))),
            backlog: AtomicBool::new(false),
            lines: Mutex::default(),
        }
    }

    /// A slot, if one is free and no stored task is waiting for it.
    pub(crate) fn try_take(&self) -> Option<Slot> {
        if self.backlog.load(Ordering::Relaxed) {
            return None;
        }
        self.free.clone().try_acquire_owned().ok()
    }

    pub(crate) async fn take(&self) -> Slot {
        self.free.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Waits for a slot for a message that has no task.
    pub(crate) async fn take_for(
        &self,
        owner: &str,
        bytes: usize,
        max_queued: u64,
    ) -> Result<Slot, Error> {
        if let Some(slot) = self.try_take() {
            return Ok(slot);
        }
        let limit = max_queued.min(MAX_WAITING_MESSAGES);
        let line = self.lines.lock().entry(owner.to_owned()).or_default().clone();
        // Two references are not waiters: the map's, and this one.
        let slot = if Arc::strong_count(&line) as u64 - 2 < limit {
            let _one_more_for_each_mebibyte = vec![line.clone(); bytes >> 20];
            let _first_in_line = line.lock().await;
            Ok(self.take().await)
        } else {
            Err(Error::new(
                ErrorKind::ResourceExhausted,
                format!(
                    "You have {limit} messages waiting for this agent, which is the limit. Retry later."
                ),
            ))
        };
        let mut lines = self.lines.lock();
        if Arc::strong_count(&line) == 2 {
            lines.remove(owner);
        }
        drop(line);
        slot
    }

    /// Waits until a slot is free, and says how many are.
    pub(crate) async fn vacancies(&self) -> usize {
        if self.free.available_permits() == 0 {
            drop(self.take().await);
        }
        self.free.available_permits().max(1)
    }

    pub(crate) fn set_backlog(&self, backlog: bool) {
        self.backlog.store(backlog, Ordering::Relaxed);
    }
}
