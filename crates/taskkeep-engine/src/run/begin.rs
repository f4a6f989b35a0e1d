//! The ways in which a turn begins.

use std::sync::Arc;

use taskkeep_core::{
    Error,
    blob::bytes_in_blobs,
    lifecycle::{
        Act, ActiveTurn, Command, Decision, Edits, FirstAct, Phase, Place, Record, RequestOptions,
        Scope, StopReason, TurnEnd,
    },
    model::{Message, Part, Role},
};
use taskkeep_store::{
    COPIES, Change, Exchange, Fence, Handled, Held, MemoryRow, NewTask, RequestKey, Upload,
    Webhook, Written, offload::sized,
};
use tokio::sync::oneshot;

use super::{
    Host,
    announce::announce,
    attempt::Attempt,
    restore::{restore, with_content},
    runner::{Runner, encode},
    seats::Reservation,
};
use crate::{
    agent::{Queued, TurnInput},
    node::{Feed, Node, SMALL, Share, count_usage, shutting_down, wait_briefly},
};

/// A message, with the ids of its context and of the task that it may make.
#[derive(Clone)]
pub(crate) struct Opening {
    pub(crate) scope: Scope,
    pub(crate) message: Message,
    pub(crate) options: RequestOptions,
    /// Where the task joins its context's line, if that has one.
    pub(crate) place: Option<Place>,
}

/// What goes with a client's message or command into its commit, and who waits for that.
pub(crate) struct Intake {
    pub(crate) request: Option<RequestKey>,
    pub(crate) webhook: Option<Webhook>,
    pub(crate) opens_its_context: bool,
    /// Keeps the message's large content until then.
    pub(crate) upload: Option<Upload>,
    /// Of the memory budget, until then.
    pub(crate) share: Share,
    pub(crate) respond: Respond,
}

impl Intake {
    /// Has `write` commit something in a task of its own, and waits for what became of it.
    pub(crate) async fn carry<F: Future<Output = ()> + Send + 'static>(
        node: &Node,
        request: Option<RequestKey>,
        webhook: Option<Webhook>,
        write: impl FnOnce(Self) -> F,
    ) -> Result<Admitted, Error> {
        let ((respond, response), share) = (oneshot::channel(), Share::default());
        let intake =
            Self { request, webhook, opens_its_context: false, upload: None, share, respond };
        node.spawn_turn(write(intake));
        response.await.map_err(|_| shutting_down())?
    }
}

pub(crate) type Respond = oneshot::Sender<Result<Admitted, Error>>;

/// What became of a client's message or command.
pub(crate) enum Admitted {
    /// It made a task. The feed was there before its first commit.
    Created(Feed),
    /// It made this event of this task.
    Amended { id: String, seq: u64 },
    /// It changed nothing.
    Unchanged,
    /// It got this plain reply.
    Replied(Box<Message>),
    /// It had come before.
    Known(Handled),
}

/// Stores a new task, and takes its first turn if a seat is free.
pub(crate) async fn new_task(host: Arc<Host>, opening: Opening, intake: Intake) {
    let may_start = !opening.place.as_ref().is_some_and(Place::is_behind);
    let reservation = may_start.then(|| host.seats.try_reserve_for_newcomer()).flatten();
    let (mut runner, mut input) = submit(host, opening, reservation.is_some(), None);
    // A large one is read again, once the memory budget has room for it.
    let is_at_hand = COPIES * input.weight() <= SMALL && bytes_in_blobs(&mut input) == 0;
    let input = is_at_hand.then_some(input);
    if create(&mut runner, intake).await
        && let Some(reservation) = reservation
    {
        match input {
            Some(input) => start(&mut runner, input, reservation).await,
            None => Box::pin(resume(runner, reservation)).await,
        }
    }
}

/// Takes a turn whose first act decides whether there is a task. `flight` is dropped once that is stored.
pub(crate) async fn undecided(
    host: Arc<Host>,
    opening: Opening,
    mut intake: Intake,
    reservation: Reservation,
    flight: impl Send,
) {
    let (node, request) = (&host.node, opening.message.clone());
    let (mut runner, mut input) =
        submit(host.clone(), opening, true, intake.request.map(hex::encode));
    let cost = COPIES * input.bytes_in_memory(host.spec.executor.needs_content_in_memory());
    let mut _share = Share::default();
    if cost > SMALL {
        _share = match wait_briefly(&node.budget.inputs, &input.owner, cost).await {
            Ok(share) => share,
            Err(refusal) => return drop(intake.respond.send(Err(refusal))),
        };
        intake.share = Share::default();
    }
    let input = match with_content(&host, input).await {
        Ok(input) => input,
        Err(damage) => return drop(intake.respond.send(Err(damage))),
    };
    let mut attempt = Attempt::start(&host, runner.turn.record(), input, reservation);
    let refusal = loop {
        let Queued { act, room, on_disk } = attempt.next().await;
        match host.spec.style.decide(act) {
            FirstAct::Undecided(act) => {
                _ = runner.apply_one(Queued { act, room, on_disk }, node.now())
            }
            FirstAct::Task(act) => {
                runner.apply(Queued { act, room, on_disk }, &mut attempt);
                attempt.span.iter().for_each(|span| span.note(runner.turn.new_entries()));
                if !create(&mut runner, intake).await {
                    return attempt.stop(StopReason::Lost);
                }
                drop(flight);
                std::mem::take(&mut runner.acks).send(&attempt.turn);
                return runner.run(&mut attempt).await;
            }
            FirstAct::Reply(parts) => {
                let scope = runner.turn.record().scope.clone();
                runner.turn.record().usage().iter().for_each(|usage| count_usage(&scope, usage));
                let memory = runner.turn.take_memory();
                let mut reply = Message { parts, ..Message::default() };
                runner.turn.take_annotation().add_to_message(&mut reply);
                let replied = exchange(&host, scope, request, reply, &memory, intake.request).await;
                return drop(intake.respond.send(replied));
            }
            FirstAct::Refuse(refusal) => break refusal,
        }
    };
    tracing::warn!(agent = host.spec.name, "a message got no reply: {}", refusal.kind.reason());
    attempt.stop(StopReason::Lost);
    let _ = intake.respond.send(Err(refusal));
}

/// Does what a task from the store's queue is due for.
pub(super) async fn claimed(
    host: Arc<Host>,
    held: Held,
    feed: Feed,
    reservation: Option<Reservation>,
) {
    let (now, policy, Held { mut record, fence }) = (host.node.now(), host.spec.policy, held);
    let (command, since) = (record.when_claimed(), waiting_since(&record));
    let decided = match command {
        Command::Start => record.start(&host.spec.card.version, &policy, now),
        command => record.apply(command, &policy, now),
    };
    let decision = match decided {
        Ok(decision) => decision,
        Err(refusal) => {
            return tracing::error!(task = record.id, "a task was queued for nothing: {refusal}");
        }
    };
    let reservation = reservation.filter(|_| record.is_running());
    if reservation.is_some() {
        host.timings().queue_wait.record(now.since(since));
    }
    let mut runner = Runner::new(host, ActiveTurn::new(record, decision, policy), fence, feed);
    // Stored before the agent starts, because a plain command must never run twice.
    if runner.flush().await
        && let Some(reservation) = reservation
    {
        resume(runner, reservation).await;
    }
}

/// Takes a turn whose start is stored already.
pub(super) async fn started(host: Arc<Host>, held: Held, feed: Feed, reservation: Reservation) {
    let turn = ActiveTurn::new(held.record, Decision::default(), host.spec.policy);
    resume(Runner::new(host, turn, held.fence, feed), reservation).await;
}

fn waiting_since(record: &Record) -> taskkeep_core::Timestamp {
    match record.phase() {
        Phase::Sleeping { until } => until,
        _ => record.updated,
    }
}

/// The runner of a task that is not stored yet, and the input of its first turn.
fn submit(
    host: Arc<Host>,
    opening: Opening,
    starts: bool,
    key: Option<String>,
) -> (Runner, TurnInput) {
    let Opening { scope, message, options, place } = opening;
    let (now, policy, feed) =
        (host.node.now(), host.spec.policy, host.node.hub.follow(&message.task_id));
    let (mut record, mut decision) = Record::submit(scope, message.clone(), &options, now);
    if let Some(place) = place {
        decision.extend(record.join_line(place, now));
    }
    if starts {
        let started = record.start(&host.spec.card.version, &policy, now);
        decision.extend(started.expect("a new task can start"));
        host.timings().queue_wait.record(0.0);
    } else if record.phase() == Phase::Ready && host.spec.executor.is_broken() {
        decision.extend(record.apply(Command::Delay, &policy, now).expect("a new task is queued"));
    }
    let mut turn = ActiveTurn::new(record, decision, policy);
    if let Some(key) = key {
        turn.set_idempotency_key(key);
    }
    let input = TurnInput::new(turn.record(), message, options);
    (Runner::new(host, turn, Fence::default(), feed), input)
}

/// Stores the task for the first time, and answers the client. False if there is no new task.
async fn create(runner: &mut Runner, intake: Intake) -> bool {
    let Intake { request, webhook, opens_its_context, upload: _upload, share: _share, respond } =
        intake;
    let (host, record) = (&runner.host, runner.turn.record().clone());
    let node = &host.node;
    let queue_limit = matches!(record.phase(), Phase::Ready | Phase::Behind)
        .then(|| node.settings.load().max_queued);
    let (change, blobs) = encode(record, runner.turn.take().unwrap_or_default()).await;
    let written = async {
        let _spilled = node.upload(&blobs).await?;
        node.store
            .create(NewTask { change, request, webhook, queue_limit, opens_its_context })
            .await
    };
    let response = match written.await {
        Ok(Written::Stored(change, fence)) => {
            runner.fence = fence;
            runner.feed.hold(fence.epoch);
            announce(node, Some(host), &change, fence);
            let Change { record, .. } = &*change;
            let _ = respond.send(Ok(match record.phase() {
                // Its client is shown what it waits for.
                Phase::Behind => Admitted::Amended { id: record.id.clone(), seq: record.seq },
                _ => Admitted::Created(node.hub.follow(&record.id)),
            }));
            return true;
        }
        Ok(Written::Duplicate(handled)) => Ok(Admitted::Known(handled)),
        Ok(Written::Refused(refusal)) => Err(refusal),
        Ok(Written::Unchanged) => Ok(Admitted::Unchanged),
        Err(error) => Err(node.report(error)),
    };
    let _ = respond.send(response);
    false
}

async fn resume(mut runner: Runner, reservation: Reservation) {
    let (host, mut _alone) = (runner.host.clone(), None);
    if host.spec.executor.runs_in_the_server() && runner.turn.record().is_suspect_in_server() {
        _alone = tokio::select! {
            biased;
            () = runner.feed.superseded() => return,
            () = host.node.closing.cancelled() => return end(runner, TurnEnd::NotStarted).await,
            alone = host.node.suspect.lock() => Some(alone),
        };
        runner.turn.run_alone();
        if !runner.flush().await {
            return;
        }
    }
    let restored = tokio::select! {
        biased;
        () = runner.feed.superseded() => return,
        restored = restore(&host, &mut runner.turn) => Some(restored),
        () = host.node.halting.clone().reached() => None,
    };
    match restored {
        Some(Ok(Some((input, _share)))) => start(&mut runner, input, reservation).await,
        Some(Ok(None)) => {}
        Some(Err(damage)) => end(runner, TurnEnd::Fail(vec![Part::text(damage.message)])).await,
        None => end(runner, TurnEnd::NotStarted).await,
    }
}

/// Not `async`, which would keep room for the input for as long as the turn runs.
fn start(
    runner: &mut Runner,
    input: TurnInput,
    reservation: Reservation,
) -> impl Future<Output = ()> {
    let mut attempt = Attempt::start(&runner.host, runner.turn.record(), input, reservation);
    async move { runner.run(&mut attempt).await }
}

/// Ends a turn whose agent has not been started.
async fn end(mut runner: Runner, how: TurnEnd) {
    let act = Act::End(how, None);
    runner.apply_one(Queued { act, room: 0, on_disk: None }, runner.host.node.now());
    runner.flush().await;
}

/// Stores a plain reply, unless a duplicate on another node got its own first.
async fn exchange(
    host: &Host,
    scope: Scope,
    request: Message,
    reply: Message,
    memory: &Edits,
    key: Option<RequestKey>,
) -> Result<Admitted, Error> {
    let node = &host.node;
    let reply = Message {
        message_id: uuid::Uuid::now_v7().to_string(),
        context_id: request.context_id.clone(),
        role: Role::Agent,
        ..reply
    };
    let exchange = Exchange {
        scope,
        at: node.now(),
        request: Message { task_id: String::new(), ..request },
        reply,
    };
    let ((mut row, blobs), reply) =
        sized(exchange.weight(), move || (exchange.encode(), exchange.reply)).await;
    row.memory = MemoryRow::encode(&row.scope, &row.context, memory);
    let stored = async {
        let _spilled = node.upload(&blobs).await?;
        node.store.add_exchange(row, key).await
    };
    let first = stored.await.map_err(|error| node.report(error))?;
    Ok(first.map_or_else(|| Admitted::Replied(reply.into()), Admitted::Known))
}
