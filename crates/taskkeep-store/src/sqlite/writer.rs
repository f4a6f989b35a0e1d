//! The one thread that writes. It commits whatever has queued in one transaction, with no timer.

use std::{
    collections::HashMap,
    fs::File,
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Instant,
};

use rusqlite::{Connection, params};
use taskkeep_core::{lifecycle::Scope, model::TaskState};
use tokio::sync::{broadcast, oneshot};

use super::{dedup::Dedup, stopped};
use crate::{Result, StoreError, Wake};

/// Keeps one commit, and so everyone's wait for it, short.
const MAX_JOBS_IN_A_COMMIT: usize = 512;

/// Runs inside the transaction. It gets `Err` in place of the batch if that has failed already.
type Job = Box<dyn FnOnce(Result<&mut Batch>) -> Reply + Send>;
/// Runs once the fate of the transaction is known.
type Reply = Box<dyn FnOnce(&Result<()>)>;

/// The open transaction, and what the writer remembers between commits.
pub(super) struct Batch {
    pub(super) db: Connection,
    pub(super) dedup: Dedup,
    /// The owner who was last given a slot, for each agent.
    pub(super) last_served: HashMap<String, String>,
    pub(super) webhooks_due: bool,
    /// False until the store has had a webhook, so that writes need not look for one.
    pub(super) has_webhooks: bool,
    next_key: i64,
    counts: HashMap<Scope, [i64; 9]>,
    failure: Option<StoreError>,
}

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub(super) fn start(
        db: Connection,
        lock: File,
        wakes: broadcast::Sender<Wake>,
    ) -> Result<Self> {
        let highest = "SELECT max(value, coalesce((SELECT max(key) FROM tasks), 0))
                       FROM settings WHERE name = 'highest deleted key'";
        let mut batch = Batch {
            next_key: db.query_row(highest, [], |row| row.get::<_, i64>(0))? + 1,
            has_webhooks: db
                .query_row("SELECT EXISTS (SELECT 1 FROM webhooks)", [], |row| row.get(0))?,
            db,
            dedup: Dedup::default(),
            last_served: HashMap::new(),
            webhooks_due: false,
            counts: HashMap::new(),
            failure: None,
        };
        let (jobs, queue) = mpsc::channel();
        let thread = thread::Builder::new().name("store-writer".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                batch
                    .commit([first].into_iter().chain(queue.try_iter()).take(MAX_JOBS_IN_A_COMMIT));
                if std::mem::take(&mut batch.webhooks_due) {
                    let _ = wakes.send(Wake::Webhooks);
                }
            }
            drop((batch, lock));
        });
        Ok(Self {
            jobs: Some(jobs),
            thread: Some(thread.map_err(|error| StoreError::Open(error.to_string()))?),
        })
    }

    /// Runs `work` in the next commit, and returns its result once that is on disk.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let job: Job = Box::new(move |batch| {
            let value = batch.and_then(|batch| batch.attempt(work));
            Box::new(move |committed| drop(reply.send(committed.clone().and(value))))
        });
        self.jobs.as_ref().and_then(|jobs| jobs.send(job).ok()).ok_or_else(stopped)?;
        result.await.map_err(|_| stopped())?
    }
}

/// Waits for the thread, so that the file can be opened again at once.
impl Drop for Writer {
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Batch {
    pub(super) fn new_key(&mut self) -> i64 {
        self.next_key += 1;
        self.next_key - 1
    }

    /// Counts a task out of one state, if it had one, and into another.
    pub(super) fn count(&mut self, scope: &Scope, from: Option<i64>, to: TaskState) {
        let counts = match self.counts.get_mut(scope) {
            Some(counts) => counts,
            None => self.counts.entry(scope.clone()).or_default(),
        };
        counts[to as usize] += 1;
        if let Some(count) = from.and_then(|from| counts.get_mut(from as usize)) {
            *count -= 1;
        }
    }

    /// How many tasks are in `state`, this transaction's included.
    pub(super) fn tasks_in(&self, scope: &Scope, state: TaskState) -> Result<u64> {
        let stored = super::list::counted(&self.db, scope, state)?;
        let pending = self.counts.get(scope).map_or(0, |counts| counts[state as usize]);
        Ok(stored.saturating_add_signed(pending))
    }

    fn commit(&mut self, jobs: impl Iterator<Item = Job>) {
        let started = Instant::now();
        self.failure = self.execute("BEGIN IMMEDIATE").err();
        let replies: Vec<Reply> = jobs
            .map(|job| match self.failure.clone() {
                Some(failure) => job(Err(failure)),
                None => job(Ok(self)),
            })
            .collect();
        let committed = self.failure.take().map_or_else(|| self.finish(), Err);
        if committed.is_err() {
            // SQLite may have rolled back by itself.
            let _ = self.execute("ROLLBACK");
            self.counts.clear();
            self.dedup = Dedup::default();
        }
        metrics::histogram!("taskkeep_commit_seconds").record(started.elapsed());
        for reply in replies {
            reply(&committed);
        }
    }

    /// A job that fails before it has written anything fails alone.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let changes = self.db.total_changes();
        work(self).inspect_err(|error| {
            if self.db.total_changes() != changes || self.db.is_autocommit() {
                self.failure = Some(StoreError::Unavailable(error.to_string()));
            }
        })
    }

    fn finish(&mut self) -> Result<()> {
        for (scope, counts) in self.counts.drain() {
            for (state, change) in (0..).zip(counts).filter(|(_, change)| *change != 0) {
                self.db
                    .prepare_cached(
                        "INSERT INTO counts VALUES (?1, ?2, ?3, ?4)
                         ON CONFLICT DO UPDATE SET tasks = tasks + ?4",
                    )?
                    .execute(params![scope.owner, scope.agent, state, change])?;
            }
        }
        self.dedup.sweep(&self.db)?;
        self.execute("COMMIT")
    }

    fn execute(&self, sql: &str) -> Result<()> {
        self.db.prepare_cached(sql)?.execute([])?;
        Ok(())
    }
}
