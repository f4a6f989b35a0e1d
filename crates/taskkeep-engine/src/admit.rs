//! Takes a client's message or command into the store, and starts the turn that it calls for.
//!
//! Each write runs in a task of its own, so that a client that hangs up cannot leave a commit
//! unannounced or a turn unstarted.

use std::sync::Arc;

use aws_lc_rs::digest;
use taskkeep_core::{
    Error, ErrorKind,
    lifecycle::{Command, Phase, Record, Scope, Style},
    model::{Message, SendMessageRequest, TaskPushNotificationConfig},
};
use taskkeep_store::{Change, Clear, Decide, Handled, Held, Outcome, RequestKey, Webhook};
use tokio::sync::{oneshot, watch};
use uuid::Uuid;

use crate::{
    Caller, Service,
    hub::Feed,
    node::shutting_down,
    offload::sized,
    run::{self, Intake, Opening, notes},
};

pub(crate) enum Admitted {
    /// A new task. Its feed was there before its first commit.
    Created(Feed),
    /// A task's id, and the event that the command made.
    Amended(String, u64),
    /// A duplicate, or a plain reply.
    Known(Handled),
}

pub(crate) type Respond = oneshot::Sender<Result<Admitted, Error>>;

/// A client's command on a task that exists.
pub(crate) struct Amendment {
    pub(crate) scope: Scope,
    pub(crate) task_id: String,
    pub(crate) command: Command,
    pub(crate) key: Option<RequestKey>,
    pub(crate) notes: notes::Writes,
    pub(crate) webhook: Option<Webhook>,
}

impl Service {
    pub(crate) async fn admit(
        self: &Arc<Self>,
        caller: &Caller,
        request: SendMessageRequest,
    ) -> Result<Admitted, Error> {
        let SendMessageRequest { message, configuration, metadata, .. } = request;
        let message = message.ok_or_else(|| Error::invalid("message", "is required"))?;
        message.validate()?;
        self.check_against_card(caller, &message)?;
        if self.node.closing.is_cancelled() {
            return Err(shutting_down());
        }
        let (scope, dedup) = (self.scope(caller), self.node.settings.dedup);
        let digested = sized(message.weight(), move || {
            (dedup.then(|| request_key(&scope, &message)), scope, message)
        });
        let (key, scope, mut message) = digested.await;
        let options = notes::Options {
            accepted_output_modes: configuration.accepted_output_modes,
            metadata,
            extensions: caller.extensions.clone(),
            traceparent: caller.traceparent.clone(),
        };
        let webhook = configuration.task_push_notification_config;
        if !message.task_id.is_empty() {
            let task_id = message.task_id.clone();
            let webhook = self.webhook_for_answer(caller, &task_id, webhook).await?;
            let (command, notes) = (Command::Answer(message), vec![options.to_note()]);
            return self.amend(Amendment { scope, task_id, command, key, notes, webhook }).await;
        }
        message.task_id = Uuid::now_v7().to_string();
        let webhook = webhook
            .map(|config| self.node.seal_webhook(caller, &message.task_id, config, 1, true))
            .transpose()?;
        if message.context_id.is_empty() {
            message.context_id = Uuid::now_v7().to_string();
        }
        let (respond, response) = oneshot::channel();
        let opening = Opening { scope, message, options };
        let intake = Intake { key, webhook, respond };
        let service = self.clone();
        match self.spec().style {
            Style::Task => self.node.spawn_turn(run::new_task(service, opening, intake)),
            Style::Hybrid | Style::Message => {
                self.node.spawn_turn(service.admit_undecided(opening, intake))
            }
        }
        response.await.map_err(|_| shutting_down())?
    }

    /// Runs a turn that may or may not make a task. A duplicate waits until that is decided.
    async fn admit_undecided(self: Arc<Self>, opening: Opening, mut intake: Intake) {
        let node = &self.node;
        let mut first = None;
        let prepared = async {
            if let Some(key) = intake.key {
                first = tokio::select! {
                    biased;
                    first = FirstOfItsKind::wait(&self, key) => Some(first),
                    // A duplicate whose client has gone adds nothing to the first request.
                    () = intake.respond.closed() => return Err(shutting_down()),
                };
                if let Some(handled) =
                    node.store.handled(key).await.map_err(|error| node.report(error))?
                {
                    return Ok(Err(handled));
                }
            }
            let (owner, bytes) = (&opening.scope.owner, opening.message.weight());
            let slot = self.slots.take_for(owner, bytes, node.settings.max_queued);
            node.closing.run_until_cancelled(slot).await.ok_or_else(shutting_down)?.map(Ok)
        };
        match prepared.await {
            Ok(Ok(slot)) => run::undecided(self.clone(), opening, intake, slot, first).await,
            Ok(Err(handled)) => drop(intake.respond.send(Ok(Admitted::Known(handled)))),
            Err(error) => drop(intake.respond.send(Err(error))),
        }
    }

    pub(crate) async fn amend(self: &Arc<Self>, amendment: Amendment) -> Result<Admitted, Error> {
        let (respond, response) = oneshot::channel();
        self.node.spawn_turn(self.clone().commit_amendment(amendment, respond));
        response.await.map_err(|_| shutting_down())?
    }

    async fn commit_amendment(self: Arc<Self>, amendment: Amendment, respond: Respond) {
        let node = &self.node;
        let Amendment { scope, task_id, command, key, notes, webhook } = amendment;
        let may_start = command != Command::Cancel && !node.closing.is_cancelled();
        let slot = may_start.then(|| self.slots.try_take()).flatten();
        let (start, policy, now) = (slot.is_some(), self.spec().policy, node.now());
        let bytes = match &command {
            Command::Answer(message) => message.weight(),
            _ => 0,
        };
        let decide = Decide::new(bytes, move |mut record: Record| {
            if record.scope != scope {
                return Err(Error::task_not_found());
            }
            let Some(event) = record.apply(command.clone(), &policy, now)? else {
                return Ok(None);
            };
            let (seq, mut events) = (record.seq, vec![event]);
            if start {
                events.extend(record.apply(Command::Start, &policy, now)?);
            }
            let clear = if record.state.is_terminal() { Clear::Prefix("") } else { Clear::Nothing };
            let webhook = webhook.clone().map(|mut webhook| {
                webhook.delivery.next = seq;
                webhook
            });
            Ok(Some(Change { notes: notes.clone(), clear, webhook, ..Change::new(record, events) }))
        });
        let mut feed = node.hub.follow(&task_id);
        let (change, fence) = match node.store.amend(&task_id, key, decide).await {
            Ok(Outcome::Stored(change, fence)) => (change, fence),
            Ok(Outcome::Unchanged) => {
                return drop(respond.send(Ok(Admitted::Amended(task_id, u64::MAX))));
            }
            Ok(Outcome::Duplicate(handled)) => {
                return drop(respond.send(Ok(Admitted::Known(handled))));
            }
            Ok(Outcome::Refused(error)) => return drop(respond.send(Err(error))),
            Err(error) => return drop(respond.send(Err(node.report(error)))),
        };
        self.announce(&change, fence);
        let Change { record, events, .. } = *change;
        let _ = respond.send(Ok(Admitted::Amended(task_id, record.seq + 1 - events.len() as u64)));
        if let Some(slot) = slot.filter(|_| record.phase == Phase::Running) {
            feed.hold(fence.epoch);
            drop(events);
            run::stored_turn(self.clone(), Held { record, fence }, feed, slot).await;
        }
    }

    async fn webhook_for_answer(
        &self,
        caller: &Caller,
        task_id: &str,
        config: Option<TaskPushNotificationConfig>,
    ) -> Result<Option<Webhook>, Error> {
        let Some(config) = config else {
            return Ok(None);
        };
        self.record(caller, task_id).await?;
        let webhook = self.node.seal_webhook(caller, task_id, config, 0, true)?;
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

/// Held by the one request on this node that is running a given message.
pub(crate) struct FirstOfItsKind {
    service: Arc<Service>,
    key: RequestKey,
    _release: watch::Sender<()>,
}

impl FirstOfItsKind {
    async fn wait(service: &Arc<Service>, key: RequestKey) -> Self {
        let (release, own) = watch::channel(());
        loop {
            let mut first =
                service.undecided.lock().entry(key).or_insert_with(|| own.clone()).clone();
            if first.same_channel(&own) {
                return Self { service: service.clone(), key, _release: release };
            }
            let _ = first.changed().await;
        }
    }
}

impl Drop for FirstOfItsKind {
    fn drop(&mut self) {
        self.service.undecided.lock().remove(&self.key);
    }
}

fn request_key(scope: &Scope, message: &Message) -> RequestKey {
    let mut hash = digest::Context::new(&digest::SHA256);
    for field in [&scope.owner, &scope.agent, &message.canonical_json()] {
        hash.update(&(field.len() as u64).to_be_bytes());
        hash.update(field.as_bytes());
    }
    let hash = hash.finish();
    std::array::from_fn(|at| hash.as_ref()[at])
}
