//! The operations that write: what a client gets back from each.

use std::sync::Arc;

use futures_util::{StreamExt, TryFutureExt, stream};
use taskkeep_core::{
    Error, Secret,
    lifecycle::Command,
    model::{Fold, Message, Part, SendMessageRequest, SendMessageResponse, StreamResponse, Task},
};
use taskkeep_store::{COPIES, Handled, read_exchange};

use super::{Caller, Service, required};
use crate::{
    node::{SMALL, derived_key, retry_id, shutting_down},
    read::{Events, Watch, shaped},
    run::{self, Admitted, Intake, Order},
};

const MAX_CREDENTIAL_BYTES: usize = 64 << 10;

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
enum Opened {
    Reply(Message),
    /// With how many messages of its inbox, at least, are in the history.
    Task(Fold, Watch, u64),
}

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
        let (mut fold, mut watch, logged) = match self.open(caller, request, false).await? {
            Opened::Reply(message) => return Ok(SendMessageResponse::Message(message)),
            Opened::Task(fold, watch, logged) => (fold, watch, logged),
        };
        watch.finished |= fold.task().status.state.is_settled();
        let mut has_written = watch.finished && !fold.written.is_empty();
        if blocking && !watch.finished {
            fold = Self::follow(caller, fold, &mut watch).await?;
            has_written = watch.has_seen_written_text;
        }
        let mut task = self.shown(fold, logged, history_length).await?;
        caller.text_form.shape_reply(&mut task, has_written);
        Ok(SendMessageResponse::Task(task))
    }

    /// The task when `watch` ends. A large one is not held meanwhile, but read then.
    async fn follow(caller: &Caller, mut fold: Fold, watch: &mut Watch) -> Result<Fold, Error> {
        let mut bytes = fold.task().weight();
        drop(caller.tab.take());
        while COPIES * bytes <= SMALL {
            let Some(event) = watch.next().await? else { return Ok(fold) };
            bytes += size_of::<Part>() + event.weight();
            fold.apply(event);
        }
        drop(fold);
        while watch.next().await?.is_some() {}
        let fold = Box::pin(watch.read_task()).await?;
        caller.tab.swap(std::mem::take(&mut watch.share));
        Ok(fold)
    }

    /// `SendStreamingMessage`.
    pub async fn stream(
        self: &Arc<Self>,
        caller: &Caller,
        request: SendMessageRequest,
    ) -> Result<Events, Error> {
        let history_length = request.configuration.history_length;
        Ok(match self.open(caller, request, true).await? {
            Opened::Reply(message) => {
                stream::iter([Ok((None, StreamResponse::Message(message)))]).boxed()
            }
            Opened::Task(fold, watch, _) => {
                let mut task = fold.into_task();
                task.trim_history(history_length);
                shaped(watch, task, caller.text_form, caller.tab.clone())
            }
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
    ) -> Result<Opened, Error> {
        let node = self.node();
        let webhook = request.configuration.task_push_notification_config.clone();
        let (id, seq, first_time) = match self.admit(caller, request).await? {
            Admitted::Created(feed) => {
                let (mut fold, mut watch) =
                    (Fold::default(), Watch::new(node.clone(), &caller.owner, feed, 0, 0));
                fold.apply(watch.next().await?.ok_or_else(Error::task_not_found)?);
                caller.tab.swap(std::mem::take(&mut watch.share));
                return Ok(Opened::Task(fold, watch, 0));
            }
            Admitted::Replied(message) => return Ok(Opened::Reply(*message)),
            Admitted::Known(Handled::Exchange(row)) => {
                let read = || {
                    read_exchange(node.reads(), (*row).clone()).map_err(|error| node.report(error))
                };
                return Ok(Opened::Reply(Box::pin(node.read_for(&caller.tab, read)).await?.reply));
            }
            Admitted::Unchanged => return Err(Error::task_not_found()),
            Admitted::Known(Handled::Task { id, seq }) => (id, seq, false),
            Admitted::Amended { id, seq } => (id, seq, true),
        };
        if let Some(config) = webhook.filter(|_| !first_time) {
            self.put_webhook(caller, &id, config, seq, true).await?;
        }
        let feed = node.hub.follow(&id);
        let upto = (first_time || replay).then_some(seq);
        let loaded = Box::pin(self.load(caller, &id, upto)).await?;
        let mut watch =
            Watch::new(node.clone(), &caller.owner, feed, loaded.upto, loaded.record.seq);
        watch.ends_at_any_pause = first_time;
        watch.finished = first_time && loaded.fold.task().status.state.is_paused();
        // Each event since may have been that of a message.
        let logged = loaded.record.inbox_logged().saturating_sub(loaded.record.seq - loaded.upto);
        Ok(Opened::Task(loaded.fold, watch, logged))
    }
}
