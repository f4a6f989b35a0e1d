//! The default store: one SQLite file, one writer, and an fsync for each group of writes.

mod admin;
mod batch;
mod blobs;
mod breakdown;
mod checkpointer;
mod counts;
mod dedup;
mod exchanges;
mod index;
mod journal;
mod list;
mod open;
mod queue;
mod readers;
mod reads;
mod rows;
mod search;
mod tables;
mod tasks;
mod ties;
mod upgrade;
mod webhooks;
mod writer;

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use rusqlite::params;
use taskkeep_core::{Timestamp, blob::BLOB_BYTES, to_json};
use tokio::sync::{Semaphore, broadcast};

pub(crate) use self::admin::SqliteAdmin;
pub use self::admin::{copy_sqlite, rewrite_sqlite};
#[cfg(feature = "postgres")]
pub(crate) use self::open::open_existing;
use self::{breakdown::Breakdown, checkpointer::Checkpointer, readers::Readers, writer::Writer};
use crate::{Change, ExchangeRow, Result, Snapshot, format::Holder, interface::*};

/// A store in one file, for one server.
pub struct SqliteStore {
    // Dropped first: the writer then closes last, and folds the WAL into the file.
    readers: Arc<Readers>,
    admin: SqliteAdmin,
    writer: Arc<Writer>,
    /// The bytes of blobs that may go into one commit, however many uploads there are.
    room_for_blobs: Semaphore,
    wakes: broadcast::Sender<Wake>,
    breakdown: Breakdown,
}

impl SqliteStore {
    /// Opens the file, or makes it, and brings its format up to date. Refuses one that another
    /// server has open.
    pub fn open(path: &Path) -> Result<Self> {
        let (path, lock) = open::lock(path)?;
        let (db, wakes) = (open::connect_writer(&path)?, broadcast::Sender::new(16));
        let breakdown = Breakdown::default();
        let checkpointer = Checkpointer::start(&path, breakdown.clone())?;
        let writer = Writer::start(db, lock, checkpointer, breakdown.clone(), wakes.clone())?;
        let writer = Arc::new(writer);
        // With more readers than cores, each would have fewer reads to share a transaction.
        let count = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
        let readers = Arc::new(Readers::start(&path, count, Some(writer.clone()))?);
        let admin = SqliteAdmin::with_readers(&path, readers.clone())?;
        Ok(Self {
            readers,
            admin,
            writer,
            room_for_blobs: Semaphore::new(BLOB_BYTES),
            wakes,
            breakdown,
        })
    }

    /// Ends every lease, as opening the file anew would. No engine may be using the store.
    pub async fn end_leases(&self) -> Result<()> {
        let release = |batch: &mut batch::Batch| {
            batch.running.clear();
            Ok(queue::release_all(&batch.db)?)
        };
        self.writer.run(release).await
    }
}

#[async_trait]
impl Store for SqliteStore {
    fn reads(&self) -> &dyn Reads {
        &*self.readers
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(&self.admin)
    }

    fn index(&self) -> Option<&dyn Index> {
        Some(self)
    }

    async fn breaks(&self) -> crate::StoreError {
        self.breakdown.wait().await
    }

    async fn setting(&self, name: &str, value: Vec<u8>, replace: bool) -> Result<Vec<u8>> {
        let name = name.to_owned();
        let upsert = "INSERT INTO settings VALUES (?1, ?2)
                      ON CONFLICT DO UPDATE SET value = iif(?3, ?2, value) RETURNING value";
        self.writer
            .run_as_is(move |batch| {
                Ok(batch.db.query_row(upsert, params![name, value, replace], |row| row.get(0))?)
            })
            .await
    }
}

#[async_trait]
impl Tasks for SqliteStore {
    async fn create(&self, task: NewTask) -> Result<Written> {
        self.writer.run_as_is(move |batch| tasks::create(batch, task)).await
    }

    async fn amend(&self, amendment: Amendment) -> Result<Written> {
        self.writer.run_as_is(move |batch| tasks::amend(batch, amendment)).await
    }

    async fn advance(&self, fence: Fence, change: Arc<Change>) -> Result<Advanced> {
        let may_wait = change.may_wait();
        self.writer.run_paced(may_wait, move |batch| tasks::advance(batch, fence, &change)).await
    }

    fn hurry(&self) {
        self.writer.hurry();
    }

    async fn save_snapshot(&self, id: &str, snapshot: Snapshot) -> Result<()> {
        let id = id.to_owned();
        self.writer.run_as_is(move |batch| tasks::save_snapshot(batch, &id, &snapshot)).await
    }

    async fn handled(&self, key: RequestKey) -> Result<Option<Handled>> {
        // Only the writer knows the keys that are not yet in the index.
        self.writer.run_as_is(move |batch| batch.handled(Some(key))).await
    }

    async fn list(&self, filter: Filter) -> Result<Listing> {
        self.readers.run(move |db| list::list(db, filter)).await
    }
}

#[async_trait]
impl Queues for SqliteStore {
    fn lease(&self) -> Option<Duration> {
        None
    }

    fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.wakes.subscribe()
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed<Held>> {
        self.writer.run_as_is(move |batch| queue::claim(batch, claim)).await
    }

    async fn renew(&self, leases: Vec<Lease>) -> Result<Vec<String>> {
        let heads = self.heads(leases.iter().map(|lease| lease.id.clone()).collect()).await?;
        let is_over = |lease: &Lease| {
            !heads.iter().any(|head| (&head.id, head.epoch) == (&lease.id, lease.epoch))
        };
        Ok(leases.into_iter().filter(is_over).map(|lease| lease.id).collect())
    }

    async fn heads(&self, ids: Vec<String>) -> Result<Vec<Head>> {
        self.readers.run(move |db| queue::heads(db, ids)).await
    }
}

#[async_trait]
impl Blobs for SqliteStore {
    async fn put_blobs(&self, upload: UploadId, now: Timestamp, rows: Vec<BlobRow>) -> Result<()> {
        let bytes = rows.iter().map(|row| row.bytes.len()).sum::<usize>().min(BLOB_BYTES);
        let _room = self.room_for_blobs.acquire_many(bytes as u32).await;
        self.writer.run_as_is(move |batch| blobs::put(&batch.db, upload, now, &rows)).await
    }

    async fn end_upload(&self, upload: UploadId) -> Result<()> {
        self.writer
            .run_as_is(move |batch| blobs::release(&batch.db, Holder::Upload, upload.0, ""))
            .await
    }

    async fn sweep_uploads(&self, before: Timestamp) -> Result<()> {
        self.writer.run_as_is(move |batch| blobs::sweep_uploads(&batch.db, Some(before))).await
    }
}

#[async_trait]
impl Mail for SqliteStore {
    async fn undelivered(&self, after: i64, limit: u32) -> Result<Vec<Undelivered>> {
        let select = "SELECT outbox.key, id, owner, recipient, letter FROM outbox CROSS JOIN tasks ON tasks.key = sender
                      WHERE outbox.key > ?1 ORDER BY outbox.key LIMIT ?2";
        self.readers
            .run_as_is(move |db| {
                db.prepare_cached(select)?
                    .query_and_then(params![after, limit], |row| Undelivered::decode(row))?
                    .collect()
            })
            .await
    }

    async fn delete_letters(&self, keys: Vec<i64>) -> Result<()> {
        let delete = "DELETE FROM outbox WHERE key IN (SELECT value FROM json_each(?1))";
        self.writer
            .run_as_is(move |batch| {
                Ok(batch.db.prepare_cached(delete)?.execute([to_json(&keys)]).map(drop)?)
            })
            .await
    }
}

#[async_trait]
impl Exchanges for SqliteStore {
    async fn add_exchange(
        &self,
        row: ExchangeRow,
        request: Option<RequestKey>,
    ) -> Result<Option<Handled>> {
        self.writer.run_as_is(move |batch| exchanges::add(batch, &row, request)).await
    }

    async fn exchanges(&self, query: ExchangeQuery) -> Result<Vec<Keyed<ExchangeRow>>> {
        self.readers.run_as_is(move |db| exchanges::of_context(db, &query)).await
    }
}

#[async_trait]
impl Webhooks for SqliteStore {
    async fn put_webhook(&self, webhook: Webhook) -> Result<()> {
        self.writer.run_as_is(move |batch| webhooks::put(batch, &webhook)).await
    }

    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>> {
        let task_id = task_id.to_owned();
        self.readers.run_as_is(move |db| webhooks::of_task(db, &task_id)).await
    }

    async fn delete_webhook(&self, task_id: &str, id: &str) -> Result<()> {
        let (task_id, id) = (task_id.to_owned(), id.to_owned());
        self.writer.run_as_is(move |batch| webhooks::delete(&batch.db, &task_id, &id)).await
    }

    async fn claim_webhooks(
        &self,
        now: Timestamp,
        limit: u32,
        _: Duration,
    ) -> Result<Claimed<Webhook>> {
        self.writer.run_as_is(move |batch| webhooks::claim(&batch.db, now, limit)).await
    }

    async fn settle_webhook(&self, webhook: Webhook, lease: Option<Duration>) -> Result<bool> {
        self.writer.run_as_is(move |batch| webhooks::settle(batch, &webhook, lease.is_some())).await
    }
}
