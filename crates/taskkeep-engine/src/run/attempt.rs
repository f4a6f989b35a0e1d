//! One attempt of one turn: the agent's future, and the acts that come out of it.

use std::{
    future::{pending, poll_fn},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Either},
};
use taskkeep_core::lifecycle::{Act, Cause, Record, StopReason, TurnEnd};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::{Instant, sleep_until, timeout},
};

use super::{Host, seats::Reservation};
use crate::{
    agent::{AgentError, Queued, Turn, TurnInput, failure_of, panicked},
    node::Span,
};

pub(super) struct Attempt {
    host: Arc<Host>,
    pub(super) turn: Turn,
    acts: mpsc::UnboundedReceiver<Queued>,
    /// Gives the turn's last act. It is gone once the agent has returned.
    agent: Option<(BoxFuture<'static, Result<Act, AgentError>>, OwnedSemaphorePermit)>,
    /// Follows the acts that are still queued.
    ending: Option<Act>,
    started: Instant,
    /// Kept from one act to the next, so that it registers once.
    halted: Option<BoxFuture<'static, ()>>,
    pub(super) span: Option<Box<Span>>,
}

impl Attempt {
    pub(super) fn start(
        host: &Arc<Host>,
        record: &Record,
        mut input: TurnInput,
        reservation: Reservation,
    ) -> Self {
        let span =
            host.node.settings.load().traces.then(|| {
                Span::turn(record, [&mut input.traceparent, &mut input.tracestate]).into()
            });
        let (turn, acts) = Turn::new(input, host.node.clone(), record.scope.clone());
        let (running, own) = ((reservation.seat)(turn.clone()), turn.clone());
        let agent = async move { Ok(own.finish(running.await?).await?) };
        let agent = Some((agent.boxed(), reservation.slot));
        let (host, started) = (host.clone(), Instant::now());
        Self { host, turn, acts, agent, ending: None, started, halted: None, span }
    }

    /// The next act. The agent runs only while this is polled, and
    /// nothing is lost if it is dropped.
    pub(super) async fn next(&mut self) -> Queued {
        loop {
            if let Some(act) = self.next_queued() {
                return act;
            }
            let Some((agent, _)) = &mut self.agent else {
                return pending().await;
            };
            let (turn_timeout, halting) = (self.host.spec.turn_timeout, &self.host.node.halting);
            let deadline = turn_timeout.and_then(|limit| self.started.checked_add(limit));
            let timed_out = async {
                match deadline {
                    Some(deadline) => sleep_until(deadline).await,
                    None => pending().await,
                }
            };
            let halted = poll_fn(|context| {
                let wait = || halting.clone().reached().boxed();
                self.halted.get_or_insert_with(wait).poll_unpin(context)
            });
            // The select prefers acts, and a busy agent always has another. So these come first.
            let overdue = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            let reason = if halting.is_reached() {
                StopReason::Shutdown
            } else if overdue {
                StopReason::Timeout
            } else {
                tokio::select! {
                    biased;
                    next = act_or_return(&mut self.acts, agent) => match next {
                        Either::Left(act) => return act,
                        Either::Right(returned) => {
                            self.returned(returned);
                            continue;
                        }
                    },
                    () = timed_out => StopReason::Timeout,
                    () = halted => StopReason::Shutdown,
                }
            };
            match turn_timeout.filter(|_| reason == StopReason::Timeout) {
                Some(limit) => self.time_out(limit),
                None => self.cut_short(reason, TurnEnd::shut_down()),
            }
        }
    }

    /// The limit is on the turn's own time, and not on what it loses to its neighbours in a process.
    fn time_out(&mut self, limit: Duration) {
        let entered = self.turn.entered();
        let began = entered.map_or_else(Instant::now, |(at, _)| *at);
        if self.host.spec.executor.shares_processes() && began.elapsed() < limit {
            self.started = began;
            return;
        }
        match entered.and_then(|(_, process)| process.blocked_turns()) {
            Some(turns @ 2..) => {
                let (cause, reason) = (
                    Cause::Process { others: turns - 1 },
                    "The agent's process is blocked.".into(),
                );
                self.cut_short(StopReason::Lost, TurnEnd::Crash { cause, reason });
            }
            _ => self.cut_short(StopReason::Timeout, TurnEnd::timed_out(limit)),
        }
    }

    fn cut_short(&mut self, reason: StopReason, end: TurnEnd) {
        self.stop(reason);
        self.ending = Some(Act::End(end, None));
    }

    /// The next act, if one is waiting already.
    pub(super) fn next_queued(&mut self) -> Option<Queued> {
        let ending = || Some(Queued { act: self.ending.take()?, room: 0, on_disk: None });
        self.acts.try_recv().ok().or_else(ending)
    }

    fn returned(&mut self, result: Result<Act, AgentError>) {
        self.agent = None;
        self.acts.close();
        let agent = &self.host.spec.name;
        self.host.timings().turn.record(self.started.elapsed());
        self.ending = Some(result.unwrap_or_else(|error| {
            tracing::error!(task = self.turn.task_id, agent, "the turn failed: {error:#}");
            let reason = "The agent ran into an error. The server's log has the cause.".into();
            Act::End(TurnEnd::Error { reason, failure: failure_of(&error) }, None)
        }));
    }

    /// Tells the agent to stop. It keeps its slot until it has, or until its grace is over.
    pub(super) fn stop(&mut self, reason: StopReason) {
        self.turn.stop(reason);
        self.acts.close();
        let grace = self.host.spec.stop_grace;
        let Some((agent, slot)) = self.agent.take() else { return };
        if grace.is_zero() {
            // A `Drop` of the agent's may panic, and the turn's ending has yet to be stored.
            return drop(catch_unwind(AssertUnwindSafe(|| drop(agent))));
        }
        self.host.node.spawn_turn(async move {
            let _ = timeout(grace, agent).await;
            drop(slot);
        });
    }

    pub(super) fn has_returned(&self) -> bool {
        self.agent.is_none()
    }
}

/// Runs the agent until there is an act, or it returns.
fn act_or_return(
    acts: &mut mpsc::UnboundedReceiver<Queued>,
    agent: &mut BoxFuture<'static, Result<Act, AgentError>>,
) -> impl Future<Output = Either<Queued, Result<Act, AgentError>>> {
    poll_fn(move |context| {
        // First, or an agent that never waits would fill its window before any of it was committed.
        // With no waker, since what the agent sends next is taken below, in this same poll.
        if let Poll::Ready(Some(act)) = acts.poll_recv(&mut Context::from_waker(Waker::noop())) {
            return Poll::Ready(Either::Left(act));
        }
        if let Poll::Ready(returned) =
            AssertUnwindSafe(&mut *agent).catch_unwind().poll_unpin(context)
        {
            return Poll::Ready(Either::Right(
                returned.unwrap_or_else(|payload| Err(panicked(payload))),
            ));
        }
        match acts.poll_recv(context) {
            Poll::Ready(Some(act)) => Poll::Ready(Either::Left(act)),
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        }
    })
}
