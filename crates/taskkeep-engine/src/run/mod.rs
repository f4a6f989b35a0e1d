//! The ways in which a turn begins.

mod attempt;
mod journal;
pub(crate) mod notes;
mod restore;
mod runner;

use std::sync::Arc;

use taskkeep_core::{
    Error,
    lifecycle::{Command, Ending, FirstAct, Phase, Record, Scope},
    model::{Message, Part, Role},
};
use taskkeep_store::{Change, Exchange, Fence, Handled, Held, Outcome, RequestKey, Webhook};

pub(crate) use self::journal::Act;
use self::{
    attempt::Attempt,
    journal::{Journal, Receipt},
    runner::{Runner, acknowledge},
};
use crate::{
    Service, StopReason, TurnInput,
    admit::{Admitted, FirstOfItsKind, Respond},
    hub::Feed,
    slots::Slot,
};

/// A message that is not an answer, with the ids of its context and of the task that it may make.
pub(crate) struct Opening {
    pub(crate) scope: Scope,
    pub(crate) message: Message,
    pub(crate) options: notes::Options,
}

/// What the first commit of an [`Opening`] needs, and who waits for it.
pub(crate) struct Intake {
    pub(crate) key: Option<RequestKey>,
    pub(crate) webhook: Option<Webhook>,
    pub(crate) respond: Respond,
}

/// Stores a new task, and takes its first turn if a slot is free.
pub(crate) async fn new_task(service: Arc<Service>, opening: Opening, intake: Intake) {
    let (slot, scope) = (service.slots.try_take(), opening.scope.clone());
    let (mut runner, input) = Runner::opening(service.clone(), opening, slot.is_some());
    if runner.create(intake).await.is_some()
        && let Some(slot) = slot
    {
        runner.run(Attempt::start(service, input, scope, slot)).await;
    }
}

/// Takes a turn whose first act decides whether there is a task.
pub(crate) async fn undecided(
    service: Arc<Service>,
    opening: Opening,
    intake: Intake,
    slot: Slot,
    first: Option<FirstOfItsKind>,
) {
    let scope = opening.scope.clone();
    let (mut runner, mut input) = Runner::opening(service.clone(), opening, true);
    // If this turn is lost and the client sends again, the task's id will differ but this will not.
    if let Some(key) = intake.key {
        input.idempotency_key = hex::encode(key);
        runner.journal.record.turn.key = Some(input.idempotency_key.clone());
    }
    let mut attempt = Attempt::start(service.clone(), input, scope.clone(), slot);
    let (act, weight) = attempt.next().await;
    let refusal = match service.spec().style.decide(runner.journal.note(act)) {
        FirstAct::Task(command) => {
            runner.journal.receipt.weight += weight;
            runner.journal.apply(command, service.node.now());
            if let Some(act) = attempt.next_queued() {
                runner.apply(act, &mut attempt);
            }
            let Some(receipt) = runner.create(intake).await else {
                return attempt.stop(StopReason::Lost);
            };
            drop(first);
            acknowledge(&attempt, receipt);
            return runner.run(attempt).await;
        }
        FirstAct::Reply(parts) => {
            let reply =
                exchange(&service, scope, attempt.turn.message.clone(), parts, intake.key).await;
            return drop(intake.respond.send(reply.map(Admitted::Known)));
        }
        FirstAct::Refuse(refusal) => refusal,
    };
    tracing::warn!(agent = scope.agent, "a message got no reply: {}", refusal.kind.reason());
    attempt.stop(StopReason::Lost);
    let _ = intake.respond.send(Err(refusal));
}

/// Does what a task from the store's queue is due for. A turn comes with a slot.
pub(crate) async fn claimed(service: Arc<Service>, held: Held, feed: Feed, slot: Option<Slot>) {
    let (now, record) = (service.node.now(), &held.record);
    let command = record.when_claimed();
    if command == Command::Start {
        let due = match record.phase {
            Phase::Sleeping { until } => until,
            _ => record.updated,
        };
        metrics::histogram!("taskkeep_queue_wait_seconds", "agent" => record.scope.agent.clone())
            .record(now.since(due));
    }
    let mut runner = Runner::holding(service, held, feed);
    runner.journal.apply(command, now);
    // Stored before the agent starts, because a plain command must never run twice.
    if runner.flush().await
        && let Some(slot) = slot
    {
        runner.resume(slot).await;
    }
}

/// Takes a turn whose start is stored already.
pub(crate) async fn stored_turn(service: Arc<Service>, held: Held, feed: Feed, slot: Slot) {
    Runner::holding(service, held, feed).resume(slot).await;
}

impl Runner {
    fn opening(service: Arc<Service>, opening: Opening, start: bool) -> (Self, TurnInput) {
        let Opening { scope, message, options } = opening;
        let (now, feed) = (service.node.now(), service.node.hub.follow(&message.task_id));
        let submitted = Record::submit(scope, message.clone(), now);
        let mut journal = Journal::opening(submitted, service.spec().policy, &options);
        if start {
            journal.apply(Command::Start, now);
            metrics::histogram!("taskkeep_queue_wait_seconds", "agent" => service.spec().name.clone()).record(0.0);
        }
        let input = restore::input(&journal.record, message, options);
        (Self { service, journal, fence: Fence::default(), feed }, input)
    }

    fn holding(service: Arc<Service>, Held { record, fence }: Held, feed: Feed) -> Self {
        let journal = Journal::new(record, service.spec().policy);
        Self { service, journal, fence, feed }
    }

    /// Stores the task for the first time, and answers the client. `None` if there is no new task.
    async fn create(&mut self, intake: Intake) -> Option<Receipt> {
        let Intake { key, webhook, respond } = intake;
        let node = &self.service.node;
        let (change, receipt) = self.journal.take();
        let change = Change { webhook, ..change.await };
        let response = match node.store.create(change, key, node.settings.max_queued).await {
            Ok(Outcome::Stored(change, fence)) => {
                self.fence = fence;
                self.feed.hold(fence.epoch);
                self.service.announce(&change, fence);
                let _ = respond.send(Ok(Admitted::Created(node.hub.follow(&self.feed.id))));
                return Some(receipt);
            }
            Ok(Outcome::Duplicate(handled)) => Ok(Admitted::Known(handled)),
            Ok(Outcome::Refused(refusal)) => Err(refusal),
            Ok(Outcome::Unchanged) => Err(Error::task_not_found()),
            Err(error) => Err(node.report(error)),
        };
        let _ = respond.send(response);
        None
    }

    async fn resume(mut self, slot: Slot) {
        let (service, journal) = (self.service.clone(), &mut self.journal);
        let node = &service.node;
        let restored = tokio::select! {
            restored = node.persist(|| restore::restore(node, &journal.record)) => restored,
            () = self.feed.superseded() => return,
        };
        match restored {
            Ok((input, output)) => {
                journal.output = output;
                journal.checkpoint.clone_from(&input.checkpoint);
                journal.steps = input.steps.keys().cloned().collect();
                let scope = journal.record.scope.clone();
                self.run(Attempt::start(service, input, scope, slot)).await;
            }
            Err(damage) => {
                journal.apply(
                    Command::End(Ending::Fail(vec![Part::text(damage.message)])),
                    node.now(),
                );
                self.flush().await;
            }
        }
    }
}

/// Stores a plain reply, and returns it, or what a duplicate on another node got first.
async fn exchange(
    service: &Service,
    scope: Scope,
    request: Message,
    parts: Vec<Part>,
    key: Option<RequestKey>,
) -> Result<Handled, Error> {
    let node = &service.node;
    let reply = Message {
        message_id: uuid::Uuid::now_v7().to_string(),
        context_id: request.context_id.clone(),
        role: Role::Agent,
        parts,
        ..Message::default()
    };
    let request = Message { task_id: String::new(), ..request };
    let exchange = Exchange { scope, at: node.now(), request, reply: reply.clone() };
    let first = node.store.add_exchange(exchange, key).await.map_err(|error| node.report(error))?;
    Ok(first.unwrap_or_else(|| Handled::Reply(reply.into())))
}
