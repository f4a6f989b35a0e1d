//! The threads that read, each on its own connection.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{journal::Tail, open, rows::stopped, writer::Writer};
use crate::{Result, StoreError};

/// Reads that have queued share a transaction, which costs more than a small read does.
const MAX_READS_IN_A_TRANSACTION: usize = 16;

type Work = Box<dyn FnOnce(Result<&Connection>) + Send>;

struct Job {
    work: Work,
    /// Whether it reads no more than a few hundred kilobytes.
    is_brief: bool,
}

pub(super) struct Readers {
    desk: Arc<Desk>,
    threads: Vec<JoinHandle<()>>,
    /// That of a server, which has a journal.
    writer: Option<Arc<Writer>>,
}

/// Waking a thread costs more than a brief read does, so one is woken only if no other will come soon.
#[derive(Default)]
struct Desk {
    queue: Mutex<Queue>,
    bell: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// How many threads are awake, and have only brief reads to do.
    attentive: usize,
    is_closed: bool,
}

impl Readers {
    pub(super) fn start(path: &Path, count: usize, writer: Option<Arc<Writer>>) -> Result<Self> {
        let mut readers = Self { desk: Arc::default(), threads: Vec::new(), writer };
        for _ in 0..count {
            let (db, desk) = (open::connect(path)?, readers.desk.clone());
            db.pragma_update(None, "query_only", true)?;
            let thread =
                thread::Builder::new().name("store-reader".into()).spawn(move || desk.serve(&db));
            readers.threads.push(thread.map_err(|error| StoreError::Open(error.to_string()))?);
        }
        Ok(readers)
    }

    /// Runs `work` in a transaction, on tables that have all of the journal.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_for(None, work).await
    }

    /// Like [`Self::run`]. Given an id, `work` may look at that task alone.
    pub(super) async fn run_for<T: Send + 'static>(
        &self,
        id: Option<&str>,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.stuck_writer(id).await {
            Some(writer) => writer.preview(work).await,
            None => self.queue(id.is_some(), work).await,
        }
    }

    /// Has the tables catch up with the journal. If they cannot, only the writer can read it all.
    pub(super) async fn stuck_writer(&self, id: Option<&str>) -> Option<&Writer> {
        let writer = self.writer.as_deref()?;
        writer.catch_up(id).await.is_err().then_some(writer)
    }

    /// What the journal has of a task's log. Take it before the tables are read.
    pub(super) fn tail(&self, id: &str, seen: u64) -> Option<Tail> {
        self.writer.as_ref()?.ledger.lock().tail(id, seen)
    }

    /// Like [`Self::run`], for brief work that looks at nothing that the journal holds.
    pub(super) fn run_as_is<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        self.queue(true, work)
    }

    fn queue<T: Send + 'static>(
        &self,
        is_brief: bool,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let (reply, result) = oneshot::channel();
        let work = Box::new(move |db: Result<&Connection>| drop(reply.send(db.and_then(work))));
        let mut queue = self.desk.queue.lock();
        queue.jobs.push_back(Job { work, is_brief });
        self.desk.call_for_help(&mut queue);
        async { result.await.map_err(|_| stopped())? }
    }
}

impl Desk {
    fn call_for_help(&self, queue: &mut Queue) {
        if queue.jobs.len() > queue.attentive * MAX_READS_IN_A_TRANSACTION && self.bell.notify_one()
        {
            queue.attentive += 1;
        }
    }

    /// The transaction begins after every one of its reads was asked for, so none misses a commit.
    fn serve(&self, db: &Connection) {
        let execute = |sql| db.prepare_cached(sql)?.execute([]);
        let (mut queue, mut jobs) = (self.queue.lock(), Vec::new());
        queue.attentive += 1;
        while !queue.is_closed {
            if queue.jobs.is_empty() {
                queue.attentive -= 1;
                // Whoever rings counts this thread again.
                self.bell.wait(&mut queue);
                continue;
            }
            let count = queue.jobs.len().min(MAX_READS_IN_A_TRANSACTION);
            jobs.extend(queue.jobs.drain(..count));
            let away = usize::from(jobs.iter().any(|job| !job.is_brief));
            queue.attentive -= away;
            self.call_for_help(&mut queue);
            MutexGuard::unlocked(&mut queue, || {
                let begun = execute("BEGIN").map(|_| db).map_err(StoreError::from);
                for Job { work, .. } in jobs.drain(..) {
                    // Its caller is told that it has stopped, and this thread goes on for the others.
                    let _ = catch_unwind(AssertUnwindSafe(|| work(begun.clone())));
                }
                let _ = execute("ROLLBACK");
            });
            queue.attentive += away;
        }
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.desk.queue.lock().is_closed = true;
        self.desk.bell.notify_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
