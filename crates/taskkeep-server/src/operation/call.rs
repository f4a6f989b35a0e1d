//! Lets a request in, and carries out its operation on the engine.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderName, HeaderValue, request::Parts};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use serde_json::{Value, json};
use taskkeep_core::{
    Error, ErrorKind,
    model::{AgentCard, GetTaskRequest},
    receipt::Receipt,
};
use taskkeep_engine::{Caller, Contents, Events, Service, Span, Tab, TextForm, Viewer};

use super::{Operation, Reply, ReplyOrEvents, extensions::extensions};
use crate::{
    access::{Hold, Identity, Upload, no_credential},
    card,
    server::Server,
    wire::{
        body,
        fault::{Fault, Kind},
        request::{declares_json, is_from_another_site},
        version::{LEGACY_VERSION, Version},
    },
};

/// The longest that a stream may be silent. The official Python client gives up after 5 s.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// A request that has been let in.
pub(crate) struct Call<'a> {
    server: &'a Server,
    request: &'a Parts,
    /// The agent that the path names.
    named: Option<&'a Arc<Service>>,
    pub(crate) identity: Identity,
    pub(crate) tab: Tab,
}

/// An operation under way, which is traced and counted.
pub(crate) struct Observed {
    name: &'static str,
    span: Option<Box<Span>>,
}

impl Observed {
    pub(crate) fn end<T>(self, result: &Result<T, Fault>) {
        let failure = result.as_ref().err().map(|fault| fault.kind.codes().reason);
        metrics::counter!("taskkeep_requests_total", "operation" => self.name, "outcome" => failure.unwrap_or("OK"))
            .increment(1);
        if let Some((span, reason)) = self.span.zip(failure) {
            span.fail(reason);
        }
    }
}

impl<'a> Call<'a> {
    /// Checks the caller's credential and rate, and only then reads the body. `is_json` says that
    /// the binding expects JSON.
    pub(crate) async fn admit(
        server: &'a Server,
        request: &'a Parts,
        named: Option<&'a Arc<Service>>,
        upload: Upload,
        is_json: bool,
    ) -> Result<(Self, Bytes), Fault> {
        let identity = server.gate.identify(request).await?;
        server.quotas.count_request(&identity.owner)?;
        // A browser lets any page post a form or plain text here, but asks first (CORS) for JSON.
        if is_json && identity.is_anonymous() && !upload.is_empty() && !declares_json(request) {
            let problem = "The request needs the header \"Content-Type: application/json\".";
            return Err(Fault::new(Kind::WrongContentType, problem));
        }
        let tab = Tab::new(&identity.owner);
        let body =
            upload.read(&server.config.limits, &server.engine, &tab, request.version).await?;
        Ok((Self { server, request, named, identity, tab }, body))
    }

    /// A call of one who was admitted earlier, to the agent `named`.
    #[cfg(feature = "mcp")]
    pub(crate) fn again(
        server: &'a Server,
        request: &'a Parts,
        named: &'a Arc<Service>,
        identity: Identity,
        tab: Tab,
    ) -> Self {
        Self { server, request, named: Some(named), identity, tab }
    }

    /// The way to the large content of this call's results.
    pub(crate) fn contents(&self) -> Contents {
        self.server.engine.contents(self.tab.clone())
    }

    /// Carries out `operation`, for a client of that version of A2A.
    pub(crate) async fn perform(
        &self,
        operation: Operation,
        version: Version,
    ) -> Result<ReplyOrEvents, Fault> {
        let service = self.server.select(self.named, operation.tenant())?;
        let (caller, observed) = self.observe(operation.name(), service, version);
        let result = self.carry_out(operation, service, caller).await;
        observed.end(&result);
        result
    }

    /// The caller of the operation `name`, whose trace begins here.
    pub(crate) fn observe(
        &self,
        name: &'static str,
        service: &Service,
        version: Version,
    ) -> (Caller, Observed) {
        let mut caller = Caller {
            owner: self.identity.owner.clone(),
            operator: None,
            extensions: extensions(self.request).map(Into::into).collect(),
            traceparent: self.traceparent().map(Into::into),
            tracestate: self.tracestate(),
            webhook_format: (version == Version::V0_3).then_some(LEGACY_VERSION),
            text_form: match version {
                Version::V0_3 if service.spec().live_text_0_3 => TextForm::Log,
                Version::V0_3 => TextForm::OnePiece,
                Version::Unstated | Version::V1_0 => TextForm::Live,
            },
            tab: self.tab.clone(),
        };
        let trace = [&mut caller.traceparent, &mut caller.tracestate];
        let span = (self.server.engine.settings().traces)
            .then(|| Box::new(Span::request(name, &service.spec().name, trace)));
        (caller, Observed { name, span })
    }

    async fn carry_out(
        &self,
        operation: Operation,
        service: &Arc<Service>,
        caller: Caller,
    ) -> Result<ReplyOrEvents, Fault> {
        let hold = || self.server.quotas.hold_stream(&caller.owner);
        Ok(ReplyOrEvents::Reply(match operation {
            Operation::Send(request) => {
                let blocks = !request.configuration.return_immediately;
                let _hold = blocks.then(hold).transpose()?;
                // Boxed, here and below. Otherwise this function's future would be as large as
                // the largest operation's, even for a quick `Get`.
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
            Operation::Receipt(request) => {
                let receipt = self.receipt(service, &caller, request.id).boxed().await?;
                Reply::Plain(json!({ "receipt": receipt }))
            }
            Operation::Steps(request) => {
                Reply::Plain(self.steps(service, &request.id).boxed().await?)
            }
            Operation::Retry(request) => {
                let retried = async {
                    let caller =
                        Caller { tab: caller.tab, ..self.for_owner_of(&request.id).await? };
                    service.retry(&caller, &request.id).await
                };
                Reply::Task(retried.boxed().await?)
            }
            Operation::RetryFailed(request) => {
                let (request, identity) = (request.at(&service.spec().name)?, self.powers());
                Reply::Plain(json!(request.carry_out(self.server, &identity).boxed().await?))
            }
        }))
    }

    /// A page that `cors.origins` lets call the agents gets no operator's powers.
    fn powers(&self) -> Identity {
        let operator = self.identity.operator && !is_from_another_site(self.request);
        Identity { operator, ..self.identity.clone() }
    }

    /// The caller, in the name of the owner of a task that they see.
    async fn for_owner_of(&self, id: &str) -> Result<Caller, Error> {
        let identity = self.powers();
        Ok(identity.acting_for(self.server.inspector.task(identity.viewer(), id).await?.owner))
    }

    async fn steps(&self, service: &Service, id: &str) -> Result<Value, Fault> {
        if !self.powers().operator {
            return Err(Fault::new(Kind::Forbidden, "A task's steps are for operators."));
        }
        service.record(&self.for_owner_of(id).await?, id).await?;
        let inspector = &self.server.inspector;
        let mut outline = json!(inspector.outline(Viewer::Operator, id).await?);
        outline["tree"] = json!(inspector.tree(Viewer::Operator, id).await?);
        Ok(outline)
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
        Ok(card::build(self.server, service, self.request, by_name, Some(extra)))
    }

    async fn receipt(
        &self,
        service: &Service,
        caller: &Caller,
        id: String,
    ) -> Result<String, Fault> {
        let record = service.record(caller, &id).await?;
        let request = GetTaskRequest { id, ..GetTaskRequest::default() };
        let task = self.contents().resolve(service.get(caller, &request).await?).await?;
        let of_task = move |task| Receipt::of(&record.scope.agent, &task, record.created);
        let receipt = body::sized(task.weight(), move || of_task(task)).await.map_err(|error| {
            let problem = format!("There is no receipt: {error}.");
            Fault::engine(ErrorKind::UnsupportedOperation, problem)
        })?;
        Ok(receipt.sign(self.server.engine.keys().signing()))
    }

    fn traceparent(&self) -> Option<&str> {
        static NAME: HeaderName = HeaderName::from_static("traceparent");
        self.request.headers.get(&NAME)?.to_str().ok()
    }

    /// It may come as several headers, and means nothing without a `traceparent`.
    fn tracestate(&self) -> Option<String> {
        self.traceparent()?;
        let values = self.request.headers.get_all("tracestate").iter();
        let values: Vec<_> = values.filter_map(|value| value.to_str().ok()).collect();
        Some(values.join(",")).filter(|state| !state.is_empty())
    }

    fn last_event_id(&self) -> Result<Option<u64>, Error> {
        let given = self.request.headers.get("last-event-id");
        let number = |id: &HeaderValue| id.to_str().ok()?.parse().ok();
        let invalid = || Error::invalid("Last-Event-ID", "must be the id of an event of this task");
        let given = given.filter(|id| !id.is_empty());
        given.map(|id| number(id).ok_or_else(invalid)).transpose()
    }
}

/// Keeps `hold` on the owner's quota until the stream is dropped.
fn holding(events: Events, hold: Hold) -> ReplyOrEvents {
    let keep = move |_: &_| {
        let _ = &hold;
    };
    ReplyOrEvents::Events(events.inspect(keep).boxed())
}
