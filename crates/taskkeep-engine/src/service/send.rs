//! The operations that write: what a client gets back from each.

use std::sync::Arc;

use futures_util::{StreamExt, TryFutureExt, stream};
use taskkeep_core::{
    Error, Secret,
    lifecycle::Command,
    model::{SendMessageRequest, SendMessageResponse, StreamResponse, Task},
};
use taskkeep_store::{Handled, read_exchange};

use super::{Begun, Caller, Following, Service, required};
use crate::{
    node::{derived_key, retry_id, shutting_down},
    read::Events,
    run::{self, Admitted, Intake, Order},
};

const MAX_CREDENTIAL_BYTES: usize = 64 << 10;

impl Service {
    /// `SendMessage`.
    pub async fn send(
        self: &Arc<Self>,
        caller: &Caller,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, Error> {
        let configuration = &request.configuration;
        let (history_length, blocking) =
            (configuration.history_length, !configuration.return_immediately);
        let mut following = match self.begin(caller, request).await? {
            Begun::Reply(message) => return Ok(SendMessageResponse::Message(message)),
            Begun::Task(following) => following,
        };
        while blocking && !following.status().state.is_settled() {
            following.advance().await?;
        }
        Ok(SendMessageResponse::Task(following.into_task(history_length).await?))
    }

    /// The start of `SendMessage`, for a caller that does its own waiting.
    pub fn begin(
        self: &Arc<Self>,
        caller: &Caller,
        request: SendMessageRequest,
    ) -> impl Future<Output = Result<Begun, Error>> {
        self.open(caller, request, false)
    }

    /// `SendStreamingMessage`.
    pub async fn stream(
        self: &Arc<Self>,
        caller: &Caller,
        request: SendMessageRequest,
    ) -> Result<Events, Error> {
        let history_length = request.configuration.history_length;
        Ok(match self.open(caller, request, true).await? {
            Begun::Reply(message) => {
                stream::iter([Ok((None, StreamResponse::Message(message)))]).boxed()
            }
            Begun::Task(following) => following.into_events(history_length).await?,
        })
    }

    /// `CancelTask`.
    pub async fn cancel(self: &Arc<Self>, caller: &Caller, id: &str) -> Result<Task, Error> {
        self.command(caller, id, Command::Cancel).await
    }

    /// Resumes a task in `auth-required`, and hands `credential` to its next turn.
    pub async fn authorize(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        credential: Secret,
    ) -> Result<Task, Error> {
        if !(1..=MAX_CREDENTIAL_BYTES).contains(&credential.0.len()) {
            return Err(Error::invalid(
                "credential",
                format!("must have 1 to {MAX_CREDENTIAL_BYTES} bytes"),
            ));
        }
        let sealed = self.node().keys.seal(id, credential.0.as_bytes());
        self.command(caller, id, Command::Authorize(sealed)).await
    }

    /// Runs a failed task again, and returns the new one. Asked twice for one task, it makes one.
    pub async fn retry(&self, caller: &Caller, id: &str) -> Result<Task, Error> {
        self.as_it_is(caller, &self.begin_retry(caller, id).await?).await
    }

    /// Like [`Self::retry`], and returns only the new task's id.
    pub async fn begin_retry(&self, caller: &Caller, id: &str) -> Result<String, Error> {
        let (node, failed) = (self.node(), self.record(caller, required("id", id)?).await?);
        failed.check_retry()?;
        if node.closing.is_cancelled() {
            return Err(shutting_down());
        }
        let (host, operator) = (self.host.clone(), caller.operator.clone());
        let retry = |intake| run::retry(host, failed, operator, intake);
        Intake::carry(node, Some(derived_key(&["retry", id])), None, retry).await?;
        Ok(retry_id(id))
    }

    async fn command(&self, caller: &Caller, id: &str, command: Command) -> Result<Task, Error> {
        let (scope, task_id) = (self.scope(caller), required("id", id)?.to_owned());
        let command = command.by(caller.operator.as_deref());
        self.order(Order { scope, task_id, command }).await?;
        self.as_it_is(caller, id).await
    }

    async fn as_it_is(&self, caller: &Caller, id: &str) -> Result<Task, Error> {
        let loaded = self.load(caller, id, None).await?;
        self.shown(loaded.fold, loaded.record.inbox_logged(), None).await
    }

    /// Admits the message, and starts to follow its task. If it is a duplicate, `replay` follows
    /// from where the first request did, rather than from now.
    async fn open(
        self: &Arc<Self>,
        caller: &Caller,
        request: SendMessageRequest,
        replay: bool,
    ) -> Result<Begun, Error> {
        let node = self.node();
        let webhook = request.configuration.task_push_notification_config.clone();
        let (id, seq, first_time) = match self.admit(caller, request).await? {
            Admitted::Created(feed) => {
                return Ok(Begun::Task(Following::of_new(self, caller, feed).await?));
            }
            Admitted::Replied(message) => return Ok(Begun::Reply(*message)),
            Admitted::Known(Handled::Exchange(row)) => {
                let read = || {
                    read_exchange(node.reads(), (*row).clone()).map_err(|error| node.report(error))
                };
                return Ok(Begun::Reply(Box::pin(node.read_for(&caller.tab, read)).await?.reply));
            }
            Admitted::Unchanged => return Err(Error::task_not_found()),
            Admitted::Known(Handled::Task { id, seq }) => (id, seq, false),
            Admitted::Amended { id, seq } => (id, seq, true),
        };
        if let Some(config) = webhook.filter(|_| !first_time) {
            self.put_webhook(caller, &id, config, seq, true).await?;
        }
        let upto = (first_time || replay).then_some(seq);
        let mut following = Following::of_stored(self, caller, &id, upto).await?;
        following.watch.ends_at_any_pause = first_time;
        following.watch.finished = first_time && following.status().state.is_paused();
        Ok(Begun::Task(following))
    }
}
