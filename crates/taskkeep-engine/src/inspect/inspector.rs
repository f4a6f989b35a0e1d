//! Counts, lists and timelines.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use taskkeep_core::{
    Error, ErrorKind, Timestamp,
    blob::Form,
    lifecycle::{Event, MAX_OUTPUT_BYTES, Record, Scope},
    model::{Content, Message, Part, TaskState},
};
use taskkeep_store::{
    Admin, Backlog, Exchange, Found, LogQuery, LogReader, Search, Spent, StoreError, Tally,
    find_tasks, read_content, read_entries, read_transcript, sum_usage,
};

use super::views::{EntryView, ListedTask, TaskView, Timeline, Update, Viewer};
use crate::node::{Node, retry_id};

const EXCERPT_CHARS: usize = 240;
/// A timeline comes in stretches of about this size.
const TIMELINE_BYTES: usize = 2 << 20;
/// About what an update takes, beside its content.
const UPDATE_BYTES: usize = 128;
const MAX_EXCHANGES: usize = 200;

/// Reads tasks as people look at them.
pub struct Inspector(pub(super) Arc<Node>);

impl Inspector {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self(node)
    }

    /// How many tasks the viewer sees, by agent and state.
    pub async fn counts(&self, viewer: Viewer<'_>) -> Result<Vec<Tally>, Error> {
        self.reported(match viewer.owner() {
            None => self.admin()?.totals().await,
            owner => self.admin()?.tallies(owner).await,
        })
    }

    /// The state of all webhooks.
    pub async fn backlog(&self) -> Result<Backlog, Error> {
        self.reported(self.admin()?.backlog().await)
    }

    /// Whether the store takes a write. A full disk and a standby can both be read.
    pub async fn takes_writes(&self) -> bool {
        self.0
            .store
            .setting("last probe", self.0.now().to_string().into_bytes(), true)
            .await
            .is_ok()
    }

    /// The matching tasks that the viewer sees, the latest status first.
    pub async fn list(&self, viewer: Viewer<'_>, search: Search) -> Result<Vec<ListedTask>, Error> {
        let found = self.reported(self.admin()?.search(viewer.narrow(search)).await)?;
        Ok(self.listed(viewer, found).await)
    }

    /// The matching tasks that have that id, or all those words, the newest first. If there may be
    /// more, it also gives the `before` that finds them.
    pub async fn find(
        &self,
        viewer: Viewer<'_>,
        words: &str,
        search: Search,
        before: Option<i64>,
    ) -> Result<(Vec<ListedTask>, Option<i64>), Error> {
        let search = viewer.narrow(search);
        let mut by_id = self.reported(self.admin()?.records(vec![words.trim().into()]).await)?;
        by_id.retain(|task| search.covers(&task.scope) && search.states.contains(&task.state));
        let found = match by_id.is_empty() {
            true => self.reported(find_tasks(&*self.0.store, words, &search, before).await)?,
            false => Found { records: by_id, next: None },
        };
        Ok((self.listed(viewer, found.records).await, found.next))
    }

    /// The usage of the matching tasks that began on the day of `since` or later.
    pub async fn usage(
        &self,
        viewer: Viewer<'_>,
        search: Search,
        since: Option<Timestamp>,
    ) -> Result<Vec<Spent>, Error> {
        self.reported(sum_usage(&*self.0.store, &viewer.narrow(search), since).await)
    }

    /// The newest tasks that have a webhook whose last call failed.
    pub async fn with_failing_webhooks(
        &self,
        viewer: Viewer<'_>,
        limit: u32,
    ) -> Result<Vec<TaskView>, Error> {
        let found =
            self.reported(self.admin()?.with_failing_webhooks(viewer.owner(), limit).await)?;
        Ok(found.iter().map(|record| TaskView::of(record, viewer)).collect())
    }

    async fn listed(&self, viewer: Viewer<'_>, found: Vec<Record>) -> Vec<ListedTask> {
        let listed = stream::iter(found).map(|record| async move {
            ListedTask {
                request: self.excerpt(&record, 1).await.unwrap_or_default(),
                status: match record.seq {
                    1 => String::new(),
                    last => self.excerpt(&record, last).await.unwrap_or_default(),
                },
                task: TaskView::of(&record, viewer),
            }
        });
        listed.buffered(4).collect().await
    }

    /// One task, without its content.
    pub async fn task(&self, viewer: Viewer<'_>, id: &str) -> Result<TaskView, Error> {
        Ok(TaskView::of(&self.record(viewer, id).await?, viewer))
    }

    pub(super) async fn record(&self, viewer: Viewer<'_>, id: &str) -> Result<Record, Error> {
        let no_events = LogQuery { upto: Some(0), ..LogQuery::after(0) };
        Ok(self.open(viewer, id, no_events).await?.record)
    }

    /// What happened to a task after its first `events` events and `entries` private entries.
    pub async fn timeline(
        &self,
        viewer: Viewer<'_>,
        id: &str,
        events: u64,
        entries: u64,
    ) -> Result<Timeline, Error> {
        let mut log = self.open(viewer, id, LogQuery::after(events)).await?;
        let (mut updates, mut bytes) = (Vec::new(), 0);
        while bytes < TIMELINE_BYTES
            && let Some(page) = self.reported(log.next_page().await)?
        {
            bytes += page.iter().map(|(_, event)| UPDATE_BYTES + event.weight()).sum::<usize>();
            updates.extend(page.into_iter().map(Update::of));
        }
        self.with_entries(viewer, &log.record, updates, entries).await
    }

    /// All that happened to a task, but for what was said and written.
    pub async fn outline(&self, viewer: Viewer<'_>, id: &str) -> Result<Timeline, Error> {
        let mut log =
            self.open(viewer, id, LogQuery { artifacts: false, ..LogQuery::after(0) }).await?;
        let (mut updates, mut state) = (Vec::new(), None);
        while let Some(page) = self.reported(log.next_page().await)? {
            for (seq, event) in page {
                if std::mem::replace(&mut state, event.state()) != state {
                    updates.push(Update::of((seq, event)).without_message());
                }
            }
        }
        self.with_entries(viewer, &log.record, updates, 0).await
    }

    async fn with_entries(
        &self,
        viewer: Viewer<'_>,
        record: &Record,
        updates: Vec<Update>,
        seen: u64,
    ) -> Result<Timeline, Error> {
        let entries = self.reported(read_entries(self.0.reads(), record, seen).await)?;
        let entries = entries.into_iter().map(|entry| EntryView::of(entry, viewer.is_operator()));
        let retry = match record.state {
            TaskState::Failed => {
                self.reported(self.0.reads().record(&retry_id(&record.id)).await)?
            }
            _ => None,
        };
        let (task, retried_as) =
            (TaskView::of(record, viewer), retry.map(|retry| retry.id.clone()));
        Ok(Timeline { task, retried_as, updates, entries: entries.collect() })
    }

    /// The latest plain exchanges of a context, oldest first.
    pub async fn exchanges(&self, scope: &Scope, context: &str) -> Result<Vec<Exchange>, Error> {
        let latest =
            read_transcript(&*self.0.store, scope, context, Some(MAX_EXCHANGES), MAX_OUTPUT_BYTES);
        Ok(self.reported(latest.await)?.exchanges)
    }

    async fn open(
        &self,
        viewer: Viewer<'_>,
        id: &str,
        query: LogQuery,
    ) -> Result<LogReader<'_>, Error> {
        let log = LogReader::open(self.0.reads(), id, LogQuery { owner: viewer.owner(), ..query });
        self.reported(log.await)?.ok_or_else(Error::task_not_found)
    }

    /// The start of the message in event `seq`. A damaged task is still listed, with none.
    pub(super) async fn excerpt(&self, record: &Record, seq: u64) -> Option<String> {
        let query = LogQuery { upto: Some(seq), artifacts: false, ..LogQuery::after(seq - 1) };
        let mut log = LogReader::open(self.0.reads(), &record.id, query).await.ok()??;
        match log.next_page().await.ok()??.pop()?.1 {
            Event::Resumed { .. } => None,
            event => Some(self.summary(event.message()?).await),
        }
    }

    /// The message's text, or if it has none its other parts. A file is never read, only named.
    pub(super) async fn summary(&self, message: &Message) -> String {
        let is_text = |part: &Part| {
            part.blob().map_or(part.as_text().is_some(), |blob| blob.form == Form::Text)
        };
        let (has_text, mut said) = (message.parts.iter().any(is_text), Vec::new());
        for part in message.parts.iter().filter(|part| !has_text || is_text(part)) {
            if said.len() >= EXCERPT_CHARS {
                break;
            }
            let start;
            let text = match (part.blob(), &part.content) {
                (Some(blob), _) if blob.form != Form::File => {
                    start = read_content(self.0.reads(), blob.blobs[0]).await.unwrap_or_default();
                    str::from_utf8(&start).unwrap_or_default()
                }
                (Some(_), _) | (None, Content::Raw(_)) => &part.filename,
                (None, Content::Text(text) | Content::Url(text)) => text,
                (None, Content::Data(data)) => data.text(),
            };
            said.extend(text.chars().chain([' ']).take(EXCERPT_CHARS - said.len()));
        }
        said.into_iter().collect()
    }

    pub(super) fn admin(&self) -> Result<&dyn Admin, Error> {
        let missing =
            || Error::new(ErrorKind::UnsupportedOperation, "This server's store cannot be listed.");
        self.0.store.admin().ok_or_else(missing)
    }

    pub(super) fn reported<T>(&self, result: Result<T, StoreError>) -> Result<T, Error> {
        result.map_err(|error| self.0.report(error))
    }
}
