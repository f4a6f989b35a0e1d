//! An open store, and short ways to use it.

use std::{ops::Deref, sync::Arc, time::Duration};

use taskkeep_core::lifecycle::{Command, Event, Record, Scope};
use taskkeep_store::{Change, Exchange, Held, Lane, LogQuery, Outcome, Store, is_postgres, open};
use tempfile::TempDir;

use crate::{
    postgres::{connect, new_database},
    samples::{at, change, decide, submitted},
};

/// Longer than any test.
pub(crate) const LEASE: Duration = Duration::from_secs(3600);

pub(crate) struct Fixture {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) location: String,
    pub(crate) folder: Option<Arc<TempDir>>,
}

impl Deref for Fixture {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

impl Fixture {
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
        Self {
            store: open(location, lease).await.unwrap(),
            location: location.into(),
            folder: None,
        }
    }

    pub(crate) async fn reopen(mut self) -> Self {
        drop(self.store);
        self.store = open(&self.location, LEASE).await.unwrap();
        self
    }

    /// Runs SQL behind the store's back. Tables are named as `taskkeep.tasks`.
    pub(crate) async fn sql(&self, sql: &str) -> Result<(), String> {
        if is_postgres(&self.location) {
            let done = connect(&self.location).await.batch_execute(sql).await;
            return done.map_err(|error| format!("{error:?}"));
        }
        let db = rusqlite::Connection::open(&self.location).unwrap();
        let done = db.execute_batch(&sql.replace("taskkeep.", ""));
        done.map_err(|error| error.to_string())
    }

    pub(crate) async fn add(&self, change: Change) -> Held {
        held(self.create(change, None, u64::MAX).await.unwrap())
    }

    /// A new task that is running, with two events.
    pub(crate) async fn running(&self, id: &str) -> Held {
        self.add(crate::samples::followed_by(submitted(id), [Command::Start])).await
    }

    /// Writes the holder's next step.
    pub(crate) async fn step(&self, held: &mut Held, commands: impl IntoIterator<Item = Command>) {
        self.write(held, change(&held.record, commands)).await;
    }

    pub(crate) async fn write(&self, held: &mut Held, change: Change) {
        held.record = change.record.clone();
        assert!(self.advance(held.fence, change.into()).await.unwrap());
        held.fence = held.fence.advanced();
    }

    pub(crate) async fn command(&self, id: &str, command: Command) -> Outcome {
        self.amend(id, None, decide(command)).await.unwrap()
    }

    pub(crate) async fn record(&self, id: &str) -> Option<Record> {
        let reading = self.read(id, LogQuery::after(u64::MAX)).await.unwrap();
        reading.map(|reading| reading.record)
    }

    pub(crate) async fn log(&self, id: &str) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            let query = LogQuery::after(events.len() as u64);
            let reading = self.read(id, query).await.unwrap().unwrap();
            for (seq, event) in reading.pages.iter().flat_map(|page| page.events().unwrap()) {
                events.push(event);
                assert_eq!(seq, events.len() as u64);
            }
            if !reading.more {
                assert_eq!(reading.record.seq, events.len() as u64);
                return events;
            }
        }
    }

    pub(crate) async fn conversation(&self, scope: &Scope, context: &str) -> Vec<Exchange> {
        let all = self.exchanges(scope, context, u32::MAX, usize::MAX).await.unwrap();
        assert!(!all.is_cut);
        all.exchanges
    }

    /// Claims turns, and gives their ids.
    pub(crate) async fn turns(&self, now: i64, limit: u32) -> Vec<String> {
        let claimed = self.claim("agent", Lane::Turns, at(now), limit).await;
        let items = claimed.unwrap().items.into_iter();
        items.map(|held| held.record.id).collect()
    }
}

#[track_caller]
pub(crate) fn held(outcome: Outcome) -> Held {
    match outcome {
        Outcome::Stored(change, fence) => Held { record: change.record, fence },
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
