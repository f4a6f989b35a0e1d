//! One turn, spoken to a process.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt, TryFutureExt, future::BoxFuture, stream::FuturesUnordered,
};
use taskkeep_core::{
    Error, ErrorKind, Json,
    lifecycle::{Act, Failure, StopReason, TurnEnd},
};
use taskkeep_store::offload::sized;
use tokio::sync::{mpsc, oneshot};

use super::{
    opening,
    pool::{Pool, WorkerSlot},
    protocol::{Answer, FromAgent, ToAgent},
    worker::{Heard, Worker},
};
use crate::{
    agent::{
        AgentError, Ending, OnDisk, Stopped, Turn,
        executor::{process_died, suspects},
    },
    node::Share,
    read::Body,
};

/// Further requests of a turn wait until one of these is answered.
const MAX_OPEN_REQUESTS: usize = 64;

pub(super) async fn take(
    pool: Arc<Pool>,
    reserved: WorkerSlot,
    turn: Turn,
) -> Result<Ending, AgentError> {
    static TURNS: AtomicU64 = AtomicU64::new(1);
    let id = format!("t{}", TURNS.fetch_add(1, Ordering::Relaxed));
    let enter = async {
        let mut slot = pool.slot_apart(suspects(&turn)).await.unwrap_or(reserved);
        loop {
            if slot.worker.hearing.is_listening().await
                && let Some(heard) = slot.worker.enter(&id)
            {
                return (slot, heard);
            }
            // Its process has died or gone deaf since the slot was reserved.
            drop(slot);
            slot = pool.slot().await;
        }
    };
    let entered = tokio::select! {
        biased;
        _ = turn.stopped() => None,
        entered = enter => Some(entered),
        () = pool.next_failed_start() => None,
    };
    let Some((slot, heard)) = entered else { return Ok(Ending::new(TurnEnd::NotStarted)) };
    turn.enter(slot.worker.clone());
    ProcessTurn { id, slot, heard, turn }.run(&pool.launcher.agent).await
}

struct ProcessTurn {
    /// What the turn is called in the protocol.
    id: String,
    slot: WorkerSlot,
    heard: mpsc::UnboundedReceiver<Heard>,
    turn: Turn,
}

impl ProcessTurn {
    async fn run(&mut self, agent: &str) -> Result<Ending, AgentError> {
        let (turn, worker, id) = (&self.turn.clone(), &self.slot.worker.clone(), &self.id.clone());
        let open = async {
            let (line, files) = opening::prepare(worker, id, turn).await?;
            worker.send_in_turn(line).await;
            Ok::<_, AgentError>(files)
        };
        let opened = tokio::select! {
            biased;
            opened = open => opened,
            _ = turn.stopped() => Err(Stopped.into()),
        };
        // The process may hold pieces of a turn that it will now never get.
        let _files =
            opened.inspect_err(|_| self.cancel(turn.stop_reason().unwrap_or(StopReason::Lost)))?;
        let mut requests = FuturesUnordered::<BoxFuture<'_, ()>>::new();
        // Dropping it ends the wait of the `receive` that is under way, if one is.
        let mut receiving = None;
        let mut stopped = pin!(turn.stopped());
        loop {
            let heard = tokio::select! {
                biased;
                reason = &mut stopped => return Ok(self.stop(reason).await),
                Some(()) = requests.next() => continue,
                heard = self.heard.recv(), if requests.len() < MAX_OPEN_REQUESTS => heard,
            };
            let (line, _room) = match heard.unwrap_or(Heard::Died { others: 0 }) {
                Heard::Line(line, room) => (line, room),
                Heard::Died { others } => return Ok(process_died(others)),
                Heard::Broken(kind, problem) => {
                    let detail =
                        format!("the agent's `{kind}` line breaks the protocol: {problem}");
                    tracing::error!(agent, task = turn.task_id, "{detail}");
                    self.cancel(StopReason::Lost);
                    let reason = format!(
                        "The agent sent a malformed `{kind}`. The server's log has the cause."
                    );
                    let failure = Failure::new(&detail, "");
                    return Ok(Ending::new(TurnEnd::Error { reason, failure }));
                }
            };
            let reply = |request, answer| respond(worker, id, turn, request, answer).boxed();
            match *line {
                FromAgent::End(ending) => {
                    turn.make_room_to_end(ending.weight()).await;
                    return Ok(ending);
                }
                FromAgent::ReadTask(task, request) => {
                    let read = async move {
                        let (task, share) = turn.within_budget(|| turn.load_task(&task)).await?;
                        Ok((Answer::Task(task.map(Box::new)), share))
                    };
                    requests.push(reply(request, read.boxed()));
                }
                FromAgent::ReadContext(last, request) => {
                    let read = turn.within_budget(move || turn.load_context(last));
                    requests.push(reply(
                        request,
                        read.map_ok(|(context, share)| (Answer::Context(context), share)).boxed(),
                    ));
                }
                FromAgent::ReadMemory(key, last, request) => {
                    let read = async move {
                        let last = last.map(|last| last as usize);
                        let (found, share) = turn.within_budget(|| turn.recall(&key, last)).await?;
                        Ok((Answer::Memory(found), share))
                    };
                    requests.push(reply(request, read.boxed()));
                }
                FromAgent::Remember(key, edit) => _ = turn.remember(key, edit),
                FromAgent::Receive(patience, request) => {
                    let (latest, superseded) = oneshot::channel::<()>();
                    receiving.replace(latest);
                    requests.push(reply(request, receive(turn, patience, superseded).boxed()));
                }
                FromAgent::Received => {
                    receiving.take();
                    let _ = turn.take_messages();
                }
                FromAgent::Spawn { agent, key, parts, request } => {
                    let spawned = match turn.prepare_spawn(agent, key, parts) {
                        Ok((child, act)) => store(turn, act)
                            .await
                            .map_ok(|(_, share)| (Answer::Child(child), share))
                            .boxed(),
                        Err(refusal) => async { Err(refusal) }.boxed(),
                    };
                    requests.push(reply(request, spawned));
                }
                FromAgent::Answer { child, parts, request } => {
                    let answered = match turn.prepare_answer(child, parts).await {
                        Ok(act) => store(turn, act).await,
                        Err(refusal) => async { Err(refusal) }.boxed(),
                    };
                    requests.push(reply(request, answered));
                }
                FromAgent::Act(act, Some(request)) => {
                    let stored = store(turn, act).await;
                    requests.push(reply(request, stored));
                }
                FromAgent::Act(act, None) => {
                    // If the turn was stopped, the next round sees that.
                    let _ = turn.act(act, None).await;
                }
            }
        }
    }

    /// Tells the agent to stop, and waits until it has. What it says meanwhile is dropped.
    async fn stop(&mut self, reason: StopReason) -> Ending {
        self.cancel(reason);
        while self.heard.recv().await.is_some() {}
        Ending::complete()
    }

    fn cancel(&self, reason: StopReason) {
        self.slot.worker.send(Body::Whole(ToAgent::Cancel { turn: &self.id, reason }.line()));
    }
}

impl Drop for ProcessTurn {
    fn drop(&mut self) {
        self.slot.worker.leave(&self.id);
    }
}

/// Queues an act. The result resolves once that is on disk.
async fn store(turn: &Turn, act: Act) -> BoxFuture<'static, Result<(Answer, Share), Error>> {
    let (on_disk, stored): (OnDisk, _) = oneshot::channel();
    let _ = turn.act(act, Some(on_disk)).await;
    Box::pin(async {
        match stored.await {
            Ok(stored) => Ok((Answer::Stored(stored?), Share::default())),
            // The turn is over, and the agent is about to get a cancel.
            Err(_) => std::future::pending().await,
        }
    })
}

async fn receive(
    turn: &Turn,
    patience: Duration,
    superseded: oneshot::Receiver<()>,
) -> Result<(Answer, Share), Error> {
    let offered = tokio::select! {
        biased;
        _ = superseded => Err(Error::new(ErrorKind::UnsupportedOperation, "A later `receive` took its place.").into()),
        offered = turn.offer_messages(patience) => offered,
    };
    match offered.map_err(|error| error.downcast::<Error>()) {
        Ok(messages) => Ok((Answer::Messages(messages), Share::default())),
        Err(Ok(error)) => Err(*error),
        // The turn has been stopped.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Sends the `result` of a request, once there is one.
async fn respond(
    worker: &Worker,
    id: &str,
    turn: &Turn,
    request: Json,
    answer: BoxFuture<'_, Result<(Answer, Share), Error>>,
) {
    let line = |answer: Answer| {
        let (id, request) = (id.to_owned(), request.clone());
        sized(answer.weight(), move || {
            ToAgent::Result { turn: &id, request: &request, answer }.line()
        })
    };
    let filled = async {
        let (answer, share) = answer.await?;
        Ok::<_, Error>((turn.contents().fill(line(answer).await).await?, share))
    };
    let (body, _share) = match filled.await {
        Ok(filled) => filled,
        Err(error) => (Body::Whole(line(Answer::Error(error.message)).await), Share::default()),
    };
    worker.send_in_turn(body).await;
}
