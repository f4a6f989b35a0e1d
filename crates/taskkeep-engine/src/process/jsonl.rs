//! `protocol = "jsonl"`: one turn, spoken to a long-lived process.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use taskkeep_core::{Json, lifecycle::Cause, model::Task};
use tokio::sync::{mpsc, oneshot};

use super::{
    Pool, Program, STOP_GRACE,
    pool::{Launcher, Seat},
    protocol::{FromAgent, Outcome, ToAgent},
    worker::Heard,
};
use crate::{AgentSpec, Context, Ending, StartError, StopReason, Turn, offload::sized, run::Act};

/// Further requests of a turn wait until one of these is answered.
const MAX_OPEN_REQUESTS: usize = 64;

impl AgentSpec {
    /// Starts `processes` copies of a program that speaks the `jsonl` protocol, and waits until
    /// each is ready. The style, card and slots are those that it reports.
    pub async fn jsonl(
        name: &str,
        program: Program,
        processes: usize,
        ready_timeout: Duration,
    ) -> Result<Self, StartError> {
        let launcher =
            Launcher { agent: name.to_owned(), program: program.resolve(name)?, ready_timeout };
        let started = Pool::start(launcher, processes).await;
        let (pool, ready) =
            started.map_err(|problem| StartError::Setup(format!("agent {name:?}: {problem}")))?;
        let (pool, agent) = (Arc::new(pool), Arc::<str>::from(name));
        Ok(Self {
            style: ready.style.unwrap_or_default(),
            card: ready.card.unwrap_or_default(),
            slots: ready.slots.map_or(1, |slots| slots.get() as usize) * processes,
            stop_grace: STOP_GRACE,
            pool: Some(pool.clone()),
            ..Self::new(name, move |turn| take_turn(pool.clone(), agent.clone(), turn).map(Ok))
        })
    }
}

async fn take_turn(pool: Arc<Pool>, agent: Arc<str>, turn: Turn) -> Ending {
    static TURNS: AtomicU64 = AtomicU64::new(1);
    let id = format!("t{}", TURNS.fetch_add(1, Ordering::Relaxed));
    loop {
        let seat = tokio::select! {
            biased;
            _ = turn.stopped() => None,
            seat = pool.seat(turn.process_deaths) => seat,
        };
        let Some(seat) = seat else {
            return Ending::crash(Cause::Agent, "The agent's process could not be started.");
        };
        if let Some(heard) = seat.worker.enter(&id) {
            let mut conversation = Conversation { id, seat, heard, turn };
            return conversation.run(&agent).await;
        }
    }
}

struct Conversation {
    id: String,
    seat: Seat,
    heard: mpsc::UnboundedReceiver<Heard>,
    turn: Turn,
}

impl Conversation {
    async fn run(&mut self, agent: &str) -> Ending {
        let turn = self.turn.clone();
        let (id, input) = (self.id.clone(), turn.clone());
        let opening =
            sized(turn.weight(), move || ToAgent::Turn { turn: &id, input: &input }.line());
        self.seat.worker.send(opening.await);
        let (worker, id) = (self.seat.worker.clone(), self.id.clone());
        let answer = |request: Json, outcome| {
            worker.send_result(ToAgent::Result { turn: &id, request: &request, outcome }.line())
        };
        let mut requests = FuturesUnordered::<BoxFuture<'_, ()>>::new();
        loop {
            let heard = tokio::select! {
                biased;
                reason = turn.stopped() => return self.stop(reason).await,
                Some(()) = requests.next() => continue,
                heard = self.heard.recv(), if requests.len() < MAX_OPEN_REQUESTS => heard,
            };
            let (line, _room) = match heard.unwrap_or(Heard::Died { shared: false }) {
                Heard::Line(line, room) => (line, room),
                Heard::Died { shared } => {
                    return Ending::crash(Cause::Process { shared }, "The agent's process died.");
                }
                Heard::Broken(kind, problem) => {
                    tracing::error!(
                        agent,
                        task = turn.task_id,
                        "the agent's `{kind}` line breaks the protocol: {problem}"
                    );
                    self.send(&ToAgent::Cancel { turn: &self.id, reason: StopReason::Lost });
                    return Ending::fail(format!(
                        "The agent sent a malformed `{kind}`. The server's log has the cause."
                    ));
                }
            };
            let turn = &turn;
            match *line {
                FromAgent::End(ending) => return ending,
                FromAgent::ReadTask(id, request) => {
                    requests.push(
                        async move {
                            let task = turn.read_task(&id).await;
                            let bytes = task.iter().flatten().map(Task::weight).sum();
                            let outcome = sized(bytes, move || Outcome::of(task)).await;
                            answer(request, outcome).await
                        }
                        .boxed(),
                    );
                }
                FromAgent::ReadContext(request) => {
                    requests.push(
                        async move {
                            let context = turn.read_context().await;
                            let bytes = context.as_ref().map_or(0, Context::weight);
                            let outcome = sized(bytes, move || Outcome::of(context)).await;
                            answer(request, outcome).await
                        }
                        .boxed(),
                    );
                }
                FromAgent::Act(mut act, request) => {
                    if let (Act::Checkpoint(_, on_disk) | Act::Step(_, _, on_disk), Some(request)) =
                        (&mut act, request)
                    {
                        let (sender, stored) = oneshot::channel();
                        *on_disk = Some(sender);
                        requests.push(
                            async move {
                                if stored.await.is_ok() {
                                    answer(request, Outcome::of(Ok(()))).await;
                                }
                            }
                            .boxed(),
                        );
                    }
                    // If the turn was stopped, the next round sees that.
                    let _ = turn.act(act).await;
                }
            }
        }
    }

    /// Tells the agent to stop, and waits until it has. What it says meanwhile is dropped.
    async fn stop(&mut self, reason: StopReason) -> Ending {
        self.send(&ToAgent::Cancel { turn: &self.id, reason });
        while self.heard.recv().await.is_some() {}
        Ending::complete()
    }

    fn send(&self, message: &ToAgent) {
        self.seat.worker.send(message.line());
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.seat.worker.leave(&self.id);
    }
}
