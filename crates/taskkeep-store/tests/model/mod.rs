//! The store's contract, kept in memory. The store suite holds it to what the real databases do,
//! and the engine's simulation runs on it. It has no triggers, so the engine gets no help.
#![allow(dead_code, reason = "the suite and the simulation each use a part")]

mod database;
mod hooks;
mod row;
mod ties;

use std::{collections::BTreeMap, hash::Hash, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use taskkeep_core::{Timestamp, blob::BlobId};
use taskkeep_store::*;
use tokio::sync::broadcast;

#[allow(unused_imports, reason = "as above")]
pub(crate) use self::{
    database::{Database, Sabotage},
    row::Row,
};

/// The way from a node to the database.
pub(crate) trait Connection: Send + Sync + 'static {
    fn database(&self) -> &Mutex<Database>;

    fn wakes(&self) -> broadcast::Receiver<Wake>;

    /// Sends `operation` at once, so that it goes ahead if the future is dropped. `what` tells it
    /// from others, and is the same in every run of a test.
    fn call<T: Send + 'static>(
        &self,
        what: impl Hash,
        operation: impl FnOnce(&mut Database) -> T + Send + 'static,
    ) -> Reply<T>;
}

pub(crate) type Reply<T> = futures_util::future::BoxFuture<'static, Result<T>>;

/// A [`Database`], as a store.
pub(crate) struct Model<C>(pub(crate) Arc<C>);

impl<C: Connection> Model<C> {
    fn on_task<T: Send + 'static>(
        &self,
        what: impl Hash,
        id: &str,
        operation: impl FnOnce(&mut Database, &str) -> T + Send + 'static,
    ) -> Reply<T> {
        let (name, id) =
            (self.0.database().lock().row(id).map(|row| row.name.clone()), id.to_owned());
        self.0.call((what, name), move |db| operation(db, &id))
    }
}

#[async_trait]
impl<C: Connection> Store for Model<C> {
    fn reads(&self) -> &dyn Reads {
        self
    }

    fn admin(&self) -> Option<&dyn Admin> {
        None
    }

    /// A node that is starting does not retry, so this never fails.
    async fn setting(&self, name: &str, value: Vec<u8>, replace: bool) -> Result<Vec<u8>> {
        let settings = &mut self.0.database().lock().settings;
        if replace {
            settings.remove(name);
        }
        Ok(settings.entry(name.into()).or_insert(value).clone())
    }
}

#[async_trait]
impl<C: Connection> Tasks for Model<C> {
    async fn create(&self, task: NewTask) -> Result<Written> {
        self.0.call(("create", Row::name_of(&task.change)), |db| db.create(task)).await?
    }

    async fn amend(&self, amendment: Amendment) -> Result<Written> {
        let (what, id) = (("amend", amendment.request.is_some()), amendment.id.clone());
        self.on_task(what, &id, |db, _| db.amend(amendment)).await
    }

    async fn advance(&self, fence: Fence, change: Arc<Change>) -> Result<Advanced> {
        let id = change.record.id.clone();
        let written =
            self.on_task(("advance", fence.epoch), &id, move |db, _| db.advance(fence, &change));
        if self.0.database().lock().sabotage == Some(Sabotage::AnswerBeforeCommit) {
            return Ok(Advanced::Stored);
        }
        written.await
    }

    fn hurry(&self) {
        self.0.database().lock().hurries += 1;
    }

    async fn save_snapshot(&self, id: &str, snapshot: Snapshot) -> Result<()> {
        self.on_task("snapshot", id, |db, id| db.save_snapshot(id, snapshot)).await
    }

    async fn handled(&self, key: RequestKey) -> Result<Option<Handled>> {
        self.0.call(("handled", key), move |db| db.handled(Some(key))).await
    }

    async fn list(&self, filter: Filter) -> Result<Listing> {
        self.0.call("list", move |db| db.list(&filter)).await
    }
}

#[async_trait]
impl<C: Connection> Queues for Model<C> {
    fn lease(&self) -> Option<Duration> {
        self.0.database().lock().lease
    }

    fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.0.wakes()
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed<Held>> {
        self.0.call(("claim", claim.agent.clone(), claim.lane), move |db| db.claim(&claim)).await
    }

    async fn renew(&self, leases: Vec<Lease>) -> Result<Vec<String>> {
        self.0.call("renew", |db| db.renew(leases)).await
    }

    async fn heads(&self, ids: Vec<String>) -> Result<Vec<Head>> {
        self.0
            .call("heads", move |db| ids.iter().filter_map(|id| Some(db.row(id)?.head())).collect())
            .await
    }
}

#[async_trait]
impl<C: Connection> Reads for Model<C> {
    async fn log(&self, id: &str, query: LogQuery) -> Result<Option<Reading>> {
        self.on_task(("log", query.start, query.upto), id, move |db, id| {
            let budget = db.bytes_in_a_read;
            db.row(id)?.read(&query, budget)
        })
        .await
    }

    async fn entries(&self, id: &str, after: u64, limit: u32) -> Result<Vec<EntryPage>> {
        self.on_task(("entries", after), id, move |db, id| {
            let pages = db.row(id).into_iter().flat_map(|row| &row.entries);
            pages.filter(|page| page.last > after).take(limit as usize).cloned().collect()
        })
        .await
    }

    async fn variables(&self, id: &str) -> Result<BTreeMap<String, Value>> {
        self.on_task("variables", id, |db, id| {
            let forgets = db.sabotage == Some(Sabotage::ForgetSteps);
            let mut variables = db.row(id).map(|row| row.variables.clone()).unwrap_or_default();
            variables.retain(|name, _| !(forgets && name.starts_with("turn/step/")));
            variables
        })
        .await
    }

    async fn inbox(&self, id: &str, position: u64) -> Result<Option<Value>> {
        self.on_task(("inbox", position), id, move |db, id| {
            db.row(id)?.inbox.get(position as usize).cloned()
        })
        .await
    }

    async fn blob(&self, id: BlobId) -> Result<Option<Value>> {
        self.0.call(("blob", id), move |db| db.blobs.get(&id).cloned().map(Value::from)).await
    }
}

#[async_trait]
impl<C: Connection> Blobs for Model<C> {
    async fn put_blobs(&self, upload: UploadId, now: Timestamp, blobs: Vec<BlobRow>) -> Result<()> {
        self.0
            .call("put blobs", move |db| {
                for BlobRow { id, bytes } in blobs {
                    db.uploads.push((upload, now, id));
                    db.blobs.insert(id, bytes);
                }
            })
            .await
    }

    async fn end_upload(&self, upload: UploadId) -> Result<()> {
        self.0.call("end upload", move |db| db.end_uploads(|id, _| id == upload)).await
    }

    async fn sweep_uploads(&self, before: Timestamp) -> Result<()> {
        self.0.call("sweep uploads", move |db| db.end_uploads(|_, put| put < before)).await
    }
}

#[async_trait]
impl<C: Connection> Mail for Model<C> {
    async fn undelivered(&self, after: i64, limit: u32) -> Result<Vec<Undelivered>> {
        self.0
            .call(("undelivered", after), move |db| {
                db.outbox
                    .iter()
                    .filter(|letter| letter.key > after)
                    .take(limit as usize)
                    .cloned()
                    .collect()
            })
            .await
    }

    async fn delete_letters(&self, keys: Vec<i64>) -> Result<()> {
        let what = ("delete letters", keys.clone());
        self.0.call(what, move |db| db.outbox.retain(|letter| !keys.contains(&letter.key))).await
    }
}

#[async_trait]
impl<C: Connection> Exchanges for Model<C> {
    async fn add_exchange(
        &self,
        row: ExchangeRow,
        request: Option<RequestKey>,
    ) -> Result<Option<Handled>> {
        self.0.call(("exchange", request), move |db| db.add_exchange(row, request)).await
    }

    async fn exchanges(&self, query: ExchangeQuery) -> Result<Vec<Keyed<ExchangeRow>>> {
        self.0
            .call("exchanges", move |db| {
                let all = db.exchanges.iter().cloned().enumerate().rev();
                all.map(|(index, row)| Keyed { key: index as i64 + 1, row })
                    .filter(|Keyed { row, .. }| {
                        row.scope == query.scope && row.context == query.context
                    })
                    .filter(|Keyed { key, .. }| query.before.is_none_or(|before| *key < before))
                    .take(query.limit as usize)
                    .collect()
            })
            .await
    }
}

#[async_trait]
impl<C: Connection> Webhooks for Model<C> {
    async fn put_webhook(&self, webhook: Webhook) -> Result<()> {
        self.0.call("put webhook", |db| db.put_webhook(webhook)).await
    }

    async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>> {
        self.on_task("webhooks", task_id, |db, id| db.hooks.of(id)).await
    }

    async fn delete_webhook(&self, task_id: &str, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.on_task("delete webhook", task_id, move |db, task| db.hooks.delete(task, &id)).await
    }

    async fn claim_webhooks(
        &self,
        now: Timestamp,
        limit: u32,
        _: Duration,
    ) -> Result<Claimed<Webhook>> {
        self.0.call("claim webhooks", move |db| db.hooks.claim(now, limit)).await
    }

    async fn settle_webhook(&self, webhook: Webhook, lease: Option<Duration>) -> Result<bool> {
        self.0
            .call("settle webhook", move |db| {
                let seq = db.row(&webhook.task_id).map_or(0, |row| row.record.seq);
                db.hooks.settle(webhook, lease.is_some(), seq)
            })
            .await
    }
}
