//! The operations that only read.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::{StreamExt, stream};
use taskkeep_core::{
    Count, Error, ErrorKind, Timestamp,
    lifecycle::Record,
    model::{Fold, GetTaskRequest, ListTasksRequest, ListTasksResponse, Task, TaskState},
    to_json,
};
use taskkeep_store::{Cursor, Filter, Listing, LogQuery, read_posted};

use super::{Caller, Service, required};
use crate::read::{Events, Watch, load, shaped};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 100;
/// A page of tasks is cut short once it is this large.
const MAX_PAGE_BYTES: usize = 32 << 20;

impl Service {
    /// `GetTask`.
    pub async fn get(&self, caller: &Caller, request: &GetTaskRequest) -> Result<Task, Error> {
        let loaded = self.load(caller, required("id", &request.id)?, None).await?;
        self.shown(loaded.fold, loaded.record.inbox_logged(), request.history_length).await
    }

    /// The task, whose history ends with the messages of its inbox, after the first `logged`, that
    /// it lacks. Only the task's turn writes its log, and does so for a message when the agent gets it.
    pub(super) async fn shown(
        &self,
        fold: Fold,
        logged: u64,
        history_length: Option<Count>,
    ) -> Result<Task, Error> {
        let (node, mut task, mut unread) = (self.node(), fold.into_task(), Vec::new());
        if self.spec().policy.steering
            && task.status.state != TaskState::Completed
            && history_length != Some(Count(0))
        {
            for position in logged.. {
                let read = Box::pin(read_posted(node.reads(), &task.id, position)).await;
                let Some(message) = read.map_err(|error| node.report(error))? else { break };
                unread.extend(Some(message).filter(|it| !task.history.contains(it)));
            }
        }
        task.history.append(&mut unread);
        task.trim_history(history_length);
        Ok(task)
    }

    /// What the state machine knows of one of the caller's tasks.
    pub async fn record(&self, caller: &Caller, id: &str) -> Result<Record, Error> {
        let record =
            self.node().reads().record(id).await.map_err(|error| self.node().report(error))?;
        record
            .filter(|record| self.spec().keeps_for(&caller.owner, &record.scope))
            .ok_or_else(Error::task_not_found)
    }

    /// `SubscribeToTask`. With `last_event_id` it starts with the task as of that event.
    pub async fn subscribe(
        &self,
        caller: &Caller,
        id: &str,
        last_event_id: Option<u64>,
    ) -> Result<Events, Error> {
        let feed = self.node().hub.follow(required("id", id)?);
        let from = last_event_id.map(|seq| seq.max(1));
        let loaded = self.load(caller, id, from).await?;
        let (seq, state, task) = (loaded.record.seq, loaded.record.state, loaded.fold.into_task());
        if last_event_id.is_some_and(|last| last > seq) {
            return Err(Error::invalid("Last-Event-ID", format!("the task's last event is {seq}")));
        }
        if last_event_id.is_none() && task.status.state.is_terminal() {
            let problem = format!(
                "The task is {state}, so there is nothing to subscribe to. Read it with GetTask."
            );
            return Err(Error::new(ErrorKind::UnsupportedOperation, problem));
        }
        let mut watch = Watch::new(self.node().clone(), &caller.owner, feed, loaded.upto, seq);
        watch.finished = task.status.state.is_terminal();
        Ok(shaped(watch, task, caller.text_form, caller.tab.clone()))
    }

    /// `ListTasks`.
    pub async fn list(
        &self,
        caller: &Caller,
        request: &ListTasksRequest,
    ) -> Result<ListTasksResponse, Error> {
        let node = self.node();
        let page_size = request.page_size.map_or(DEFAULT_PAGE_SIZE, |size| size.0);
        if !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(Error::invalid("pageSize", format!("must be from 1 to {MAX_PAGE_SIZE}")));
        }
        let filter = Filter {
            scope: self.scope(caller),
            context: Some(request.context_id.clone()).filter(|id| !id.is_empty()),
            state: Some(request.status).filter(|state| *state != TaskState::Unspecified),
            since: request.status_timestamp_after,
            cursor: read_token(&request.page_token)?,
            limit: Some(page_size + 1),
        };
        let listing = self.list_all_names(filter).await.map_err(|error| node.report(error))?;
        node.read_for(&caller.tab, || self.page(request, &listing, page_size)).await
    }

    async fn page(
        &self,
        request: &ListTasksRequest,
        listing: &Listing,
        page_size: u32,
    ) -> Result<ListTasksResponse, Error> {
        let node = self.node();
        // Each is read as of the listing, so that it matches the filter and its place.
        let load = |position: usize| {
            let record = &listing.records[position];
            let (upto, artifacts) = (Some(record.seq), request.include_artifacts);
            load(node, &record.id, LogQuery { upto, artifacts, ..LogQuery::whole() })
        };
        let at_once = if request.include_artifacts { 4 } else { 32 };
        let mut loads = stream::iter(0..listing.records.len().min(page_size as usize))
            .map(load)
            .buffered(at_once);
        let (mut tasks, mut taken, mut weight) = (Vec::new(), 0, 0);
        while weight < MAX_PAGE_BYTES
            && let Some(loaded) = loads.next().await
        {
            taken += 1;
            let loaded = match loaded.map_err(|error| node.report(error)) {
                // It has been logged, and must not hide the tasks around it.
                Err(damage) if damage.kind == ErrorKind::Internal => None,
                loaded => loaded?,
            };
            if let Some(loaded) = loaded {
                let mut task = loaded.fold.into_task();
                task.trim_history(request.history_length);
                weight += task.weight();
                tasks.push(task);
            }
        }
        Ok(ListTasksResponse {
            // The official Java client refuses a page whose size is not its count.
            page_size: Count(tasks.len() as u32),
            tasks,
            next_page_token: match taken < listing.records.len() {
                true => write_token(&listing.records[taken - 1]),
                false => String::new(),
            },
            total_size: Count(listing.total.min(i32::MAX as u64) as u32),
        })
    }
}

fn write_token(last: &Record) -> String {
    URL_SAFE_NO_PAD.encode(to_json(&(last.updated.micros(), &last.id)))
}

fn read_token(token: &str) -> Result<Option<Cursor>, Error> {
    if token.is_empty() {
        return Ok(None);
    }
    let json = URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
    let (updated, id) = serde_json::from_slice(&json)
        .map_err(|_| Error::invalid("pageToken", "is not a nextPageToken from this server"))?;
    Ok(Some(Cursor { updated: Timestamp::from_micros(updated), id }))
}
