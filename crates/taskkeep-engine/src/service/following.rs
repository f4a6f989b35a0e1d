//! A task that a request follows to its ending or its next pause.

use std::sync::Arc;

use taskkeep_core::{
    Count, Error, Timestamp,
    model::{Fold, Message, Part, Task, TaskStatus},
};
use taskkeep_store::{COPIES, Folded};

use super::{Caller, Service, required};
use crate::{
    node::{Feed, SMALL, Tab},
    read::{Events, TextForm, Watch, shaped},
};

/// What a message has led to.
#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub enum Begun {
    /// A plain reply.
    Reply(Message),
    /// A task, whose first change is stored.
    Task(Following),
}

/// A task as far as it has been followed.
pub struct Following {
    service: Arc<Service>,
    tab: Tab,
    text_form: TextForm,
    /// A large task is not held during a wait, but read after it.
    fold: Option<Fold>,
    bytes: usize,
    pub(super) watch: Watch,
    /// How many messages of its inbox, at least, are in the history.
    logged: u64,
    created: Timestamp,
    status: TaskStatus,
    /// Whether it had settled, with written text, before it was followed.
    had_written: bool,
}

impl Service {
    /// Follows one of the caller's tasks from how it is now.
    pub async fn follow(self: &Arc<Self>, caller: &Caller, id: &str) -> Result<Following, Error> {
        Following::of_stored(self, caller, required("id", id)?, None).await
    }
}

impl Following {
    /// A task that has just been made. Its feed was there before its first commit.
    pub(super) async fn of_new(
        service: &Arc<Service>,
        caller: &Caller,
        feed: Feed,
    ) -> Result<Self, Error> {
        let (mut fold, mut watch) =
            (Fold::default(), Watch::new(service.node().clone(), &caller.owner, feed, 0, 0));
        fold.apply(watch.next().await?.ok_or_else(Error::task_not_found)?);
        caller.tab.swap(std::mem::take(&mut watch.share));
        let created = fold.task().status.timestamp.unwrap_or_default();
        Ok(Self::new(service, caller, fold, watch, 0, created))
    }

    /// A task as of event `upto`, or with `None` as it is now.
    pub(super) async fn of_stored(
        service: &Arc<Service>,
        caller: &Caller,
        id: &str,
        upto: Option<u64>,
    ) -> Result<Self, Error> {
        let feed = service.node().hub.follow(id);
        let Folded { record, fold, upto, .. } = *Box::pin(service.load(caller, id, upto)).await?;
        let watch = Watch::new(service.node().clone(), &caller.owner, feed, upto, record.seq);
        // Each event since may have been that of a message.
        let logged = record.inbox_logged().saturating_sub(record.seq - upto);
        Ok(Self::new(service, caller, fold, watch, logged, record.created))
    }

    fn new(
        service: &Arc<Service>,
        caller: &Caller,
        fold: Fold,
        watch: Watch,
        logged: u64,
        created: Timestamp,
    ) -> Self {
        let (task, tab, text_form) = (fold.task(), caller.tab.clone(), caller.text_form);
        let (service, bytes, status) = (service.clone(), task.weight(), brief(task.status.clone()));
        let had_written = status.state.is_settled() && !fold.written.is_empty();
        let fold = Some(fold);
        Self { service, tab, text_form, fold, bytes, watch, logged, created, status, had_written }
    }

    /// The task's id.
    pub fn id(&self) -> &str {
        self.watch.task_id()
    }

    /// When the task was made.
    pub fn created(&self) -> Timestamp {
        self.created
    }

    /// The latest status that has been seen, without its message if that is large.
    pub fn status(&self) -> &TaskStatus {
        &self.status
    }

    /// Waits for the next status, unless the task has ended or paused. Nothing is lost if the
    /// future is dropped.
    pub async fn advance(&mut self) -> Result<(), Error> {
        if self.status.state.is_settled() {
            return Ok(());
        }
        drop(self.tab.take());
        loop {
            self.fold.take_if(|_| COPIES * self.bytes > SMALL);
            let event = self.watch.next().await?.ok_or_else(Error::task_not_found)?;
            let status = event.status();
            if let Some(fold) = &mut self.fold {
                self.bytes += size_of::<Part>() + event.weight();
                fold.apply(event);
            }
            if let Some(status) = status {
                self.status = brief(status);
                self.fold.take_if(|_| COPIES * self.bytes > SMALL);
                return Ok(());
            }
        }
    }

    /// The task as of the latest event that has been seen.
    pub async fn into_task(mut self, history_length: Option<Count>) -> Result<Task, Error> {
        let fold = self.take_fold().await?;
        let mut task = self.service.shown(fold, self.logged, history_length).await?;
        self.text_form.shape_reply(&mut task, self.had_written || self.watch.has_seen_written_text);
        Ok(task)
    }

    /// That task, and then every later event.
    pub(super) async fn into_events(
        mut self,
        history_length: Option<Count>,
    ) -> Result<Events, Error> {
        let mut task = self.take_fold().await?.into_task();
        task.trim_history(history_length);
        Ok(shaped(self.watch, task, self.text_form, self.tab))
    }

    async fn take_fold(&mut self) -> Result<Fold, Error> {
        if let Some(fold) = self.fold.take() {
            return Ok(fold);
        }
        let fold = Box::pin(self.watch.read_task()).await?;
        self.tab.swap(std::mem::take(&mut self.watch.share));
        Ok(fold)
    }
}

/// A wait holds this outside the memory budget.
fn brief(status: TaskStatus) -> TaskStatus {
    TaskStatus { message: status.message.filter(|it| COPIES * it.weight() <= SMALL), ..status }
}
