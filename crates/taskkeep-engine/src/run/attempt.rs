//! One attempt of one turn: the agent's future, and the acts that come out of it.

use std::{future::pending, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use taskkeep_core::lifecycle::{Cause, Scope};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::Act;
use crate::{Ending, Service, Span, StopReason, Turn, TurnInput, agent::AgentFuture, slots::Slot};

pub(super) struct Attempt {
    service: Arc<Service>,
    pub(super) turn: Turn,
    acts: mpsc::UnboundedReceiver<(Act, u32)>,
    /// Gone once the agent has returned.
    agent: Option<(AgentFuture, Slot)>,
    /// Follows the acts that are still queued.
    ending: Option<Ending>,
    started: Instant,
    pub(super) span: Option<Box<Span>>,
}

impl Attempt {
    pub(super) fn start(
        service: Arc<Service>,
        mut input: TurnInput,
        scope: Scope,
        slot: Slot,
    ) -> Self {
        let span = (service.node.settings.traces)
            .then(|| Span::turn(&service.spec().name, &mut input).into());
        let (turn, acts) = Turn::new(input, service.node.clone(), scope);
        let agent = Some(((service.spec().run)(turn.clone()), slot));
        Self { service, turn, acts, agent, ending: None, started: Instant::now(), span }
    }

    /// The next act, with the room that it takes. The agent runs only while this is polled, and
    /// nothing is lost if it is dropped.
    pub(super) async fn next(&mut self) -> (Act, u32) {
        loop {
            if let Some(act) = self.next_queued() {
                return act;
            }
            let Some((agent, _)) = &mut self.agent else {
                return pending().await;
            };
            let service = self.service.clone();
            let spec = service.spec();
            let deadline = spec.turn_timeout.and_then(|limit| self.started.checked_add(limit));
            let timed_out = async {
                match deadline {
                    Some(deadline) => sleep_until(deadline).await,
                    None => pending().await,
                }
            };
            let halting = &service.node.halting;
            // A busy agent always has another act ready, so these cannot be left to the select.
            let overdue = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            let reason = if halting.is_cancelled() {
                StopReason::Shutdown
            } else if overdue {
                StopReason::Timeout
            } else {
                tokio::select! {
                    biased;
                    returned = AssertUnwindSafe(agent).catch_unwind() => {
                        self.returned(returned.unwrap_or_else(|_| Err("the agent panicked".into())));
                        continue;
                    }
                    Some(act) = self.acts.recv() => return act,
                    () = timed_out => StopReason::Timeout,
                    () = halting.cancelled() => StopReason::Shutdown,
                }
            };
            self.stop(reason);
            self.ending = Some(match (reason, spec.turn_timeout) {
                (StopReason::Timeout, Some(limit)) => {
                    Ending::fail(format!("The agent timed out after {limit:?}."))
                }
                _ => Ending::crash(
                    Cause::Shutdown,
                    "The server was shut down while the agent was working.",
                ),
            });
        }
    }

    /// The next act, if one is waiting already.
    pub(super) fn next_queued(&mut self) -> Option<(Act, u32)> {
        self.acts.try_recv().ok().or_else(|| Some((Act::End(self.ending.take()?), 0)))
    }

    fn returned(&mut self, result: Result<Ending, crate::AgentError>) {
        self.agent = None;
        self.acts.close();
        let agent = &self.service.spec().name;
        metrics::histogram!("taskkeep_turn_seconds", "agent" => agent.clone())
            .record(self.started.elapsed());
        self.ending = Some(result.unwrap_or_else(|error| {
            tracing::error!(task = self.turn.task_id, agent, "the turn failed: {error:#}");
            Ending::fail("The agent ran into an error. The server's log has the cause.")
        }));
    }

    /// Tells the agent to stop. It keeps its slot until it has, or until its grace is over.
    pub(super) fn stop(&mut self, reason: StopReason) {
        self.turn.stop(reason);
        self.acts.close();
        let grace = self.service.spec().stop_grace;
        if let Some((agent, slot)) = self.agent.take().filter(|_| !grace.is_zero()) {
            self.service.node.spawn_turn(async move {
                let _ = timeout(grace, agent).await;
                drop(slot);
            });
        }
    }

    pub(super) fn has_returned(&self) -> bool {
        self.agent.is_none()
    }
}
