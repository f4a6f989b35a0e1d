//! The operations, whatever the binding. A binding reaches the engine only through [`Call`].

mod call;
mod extensions;
mod retry;

use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Error, Secret,
    blob::{HasParts, LARGE_PART_BYTES},
    from_json,
    model::{
        AgentCard, GetTaskRequest, ListPushConfigsRequest, ListPushConfigsResponse,
        ListTasksRequest, ListTasksResponse, Part, PushConfigIdRequest, SendMessageRequest,
        SendMessageResponse, Task, TaskIdRequest, TaskPushNotificationConfig,
    },
};
use taskkeep_engine::Events;

pub(crate) use self::{
    call::{Call, KEEP_ALIVE},
    extensions::confirm_extensions,
    retry::RetryRequest,
};
use crate::wire::body;

/// What a client asks for, with its parameters.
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
    Steps(TaskIdRequest),
    Retry(TaskIdRequest),
    RetryFailed(RetryRequest),
}

#[derive(Deserialize)]
pub(crate) struct Tenant {
    tenant: Option<String>,
}

/// Serializes as the operation's result in A2A 1.0.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(crate) enum Reply {
    Sent(SendMessageResponse),
    Task(Task),
    Tasks(ListTasksResponse),
    Webhook(TaskPushNotificationConfig),
    Webhooks(ListPushConfigsResponse),
    Card(Box<AgentCard>),
    /// Of an operation that only REST has.
    Plain(serde_json::Value),
    Empty {},
}

/// What an operation gives back.
#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(crate) enum ReplyOrEvents {
    Reply(Reply),
    Events(Events),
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
            Self::Steps(_) => "GetSteps",
            Self::Retry(_) => "RetryTask",
            Self::RetryFailed(_) => "RetryFailedTasks",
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
            | Self::Receipt(request)
            | Self::Steps(request)
            | Self::Retry(request) => &request.tenant,
            Self::RetryFailed(_) => "",
            Self::CreateWebhook(request) => &request.tenant,
            Self::GetWebhook(request) | Self::DeleteWebhook(request) => &request.tenant,
            Self::ListWebhooks(request) => &request.tenant,
            Self::ExtendedCard(request) => request.tenant.as_deref().unwrap_or_default(),
        }
    }
}

impl HasParts for Reply {
    fn each_part(&mut self, visit: &mut dyn FnMut(&mut Part)) {
        match self {
            Self::Sent(sent) => sent.each_part(visit),
            Self::Task(task) => task.each_part(visit),
            Self::Tasks(page) => page.each_part(visit),
            Self::Webhook(_)
            | Self::Webhooks(_)
            | Self::Card(_)
            | Self::Plain(_)
            | Self::Empty {} => {}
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

    /// Serializes the reply with `write`, on a blocking thread if it is large. Content that is in
    /// blobs leaves a hole, unless it was resolved first.
    pub(crate) async fn into_body(
        self,
        write: impl FnOnce(&mut Vec<u8>, Self) + Send + 'static,
    ) -> Vec<u8> {
        let weight = self.weight();
        body::sized(weight, move || {
            let mut body = Vec::with_capacity(weight.min(LARGE_PART_BYTES) + 1024);
            write(&mut body, self);
            body
        })
        .await
    }
}
