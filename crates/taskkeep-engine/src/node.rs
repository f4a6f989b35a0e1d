//! What the agents of one engine share.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use taskkeep_core::{Error, ErrorKind, Timestamp};
use taskkeep_store::{Store, StoreError};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Keys, Settings, hub::Hub};

pub(crate) struct Node {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) keys: Keys,
    pub(crate) settings: Settings,
    pub(crate) hub: Arc<Hub>,
    pub(crate) webhook_formats: crate::webhooks::Formats,
    /// What a shutdown waits for.
    pub(crate) turns: TaskTracker,
    /// The three stages of a shutdown: take no more work; interrupt the turns; drop everything.
    pub(crate) closing: CancellationToken,
    pub(crate) halting: CancellationToken,
    pub(crate) stopped: CancellationToken,
    last_complaint: Mutex<Option<Instant>>,
}

impl Node {
    pub(crate) fn new(store: Arc<dyn Store>, keys: Keys, settings: Settings) -> Self {
        Self {
            store,
            keys,
            settings,
            hub: Arc::default(),
            webhook_formats: Mutex::default(),
            turns: TaskTracker::new(),
            closing: CancellationToken::new(),
            halting: CancellationToken::new(),
            stopped: CancellationToken::new(),
            last_complaint: Mutex::default(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.settings.clock)()
    }

    /// Runs `work` until it is done or the engine stops.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }

    /// Like [`Self::spawn`], for work that a shutdown waits for.
    pub(crate) fn spawn_turn(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Boxed first, because each wrapper would copy its several kilobytes.
        self.spawn(self.turns.track_future(Box::pin(work)));
    }

    /// How long a loop over the store may sleep, given when its next work is due.
    pub(crate) fn nap(&self, next_due: Option<Timestamp>) -> Duration {
        // Other nodes' wake-ups may be lost. Alone, only a jump of the clock has to be caught.
        let longest = Duration::from_millis(if self.store.lease().is_some() { 250 } else { 5000 });
        next_due.map_or(longest, |due| due.since(self.now()).min(longest))
    }

    /// Repeats an operation until the store is back.
    pub(crate) async fn persist<T, F>(&self, mut operation: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let mut pause = Duration::from_millis(20);
        loop {
            match operation().await.map_err(|error| self.report(error)) {
                Err(error) if error.kind == ErrorKind::Unavailable => {
                    tokio::time::sleep(pause).await
                }
                result => return result,
            }
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    /// Logs a store's failure, at most once a second, and returns what a client may be told.
    pub(crate) fn report(&self, error: StoreError) -> Error {
        let mut last = self.last_complaint.lock();
        if last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
            *last = Some(Instant::now());
            tracing::error!("{error}");
        }
        match error {
            StoreError::Damaged(_) => Error::new(
                ErrorKind::Internal,
                "The task's record cannot be read. The server's log has the cause.",
            ),
            StoreError::Open(_) | StoreError::Unavailable(_) => Error::new(
                ErrorKind::Unavailable,
                "The server's store is unavailable. Send the same request again later.",
            ),
        }
    }
}

pub(crate) fn shutting_down() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "The server is shutting down. Its tasks are safe; send the same request again later.",
    )
}
