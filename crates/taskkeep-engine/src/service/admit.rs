//! Checks a client's message or command, and hands it to the part of `run` that commits it.
//!
//! Each write runs in a task of its own, so that a client that hangs up cannot leave a commit
//! unannounced or a turn unstarted.

use std::sync::Arc;

use aws_lc_rs::digest;
use taskkeep_core::{
    Error, ErrorKind,
    blob::{bytes_in_blobs, extract},
    lifecycle::{Command, Place, RequestOptions, Scope, Style},
    model::{Message, Part, SendMessageRequest, TaskPushNotificationConfig},
};
use taskkeep_store::{COPIES, RequestKey, Webhook, offload::sized};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Caller, Service};
use crate::{
    node::{SMALL, shutting_down, wait_briefly},
    run::{self, Admitted, Host, Intake, Opening, Order, Reservation},
};

/// About what a write takes until it is on disk, beside its message.
const WRITE_BYTES: usize = 16 << 10;

impl Service {
    pub(super) async fn admit(
        self: &Arc<Self>,
        caller: &Caller,
        request: SendMessageRequest,
    ) -> Result<Admitted, Error> {
        let (node, SendMessageRequest { message, configuration, metadata, .. }) =
            (self.node(), request);
        let mut share = caller.tab.take();
        let mut message = message.ok_or_else(|| Error::invalid("message", "is required"))?;
        message.validate()?;
        self.check_against_card(caller, &message)?;
        if node.closing.is_cancelled() {
            return Err(shutting_down());
        }
        let (scope, dedup) = (self.scope(caller), node.settings.load().dedup);
        let (mut former_key, mut home) = (None, None);
        if !self.spec().formerly.is_empty() {
            let looked_up = async {
                if dedup {
                    former_key = self.former_key(&scope.owner, &message).await?;
                }
                self.scope_of(scope.clone(), &message).await
            };
            home = Some(Box::pin(looked_up).await.map_err(|error| node.report(error))?);
        }
        let digested = sized(message.weight(), move || {
            let request = dedup.then(|| request_key(&scope, &message));
            (request, extract(&scope.owner, &mut message), scope, message)
        });
        let (request, blobs, scope, mut message) = digested.await;
        let (request, scope) = (former_key.or(request), home.unwrap_or(scope));
        let options = RequestOptions {
            accepted_output_modes: configuration.accepted_output_modes,
            metadata,
            extensions: caller.extensions.clone(),
            traceparent: caller.traceparent.clone(),
            tracestate: caller.tracestate.clone(),
            operator: caller.operator.clone(),
        };
        let (config, is_answer) =
            (configuration.task_push_notification_config, !message.task_id.is_empty());
        let opens_its_context = !is_answer && message.context_id.is_empty();
        let keeps_lines = self.spec().keeps_lines();
        // Such a message may turn out to be an answer, whose webhook is another task's.
        let for_line = (keeps_lines && !is_answer && !opens_its_context).then(|| config.clone());
        let webhook = if is_answer {
            self.webhook_for_answer(caller, &message.task_id, config).await?
        } else {
            message.task_id = Uuid::now_v7().to_string();
            if opens_its_context {
                message.context_id = Uuid::now_v7().to_string();
            }
            config
                .map(|config| self.seal_webhook(caller, &message.task_id, config, 1, true))
                .transpose()?
        };
        let mut cost = WRITE_BYTES + COPIES * (message.weight() + options.weight());
        if share.is_empty() {
            share = wait_briefly(&node.budget.writes, &scope.owner, cost).await?;
        }
        let upload = node.upload(&blobs).await.map_err(|error| node.report(error))?;
        if !{ blobs }.is_empty() {
            cost -= COPIES * bytes_in_blobs(&mut message);
            // Not to nothing, for it is all that limits the writes of clients who hang up.
            share.shrink_to(cost.max(SMALL + 1));
        }
        let (respond, response) = oneshot::channel();
        let (host, intake) = (
            self.host.clone(),
            Intake { request, webhook, opens_its_context, upload, share, respond },
        );
        let place = (keeps_lines && opens_its_context).then(Place::first);
        let opening = Opening { scope, message, options, place };
        if is_answer && opening.message.parts.iter().any(Part::is_data) {
            node.spawn_turn(self.clone().admit_data(caller.clone(), opening, intake));
        } else if is_answer {
            let Opening { scope, message, options, .. } = opening;
            let order = Order {
                scope,
                task_id: message.task_id.clone(),
                command: Command::Answer(message, options).by(caller.operator.as_deref()),
            };
            node.spawn_turn(run::amend(host, order, intake));
        } else if let Some(config) = for_line {
            node.spawn_turn(self.clone().admit_in_line(caller.clone(), opening, config, intake));
        } else if host.spec.style == Style::Task {
            node.spawn_turn(run::new_task(host, opening, intake));
        } else {
            node.spawn_turn(self.clone().admit_undecided(opening, intake));
        }
        response.await.map_err(|_| shutting_down())?
    }

    /// Takes a command that came with no message.
    pub(super) async fn order(&self, order: Order) -> Result<Admitted, Error> {
        let share =
            wait_briefly(&self.node().budget.writes, &order.scope.owner, WRITE_BYTES).await?;
        let amend = |intake| run::amend(self.host.clone(), order, Intake { share, ..intake });
        Intake::carry(self.node(), None, None, amend).await
    }

    /// Runs a turn that may or may not make a task. A duplicate waits until that is decided.
    async fn admit_undecided(self: Arc<Self>, opening: Opening, mut intake: Intake) {
        let (node, mut flight) = (self.node(), None);
        let prepared = async {
            if let Some(key) = intake.request {
                flight = tokio::select! {
                    biased;
                    flight = self.undecided.enter(key) => Some(flight),
                    // A duplicate whose client has gone adds nothing to the first request.
                    () = intake.respond.closed() => return Err(shutting_down()),
                };
                if let Some(handled) =
                    node.store.handled(key).await.map_err(|error| node.report(error))?
                {
                    return Ok(Err(handled));
                }
            }
            self.seat_for(&opening).await.map(Ok)
        };
        match prepared.await {
            Ok(Ok((host, seat))) => run::undecided(host, opening, intake, seat, flight).await,
            Ok(Err(handled)) => drop(intake.respond.send(Ok(Admitted::Known(handled)))),
            Err(error) => drop(intake.respond.send(Err(error))),
        }
    }

    /// Waits for a seat. After a reload it waits on, at the host that has taken over.
    async fn seat_for(&self, opening: &Opening) -> Result<(Arc<Host>, Reservation), Error> {
        let (owner, bytes) = (&opening.scope.owner, opening.message.weight());
        let (mut host, max_queued) = (&self.host, self.node().settings.load().max_queued);
        loop {
            let seat = host.seats.reserve_for_message(owner, bytes, max_queued);
            match host.retired.run_until_cancelled(seat).await {
                Some(seat) => return Ok((host.clone(), seat?)),
                None if host.node.closing.is_cancelled() => return Err(shutting_down()),
                None => {
                    let removed = "The agent is no longer served here. Nothing was stored.";
                    host = host
                        .successor()
                        .ok_or_else(|| Error::new(ErrorKind::Unavailable, removed))?;
                }
            }
        }
    }

    pub(super) async fn webhook_for_answer(
        &self,
        caller: &Caller,
        task_id: &str,
        config: Option<TaskPushNotificationConfig>,
    ) -> Result<Option<Webhook>, Error> {
        let Some(config) = config else {
            return Ok(None);
        };
        self.record(caller, task_id).await?;
        let webhook = self.seal_webhook(caller, task_id, config, 0, true)?;
        self.check_room_for(&webhook).await.map(|()| Some(webhook))
    }

    fn check_against_card(&self, caller: &Caller, message: &Message) -> Result<(), Error> {
        let card = &self.spec().card;
        let mut required =
            card.capabilities.extensions.iter().filter(|extension| extension.required);
        if let Some(missing) =
            required.find(|extension| !caller.extensions.contains(&extension.uri))
        {
            let problem = format!(
                "This agent requires the extension {}. Name it in A2A-Extensions.",
                missing.uri
            );
            return Err(Error::new(ErrorKind::ExtensionSupportRequired, problem));
        }
        match message.parts.iter().position(|part| !card.accepts(part)) {
            None => Ok(()),
            Some(at) => Err(Error {
                kind: ErrorKind::ContentTypeNotSupported,
                ..Error::invalid(
                    format!("message.parts[{at}].mediaType"),
                    format!("this agent accepts only {}", card.default_input_modes.join(", ")),
                )
            }),
        }
    }
}

/// It is taken from the message as it was sent, and is a storage format.
pub(super) fn request_key(scope: &Scope, message: &Message) -> RequestKey {
    let mut hash = digest::Context::new(&digest::SHA256);
    for field in [&scope.owner, &scope.agent, &message.canonical_json()] {
        hash.update(&(field.len() as u64).to_be_bytes());
        hash.update(field.as_bytes());
    }
    let hash = hash.finish();
    std::array::from_fn(|at| hash.as_ref()[at])
}
