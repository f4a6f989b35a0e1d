//! The default store: one SQLite file, one writer, and an fsync for each group of writes.

mod archive;
mod backfill;
mod counts;
mod dedup;
mod exchanges;
mod list;
mod log;
mod open;
mod pieces;
mod queue;
mod readers;
mod search;
mod tasks;
mod webhooks;
mod writer;

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use rusqlite::params;
use taskkeep_core::{Timestamp, lifecycle::Scope};
use tokio::sync::broadcast;

pub use self::archive::{copy_sqlite, rewrite_sqlite};
pub(crate) use self::{archive::SqliteArchive, open::open_existing, pieces::whole};
use self::{
    backfill::Backfill,
    pieces::{Staged, Stager, Underway},
    readers::Readers,
    tasks::{Draft, Stored},
    writer::Writer,
};
use crate::{
    Archive, Change, Claimed, Conversation, Decide, Exchange, Fence, Filter, Handled, Held, Lane,
    Listing, LogQuery, Notes, Outcome, Reading, RequestKey, Result, Snapshot, Store, StoreError,
    Wake, Webhook,
    offload::{LARGE, sized},
    row::encode_exchange,
};

/// A store in one file, for one server.
pub struct SqliteStore {
    // Dropped first: the writer then closes last, and folds the WAL into the file.
    readers: Readers,
    archive: SqliteArchive,
    writer: Writer,
    stager: Stager,
    wakes: broadcast::Sender<Wake>,
}

impl SqliteStore {
    /// Opens the file, or makes it. Refuses one that another server has open.
    pub fn open(path: &Path) -> Result<Self> {
        let (path, lock) = open::lock(path)?;
        let wakes = broadcast::Sender::new(16);
        let (db, underway) = (open::connect_writer(&path)?, Underway::default());
        Ok(Self {
            stager: Stager::new(&db, underway.clone())?,
            writer: Writer::start(db, lock, Backfill::start(&path)?, underway, wakes.clone())?,
            readers: Readers::start(&path)?,
            archive: SqliteArchive::attach(&path)?,
            wakes,
        })
    }

    async fn stage<'a>(&self, values: impl Iterator<Item = &'a [u8]>) -> Result<Staged> {
        self.stager.stage(&self.writer, values).await
    }

    /// Decides a large command and stages it, which would take too long in the writer.
    async fn draft(&self, id: String, decide: Decide) -> Result<Option<Draft>> {
        let Some(Stored { record, fence, .. }) =
            self.readers.run(move |db| tasks::find(db, &id)).await?
        else {
            return Ok(None);
        };
        let Ok(Some(change)) = sized(decide.bytes, move || decide.on(record)).await else {
            return Ok(None);
        };
        Ok(Some(Draft { staged: self.stage(change.values()).await?, fence, change }))
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            None | Some(rusqlite::ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            Some(_) => Self::Unavailable(error.to_string()),
        }
    }
}

fn stopped() -> StoreError {
    StoreError::Unavailable("its thread has stopped".into())
}

#[async_trait]
impl Store for SqliteStore {
    fn lease(&self) -> Option<Duration> {
        None
    }

    fn archive(&self) -> Option<&dyn Archive> {
        Some(&self.archive)
    }

    fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.wakes.subscribe()
    }

    async fn setting(&self, name: &str, value: Vec<u8>, replace: bool) -> Result<Vec<u8>> {
        let name = name.to_owned();
        let upsert = "INSERT INTO settings VALUES (?1, ?2)
                      ON CONFLICT DO UPDATE SET value = iif(?3, ?2, value) RETURNING value";
        self.writer
            .run(move |batch| {
                Ok(batch.db.query_row(upsert, params![name, value, replace], |row| row.get(0))?)
            })
            .await
    }

    async fn create(
        &self,
        change: Change,
        key: Option<RequestKey>,
        max_queued: u64,
    ) -> Result<Outcome> {
        let (staged, change) = (self.stage(change.values()).await?, Box::new(change));
        self.writer.run(move |batch| tasks::create(batch, change, &staged, key, max_queued)).await
    }

    async fn amend(&self, id: &str, key: Option<RequestKey>, decide: Decide) -> Result<Outcome> {
        let id = id.to_owned();
        let draft = match decide.bytes {
            ..LARGE => None,
            _ => self.draft(id.clone(), decide.clone()).await?,
        };
        self.writer.run(move |batch| tasks::amend(batch, &id, key, &decide, draft)).await
    }

    async fn advance(&self, fence: Fence, change: Arc<Change>) -> Result<bool> {
        let staged = self.stage(change.values()).await?;
        self.writer.run(move |batch| tasks::advance(batch, fence, &change, &staged)).await
    }

    async fn claim(
        &self,
        agent: &str,
        lane: Lane,
        now: Timestamp,
        limit: u32,
    ) -> Result<Claimed<Held>> {
        let agent = agent.to_owned();
        self.writer.run(move |batch| queue::claim(batch, agent, lane, now, limit)).await
    }

    async fn renew(&self, mut held: Vec<(String, i64)>) -> Result<Vec<String>> {
        let current = self.probe(held.iter().map(|(id, _)| id.clone()).collect()).await?;
        held.retain(|held| !current.iter().any(|(id, _, epoch)| (id, epoch) == (&held.0, &held.1)));
        Ok(held.into_iter().map(|(id, _)| id).collect())
    }

    async fn probe(&self, ids: Vec<String>) -> Result<Vec<(String, u64, i64)>> {
        self.readers.run(move |db| log::probe(db, &ids)).await
    }

    async fn read(&self, id: &str, query: LogQuery) -> Result<Option<Reading>> {
        let id = id.to_owned();
        self.readers.run(move |db| log::read(db, &id, &query)).await
    }

    async fn save_snapshot(&self, id: &str, chunks: bool, snapshot: Snapshot) -> Result<()> {
        let id = id.to_owned();
        let staged = self.stage([&snapshot.body[..]].into_iter()).await?;
        self.writer
            .run(move |batch| log::save_snapshot(&batch.db, &id, chunks, &snapshot, &staged))
            .await
    }

    async fn notes(&self, id: &str) -> Result<Notes> {
        let id = id.to_owned();
        self.readers.run(move |db| log::notes(db, &id)).await
    }

    async fn list(&self, filter: Filter) -> Result<Listing> {
        self.readers.run(move |db| list::list(db, filter)).await
    }

    async fn handled(&self, key: RequestKey) -> Result<Option<Handled>> {
        // Only the writer knows the keys that are not yet in the index.
        match self.writer.run(move |batch| batch.dedup.target(&batch.db, key)).await? {
            Some(target) => self.readers.run(move |db| dedup::resolve(db, target)).await,
            None => Ok(None),
        }
    }

    async fn add_exchange(
        &self,
        exchange: Exchange,
        key: Option<RequestKey>,
    ) -> Result<Option<Handled>> {
        let (exchange, messages) = encode_exchange(exchange).await;
        let staged = self.stage([&messages[..]].into_iter()).await?;
        self.writer
            .run(move |batch| exchanges::add(batch, &exchange, &messages, &staged, key))
            .await
    }

    async fn exchanges(
        &self,
        scope: &Scope,
        context: &str,
        limit: u32,
        max_bytes: usize,
    ) -> Result<Conversation> {
        let (scope, context) = (scope.clone(), context.to_owned());
        self.readers
            .run(move |db| exchanges::of_context(db, &scope, &context, limit, max_bytes))
            .await
    }

    async fn put_webhook(&self, webhook: Webhook) -> Result<()> {
        self.writer.run(move |batch| webhooks::put(batch, &webhook)).await
    }

    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>> {
        let task_id = task_id.to_owned();
        self.readers.run(move |db| webhooks::of_task(db, &task_id)).await
    }

    async fn delete_webhook(&self, task_id: &str, id: &str) -> Result<()> {
        let (task_id, id) = (task_id.to_owned(), id.to_owned());
        self.writer.run(move |batch| webhooks::delete(&batch.db, &task_id, &id)).await
    }

    async fn claim_webhooks(
        &self,
        now: Timestamp,
        limit: u32,
        _: Duration,
    ) -> Result<Claimed<Webhook>> {
        self.writer.run(move |batch| webhooks::claim(&batch.db, now, limit)).await
    }

    async fn settle_webhook(&self, webhook: Webhook, lease: Option<Duration>) -> Result<bool> {
        self.writer.run(move |batch| webhooks::settle(batch, &webhook, lease.is_some())).await
    }
}
