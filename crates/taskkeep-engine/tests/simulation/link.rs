//! One node's connection to the database, and all that goes wrong with it.

use std::{
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use taskkeep_core::{
    Timestamp,
    lifecycle::{Event, Scope},
};
use taskkeep_store::*;
use tokio::{
    sync::{broadcast, oneshot},
    time::Instant,
};

use crate::{
    database::{Database, Sabotage},
    world::{LEASE, World, millis},
};

tokio::task_local! {
    /// Which client is calling, to tell apart requests that are otherwise the same.
    pub(crate) static ACTOR: u64;
}

pub(crate) struct Link {
    pub(crate) world: Arc<World>,
    pub(crate) node: usize,
    pub(crate) wakes: broadcast::Sender<Wake>,
    /// Nothing passes before this, as if the node were frozen.
    pub(crate) stalled_until: Mutex<Instant>,
    pub(crate) dead: Arc<AtomicBool>,
}

fn unavailable<T>() -> Result<T> {
    Err(StoreError::Unavailable("a simulated fault".into()))
}

impl Link {
    /// The task's name in this run and every other of its seed.
    fn name(&self, id: &str) -> Option<String> {
        let mut database = self.world.database.lock();
        database.row(id).map(|row| row.name.clone())
    }

    /// Queues `operation` at once, so that it goes ahead if the future is dropped.
    fn call<T: Send + 'static, W: Hash, F: FnOnce(&mut Database) -> T + Send + 'static>(
        &self,
        what: W,
        operation: F,
    ) -> impl Future<Output = Result<T>> + use<T, W, F> {
        let (world, dead, node) = (&self.world, self.dead.clone(), self.node);
        let mut rng = world.rng((node, what, ACTOR.try_get().ok()));
        let roll = if world.is_healed() { 99 } else { rng.u8(..100) };
        let leaves = Instant::now().max(*self.stalled_until.lock());
        let mut arrives = leaves + millis(rng.u64(1..10));
        let mut answered = arrives + millis(rng.u64(1..10));
        // One server's own file gives no error for a commit that went through.
        let shared = self.lease().is_some();
        let fault = match roll {
            0..3 => Some("failed operation"),
            3..6 if shared => Some("error after a commit"),
            6 if shared => {
                arrives += millis(rng.u64(20..4000));
                Some("commit long after its error")
            }
            7 => {
                answered += millis(rng.u64(..3000));
                None
            }
            _ => None,
        };
        fault.inspect(|fault| world.count(fault));
        let (result, has_result) = oneshot::channel();
        let (arrived, has_arrived) = oneshot::channel();
        if roll >= 3 && !dead.load(Relaxed) {
            let dead = dead.clone();
            world.schedule(arrives, rng.u64(..), move |world| {
                // What a dead node had sent may still arrive, or not.
                if !dead.load(Relaxed) || (shared && roll % 2 == 0) {
                    let value = operation(&mut world.database.lock());
                    let _ = result.send(value);
                    world.spread_news(node);
                }
            });
        } else {
            drop(result);
        }
        world.schedule(answered, rng.u64(..), |_| _ = arrived.send(()));
        async move {
            let _ = has_arrived.await;
            match fault {
                None if !dead.load(Relaxed) => has_result.await.or_else(|_| unavailable()),
                _ => unavailable(),
            }
        }
    }
}

/// No simulated client lists tasks or sets webhooks, and no simulated task is long enough for a snapshot.
fn unused<T>() -> Result<T> {
    panic!("the simulation has no model of this operation")
}

#[async_trait]
impl Store for Link {
    fn lease(&self) -> Option<Duration> {
        self.world.database.lock().shared.then_some(LEASE)
    }

    fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.wakes.subscribe()
    }

    async fn setting(&self, _: &str, value: Vec<u8>, _: bool) -> Result<Vec<u8>> {
        Ok(value)
    }

    async fn create(&self, change: Change, key: Option<RequestKey>, _: u64) -> Result<Outcome> {
        let Event::Submitted { message, .. } = &change.events[0] else {
            panic!("a task starts with its request");
        };
        let name = message.message_id.clone();
        self.call(("create", name.clone()), move |db| db.create(name, change, key)).await
    }

    async fn amend(&self, id: &str, key: Option<RequestKey>, decide: Decide) -> Result<Outcome> {
        let (what, id) = (("amend", self.name(id), key.is_some()), id.to_owned());
        self.call(what, move |db| db.amend(&id, key, decide)).await
    }

    async fn advance(&self, fence: Fence, change: Arc<Change>) -> Result<bool> {
        let what = ("advance", self.name(&change.record.id), fence.epoch);
        let written = self.call(what, move |db| db.advance(fence, &change));
        if self.world.database.lock().sabotage == Some(Sabotage::AnswerBeforeCommit) {
            return Ok(true);
        }
        written.await
    }

    async fn claim(
        &self,
        agent: &str,
        lane: Lane,
        now: Timestamp,
        limit: u32,
    ) -> Result<Claimed<Held>> {
        let (what, agent) = (("claim", agent, lane as u8), agent.to_owned());
        self.call(what, move |db| db.claim(&agent, lane, now, limit)).await
    }

    async fn renew(&self, held: Vec<(String, i64)>) -> Result<Vec<String>> {
        self.call("renew", |db| db.renew(held)).await
    }

    async fn probe(&self, ids: Vec<String>) -> Result<Vec<(String, u64, i64)>> {
        self.call("probe", move |db| db.probe(&ids)).await
    }

    async fn read(&self, id: &str, query: LogQuery) -> Result<Option<Reading>> {
        let (what, id) = (("read", self.name(id), query.after, query.upto), id.to_owned());
        self.call(what, move |db| db.read(&id, &query)).await
    }

    async fn notes(&self, id: &str) -> Result<Notes> {
        let (what, id) = (("notes", self.name(id)), id.to_owned());
        self.call(what, move |db| db.row(&id).unwrap().notes.clone()).await
    }

    async fn handled(&self, key: RequestKey) -> Result<Option<Handled>> {
        self.call(("handled", key), move |db| db.handled(Some(key))).await
    }

    async fn add_exchange(
        &self,
        exchange: Exchange,
        key: Option<RequestKey>,
    ) -> Result<Option<Handled>> {
        self.call(("exchange", key), move |db| db.add_exchange(exchange, key)).await
    }

    async fn claim_webhooks(&self, _: Timestamp, _: u32, _: Duration) -> Result<Claimed<Webhook>> {
        Ok(Claimed { items: Vec::new(), next_due: None })
    }

    async fn save_snapshot(&self, _: &str, _: bool, _: Snapshot) -> Result<()> {
        unused()
    }

    async fn list(&self, _: Filter) -> Result<Listing> {
        unused()
    }

    async fn exchanges(&self, _: &Scope, _: &str, _: u32, _: usize) -> Result<Conversation> {
        unused()
    }

    async fn put_webhook(&self, _: Webhook) -> Result<()> {
        unused()
    }

    async fn webhooks(&self, _: &str) -> Result<Vec<Webhook>> {
        unused()
    }

    async fn delete_webhook(&self, _: &str, _: &str) -> Result<()> {
        unused()
    }

    async fn settle_webhook(&self, _: Webhook, _: Option<Duration>) -> Result<bool> {
        unused()
    }
}
