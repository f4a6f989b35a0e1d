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
    lines: Mutex<HashMap<String, Line>>,
}

/// One owner's messages that wait for a slot.
#[derive(Default)]
struct Line {
    /// Only the message that holds this asks for a slot, so that owners take turns.
    head: Arc<tokio::sync::Mutex<()>>,
    /// One for each message, and one more for each of its mebibytes.
    size: u64,
}

/// A message's share of its line, given back when dropped.
struct Place<'a> {
    slots: &'a Slots,
    owner: &'a str,
    size: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.slots.lines.lock();
        if let Some(line) = lines.get_mut(self.owner) {
            line.size -= self.size;
            if line.size == 0 {
                lines.remove(self.owner);
            }
        }
    }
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
        let size = 1 + (bytes >> 20) as u64;
        let head = {
            let mut lines = self.lines.lock();
            if lines.get(owner).map_or(0, |line| line.size) >= limit {
                let problem = format!(
                    "You have {limit} messages waiting for this agent, which is the limit. Retry later."
                );
                return Err(Error::new(ErrorKind::ResourceExhausted, problem));
            }
            let line = lines.entry(owner.to_owned()).or_default();
            line.size += size;
            line.head.clone()
        };
        let _place = Place { slots: self, owner, size };
        let _at_the_head = head.lock().await;
        Ok(self.take().await)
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
