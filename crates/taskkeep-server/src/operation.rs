//! The operations, whatever the binding. Every request that reaches the engine goes through here.

use std::sync::Arc;

use axum::{
    http::{HeaderValue, request::Parts},
    response::Response,
};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Error, ErrorKind, Secret, from_json,
    model::{
        AgentCard, GetTaskRequest, ListPushConfigsRequest, ListPushConfigsResponse,
        ListTasksRequest, ListTasksResponse, PushConfigIdRequest, SendMessageRequest,
        SendMessageResponse, Task, TaskIdRequest, TaskPushNotificationConfig,
    },
    receipt::Receipt,
};
use taskkeep_engine::{Caller, Events, Service, Span};

use crate::{
    Server,
    auth::{Identity, no_credential},
    body,
    fault::{Fault, quoted},
    quota::Hold,
    sse::KEEP_ALIVE,
};

pub(crate) enum Operation {
    Send(SendMessageRequest),
    Stream(SendMessageRequest),
    Get(GetTaskRequest),
    List(ListTasksRequest),
    Cancel(TaskIdRequest),
    Subscribe(TaskIdRequest),
    CreateWebhook(TaskPushNotificationConfig),
    GetWebhook(PushConfigIdRequest),
    ListWebhooks(ListPushConfigsRequest),
    DeleteWebhook(PushConfigIdRequest),
    ExtendedCard(Tenant),
    Authorize(TaskIdRequest, Secret),
    Receipt(TaskIdRequest),
}

#[derive(Deserialize)]
pub(crate) struct Tenant {
    tenant: Option<String>,
}

/// Serializes as the operation's result in A2A 1.0.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Reply {
    Sent(SendMessageResponse),
    Task(Task),
    Tasks(ListTasksResponse),
    Webhook(TaskPushNotificationConfig),
    Webhooks(ListPushConfigsResponse),
    Card(Box<AgentCard>),
    Receipt { receipt: String },
    Empty {},
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(crate) enum Outcome {
    Reply(Reply),
    Events(Events),
}

/// A request that has been let in.
pub(crate) struct Call<'a> {
    pub(crate) server: &'a Server,
    pub(crate) request: &'a Parts,
    /// The agent that the path names.
    pub(crate) named: Option<&'a Arc<Service>>,
    pub(crate) identity: Identity,
}

impl Operation {
    /// The operation with this A2A 1.0 name, if there is one, from its parameters in JSON.
    pub(crate) fn parse(method: &str, params: &str) -> Option<Result<Self, Error>> {
        Some(match method {
            "SendMessage" => from_json(params).map(Self::Send),
            "SendStreamingMessage" => from_json(params).map(Self::Stream),
            "GetTask" => from_json(params).map(Self::Get),
            "ListTasks" => from_json(params).map(Self::List),
            "CancelTask" => from_json(params).map(Self::Cancel),
            "SubscribeToTask" => from_json(params).map(Self::Subscribe),
            "CreateTaskPushNotificationConfig" => from_json(params).map(Self::CreateWebhook),
            "GetTaskPushNotificationConfig" => from_json(params).map(Self::GetWebhook),
            "ListTaskPushNotificationConfigs" => from_json(params).map(Self::ListWebhooks),
            "DeleteTaskPushNotificationConfig" => from_json(params).map(Self::DeleteWebhook),
            "GetExtendedAgentCard" => from_json(params).map(Self::ExtendedCard),
            _ => return None,
        })
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Send(_) => "SendMessage",
            Self::Stream(_) => "SendStreamingMessage",
            Self::Get(_) => "GetTask",
            Self::List(_) => "ListTasks",
            Self::Cancel(_) => "CancelTask",
            Self::Subscribe(_) => "SubscribeToTask",
            Self::CreateWebhook(_) => "CreateTaskPushNotificationConfig",
            Self::GetWebhook(_) => "GetTaskPushNotificationConfig",
            Self::ListWebhooks(_) => "ListTaskPushNotificationConfigs",
            Self::DeleteWebhook(_) => "DeleteTaskPushNotificationConfig",
            Self::ExtendedCard(_) => "GetExtendedAgentCard",
            Self::Authorize(..) => "Authorize",
            Self::Receipt(_) => "GetReceipt",
        }
    }

    fn tenant(&self) -> &str {
        match self {
            Self::Send(request) | Self::Stream(request) => &request.tenant,
            Self::Get(request) => &request.tenant,
            Self::List(request) => &request.tenant,
            Self::Cancel(request)
            | Self::Subscribe(request)
            | Self::Authorize(request, _)
            | Self::Receipt(request) => &request.tenant,
            Self::CreateWebhook(request) => &request.tenant,
            Self::GetWebhook(request) | Self::DeleteWebhook(request) => &request.tenant,
            Self::ListWebhooks(request) => &request.tenant,
            Self::ExtendedCard(request) => request.tenant.as_deref().unwrap_or_default(),
        }
    }
}

impl Reply {
    /// About how many bytes it takes.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Task(task) | Self::Sent(SendMessageResponse::Task(task)) => task.weight(),
            Self::Sent(SendMessageResponse::Message(message)) => message.weight(),
            Self::Tasks(page) => page.tasks.iter().map(Task::weight).sum(),
            _ => 0,
        }
    }

    /// The reply in a body that `write` makes.
    pub(crate) async fn into_body(
        self,
        write: impl FnOnce(&mut Vec<u8>, Self) + Send + 'static,
    ) -> Vec<u8> {
        let weight = self.weight();
        body::sized(weight, move || {
            let mut body = Vec::with_capacity(weight + 1024);
            write(&mut body, self);
            body
        })
        .await
    }
}

impl Call<'_> {
    /// Carries out `operation`. Webhooks that it makes get their bodies in `webhook_format`.
    pub(crate) async fn perform(
        &self,
        operation: Operation,
        webhook_format: Option<&'static str>,
    ) -> Result<Outcome, Fault> {
        let service = self.server.select(self.named, operation.tenant())?;
        let mut caller = Caller {
            owner: self.identity.owner.clone(),
            extensions: extensions(self.request).map(Into::into).collect(),
            traceparent: self.header("traceparent").map(Into::into),
            webhook_format,
        };
        let name = operation.name();
        let span = (self.server.engine.settings().traces)
            .then(|| Box::new(Span::request(name, &service.spec().name, &mut caller.traceparent)));
        let result = self.carry_out(operation, service, caller).await;
        let failure = result.as_ref().err().map(|fault| fault.kind.codes().reason);
        metrics::counter!("taskkeep_requests_total", "operation" => name, "outcome" => failure.unwrap_or("OK"))
            .increment(1);
        if let Some((span, reason)) = span.zip(failure) {
            span.fail(reason);
        }
        result
    }

    async fn carry_out(
        &self,
        operation: Operation,
        service: &Arc<Service>,
        caller: Caller,
    ) -> Result<Outcome, Fault> {
        let hold = || self.server.quotas.hold_stream(&caller.owner);
        Ok(Outcome::Reply(match operation {
            Operation::Send(request) => {
                let blocks = !request.configuration.return_immediately;
                let _hold = blocks.then(hold).transpose()?;
                // Boxed, here and below, so that a quick read does not carry the largest future.
                Reply::Sent(service.send(&caller, request).boxed().await?)
            }
            Operation::Get(request) => Reply::Task(service.get(&caller, &request).await?),
            Operation::Stream(request) => {
                let (hold, service) = (hold()?, service.clone());
                let mut opening = async move { service.stream(&caller, request).await }.boxed();
                // An agent may think for long before its first act, and the client needs
                // keep-alives meanwhile. An error after that has to go in the stream.
                let events = match tokio::time::timeout(KEEP_ALIVE, &mut opening).await {
                    Ok(events) => events?,
                    Err(_) => opening.try_flatten_stream().boxed(),
                };
                return Ok(holding(events, hold));
            }
            Operation::Subscribe(request) => {
                let (hold, from) = (hold()?, self.last_event_id()?);
                let events = service.subscribe(&caller, &request.id, from).boxed();
                return Ok(holding(events.await?, hold));
            }
            Operation::List(request) => {
                Reply::Tasks(service.list(&caller, &request).boxed().await?)
            }
            Operation::Cancel(request) => {
                Reply::Task(service.cancel(&caller, &request.id).boxed().await?)
            }
            Operation::Authorize(request, credential) => {
                let task = service.authorize(&caller, &request.id, credential);
                Reply::Task(task.boxed().await?)
            }
            Operation::CreateWebhook(config) => {
                Reply::Webhook(service.create_push_config(&caller, config).boxed().await?)
            }
            Operation::GetWebhook(request) => {
                Reply::Webhook(service.get_push_config(&caller, &request).boxed().await?)
            }
            Operation::ListWebhooks(request) => {
                Reply::Webhooks(service.list_push_configs(&caller, &request).boxed().await?)
            }
            Operation::DeleteWebhook(request) => {
                service.delete_push_config(&caller, &request).boxed().await?;
                Reply::Empty {}
            }
            Operation::ExtendedCard(_) => Reply::Card(self.extended_card(service)?.into()),
            Operation::Receipt(request) => Reply::Receipt {
                receipt: self.receipt(service, &caller, request.id).boxed().await?,
            },
        }))
    }

    fn extended_card(&self, service: &Service) -> Result<AgentCard, Fault> {
        let extended_cards = &self.server.config.extended_cards;
        let Some(extra) = extended_cards.get(&service.spec().name) else {
            let problem = "This agent has no extended card.";
            return Err(Fault::engine(ErrorKind::UnsupportedOperation, problem));
        };
        if self.identity.is_anonymous() {
            return Err(no_credential());
        }
        let by_name = self.named.is_some();
        Ok(self.server.card(service, self.request, by_name, Some(extra)))
    }

    async fn receipt(
        &self,
        service: &Service,
        caller: &Caller,
        id: String,
    ) -> Result<String, Fault> {
        let record = service.record(caller, &id).await?;
        let request = GetTaskRequest { id, ..GetTaskRequest::default() };
        let task = service.get(caller, &request).await?;
        let of_task = move |task| Receipt::of(&record.scope.agent, &task, record.created);
        let receipt = body::sized(task.weight(), move || of_task(task)).await.map_err(|error| {
            let problem = format!("There is no receipt: {error}.");
            Fault::engine(ErrorKind::UnsupportedOperation, problem)
        })?;
        Ok(receipt.sign(self.server.engine.keys().signing()))
    }

    fn header(&self, name: &'static str) -> Option<&str> {
        self.request.headers.get(name)?.to_str().ok()
    }

    fn last_event_id(&self) -> Result<Option<u64>, Error> {
        let given = self.request.headers.get("last-event-id");
        let number = |id: &HeaderValue| id.to_str().ok()?.parse().ok();
        let invalid = || Error::invalid("Last-Event-ID", "must be the id of an event of this task");
        let given = given.filter(|id| !id.is_empty());
        given.map(|id| number(id).ok_or_else(invalid)).transpose()
    }
}

fn holding(events: Events, hold: Hold) -> Outcome {
    let keep = move |_: &_| {
        let _ = &hold;
    };
    Outcome::Events(events.inspect(keep).boxed())
}

/// The URIs that the client asks for, under the header's name in 1.0 or in 0.3.
fn extensions(request: &Parts) -> impl Iterator<Item = &str> {
    ["a2a-extensions", "x-a2a-extensions"]
        .into_iter()
        .flat_map(|name| request.headers.get_all(name))
        .flat_map(|list| list.to_str().unwrap_or_default().split(','))
        .map(str::trim)
        .filter(|uri| !uri.is_empty())
}

/// Tells the client which of the extensions that it asked for `service` has.
pub(crate) fn confirm_extensions(service: &Service, request: &Parts, response: &mut Response) {
    let declared = &service.spec().card.capabilities.extensions;
    let active: Vec<_> = (declared.iter().map(|extension| &*extension.uri))
        .filter(|uri| extensions(request).any(|asked| asked == *uri))
        .collect();
    if !active.is_empty()
        && let Ok(list) = HeaderValue::from_str(&active.join(", "))
    {
        for name in ["a2a-extensions", "x-a2a-extensions"] {
            if request.headers.contains_key(name) {
                response.headers_mut().insert(name, list.clone());
            }
        }
    }
}

impl Server {
    pub(crate) fn agent(&self, name: &str) -> Option<&Arc<Service>> {
        let mut services = self.engine.services().iter();
        services.find(|service| service.spec().name == name)
    }

    /// The agent that a request's path and `tenant` choose.
    pub(crate) fn select<'a>(
        &'a self,
        named: Option<&'a Arc<Service>>,
        tenant: &str,
    ) -> Result<&'a Arc<Service>, Error> {
        let problem = match (named, tenant, self.engine.services()) {
            (Some(service), _, _) if tenant.is_empty() || tenant == service.spec().name => {
                return Ok(service);
            }
            (None, "", [lone]) => return Ok(lone),
            (Some(_), _, _) => "names another agent than the path does".into(),
            (None, "", _) => format!("is required at the root. {}", self.directions()),
            (None, name, _) => match self.agent(name) {
                Some(service) => return Ok(service),
                None => format!("no agent is named {}. {}", quoted(name), self.directions()),
            },
        };
        Err(Error::invalid("tenant", problem))
    }

    pub(crate) fn directions(&self) -> String {
        let services = self.engine.services().iter();
        let paths: Vec<_> = services.map(|service| format!("/{}/", service.spec().name)).collect();
        format!("This server's agents are under {}", paths.join(", "))
    }
}
