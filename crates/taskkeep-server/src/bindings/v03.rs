//! The methods of A2A 0.3, as operations. [`taskkeep_core::v03`] translates what they carry.

use taskkeep_core::{
    Error, ErrorKind, from_json,
    model::{SendMessageResponse, Task},
    to_json,
    v03::{METHODS, Old, SendParams, SetParams, WebhookIds, write_card},
};

use crate::{
    operation::{Operation, Reply, ReplyOrEvents},
    wire::{body::write, fault::Fault},
};

/// How much of the 1.0 operation's reply a 0.3 method returns.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Whole,
    /// 0.3 may ask for a webhook with no id. That runs as a listing, and returns the first entry.
    FirstWebhook,
}

impl Shape {
    pub(crate) fn narrow(self, outcome: ReplyOrEvents) -> Result<ReplyOrEvents, Fault> {
        match (self, outcome) {
            (Self::FirstWebhook, ReplyOrEvents::Reply(Reply::Webhooks(page))) => {
                let first = page.configs.into_iter().next();
                let first = first.map(|config| ReplyOrEvents::Reply(Reply::Webhook(config)));
                first.ok_or_else(|| {
                    Fault::engine(ErrorKind::TaskNotFound, "The task has no webhook.")
                })
            }
            (_, outcome) => Ok(outcome),
        }
    }
}

/// A 0.3 receiver expects the whole Task in each call.
pub(crate) fn webhook_body(task: &Task) -> String {
    to_json(&Old(task))
}

/// The operation with this 0.3 name, if there is one.
pub(crate) fn parse(method: &str, params: &str) -> Option<Result<(Operation, Shape), Error>> {
    let send = || from_json::<SendParams>(params).map(Into::into);
    let ids = || from_json::<WebhookIds>(params);
    let list = |ids: WebhookIds| Operation::ListWebhooks(ids.into_list());
    let operation = match method.strip_prefix("tasks/pushNotificationConfig/") {
        Some("set") => from_json(params).map(|set: SetParams| Operation::CreateWebhook(set.into())),
        Some("get") => match ids() {
            Ok(ids) if !ids.names_one() => return Some(Ok((list(ids), Shape::FirstWebhook))),
            ids => ids.and_then(WebhookIds::into_request).map(Operation::GetWebhook),
        },
        Some("list") => ids().map(list),
        Some("delete") => ids().and_then(WebhookIds::into_request).map(Operation::DeleteWebhook),
        _ => match METHODS.iter().find(|(_, old)| *old == method)?.0 {
            "SendMessage" => send().map(Operation::Send),
            "SendStreamingMessage" => send().map(Operation::Stream),
            current => Operation::parse(current, params)?,
        },
    };
    Some(operation.map(|operation| (operation, Shape::Whole)))
}

pub(crate) fn write_reply(out: &mut Vec<u8>, reply: &Reply) {
    match reply {
        Reply::Task(task) | Reply::Sent(SendMessageResponse::Task(task)) => write(out, &Old(task)),
        Reply::Sent(SendMessageResponse::Message(message)) => write(out, &Old(message)),
        Reply::Webhook(config) => write(out, &Old(config)),
        Reply::Webhooks(page) => write(out, &Old(&page.configs)),
        Reply::Card(card) => write(out, &write_card(card)),
        // An empty reply is `null`. 0.3 has no method that lists tasks or gives a receipt.
        Reply::Empty {} | Reply::Tasks(_) | Reply::Plain(_) => write(out, &()),
    }
}
