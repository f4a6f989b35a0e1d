//! `protocol = "jsonl"`: long-lived processes that each run many turns at once.

mod hearing;
mod last_ready;
mod opening;
mod pool;
mod protocol;
mod quarantine;
mod supervisor;
mod turn;
mod worker;

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, try_join_all};
use taskkeep_core::lifecycle::Policy;

pub use self::last_ready::{IfBroken, remembering_ready};
use self::{
    pool::{Pool, WorkerSlot},
    supervisor::Launcher,
};
use super::{Program, STOP_GRACE, child::refuse};
use crate::{
    agent::{AgentSpec, Executor, Seat},
    settings::StartError,
};

impl AgentSpec {
    /// Starts `processes` copies of a program that speaks the `jsonl` protocol, and waits until
    /// each is ready. The style, card and slots are those that it reports.
    ///
    /// If it cannot start, a server that has run it before goes on with what it reported then, and
    /// keeps trying. Its tasks wait meanwhile.
    pub async fn jsonl(
        name: &str,
        program: Program,
        processes: usize,
        ready_timeout: Duration,
    ) -> Result<Self, StartError> {
        let launcher = Launcher { agent: name.to_owned(), program, ready_timeout };
        let (started, ready) = match try_join_all((0..processes).map(|_| launcher.start())).await {
            Ok(started) => {
                let (started, readies): (Vec<_>, Vec<_>) = started.into_iter().unzip();
                let ready = readies.into_iter().next();
                let ready = ready.ok_or_else(|| refuse(name, "`processes` must be 1 or more"))?;
                last_ready::save(name, &ready).await?;
                (started, ready)
            }
            Err(problem) => {
                let ready = last_ready::load(name).await?.ok_or_else(|| refuse(name, &problem))?;
                tracing::error!(
                    agent = name,
                    "cannot start the agent, so its tasks wait: {problem}"
                );
                (Vec::new(), ready)
            }
        };
        let slots = ready.slots.map_or(1, |slots| slots.get() as usize) * processes;
        let pool = Pool::new(launcher, processes, started, slots);
        let mut policy = Policy::default();
        policy.conversation = ready.conversation.unwrap_or_default();
        policy.steering = ready.steering.unwrap_or_default();
        Ok(Self {
            policy,
            style: ready.style.unwrap_or_default(),
            card: ready.card.unwrap_or_default(),
            slots,
            stop_grace: STOP_GRACE,
            ..Self::with_executor(name, Arc::new(pool))
        })
    }
}

impl Executor for Pool {
    fn try_reserve(self: Arc<Self>) -> Option<Seat> {
        self.try_slot().map(|slot| seat(self, slot))
    }

    fn reserve(self: Arc<Self>) -> BoxFuture<'static, Seat> {
        Box::pin(async move {
            let slot = self.slot().await;
            seat(self, slot)
        })
    }

    fn capacity(&self) -> Option<usize> {
        Some(self.capacity)
    }

    fn fails_to_start(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.next_failed_start())
    }

    fn needs_content_in_memory(&self) -> bool {
        false
    }

    fn shares_processes(&self) -> bool {
        true
    }

    fn is_broken(&self) -> bool {
        self.cannot_start()
    }

    fn is_up(&self) -> bool {
        self.has_a_process()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.end_processes())
    }
}

fn seat(pool: Arc<Pool>, slot: WorkerSlot) -> Seat {
    Box::new(|turn| Box::pin(turn::take(pool, slot, turn)))
}
