//! Folds tasks and contexts from the store.

use serde::{Deserialize, Serialize};
use taskkeep_core::{
    Error, ErrorKind, Timestamp,
    lifecycle::{Event, MAX_OUTPUT_BYTES, Record, Scope},
    model::{Fold, Message, Task},
    to_json,
};
use taskkeep_store::{Filter, LogQuery, Snapshot, StoreError};

use crate::{node::Node, offload::sized};

/// A snapshot is saved when a read replays this much more than the task is worth.
const WASTED_BYTES: usize = 64 << 10;
/// About what an event costs to store or skip, beside its content.
const EVENT_BYTES: usize = 100;

/// Everything that has been said and done in a context.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Context {
    /// Plain exchanges and the tasks' histories, oldest first, without the turn's own message.
    pub messages: Vec<Message>,
    /// The tasks, oldest first.
    pub tasks: Vec<Task>,
}

impl Context {
    pub(crate) fn weight(&self) -> usize {
        self.messages.iter().map(Message::weight).chain(self.tasks.iter().map(Task::weight)).sum()
    }
}

pub(crate) struct Loaded {
    /// The task as it is now, which may be later than `fold`.
    pub(crate) record: Record,
    pub(crate) fold: Fold,
    /// The last event in `fold`.
    pub(crate) upto: u64,
    /// When each message of the history was said.
    said: Vec<Timestamp>,
}

/// The body of a snapshot. Its JSON form is a storage format.
#[derive(Default, Serialize, Deserialize)]
struct Folded {
    task: Task,
    said: Vec<Timestamp>,
}

impl Node {
    /// The task as of event `upto`, or as it is now if it has fewer events.
    pub(crate) async fn load(
        &self,
        id: &str,
        upto: u64,
        artifacts: bool,
    ) -> Result<Option<Loaded>, StoreError> {
        self.fold(id, LogQuery { after: None, upto, chunks: artifacts, owner: None }).await
    }

    /// The task with its artifacts, if it is `owner`'s.
    pub(crate) async fn load_owned(
        &self,
        owner: &str,
        id: &str,
        upto: u64,
    ) -> Result<Option<Loaded>, StoreError> {
        self.fold(id, LogQuery { after: None, upto, chunks: true, owner: Some(owner.into()) }).await
    }

    async fn fold(&self, id: &str, mut query: LogQuery) -> Result<Option<Loaded>, StoreError> {
        let artifacts = query.chunks;
        let Some(mut reading) = self.store.read(id, query.clone()).await? else {
            return Ok(None);
        };
        query.upto = query.upto.min(reading.record.seq);
        let (from, Folded { task, mut said }): (u64, Folded) = match reading.snapshot.take() {
            Some(Snapshot { seq, body }) => {
                (seq, sized(body.len(), move || serde_json::from_slice(&body)).await?)
            }
            None => Default::default(),
        };
        let (mut fold, mut replayed) = (Fold::new(task), 0);
        loop {
            for page in std::mem::take(&mut reading.pages) {
                replayed += page.body.len();
                query.after = Some(page.last);
                let events = page.into_events().await?;
                for (_, event) in events.filter(|(seq, _)| (from + 1..=query.upto).contains(seq)) {
                    if artifacts || !matches!(event, Event::Chunk(_)) {
                        fold.apply(event);
                        let task = fold.task();
                        said.resize(task.history.len(), task.status.timestamp.unwrap_or_default());
                    }
                }
            }
            if !reading.more {
                break;
            }
            match self.store.read(id, query.clone()).await? {
                Some(next) => reading = next,
                None => return Ok(None),
            }
        }
        // Saving only when it halves the next read keeps all snapshots' cost below the log's.
        let cost = replayed.max((query.upto - from) as usize * EVENT_BYTES);
        if cost > WASTED_BYTES && cost > WASTED_BYTES + 2 * worth(fold.task()) {
            let folded = Folded { task: fold.task().clone(), said: said.clone() };
            let (store, id, seq) = (self.store.clone(), id.to_owned(), query.upto);
            self.spawn(async move {
                let body = sized(worth(&folded.task), move || to_json(&folded).into_bytes()).await;
                let _ = store.save_snapshot(&id, artifacts, Snapshot { seq, body }).await;
            });
        }
        Ok(Some(Loaded { record: reading.record, fold, upto: query.upto, said }))
    }

    /// The task, if it is in `scope`.
    pub(crate) async fn load_in(
        &self,
        scope: &Scope,
        id: &str,
        upto: u64,
    ) -> Result<Loaded, Error> {
        let loaded =
            self.load_owned(&scope.owner, id, upto).await.map_err(|error| self.report(error))?;
        loaded.filter(|loaded| loaded.record.scope == *scope).ok_or_else(Error::task_not_found)
    }

    /// The task's record alone.
    pub(crate) async fn record(&self, id: &str) -> Result<Option<Record>, StoreError> {
        let nothing = LogQuery { upto: 0, ..LogQuery::after(0) };
        Ok(self.store.read(id, nothing).await?.map(|reading| reading.record))
    }

    pub(crate) async fn context(
        &self,
        scope: &Scope,
        id: &str,
        own: &Message,
    ) -> Result<Context, Error> {
        let filter = Filter { context: Some(id.to_owned()), ..Filter::all(scope.clone()) };
        let mut records = self.persist(|| self.store.list(filter.clone())).await?.records;
        records.sort_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        let plain =
            self.persist(|| self.store.exchanges(scope, id, u32::MAX, MAX_OUTPUT_BYTES)).await?;
        if plain.is_cut {
            return Err(context_too_large());
        }
        let mut messages: Vec<(Timestamp, Message)> = (plain.exchanges.into_iter())
            .flat_map(|exchange| [(exchange.at, exchange.request), (exchange.at, exchange.reply)])
            .collect();
        let mut weight: usize = messages.iter().map(|(_, message)| message.weight()).sum();
        let mut tasks = Vec::new();
        for record in records {
            let Some(loaded) = self.persist(|| self.load(&record.id, record.seq, true)).await?
            else {
                continue;
            };
            let task = loaded.fold.into_task();
            weight += task.weight();
            if weight > MAX_OUTPUT_BYTES {
                return Err(context_too_large());
            }
            let mut history: Vec<_> = loaded.said.into_iter().zip(task.history.clone()).collect();
            if let Some(at) = history.iter().rposition(|(_, message)| message == own) {
                history.remove(at);
            }
            messages.append(&mut history);
            tasks.push(task);
        }
        messages.sort_by_key(|(at, _)| *at);
        let messages = messages.into_iter().map(|(_, message)| message).collect();
        Ok(Context { messages, tasks })
    }
}

fn context_too_large() -> Error {
    let limit = MAX_OUTPUT_BYTES >> 20;
    let problem =
        format!("The context is over the limit of {limit} MiB for one read. Read its tasks by id.");
    Error::new(ErrorKind::ResourceExhausted, problem)
}

/// About what it would cost to replay a log that held nothing but this task's content.
fn worth(task: &Task) -> usize {
    let parts: usize = task.artifacts.iter().map(|artifact| artifact.parts.len()).sum();
    task.weight() + (parts + 4 * task.history.len()) * EVENT_BYTES
}
