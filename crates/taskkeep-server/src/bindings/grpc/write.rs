//! Replies, events and errors as protobuf.

use a2a_pb::protojson as pb;
use pbjson_types::{Any, ListValue, Struct, Timestamp, Value, value::Kind};
use prost::Message as _;
use serde_json::Value as JsonValue;
use taskkeep_core::{
    Json, Metadata,
    model::{
        Artifact, Content, Message, Part, SendMessageResponse, StreamResponse, Task,
        TaskPushNotificationConfig, TaskStatus,
    },
    to_json,
};
use tonic::Status;

use crate::{
    operation::Reply,
    wire::fault::{BAD_REQUEST, DOMAIN, ERROR_INFO, Fault},
};

/// Protobuf's readers refuse a message that nests over 100 deep. A2A's own messages take up to
/// eight of those levels, a JSON list two, and an object three.
const MAX_LEVELS: usize = 90;

pub(super) fn reply(out: &mut Vec<u8>, reply: Reply) {
    use pb::send_message_response::Payload;
    *out = match reply {
        Reply::Sent(sent) => pb::SendMessageResponse {
            payload: Some(match sent {
                SendMessageResponse::Task(sent) => Payload::Task(task(sent)),
                SendMessageResponse::Message(sent) => Payload::Message(message(sent)),
            }),
        }
        .encode_to_vec(),
        Reply::Task(found) => task(found).encode_to_vec(),
        Reply::Tasks(page) => pb::ListTasksResponse {
            tasks: page.tasks.into_iter().map(task).collect(),
            next_page_token: page.next_page_token,
            page_size: page.page_size.0.cast_signed(),
            total_size: page.total_size.0.cast_signed(),
        }
        .encode_to_vec(),
        Reply::Webhook(config) => webhook(config).encode_to_vec(),
        Reply::Webhooks(page) => pb::ListTaskPushNotificationConfigsResponse {
            configs: page.configs.into_iter().map(webhook).collect(),
            next_page_token: page.next_page_token,
        }
        .encode_to_vec(),
        Reply::Card(mut card) => {
            let extensions = card.capabilities.extensions.iter_mut();
            let params: Vec<_> = extensions
                .map(|extension| metadata(std::mem::take(&mut extension.params)))
                .collect();
            let mut card: pb::AgentCard = serde_json::from_str(&to_json(&card))
                .expect("without its extensions' params, a card holds only what the schema has");
            let extensions = card.capabilities.iter_mut().flat_map(|all| &mut all.extensions);
            for (extension, params) in extensions.zip(params) {
                extension.params = params;
            }
            card.encode_to_vec()
        }
        // gRPC has no method for a receipt.
        Reply::Empty {} | Reply::Plain(_) => Vec::new(),
    };
}

pub(super) fn event(event: StreamResponse) -> Vec<u8> {
    use pb::stream_response::Payload;
    let payload = Some(match event {
        StreamResponse::Task(whole) => Payload::Task(task(whole)),
        StreamResponse::Message(sent) => Payload::Message(message(sent)),
        StreamResponse::StatusUpdate(update) => Payload::StatusUpdate(pb::TaskStatusUpdateEvent {
            task_id: update.task_id,
            context_id: update.context_id,
            status: Some(task_status(update.status)),
            metadata: metadata(update.metadata),
        }),
        StreamResponse::ArtifactUpdate(update) => {
            Payload::ArtifactUpdate(pb::TaskArtifactUpdateEvent {
                task_id: update.task_id,
                context_id: update.context_id,
                artifact: Some(artifact(update.artifact)),
                append: update.append,
                last_chunk: update.last_chunk,
                metadata: metadata(update.metadata),
            })
        }
    });
    pb::StreamResponse { payload }.encode_to_vec()
}

fn task(task: Task) -> pb::Task {
    pb::Task {
        id: task.id,
        context_id: task.context_id,
        status: Some(task_status(task.status)),
        artifacts: task.artifacts.into_iter().map(artifact).collect(),
        history: task.history.into_iter().map(message).collect(),
        metadata: metadata(task.metadata),
    }
}

fn task_status(status: TaskStatus) -> pb::TaskStatus {
    pb::TaskStatus {
        state: status.state as i32,
        message: status.message.map(message),
        timestamp: status.timestamp.map(|time| Timestamp {
            seconds: time.micros().div_euclid(1_000_000),
            nanos: time.micros().rem_euclid(1_000_000) as i32 * 1000,
        }),
    }
}

fn message(message: Message) -> pb::Message {
    pb::Message {
        message_id: message.message_id,
        context_id: message.context_id,
        task_id: message.task_id,
        role: message.role as i32,
        parts: message.parts.into_iter().map(part).collect(),
        metadata: metadata(message.metadata),
        extensions: message.extensions,
        reference_task_ids: message.reference_task_ids,
    }
}

fn artifact(artifact: Artifact) -> pb::Artifact {
    pb::Artifact {
        artifact_id: artifact.artifact_id,
        name: artifact.name,
        description: artifact.description,
        parts: artifact.parts.into_iter().map(part).collect(),
        metadata: metadata(artifact.metadata),
        extensions: artifact.extensions,
    }
}

fn part(part: Part) -> pb::Part {
    pb::Part {
        content: Some(match part.content {
            Content::Text(text) => pb::part::Content::Text(text),
            Content::Raw(bytes) => pb::part::Content::Raw(bytes.into()),
            Content::Url(url) => pb::part::Content::Url(url),
            Content::Data(json) => pb::part::Content::Data(data(&json)),
        }),
        metadata: metadata(part.metadata),
        filename: part.filename,
        media_type: part.media_type,
    }
}

/// The token and the credentials are secrets, and are never sent back.
fn webhook(config: TaskPushNotificationConfig) -> pb::TaskPushNotificationConfig {
    pb::TaskPushNotificationConfig {
        tenant: config.tenant,
        id: config.id,
        task_id: config.task_id,
        url: config.url,
        token: String::new(),
        authentication: config.authentication.map(|given| pb::AuthenticationInfo {
            scheme: given.scheme,
            credentials: String::new(),
        }),
    }
}

fn metadata(metadata: Metadata) -> Option<Struct> {
    let is_set = !metadata.is_empty();
    let fields = metadata.into_iter().map(|(key, json)| (key, data(&json)));
    is_set.then(|| fields.collect())
}

/// A value with a number beyond a double's range has no protobuf form, and goes as its JSON text.
fn data(json: &Json) -> Value {
    value(json.parse().unwrap_or_else(|_| json.text().into()), MAX_LEVELS)
}

/// What nests deeper than `levels` more messages goes as its JSON text.
fn value(json: JsonValue, levels: usize) -> Value {
    let kind = match json {
        JsonValue::Array(_) | JsonValue::Object(_) if levels < 3 => {
            Kind::StringValue(json.to_string())
        }
        JsonValue::Null => Kind::NullValue(0),
        JsonValue::Bool(flag) => Kind::BoolValue(flag),
        JsonValue::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or(f64::NAN)),
        JsonValue::String(text) => Kind::StringValue(text),
        JsonValue::Array(items) => {
            let values = items.into_iter().map(|item| value(item, levels - 2)).collect();
            Kind::ListValue(ListValue { values })
        }
        JsonValue::Object(members) => {
            let fields = members.into_iter().map(|(key, json)| (key, value(json, levels - 3)));
            Kind::StructValue(fields.collect())
        }
    };
    Value { kind: Some(kind) }
}

pub(super) fn status(fault: &Fault) -> Status {
    let codes = fault.kind.codes();
    let any =
        |type_url: &str, value: Vec<u8>| Any { type_url: type_url.into(), value: value.into() };
    let info = rpc::ErrorInfo { reason: codes.reason.into(), domain: DOMAIN.into() };
    let mut details = vec![any(ERROR_INFO, info.encode_to_vec())];
    if let Some(field) = fault.field.clone() {
        let description = fault.message.clone();
        let field_violations = vec![rpc::FieldViolation { field, description }];
        details.push(any(BAD_REQUEST, rpc::BadRequest { field_violations }.encode_to_vec()));
    }
    if let Some(wait) = fault.retry_after() {
        let retry_delay = Some(wait.into());
        details.push(any(rpc::RETRY_INFO, rpc::RetryInfo { retry_delay }.encode_to_vec()));
    }
    let code = codes.grpc as i32;
    let status = rpc::Status { code, message: fault.message.clone(), details };
    Status::with_details(code.into(), &fault.message, status.encode_to_vec().into())
}

/// As much of `google.rpc` as errors need.
mod rpc {
    pub(super) const RETRY_INFO: &str = "type.googleapis.com/google.rpc.RetryInfo";

    #[derive(prost::Message)]
    pub(super) struct Status {
        #[prost(int32, tag = 1)]
        pub(super) code: i32,
        #[prost(string, tag = 2)]
        pub(super) message: String,
        #[prost(message, repeated, tag = 3)]
        pub(super) details: Vec<pbjson_types::Any>,
    }

    #[derive(prost::Message)]
    pub(super) struct ErrorInfo {
        #[prost(string, tag = 1)]
        pub(super) reason: String,
        #[prost(string, tag = 2)]
        pub(super) domain: String,
    }

    #[derive(prost::Message)]
    pub(super) struct BadRequest {
        #[prost(message, repeated, tag = 1)]
        pub(super) field_violations: Vec<FieldViolation>,
    }

    #[derive(prost::Message)]
    pub(super) struct FieldViolation {
        #[prost(string, tag = 1)]
        pub(super) field: String,
        #[prost(string, tag = 2)]
        pub(super) description: String,
    }

    #[derive(prost::Message)]
    pub(super) struct RetryInfo {
        #[prost(message, optional, tag = 1)]
        pub(super) retry_delay: Option<pbjson_types::Duration>,
    }
}
