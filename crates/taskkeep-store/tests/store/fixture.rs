//! An open store, and short ways to use it.

use std::{collections::BTreeMap, hash::Hash, ops::Deref, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use taskkeep_core::lifecycle::{Event, Record, Scope};
use taskkeep_store::*;
use tempfile::TempDir;
use tokio::sync::broadcast;

use crate::{
    model::{Connection, Database, Model, Reply},
    postgres::{connect, new_database},
    samples::{Move, at, change, decide, followed_by, scope, start, submitted},
};

/// Longer than any test.
pub(crate) const LEASE: Duration = Duration::from_secs(3600);

pub(crate) struct Fixture {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) location: String,
    pub(crate) folder: Option<Arc<TempDir>>,
    model: Option<Arc<Direct>>,
}

/// A connection to the model on which nothing goes wrong.
struct Direct(Mutex<Database>, broadcast::Sender<Wake>);

impl Connection for Direct {
    fn database(&self) -> &Mutex<Database> {
        &self.0
    }

    fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.1.subscribe()
    }

    fn call<T: Send + 'static>(
        &self,
        _: impl Hash,
        operation: impl FnOnce(&mut Database) -> T + Send + 'static,
    ) -> Reply<T> {
        let mut database = self.0.lock();
        let result = operation(&mut database);
        // The rest of the news is for other nodes.
        for wake in database.news.drain(..).filter(|wake| *wake == Wake::Webhooks) {
            let _ = self.1.send(wake);
        }
        tokio::task::yield_now().map(|()| Ok(result)).boxed()
    }
}

impl Deref for Fixture {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

impl Fixture {
    pub(crate) async fn model() -> Self {
        let model = Arc::new(Direct(
            Database::new(None, 256 << 10, None).into(),
            broadcast::Sender::new(16),
        ));
        Self {
            store: Arc::new(Model(model.clone())),
            location: String::new(),
            folder: None,
            model: Some(model),
        }
    }

    pub(crate) async fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("tasks.db");
        let mut fixture = Self::open(path.to_str().unwrap(), LEASE).await;
        fixture.folder = Some(folder.into());
        fixture
    }

    pub(crate) async fn postgres() -> Option<Self> {
        Some(Self::open(&new_database().await?, LEASE).await)
    }

    pub(crate) async fn open(location: &str, lease: Duration) -> Self {
        let store = open(location, lease).await.unwrap();
        Self { store, location: location.into(), folder: None, model: None }
    }

    pub(crate) async fn reopen(mut self) -> Self {
        if let Some(model) = &self.model {
            model.0.lock().reopen();
            return self;
        }
        // An upload that has just been dropped holds the store until it has ended.
        eventually(async || (Arc::strong_count(&self.store) == 1).then_some(())).await;
        drop(self.store);
        self.store = open(&self.location, LEASE).await.unwrap();
        self
    }

    /// Runs SQL behind the store's back. Tables are named as `taskkeep.tasks`.
    pub(crate) async fn sql(&self, sql: &str) -> std::result::Result<(), String> {
        if is_postgres(&self.location) {
            let done = connect(&self.location).await.batch_execute(sql).await;
            return done.map_err(|error| format!("{error:?}"));
        }
        // A list has the journal applied first.
        let _ = self.list(Filter::all(scope(""))).await;
        let db = rusqlite::Connection::open(&self.location).unwrap();
        let done = db.execute_batch(&sql.replace("taskkeep.", ""));
        done.map_err(|error| error.to_string())
    }

    pub(crate) async fn create(
        &self,
        change: Change,
        request: Option<RequestKey>,
        limit: u64,
    ) -> Result<Written> {
        self.store.create(NewTask { request, queue_limit: Some(limit), ..change.into() }).await
    }

    pub(crate) async fn amend(
        &self,
        id: &str,
        request: Option<RequestKey>,
        decide: Decide,
    ) -> Result<Written> {
        self.store.amend(Amendment { id: id.into(), request, webhook: None, decide }).await
    }

    pub(crate) async fn claim(&self, lane: Lane, now: i64, limit: u32) -> Claimed<Held> {
        self.store.claim(Claim { agent: "agent".into(), lane, now: at(now), limit }).await.unwrap()
    }

    pub(crate) async fn add_exchange(
        &self,
        exchange: Exchange,
        request: Option<RequestKey>,
    ) -> Result<Option<Handled>> {
        self.store.add_exchange(exchange.encode().0, request).await
    }

    pub(crate) async fn add(&self, change: Change) -> Held {
        self.add_with(change, None).await
    }

    pub(crate) async fn add_with(&self, change: Change, webhook: Option<Webhook>) -> Held {
        held(self.store.create(NewTask { webhook, ..change.into() }).await.unwrap())
    }

    /// A new task that is running, with two events.
    pub(crate) async fn running(&self, id: &str) -> Held {
        self.add(followed_by(submitted(id), [start()])).await
    }

    /// Writes the holder's next change.
    pub(crate) async fn step(&self, held: &mut Held, moves: impl IntoIterator<Item = Move>) {
        self.write(held, change(&held.record, moves)).await;
    }

    pub(crate) async fn write(&self, held: &mut Held, change: Change) {
        held.record = change.record.clone();
        assert_eq!(self.advance(held.fence, change.into()).await.unwrap(), Advanced::Stored);
        held.fence = held.fence.advanced();
    }

    pub(crate) async fn is_fenced(&self, fence: Fence, change: Change) -> bool {
        self.advance(fence, change.into()).await.unwrap() == Advanced::Fenced
    }

    pub(crate) async fn command(&self, id: &str, command: Move) -> Written {
        self.amend(id, None, decide(command)).await.unwrap()
    }

    pub(crate) async fn record(&self, id: &str) -> Option<Record> {
        self.reads().record(id).await.unwrap()
    }

    pub(crate) async fn read(&self, id: &str, query: LogQuery) -> Result<Option<Reading>> {
        self.reads().log(id, query).await
    }

    pub(crate) async fn variables(&self, id: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        read_variables(self.reads(), id).await
    }

    pub(crate) async fn log(&self, id: &str) -> Vec<Event> {
        let mut log = LogReader::open(self.reads(), id, LogQuery::after(0)).await.unwrap().unwrap();
        let mut events = Vec::new();
        while let Some(page) = log.next_page().await.unwrap() {
            for (seq, event) in page {
                events.push(event);
                assert_eq!(seq, events.len() as u64);
            }
        }
        assert_eq!(log.record.seq, events.len() as u64);
        events
    }

    pub(crate) async fn conversation(&self, scope: &Scope, context: &str) -> Vec<Exchange> {
        let all = read_transcript(&**self, scope, context, None, usize::MAX).await.unwrap();
        assert!(!all.is_cut);
        all.exchanges
    }

    /// Claims turns and then timers, and gives their ids.
    pub(crate) async fn turns(&self, now: i64, limit: u32) -> Vec<String> {
        let mut claimed = self.claim(Lane::Turns, now, limit).await;
        claimed.add(self.claim(Lane::Timers, now, limit - claimed.items.len() as u32).await);
        claimed.items.iter().map(|held| held.record.id.clone()).collect()
    }
}

#[track_caller]
pub(crate) fn held(written: Written) -> Held {
    match written {
        Written::Stored(change, fence) => Held { record: change.record, fence },
        other => panic!("not stored: {other:?}"),
    }
}

/// Waits until `attempt` gives something.
pub(crate) async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let retry = async {
        loop {
            match attempt().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    let limit = Duration::from_secs(60);
    tokio::time::timeout(limit, retry).await.unwrap()
}
