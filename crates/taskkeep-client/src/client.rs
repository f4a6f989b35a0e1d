//! The client, and the protocol's operations: one request each.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use reqwest::{Method, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taskkeep_core::{
    ErrorKind,
    model::{
        AgentCard, DEDUP_EXTENSION, GetTaskRequest, ListTasksRequest, ListTasksResponse,
        REPLAY_EXTENSION, STEERING_EXTENSION, SendMessageRequest, SendMessageResponse, Task,
        TaskIdRequest,
    },
    to_json,
    v03::{METHODS, Old},
};
use url::Url;

use crate::{
    Binding, Builder, Draft, Error, Events, Run,
    http::{Http, Request},
    reply::{Reply, surface_answer},
};

/// One agent. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) agent: Arc<Agent>,
}

pub(crate) struct Agent {
    pub(crate) http: Http,
    pub(crate) card: Arc<AgentCard>,
    pub(crate) interface: Interface,
    /// The interface for calls that exist only in REST, such as authorize and receipt.
    pub(crate) rest: Interface,
    /// Whether the agent speaks 0.3. Its card says so at first, and its replies later.
    pub(crate) is_legacy: AtomicBool,
    /// Whether anything has answered at the interface's origin.
    pub(crate) is_reachable: AtomicBool,
    /// The address to offer if nothing does.
    pub(crate) instead: Url,
    pub(crate) patience: Duration,
    pub(crate) poll_interval: Duration,
}

#[derive(Clone)]
pub(crate) struct Interface {
    pub(crate) binding: Binding,
    pub(crate) url: Url,
    pub(crate) tenant: String,
    pub(crate) is_legacy: bool,
}

impl Interface {
    fn at(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            let tenant = Some(&self.tenant).filter(|tenant| !tenant.is_empty());
            segments.pop_if_empty().extend(tenant).extend(path);
        }
        url
    }
}

impl Client {
    pub(crate) fn new(agent: Agent) -> Self {
        Self { agent: Arc::new(agent) }
    }

    /// Connects with the default settings. `address` is the agent's URL, or its card's.
    pub async fn connect(address: &str) -> Result<Self, Error> {
        Self::builder(address).connect().await
    }

    /// A builder with the default settings, for the agent at `address`.
    pub fn builder(address: &str) -> Builder {
        Builder::new(address)
    }

    /// The card, as it was on connecting.
    pub fn card(&self) -> &AgentCard {
        &self.agent.card
    }

    /// The binding that was chosen.
    pub fn binding(&self) -> Binding {
        self.agent.interface.binding
    }

    /// Sends a message, and follows what comes of it.
    pub fn send(&self, message: impl Into<Draft>) -> Run {
        Run::send(self.clone(), message.into().into())
    }

    /// Follows a message that may have been sent already, as by a process that then died. It is
    /// sent again only if the card says that this is safe; otherwise its task is looked for.
    pub fn recover(&self, request: SendMessageRequest) -> Run {
        Run::send(self.clone(), request).maybe_sent()
    }

    /// Follows a task until it ends or pauses, which it may have done already.
    pub fn watch(&self, task_id: &str) -> Run {
        Run::watch(self.clone(), task_id)
    }

    /// Whether the server is known to have [`Self::authorize`], which is not part of A2A.
    pub fn takes_credentials(&self) -> bool {
        self.replays()
    }

    /// Whether a task takes messages while it works. Send one with the task's id in it.
    pub fn takes_steering(&self) -> bool {
        self.declares(STEERING_EXTENSION)
    }

    /// `SendMessage`.
    pub async fn send_message(
        &self,
        request: &SendMessageRequest,
    ) -> Result<SendMessageResponse, Error> {
        let mut sent =
            self.call(self.message_request("SendMessage", "message:send", request)).await?;
        if let SendMessageResponse::Task(task) = &mut sent {
            self.surface_answer(task);
        }
        Ok(sent)
    }

    /// `SendStreamingMessage`.
    pub async fn stream_message(&self, request: &SendMessageRequest) -> Result<Events, Error> {
        self.open(self.message_request("SendStreamingMessage", "message:stream", request)).await
    }

    /// `GetTask`, with the whole history.
    pub async fn get_task(&self, id: &str) -> Result<Task, Error> {
        let params = GetTaskRequest { tenant: self.tenant(), id: id.into(), history_length: None };
        let get = |legacy| self.request("GetTask", &params, Method::GET, &["tasks", id], legacy);
        let mut task = self.call(get).await?;
        self.surface_answer(&mut task);
        Ok(task)
    }

    /// `ListTasks`: one page.
    pub async fn list_tasks(&self, filter: &ListTasksRequest) -> Result<ListTasksResponse, Error> {
        let params = ListTasksRequest { tenant: self.tenant(), ..filter.clone() };
        if self.agent.is_legacy.load(Relaxed) {
            return Err(Error::NoMethod(
                "the agent speaks A2A 0.3, which cannot list tasks".into(),
            ));
        }
        let mut request = self.request("ListTasks", &params, Method::GET, &["tasks"], false);
        if let (Binding::Rest, Value::Object(fields)) = (self.binding(), json!(filter)) {
            for (name, value) in fields {
                let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
                request.url.query_pairs_mut().append_pair(&name, &text);
            }
        }
        self.binding().read(self.post(request).await?).await
    }

    /// `CancelTask`.
    pub async fn cancel_task(&self, id: &str) -> Result<Task, Error> {
        self.call(self.task_request("CancelTask", "cancel", id)).await
    }

    /// `SubscribeToTask`. With `last_event_id`, a server that has replay starts with the task as
    /// of that event.
    pub async fn subscribe(&self, id: &str, last_event_id: Option<&str>) -> Result<Events, Error> {
        let request = self.task_request("SubscribeToTask", "subscribe", id);
        self.open(|legacy| Request {
            last_event_id: last_event_id.map(Into::into),
            ..request(legacy)
        })
        .await
    }

    /// `GetExtendedAgentCard`.
    pub async fn extended_card(&self) -> Result<AgentCard, Error> {
        let params = match self.tenant() {
            tenant if tenant.is_empty() => json!({}),
            tenant => json!({ "tenant": tenant }),
        };
        let path = ["extendedAgentCard"];
        self.call(|legacy| {
            self.request("GetExtendedAgentCard", &params, Method::GET, &path, legacy)
        })
        .await
    }

    /// Gives a credential to a task that is `auth-required`, outside its history.
    pub async fn authorize(&self, id: &str, credential: &str) -> Result<Task, Error> {
        let Agent { http, rest, .. } = &*self.agent;
        let url = rest.at(&["tasks", &format!("{id}:authorize")]);
        if !http.is_home(&url) {
            return Err(http.other_origin(&url));
        }
        let body = json!({ "credential": credential }).to_string();
        let response = http.send(Request::new(Method::POST, url, Some(body))).await?;
        Binding::Rest.read(response).await
    }

    /// The signed receipt of a finished task, as a compact JWS.
    pub async fn receipt(&self, id: &str) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Signed {
            receipt: String,
        }
        impl Reply for Signed {}
        Ok(self.over_rest::<Signed>(&["tasks", id, "receipt"], None).await?.receipt)
    }

    /// Has a taskkeep server run a failed task again, and returns the new one. Asked twice for one
    /// task, it makes one.
    pub async fn retry(&self, id: &str) -> Result<Task, Error> {
        self.over_rest(&["tasks", &format!("{id}:retry")], Some(json!({}))).await
    }

    /// `POST /tasks:retry` of a taskkeep server: runs again the failed tasks that `filter` matches.
    pub async fn retry_failed(&self, filter: Value) -> Result<Value, Error> {
        self.over_rest(&["tasks:retry"], Some(filter)).await
    }

    /// `GET /tasks/{id}/steps` of a taskkeep server: what a task did. It is for operators.
    pub async fn steps(&self, id: &str) -> Result<Value, Error> {
        self.over_rest(&["tasks", id, "steps"], None).await
    }

    /// A call that only REST has. It is a POST if it has a body.
    async fn over_rest<T: Reply>(&self, path: &[&str], body: Option<Value>) -> Result<T, Error> {
        let Agent { http, rest, .. } = &*self.agent;
        let verb = if body.is_some() { Method::POST } else { Method::GET };
        let request = Request::new(verb, rest.at(path), body.map(|body| body.to_string()));
        Binding::Rest.read(http.send(request).await?).await
    }

    pub(crate) fn streams(&self) -> bool {
        self.card().capabilities.streaming == Some(true)
    }

    pub(crate) fn replays(&self) -> bool {
        self.declares(REPLAY_EXTENSION)
    }

    /// Whether the server takes a message that is sent twice as one.
    pub fn dedups(&self) -> bool {
        self.declares(DEDUP_EXTENSION)
    }

    fn declares(&self, uri: &str) -> bool {
        let extensions = &self.card().capabilities.extensions;
        extensions.iter().any(|extension| extension.uri == uri)
    }

    fn tenant(&self) -> String {
        self.agent.interface.tenant.clone()
    }

    /// A taskkeep server means it when a task has no answer.
    pub(crate) fn surface_answer(&self, task: &mut Task) {
        if !self.replays() {
            surface_answer(task);
        }
    }

    fn message_request(
        &self,
        method: &str,
        path: &str,
        request: &SendMessageRequest,
    ) -> impl Fn(bool) -> Request {
        let params = SendMessageRequest { tenant: self.tenant(), ..request.clone() };
        move |legacy| {
            let request = match legacy {
                true => self.request(method, &Old(&params), Method::POST, &[path], legacy),
                false => self.request(method, &params, Method::POST, &[path], legacy),
            };
            Request { blocks: true, ..request }
        }
    }

    fn task_request(&self, method: &str, verb: &str, id: &str) -> impl Fn(bool) -> Request {
        let params = TaskIdRequest { tenant: self.tenant(), id: id.into() };
        let segment = format!("{id}:{verb}");
        move |legacy| self.request(method, &params, Method::POST, &["tasks", &segment], legacy)
    }

    fn request(
        &self,
        method: &str,
        params: &impl Serialize,
        verb: Method,
        path: &[&str],
        is_legacy: bool,
    ) -> Request {
        let (interface, params) = (&self.agent.interface, to_json(params));
        match interface.binding {
            Binding::JsonRpc => {
                let old = METHODS.iter().find(|(current, _)| is_legacy && *current == method);
                let method = old.map_or(method, |(_, old)| old);
                let call =
                    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
                Request {
                    is_legacy,
                    ..Request::new(Method::POST, interface.url.clone(), Some(call))
                }
            }
            Binding::Rest => {
                let body = (verb == Method::POST).then_some(params);
                Request::new(verb, interface.at(path), body)
            }
        }
    }

    async fn call<T: Reply>(&self, request: impl Fn(bool) -> Request) -> Result<T, Error> {
        let call = |request| async { self.binding().read(self.post(request).await?).await };
        self.in_either_version(|legacy| call(request(legacy))).await
    }

    async fn open(&self, request: impl Fn(bool) -> Request) -> Result<Events, Error> {
        let open =
            |request| async { Events::open(self.binding(), self.post(request).await?).await };
        self.in_either_version(|legacy| open(Request { streams: true, ..request(legacy) })).await
    }

    /// Many cards name a version that their server does not speak. A call that was refused for its
    /// version has done nothing, so it is safe to make in the other.
    async fn in_either_version<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn(bool) -> F,
    ) -> Result<T, Error> {
        let is_of_version = |error: &Error| {
            matches!(error, Error::NoMethod(_))
                || error.kind() == Some(ErrorKind::VersionNotSupported)
        };
        let legacy = self.agent.is_legacy.load(Relaxed);
        let refusal = match call(legacy).await {
            Err(error) if is_of_version(&error) && self.binding() == Binding::JsonRpc => error,
            result => return result,
        };
        match call(!legacy).await {
            Err(error) if is_of_version(&error) => Err(refusal),
            result => result.inspect(|_| self.agent.is_legacy.store(!legacy, Relaxed)),
        }
    }

    async fn post(&self, request: Request) -> Result<Response, Error> {
        let Agent { http, is_reachable, instead, .. } = &*self.agent;
        match http.send(request).await {
            Err(Error::Unreachable { origin, cause }) if !is_reachable.load(Relaxed) => {
                Err(Error::CardAddress { named: origin, cause, instead: instead.to_string() })
            }
            sent => sent.inspect(|_| is_reachable.store(true, Relaxed)),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({} {})", self.binding(), self.agent.interface.url)
    }
}
