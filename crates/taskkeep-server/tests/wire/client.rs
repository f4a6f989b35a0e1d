//! One client for the three bindings of 1.0, in and out of ProtoJSON.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering},
};

use a2a_pb::{a2a_service_client::A2aServiceClient, protojson as pb};
use futures_util::{StreamExt, stream::BoxStream};
use reqwest::{Method, RequestBuilder, Response, header::HeaderMap};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tonic::metadata::MetadataMap;

use crate::rig::{CERTIFICATE, PATIENCE, eventually, soon};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Binding {
    JsonRpc,
    Rest,
    Grpc,
}

pub(crate) const BINDINGS: [Binding; 3] = [Binding::JsonRpc, Binding::Rest, Binding::Grpc];

#[derive(Debug, PartialEq)]
pub(crate) struct Refusal {
    /// The JSON-RPC code, the HTTP status or the gRPC code.
    pub(crate) code: i64,
    pub(crate) reason: String,
    pub(crate) message: String,
}

/// Each event with its SSE id.
pub(crate) type Events = BoxStream<'static, (Option<u64>, Value)>;

#[derive(Clone)]
pub(crate) struct Client {
    url: String,
    binding: Binding,
    headers: HeaderMap,
}

/// Keeps no connections, since each test has a runtime of its own.
pub(crate) static HTTP: LazyLock<reqwest::Client> =
    LazyLock::new(|| http().pool_max_idle_per_host(0).build().unwrap());

pub(crate) fn http() -> reqwest::ClientBuilder {
    let root = reqwest::Certificate::from_der(CERTIFICATE.cert.der()).unwrap();
    reqwest::Client::builder().no_proxy().timeout(PATIENCE).tls_certs_only([root])
}

pub(crate) async fn get_json(url: String) -> Value {
    HTTP.get(url).send().await.unwrap().json().await.unwrap()
}

pub(crate) fn fresh_id() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("m{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// The parameters of a send.
pub(crate) fn say(text: &str) -> Value {
    json!({"message": {"messageId": fresh_id(), "role": "ROLE_USER", "parts": [{"text": text}]}})
}

pub(crate) fn answer(task: &Value, text: &str) -> Value {
    let mut params = say(text);
    params["message"]["taskId"] = task["id"].clone();
    params
}

pub(crate) fn id(task: &Value) -> Value {
    json!({"id": task["id"]})
}

pub(crate) fn state(task: &Value) -> &str {
    let state = task["status"]["state"].as_str().unwrap();
    state.trim_start_matches("TASK_STATE_")
}

pub(crate) fn output(task: &Value) -> String {
    let parts = task["artifacts"][0]["parts"].as_array().into_iter();
    let texts = parts.flatten().filter_map(|part| part["text"].as_str());
    texts.collect()
}

/// An event in a word or two.
pub(crate) fn gist(event: &Value) -> String {
    let (kind, body) = event.as_object().unwrap().iter().next().unwrap();
    let text = |holder: &Value| holder["parts"][0]["text"].as_str().unwrap().to_owned();
    match kind.as_str() {
        "task" => format!("task {}", state(body)),
        "message" => format!("message {}", text(body)),
        "statusUpdate" => state(body).into(),
        _ => text(&body["artifact"]),
    }
}

pub(crate) async fn gists(events: Events) -> Vec<String> {
    soon(events.map(|(_, event)| gist(&event)).collect()).await
}

impl Client {
    pub(crate) fn new(url: &str, binding: Binding) -> Self {
        let (url, headers) = (url.into(), HeaderMap::new());
        let client = Self { url, binding, headers };
        client.with("a2a-version", "1.0")
    }

    pub(crate) fn with(mut self, header: &'static str, value: &str) -> Self {
        self.headers.insert(header, value.parse().unwrap());
        self
    }

    pub(crate) fn bearer(self, credential: &str) -> Self {
        self.with("authorization", &format!("Bearer {credential}"))
    }

    /// The task that a send makes or answers.
    pub(crate) async fn task(&self, params: Value) -> Value {
        self.ok("SendMessage", params).await["task"].take()
    }

    /// A task that has written "before", and waits for `name` to be released.
    pub(crate) async fn held(&self, name: &str) -> Value {
        let mut params = say(&format!("hold {name}"));
        params["configuration"] = json!({"returnImmediately": true});
        let task = self.task(params).await;
        let written = |task: &Value| output(task) == "before";
        eventually(async || Some(self.ok("GetTask", id(&task)).await).filter(written)).await
    }

    pub(crate) async fn ok(&self, method: &str, params: Value) -> Value {
        self.call(method, params).await.unwrap()
    }

    pub(crate) async fn refusal(&self, method: &str, params: Value) -> Refusal {
        self.call(method, params).await.unwrap_err()
    }

    /// The reply, or a stream's first event.
    pub(crate) async fn call(&self, method: &str, params: Value) -> Result<Value, Refusal> {
        let mut events = self.stream(method, params).await?;
        Ok(soon(events.next()).await.unwrap().1)
    }

    pub(crate) async fn stream(&self, method: &str, params: Value) -> Result<Events, Refusal> {
        let request = match self.binding {
            Binding::Grpc => return soon(self.grpc(method, params)).await.map_err(from_status),
            Binding::Rest => self.rest(method, &params),
            Binding::JsonRpc => (HTTP.post(&self.url))
                .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})),
        };
        let response = request.headers(self.headers.clone()).send().await.unwrap();
        let enveloped = self.binding == Binding::JsonRpc;
        let open = move |mut json: Value| {
            if enveloped { json["result"].take() } else { json }
        };
        if response.headers()["content-type"] == "text/event-stream" {
            let events = events_of(response).map(move |(id, json)| (id, open(json)));
            return Ok(events.boxed());
        }
        let status = response.status().as_u16();
        let json: Value = response.json().await.unwrap();
        let Some(error) = json.get("error") else {
            assert_eq!(status, 200);
            return Ok(once(open(json)));
        };
        assert!(enveloped || error["code"] == status);
        let info = &error[if enveloped { "data" } else { "details" }][0];
        assert_eq!(info["domain"], "a2a-protocol.org");
        Err(Refusal {
            code: error["code"].as_i64().unwrap(),
            reason: info["reason"].as_str().unwrap().into(),
            message: error["message"].as_str().unwrap().into(),
        })
    }

    fn rest(&self, method: &str, params: &Value) -> RequestBuilder {
        let [id, task, tenant] =
            ["id", "taskId", "tenant"].map(|key| params[key].as_str().unwrap_or(""));
        let webhooks = format!("tasks/{task}/pushNotificationConfigs");
        let (verb, path) = match method {
            "SendMessage" => (Method::POST, "message:send".into()),
            "SendStreamingMessage" => (Method::POST, "message:stream".into()),
            "GetTask" => (Method::GET, format!("tasks/{id}")),
            "ListTasks" => (Method::GET, "tasks".into()),
            "CancelTask" => (Method::POST, format!("tasks/{id}:cancel")),
            "SubscribeToTask" => (Method::GET, format!("tasks/{id}:subscribe")),
            "CreateTaskPushNotificationConfig" => (Method::POST, webhooks),
            "ListTaskPushNotificationConfigs" => (Method::GET, webhooks),
            "GetTaskPushNotificationConfig" => (Method::GET, format!("{webhooks}/{id}")),
            "DeleteTaskPushNotificationConfig" => (Method::DELETE, format!("{webhooks}/{id}")),
            "GetExtendedAgentCard" => (Method::GET, "extendedAgentCard".into()),
            "Authorize" => (Method::POST, format!("tasks/{id}:authorize")),
            "Receipt" => (Method::GET, format!("tasks/{id}/receipt")),
            _ => panic!("no such method"),
        };
        let base = format!("{}/{tenant}", self.url);
        let request = HTTP.request(verb.clone(), format!("{}/{path}", base.trim_end_matches('/')));
        match verb {
            Method::POST => request.json(params),
            _ => request.query(params),
        }
    }

    async fn grpc(&self, method: &str, params: Value) -> Result<Events, tonic::Status> {
        let client = A2aServiceClient::connect(self.url.clone()).await.unwrap();
        let mut client = client.max_decoding_message_size(usize::MAX);
        macro_rules! call {
            ($call:ident, $request:ident) => {{
                let message: pb::$request = serde_json::from_value(params).unwrap();
                let mut request = tonic::Request::new(recast::<a2a_pb::$request>(message));
                *request.metadata_mut() = MetadataMap::from_headers(self.headers.clone());
                client.$call(request).await?.into_inner()
            }};
            ($call:ident, $request:ident -> stream) => {
                call!($call, $request)
                    .map(|event| (None, whole(json!(recast::<pb::StreamResponse>(event.unwrap())))))
                    .boxed()
            };
            ($call:ident, $request:ident -> $reply:ident) => {
                once(whole(json!(recast::<pb::$reply>(call!($call, $request)))))
            };
        }
        Ok(match method {
            "SendMessage" => call!(send_message, SendMessageRequest -> SendMessageResponse),
            "SendStreamingMessage" => call!(send_streaming_message, SendMessageRequest -> stream),
            "GetTask" => call!(get_task, GetTaskRequest -> Task),
            "ListTasks" => call!(list_tasks, ListTasksRequest -> ListTasksResponse),
            "CancelTask" => call!(cancel_task, CancelTaskRequest -> Task),
            "SubscribeToTask" => call!(subscribe_to_task, SubscribeToTaskRequest -> stream),
            "GetExtendedAgentCard" => {
                call!(get_extended_agent_card, GetExtendedAgentCardRequest -> AgentCard)
            }
            "CreateTaskPushNotificationConfig" => call!(create_task_push_notification_config,
                TaskPushNotificationConfig -> TaskPushNotificationConfig),
            "GetTaskPushNotificationConfig" => call!(get_task_push_notification_config,
                GetTaskPushNotificationConfigRequest -> TaskPushNotificationConfig),
            "ListTaskPushNotificationConfigs" => call!(list_task_push_notification_configs,
                ListTaskPushNotificationConfigsRequest -> ListTaskPushNotificationConfigsResponse),
            "DeleteTaskPushNotificationConfig" => {
                call!(
                    delete_task_push_notification_config,
                    DeleteTaskPushNotificationConfigRequest
                );
                once(json!({}))
            }
            _ => panic!("no such method"),
        })
    }
}

pub(crate) fn events_of(response: Response) -> Events {
    let events = SseStream::from_bytes_stream(response.bytes_stream()).map(Result::unwrap);
    let read = |event: sse_stream::Sse| {
        let json = serde_json::from_str(&event.data.unwrap()).unwrap();
        (event.id.map(|id| id.parse().unwrap()), json)
    };
    events.map(read).boxed()
}

fn once(reply: Value) -> Events {
    futures_util::stream::iter([(None, reply)]).boxed()
}

/// Between the generated types that have a gRPC client and those that have a JSON form.
fn recast<T: prost::Message + Default>(message: impl prost::Message) -> T {
    T::decode(&*message.encode_to_vec()).unwrap()
}

/// Protobuf's 3.0 as JSON's 3.
fn whole(json: Value) -> Value {
    match json {
        Value::Array(items) => items.into_iter().map(whole).collect(),
        Value::Object(members) => members.into_iter().map(|(k, v)| (k, whole(v))).collect(),
        _ => match json.as_f64() {
            Some(number) if number.fract() == 0.0 => json!(number as i64),
            _ => json,
        },
    }
}

fn from_status(status: tonic::Status) -> Refusal {
    #[derive(prost::Message)]
    struct Details {
        #[prost(message, repeated, tag = 3)]
        details: Vec<pbjson_types::Any>,
    }
    let Details { details } = prost::Message::decode(status.details()).unwrap();
    assert!(details[0].type_url.ends_with("/google.rpc.ErrorInfo"));
    Refusal {
        code: status.code() as i64,
        // A string decodes as a message with that string as its first field.
        reason: prost::Message::decode(details[0].value.clone()).unwrap(),
        message: status.message().into(),
    }
}
