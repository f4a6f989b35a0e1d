//! What the console can do. Each action is an A2A operation in the name of the task's owner.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::request::Parts,
    response::Response,
};
use serde::Deserialize;
use serde_json::json;
use taskkeep_core::{
    Error, Secret, from_json,
    model::{Message, PushConfigIdRequest, SendMessageRequest, SendMessageResponse},
};
use taskkeep_engine::Caller;

use super::{json, refuse_other_sites};
use crate::{
    access::Upload,
    operation::{Call, RetryRequest},
    server::Server,
    wire::{body, fault::Fault},
};

#[derive(Deserialize)]
struct Order {
    action: Action,
    owner: String,
    agent: String,
    #[serde(default)]
    task: String,
    message: Option<Message>,
    #[serde(default)]
    credential: Secret,
    #[serde(default)]
    webhook: String,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Action {
    Send,
    Authorize,
    Cancel,
    Retry,
    RetryWebhook,
}

/// Answers with the ids of the task and the context to look at next.
pub(super) async fn act(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, Fault> {
    let (request, upload) = open(request)?;
    let (call, bytes) = Call::admit(&server, &request, None, upload, true).await?;
    let parse = |bytes: &[u8]| Ok::<Order, Fault>(from_json(body::text(bytes)?)?);
    let order = body::sized(bytes.len(), move || parse(&bytes)).await?;
    call.identity.check_owner(Some(&order.owner))?;
    let unserved = || Error::invalid("agent", "is no longer served here");
    // An internal agent's tasks can be answered and canceled here, but not begun.
    let mut services = server.engine.all_services().iter().filter(|it| {
        !it.spec().internal || order.message.as_ref().is_none_or(|sent| !sent.task_id.is_empty())
    });
    let service = services.find(|it| it.spec().has_name(&order.agent)).ok_or_else(unserved)?;
    let caller = Caller { tab: call.tab.clone(), ..call.identity.acting_for(order.owner) };
    let (task, context) = match order.action {
        Action::Send => {
            let _hold = server.quotas.hold_stream(&call.identity.owner)?;
            let mut send =
                SendMessageRequest { message: order.message, ..SendMessageRequest::default() };
            send.configuration.return_immediately = true;
            match service.send(&caller, send).await? {
                SendMessageResponse::Task(task) => (task.id, task.context_id),
                SendMessageResponse::Message(reply) => (String::new(), reply.context_id),
            }
        }
        Action::Authorize => {
            let task = service.authorize(&caller, &order.task, order.credential).await?;
            (task.id, task.context_id)
        }
        Action::Cancel => {
            let task = service.cancel(&caller, &order.task).await?;
            (task.id, task.context_id)
        }
        Action::Retry => {
            let task = service.retry(&caller, &order.task).await?;
            (task.id, task.context_id)
        }
        Action::RetryWebhook => {
            let webhook = PushConfigIdRequest {
                task_id: order.task,
                id: order.webhook,
                ..PushConfigIdRequest::default()
            };
            service.retry_webhook(&caller, &webhook).await?;
            (webhook.task_id, String::new())
        }
    };
    if call.identity.owner != caller.owner {
        tracing::info!(
            task,
            agent = order.agent,
            operator = call.identity.owner,
            owner = caller.owner,
            "an operator acted for an owner: {:?}",
            order.action
        );
    }
    Ok(json(&json!({"task": task, "context": context})))
}

pub(super) async fn retry(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, Fault> {
    let (request, upload) = open(request)?;
    let (call, bytes) = Call::admit(&server, &request, None, upload, true).await?;
    let filter = RetryRequest::parse(body::text(&bytes)?)?;
    Ok(json(&filter.carry_out(&server, &call.identity).await?))
}

pub(super) fn open(request: Request) -> Result<(Parts, Upload), Fault> {
    let (request, body) = request.into_parts();
    // First, so that a refusal reads the body away and leaves the connection usable.
    let upload = Upload::new(body, &request.headers);
    refuse_other_sites(&request)?;
    Ok((request, upload))
}
