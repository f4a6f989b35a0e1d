//! The REST binding, which the specification calls HTTP+JSON, and the paths that taskkeep adds.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    http::{HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;
use taskkeep_core::{
    Error, Secret, from_json,
    model::{StreamResponse, TaskState},
    to_json,
};
use taskkeep_engine::{Events, Service};

use super::sse;
use crate::{
    access::Upload,
    operation::{Call, Operation, ReplyOrEvents, RetryRequest},
    server::Server,
    wire::{
        body,
        fault::{Fault, Kind, wrong_verb},
        request::{accepts, content_type, query},
        response::{A2A_JSON, EVENT_STREAM, JSON, respond_filled},
        version::Version,
    },
};

/// What a path and its verb ask for.
struct Route {
    /// The operation's name in A2A 1.0, or that of one that taskkeep adds.
    method: &'static str,
    /// The parameters in the path and the query.
    params: BTreeMap<String, Value>,
}

pub(crate) async fn handle(
    server: &Server,
    request: &Parts,
    named: Option<&Arc<Service>>,
    path: &str,
    upload: Upload,
) -> Response {
    let media_type = reply_type(request);
    let handled = async {
        let route = Route::find(request, path).ok_or_else(|| {
            let problem = format!("There is nothing at this path. {}", server.directions());
            Fault::new(Kind::NotFound, problem)
        })??;
        let (call, body) = Call::admit(server, request, named, upload, true).await?;
        Version::require_current(request)?;
        let operation = body::sized(body.len(), move || route.read(&body)).await?;
        Ok::<_, Fault>(match call.perform(operation, Version::V1_0).await? {
            ReplyOrEvents::Events(events) => match unless_all_was_seen(request, events).await {
                Some(events) => sse::respond(events, call.contents(), Bare),
                None => StatusCode::NO_CONTENT.into_response(),
            },
            ReplyOrEvents::Reply(reply) => {
                let json = reply.into_body(|out, reply| body::write(out, &reply));
                respond_filled(media_type, &call.contents(), json.await).await?
            }
        })
    };
    // The Go and .NET clients read an error only as plain JSON, and do not always ask for that.
    let asks_for_a2a = accepts(request, A2A_JSON) || content_type(request) == A2A_JSON;
    let error_type = if asks_for_a2a { media_type } else { JSON };
    let mut response =
        (handled.await).unwrap_or_else(|fault| fault.respond(error_type, fault.to_status_json()));
    let caching = response.headers_mut().entry(header::CACHE_CONTROL);
    caching.or_insert(HeaderValue::from_static("no-store"));
    response
}

/// A browser's `EventSource` reconnects after any stream, even one that gave the task's ending.
/// Only a 204 stops it.
async fn unless_all_was_seen(request: &Parts, mut events: Events) -> Option<Events> {
    let resumes = request.method == Method::GET && request.headers.contains_key("last-event-id");
    if !resumes || !accepts(request, EVENT_STREAM) {
        return Some(events);
    }
    match events.next().await? {
        Ok((_, first)) if first.state().is_some_and(TaskState::is_terminal) => None,
        first => Some(stream::iter([first]).chain(events).boxed()),
    }
}

/// A2A's own media type, unless the client shows that it deals in plain JSON.
fn reply_type(request: &Parts) -> &'static str {
    let plain = accepts(request, JSON) || content_type(request) == JSON;
    match plain && !accepts(request, A2A_JSON) {
        true => JSON,
        false => A2A_JSON,
    }
}

impl Route {
    fn find(request: &Parts, path: &str) -> Option<Result<Self, Fault>> {
        const WEBHOOKS: &str = "pushNotificationConfigs";
        let decoded: Vec<_> = (path.splitn(5, '/'))
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .collect();
        let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
        // The verbs that the path takes, the operation of each, and the ids in the path.
        let (verbs, methods, ids): (_, &[_], Vec<_>) = match segments[..] {
            ["message:send"] => ("POST", &["SendMessage"], vec![]),
            ["message:stream"] => ("POST", &["SendStreamingMessage"], vec![]),
            ["extendedAgentCard"] => ("GET", &["GetExtendedAgentCard"], vec![]),
            ["tasks"] => ("GET", &["ListTasks"], vec![]),
            ["tasks:retry"] => ("POST", &["RetryFailed"], vec![]),
            ["tasks", task] => match task.rsplit_once(':') {
                Some((id, "cancel")) => ("POST", &["CancelTask"], vec![("id", id)]),
                Some((id, "subscribe")) => ("GET, POST", &["SubscribeToTask"; 2], vec![("id", id)]),
                Some((id, "authorize")) => ("POST", &["Authorize"], vec![("id", id)]),
                Some((id, "retry")) => ("POST", &["Retry"], vec![("id", id)]),
                _ => ("GET", &["GetTask"], vec![("id", task)]),
            },
            ["tasks", task, "receipt"] => ("GET", &["Receipt"], vec![("id", task)]),
            ["tasks", task, "steps"] => ("GET", &["Steps"], vec![("id", task)]),
            ["tasks", task, WEBHOOKS] => (
                "GET, POST",
                &["ListTaskPushNotificationConfigs", "CreateTaskPushNotificationConfig"],
                vec![("taskId", task)],
            ),
            ["tasks", task, WEBHOOKS, id] => (
                "GET, DELETE",
                &["GetTaskPushNotificationConfig", "DeleteTaskPushNotificationConfig"],
                vec![("taskId", task), ("id", id)],
            ),
            _ => return None,
        };
        let Some(verb) = verbs.split(", ").position(|verb| request.method == verb) else {
            return Some(Err(wrong_verb(verbs)));
        };
        let mut params = BTreeMap::new();
        // `task_id` is skipped: it is an alias of `taskId`, and would override the id in the path.
        for (key, text) in query(request).filter(|(key, text)| !text.is_empty() && key != "task_id")
        {
            let flag = matches!(&*key, "includeArtifacts" | "include_artifacts")
                .then(|| text.to_ascii_lowercase().parse().ok())
                .flatten();
            params.insert(key.into_owned(), flag.map_or(text.into(), Value::Bool));
        }
        params.extend(ids.into_iter().map(|(key, id)| (key.into(), id.into())));
        Some(Ok(Self { method: methods[verb], params }))
    }

    fn read(self, body: &[u8]) -> Result<Operation, Fault> {
        #[derive(Deserialize)]
        struct Authorization {
            credential: Secret,
        }
        let (body, params) = (body::text(body)?, to_json(&self.params));
        let parse = |json| Operation::parse(self.method, json).expect("routes name operations");
        let from_body =
            || parse(body).map_err(|error| body::syntax_fault(body).unwrap_or(error.into()));
        Ok(match self.method {
            "SendMessage" | "SendStreamingMessage" => from_body()?,
            "CreateTaskPushNotificationConfig" => {
                let mut operation = from_body()?;
                if let Operation::CreateWebhook(config) = &mut operation {
                    config.task_id = self.params["taskId"].as_str().unwrap_or_default().into();
                }
                operation
            }
            "Authorize" => {
                // The parser's own message could quote the credential.
                let Authorization { credential } = serde_json::from_str(body).map_err(|_| {
                    Error::invalid("credential", r#"the body must be {"credential": "..."}"#)
                })?;
                Operation::Authorize(from_json(&params)?, credential)
            }
            "Receipt" => Operation::Receipt(from_json(&params)?),
            "Steps" => Operation::Steps(from_json(&params)?),
            "Retry" => Operation::Retry(from_json(&params)?),
            "RetryFailed" if self.params.keys().any(|name| name != "A2A-Version") => {
                return Err(
                    Error::invalid("filter", "goes in the body, and not in the query").into()
                );
            }
            "RetryFailed" => Operation::RetryFailed(RetryRequest::parse(body)?),
            _ => parse(&params)?,
        })
    }
}

/// Events with no envelope.
#[derive(Clone)]
struct Bare;

impl sse::Framing for Bare {
    fn event(&self, out: &mut Vec<u8>, event: &StreamResponse) {
        body::write(out, event);
    }

    fn error(&self, out: &mut Vec<u8>, fault: &Fault) {
        out.extend_from_slice(b"event: error\ndata: ");
        out.extend(fault.to_status_json());
    }
}
