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

use crate::agent::{Executor, Seat};

/// A waiting message with no task is held in memory, not in the store, so fewer may wait.
const MAX_WAITING_MESSAGES: u64 = 1024;

/// All that a turn needs in order to start: a seat of the executor, within the agent's `slots`.
pub(crate) struct Reservation {
    pub(super) seat: Seat,
    pub(super) slot: OwnedSemaphorePermit,
}

pub(crate) struct Seats {
    executor: Arc<dyn Executor>,
    slots: Arc<Semaphore>,
    count: usize,
    /// Whether stored tasks are waiting, which a new one must not overtake.
    backlog: AtomicBool,
    lines: Mutex<HashMap<String, Line>>,
}

/// One owner's messages that wait for a seat.
#[derive(Default)]
struct Line {
    /// Only the message that holds this asks for a seat, so that owners take turns.
    head: Arc<tokio::sync::Mutex<()>>,
    /// One for each message, and one more for each of its mebibytes.
    size: u64,
}

/// A message's share of its line, given back when dropped.
struct InLine<'a> {
    seats: &'a Seats,
    owner: &'a str,
    size: u64,
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let mut lines = self.seats.lines.lock();
        if let Some(line) = lines.get_mut(self.owner) {
            line.size -= self.size;
            if line.size == 0 {
                lines.remove(self.owner);
            }
        }
    }
}

impl Seats {
    pub(super) fn new(slots: usize, executor: Arc<dyn Executor>) -> Self {
        let count = slots.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            executor,
            slots: Arc::new(Semaphore::new(count)),
            count,
            backlog: AtomicBool::new(false),
            lines: Mutex::default(),
        }
    }

    /// A seat, if one is free.
    pub(super) fn try_reserve(&self) -> Option<Reservation> {
        let slot = self.slots.clone().try_acquire_owned().ok()?;
        Some(Reservation { seat: self.executor.clone().try_reserve()?, slot })
    }

    /// A seat for work that has just come, if one is free and no stored task is waiting for it.
    pub(super) fn try_reserve_for_newcomer(&self) -> Option<Reservation> {
        if self.has_backlog() { None } else { self.try_reserve() }
    }

    /// Waits for a seat, for as long as the agent is busy or down.
    pub(super) async fn reserve(&self) -> Reservation {
        let slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        Reservation { seat: self.executor.clone().reserve().await, slot }
    }

    /// Waits for a seat for a message that has no task.
    pub(crate) async fn reserve_for_message(
        &self,
        owner: &str,
        bytes: usize,
        max_queued: u64,
    ) -> Result<Reservation, Error> {
        if let Some(reservation) = self.try_reserve_for_newcomer() {
            return Ok(reservation);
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
        let _in_line = InLine { seats: self, owner, size };
        let in_turn = async {
            let _at_the_head = head.lock().await;
            self.reserve().await
        };
        let down = "The agent is not running. Nothing was stored; send the message again.";
        tokio::select! {
            biased;
            reservation = in_turn => Ok(reservation),
            () = self.executor.fails_to_start() => Err(Error::new(ErrorKind::Unavailable, down)),
        }
    }

    /// Gives out no more seats. The result resolves when those that are taken have come back.
    ///
    /// Until then they count against the slots of `next`, unless that is only the number which its
    /// own processes have room for.
    pub(super) fn hand_over(&self, next: Option<&Self>) -> impl Future<Output = ()> + use<> {
        let slots = self.slots.clone();
        let mut taken = self.count - slots.forget_permits(self.count);
        next.inspect(|next| next.set_backlog(self.has_backlog()));
        let limited = next.filter(|next| next.executor.capacity() != Some(next.count));
        let mut lent = limited.and_then(|next| {
            next.slots.clone().try_acquire_many_owned(taken.min(next.count) as u32).ok()
        });
        async move {
            while taken > 0 {
                slots.acquire().await.expect("the semaphore is never closed").forget();
                taken -= 1;
                if let Some(lent) = lent.as_mut().filter(|lent| lent.num_permits() > taken) {
                    drop(lent.split(1));
                }
            }
        }
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.backlog.load(Ordering::Relaxed)
    }

    pub(super) fn set_backlog(&self, backlog: bool) {
        self.backlog.store(backlog, Ordering::Relaxed);
    }
}
