//! What all the agents of one engine share: the store, the hub, the memory budget, and the stages of a shutdown.

mod budget;
mod hub;
mod ids;
mod stage;
mod tab;
mod trace;
mod usage;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use taskkeep_core::{Backoff, Error, ErrorKind, Timestamp, blob::Blob};
use taskkeep_store::{Reads, Store, StoreError, Upload};
use tokio::{sync::Notify, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{budget::Budget, stage::Stage};
pub use self::{budget::Share, tab::Tab, trace::Span};
pub(crate) use self::{
    budget::{Pool, SMALL},
    hub::{Feed, Hub, Latest},
    ids::{derived_id, derived_key, retry_id},
    tab::{read_patiently, wait_briefly},
    usage::count_usage,
};
use crate::settings::{Keys, Settings};

const STORE_RETRIES: Backoff =
    Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(1) };

pub(crate) struct Node {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) keys: Keys,
    /// A reload replaces them.
    pub(crate) settings: ArcSwap<Settings>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) budget: Budget,
    /// Notified when this node has put a letter in the outbox.
    pub(crate) mail: Notify,
    /// Held by the one turn that runs, of those that may be what keeps killing the server.
    pub(crate) suspect: tokio::sync::Mutex<()>,
    /// What a shutdown waits for.
    pub(crate) turns: TaskTracker,
    /// The loops over the store, and other work that a shutdown simply drops.
    pub(crate) background: TaskTracker,
    /// The first stage of a shutdown: take no more work.
    pub(crate) closing: CancellationToken,
    /// The second: interrupt the turns that still run.
    pub(crate) halting: Arc<Stage>,
    /// The last: drop everything.
    pub(crate) stopped: Arc<Stage>,
    /// Each name of each agent, and whether it keeps lines.
    pub(crate) agents: ArcSwap<BTreeMap<String, bool>>,
    last_complaint: Mutex<Option<Instant>>,
}

impl Node {
    pub(crate) fn new(store: Arc<dyn Store>, keys: Keys, settings: Settings) -> Self {
        Self {
            store,
            keys,
            budget: Budget::new(settings.memory),
            clock: settings.clock.clone(),
            settings: ArcSwap::from_pointee(settings),
            hub: Arc::default(),
            mail: Notify::new(),
            suspect: tokio::sync::Mutex::default(),
            turns: TaskTracker::new(),
            background: TaskTracker::new(),
            closing: CancellationToken::new(),
            halting: Arc::default(),
            stopped: Arc::default(),
            agents: ArcSwap::default(),
            last_complaint: Mutex::default(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub(crate) fn reads(&self) -> &dyn Reads {
        self.store.reads()
    }

    /// Runs `work` until it is done or the engine stops.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.background.spawn(self.stopped.clone().cut_short(work));
    }

    /// Like [`Self::spawn`], for work that a shutdown waits for.
    pub(crate) fn spawn_turn(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Boxed first, because each wrapper would copy its several kilobytes.
        self.turns.spawn(self.stopped.clone().cut_short(Box::pin(work)));
    }

    /// How long a loop over the store may sleep, given when its next work is due.
    pub(crate) fn nap(&self, next_due: Option<Timestamp>) -> Duration {
        // Other nodes' wake-ups may be lost. Alone, only a jump of the clock has to be caught.
        let longest = Duration::from_millis(if self.store.lease().is_some() { 250 } else { 5000 });
        next_due.map_or(longest, |due| due.since(self.now()).min(longest))
    }

    /// Stores blobs, in one try. They are kept until the result is dropped.
    pub(crate) async fn upload(&self, blobs: &[Blob]) -> Result<Option<Upload>, StoreError> {
        if blobs.is_empty() {
            return Ok(None);
        }
        let upload = Upload::new(self.store.clone());
        upload.put(blobs, self.now()).await.map(|()| Some(upload))
    }

    /// Repeats an operation until the store is back.
    pub(crate) async fn persist<T, F>(&self, mut operation: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let mut failures = 0;
        loop {
            match operation().await.map_err(|error| self.report(error)) {
                Err(error) if error.kind == ErrorKind::Unavailable => {}
                result => return result,
            }
            tokio::time::sleep(STORE_RETRIES.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Logs a store's failure, at most once a second, and returns what a client may be told.
    pub(crate) fn report(&self, error: StoreError) -> Error {
        if matches!(error, StoreError::Damaged(_)) {
            metrics::counter!("taskkeep_damaged_reads_total").increment(1);
        }
        let (told, advice) = match &error {
            StoreError::Deleted => return Error::task_not_found(),
            StoreError::Damaged(_) => (
                Error::new(
                    ErrorKind::Internal,
                    "The task's record cannot be read. The server's log has the cause.",
                ),
                ". Run `taskkeep verify`, and restore from a backup what it names",
            ),
            StoreError::Open(_) | StoreError::Unavailable(_) => (
                Error::new(
                    ErrorKind::Unavailable,
                    "The server's store is unavailable. Send the same request again later.",
                ),
                "",
            ),
        };
        let mut last = self.last_complaint.lock();
        if last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
            *last = Some(Instant::now());
            tracing::error!("{error}{advice}");
        }
        told
    }
}

pub(crate) fn shutting_down() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "The server is shutting down. Its tasks are safe; send the same request again later.",
    )
}
