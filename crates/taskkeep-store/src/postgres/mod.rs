//! The store for several nodes: PostgreSQL 14 or later, directly or through a transaction pooler.

mod address;
mod archive;
mod database;
mod exchanges;
mod hints;
mod import;
mod reads;
mod schema;
mod steps;
mod tasks;
mod tls;
mod webhooks;
mod writer;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use taskkeep_core::{Timestamp, lifecycle::Scope, model::TaskState};
use tokio::sync::broadcast;

pub(crate) use self::archive::PostgresArchive;
pub use self::import::{Migrated, migrate};
use self::{
    address::Address,
    database::{Database, Param, signed, timeout_for},
    hints::Hints,
    steps::{Step, Verdict},
    writer::Writer,
};
use crate::{
    Archive, Change, Claimed, Conversation, Decide, Exchange, Fence, Filter, Handled, Held, Lane,
    Listing, LogQuery, Notes, Outcome, Reading, RequestKey, Result, Snapshot, Store, StoreError,
    Wake, Webhook,
};

/// With two to commit, one to listen and the archive's two, a node opens 16 connections at most.
const REQUEST_CONNECTIONS: usize = 8;
const UPKEEP_CONNECTIONS: usize = 3;
/// A larger one might not come back within a read's time limit. The log comes a little at a time.
const MAX_SNAPSHOT_BYTES: usize = 16 << 20;

/// One node's handle on a store that any number of nodes share.
pub struct PostgresStore {
    shared: Arc<Shared>,
    writer: Writer,
    archive: PostgresArchive,
}

struct Shared {
    requests: Database,
    /// For leases and hints, so that a flood of requests cannot cost a node its turns.
    upkeep: Database,
    hints: Arc<Hints>,
    lease: Duration,
    /// The owner who was last given a slot, for each agent.
    last_served: Mutex<HashMap<String, String>>,
}

impl PostgresStore {
    /// Connects, and makes or updates the schema `taskkeep`. Other nodes take over this one's
    /// work once it has been silent for `lease`.
    pub async fn open(url: &str, lease: Duration) -> Result<Self> {
        let address = Address::parse(url)?;
        let requests = Database::new(&address, REQUEST_CONNECTIONS)?;
        schema::prepare(&requests, &address).await?;
        let upkeep = Database::new(&address, UPKEEP_CONNECTIONS)?;
        let commits = Database::new(&address, writer::COMMITTERS)?;
        let archive = PostgresArchive::new(&address)?;
        let hints = Arc::new(Hints::start(address, upkeep.clone()));
        Ok(Self {
            writer: Writer::start(commits, hints.clone(), lease),
            archive,
            shared: Arc::new(Shared {
                requests,
                upkeep,
                hints,
                lease,
                last_served: Mutex::default(),
            }),
        })
    }

    /// Runs a write in a task of its own, so that it goes ahead if its caller is dropped.
    async fn detached<T, F>(&self, write: impl FnOnce(Arc<Shared>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
        T: Send + 'static,
    {
        let task = tokio::spawn(write(self.shared.clone()));
        task.await.map_err(|_| stopped())?
    }
}

fn stopped() -> StoreError {
    StoreError::Unavailable("its writer has stopped".into())
}

#[async_trait]
impl Store for PostgresStore {
    fn lease(&self) -> Option<Duration> {
        Some(self.shared.lease)
    }

    fn archive(&self) -> Option<&dyn Archive> {
        Some(&self.archive)
    }

    fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.shared.hints.subscribe()
    }

    async fn setting(&self, name: &str, value: Vec<u8>, replace: bool) -> Result<Vec<u8>> {
        let name = name.to_owned();
        let upsert = "INSERT INTO taskkeep.settings VALUES ($1, $2) ON CONFLICT (name)
                      DO UPDATE SET value = CASE WHEN $3 THEN $2 ELSE settings.value END RETURNING value";
        self.detached(|shared| async move {
            let params: [&dyn Param; _] = [&name, &value, &replace];
            Ok(shared.requests.query(upsert, &params).await?[0].try_get(0)?)
        })
        .await
    }

    async fn create(
        &self,
        change: Change,
        key: Option<RequestKey>,
        max_queued: u64,
    ) -> Result<Outcome> {
        let step = Step {
            queue_limit: (change.record.state == TaskState::Submitted).then_some(max_queued),
            change: change.into(),
            from: None,
            to: Fence::default(),
            request: key,
        };
        match self.writer.write(step).await? {
            (Verdict::Written, change) => Ok(tasks::stored(change, Fence::default())),
            (Verdict::QueueFull, _) => Ok(Outcome::queue_full(max_queued)),
            _ => self.shared.original(key).await.map(Outcome::Duplicate),
        }
    }

    async fn amend(&self, id: &str, key: Option<RequestKey>, decide: Decide) -> Result<Outcome> {
        let id = id.to_owned();
        self.detached(|shared| async move { shared.amend(&id, key, decide).await }).await
    }

    async fn advance(&self, fence: Fence, change: Arc<Change>) -> Result<bool> {
        let step = Step {
            change,
            from: Some(fence),
            to: fence.advanced(),
            request: None,
            queue_limit: None,
        };
        let (verdict, _) = self.writer.write(step).await?;
        Ok(matches!(verdict, Verdict::Written | Verdict::Repeated))
    }

    async fn claim(
        &self,
        agent: &str,
        lane: Lane,
        now: Timestamp,
        limit: u32,
    ) -> Result<Claimed<Held>> {
        let agent = agent.to_owned();
        self.detached(|shared| async move { shared.claim(agent, lane, now, limit).await }).await
    }

    async fn renew(&self, held: Vec<(String, i64)>) -> Result<Vec<String>> {
        self.detached(|shared| async move { shared.renew(&held).await }).await
    }

    async fn probe(&self, ids: Vec<String>) -> Result<Vec<(String, u64, i64)>> {
        reads::probe(&self.shared.upkeep, &ids).await
    }

    async fn read(&self, id: &str, query: LogQuery) -> Result<Option<Reading>> {
        reads::read(&self.shared.requests, id, query).await
    }

    async fn save_snapshot(&self, id: &str, chunks: bool, snapshot: Snapshot) -> Result<()> {
        if snapshot.body.len() > MAX_SNAPSHOT_BYTES {
            return Ok(());
        }
        let id = id.as_bytes().to_vec();
        let upsert = "INSERT INTO taskkeep.snapshots SELECT key, $2, $3, $4 FROM taskkeep.tasks WHERE id = $1
                      ON CONFLICT (task, chunks) DO UPDATE SET seq = $2, body = $4 WHERE snapshots.seq < $2";
        self.detached(|shared| async move {
            let params: [&dyn Param; _] = [&id, &signed(snapshot.seq), &chunks, &snapshot.body];
            let limit = timeout_for(snapshot.body.len());
            let saved = shared.requests.query_within(limit, upsert, &params).await;
            saved.map(drop)
        })
        .await
    }

    async fn notes(&self, id: &str) -> Result<Notes> {
        reads::notes(&self.shared.requests, id).await
    }

    async fn list(&self, filter: Filter) -> Result<Listing> {
        reads::list(&self.shared.requests, &filter).await
    }

    async fn handled(&self, key: RequestKey) -> Result<Option<Handled>> {
        self.shared.handled(key).await
    }

    async fn add_exchange(
        &self,
        exchange: Exchange,
        key: Option<RequestKey>,
    ) -> Result<Option<Handled>> {
        self.detached(|shared| async move { shared.add_exchange(exchange, key).await }).await
    }

    async fn exchanges(
        &self,
        scope: &Scope,
        context: &str,
        limit: u32,
        max_bytes: usize,
    ) -> Result<Conversation> {
        self.shared.exchanges(scope, context, limit, max_bytes).await
    }

    async fn put_webhook(&self, webhook: Webhook) -> Result<()> {
        self.detached(|shared| async move { shared.put_webhook(&webhook).await }).await
    }

    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>> {
        self.shared.webhooks(task_id).await
    }

    async fn delete_webhook(&self, task_id: &str, id: &str) -> Result<()> {
        let (task_id, id) = (task_id.to_owned(), id.to_owned());
        self.detached(|shared| async move { shared.delete_webhook(&task_id, &id).await }).await
    }

    async fn claim_webhooks(
        &self,
        now: Timestamp,
        limit: u32,
        lease: Duration,
    ) -> Result<Claimed<Webhook>> {
        self.detached(|shared| async move { shared.claim_webhooks(now, limit, lease).await }).await
    }

    async fn settle_webhook(&self, webhook: Webhook, lease: Option<Duration>) -> Result<bool> {
        self.detached(|shared| async move { shared.settle_webhook(&webhook, lease).await }).await
    }
}
