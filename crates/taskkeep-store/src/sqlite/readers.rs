//! The threads that read, each on its own connection.

use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{journal::Tail, open, rows::stopped, writer::Writer};
use crate::{Result, StoreError};

/// Reads that have queued share a transaction, which costs more than a small read does.
const MAX_READS_IN_A_TRANSACTION: usize = 16;

type Job = Box<dyn FnOnce(Result<&Connection>) + Send>;

pub(super) struct Readers {
    jobs: Option<mpsc::Sender<Job>>,
    threads: Vec<JoinHandle<()>>,
    /// That of a server, which has a journal.
    writer: Option<Arc<Writer>>,
}

impl Readers {
    pub(super) fn start(path: &Path, count: usize, writer: Option<Arc<Writer>>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        let mut threads = Vec::new();
        for _ in 0..count {
            let (db, queue) = (open::connect(path)?, queue.clone());
            db.execute_batch("PRAGMA query_only = ON; PRAGMA cache_size = -8192")?;
            let thread = thread::Builder::new()
                .name("store-reader".into())
                .spawn(move || serve(&db, &queue));
            threads.push(thread.map_err(|error| StoreError::Open(error.to_string()))?);
        }
        Ok(Self { jobs: Some(jobs), threads, writer })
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
            None => self.run_as_is(work).await,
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

    /// Like [`Self::run`], for work that looks at nothing that the journal holds.
    pub(super) async fn run_as_is<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let job: Job = Box::new(move |db| drop(reply.send(db.and_then(work))));
        self.jobs.as_ref().and_then(|jobs| jobs.send(job).ok()).ok_or_else(stopped)?;
        result.await.map_err(|_| stopped())?
    }
}

/// The transaction begins after every one of its reads was asked for, so none misses a commit.
fn serve(db: &Connection, queue: &Mutex<mpsc::Receiver<Job>>) {
    let execute = |sql| db.prepare_cached(sql)?.execute([]);
    let mut jobs = Vec::new();
    loop {
        let queue = queue.lock();
        let Ok(first) = queue.recv() else { return };
        jobs.push(first);
        jobs.extend(queue.try_iter().take(MAX_READS_IN_A_TRANSACTION - 1));
        drop(queue);
        let begun = execute("BEGIN").map(|_| db).map_err(StoreError::from);
        jobs.drain(..).for_each(|job| job(begun.clone()));
        let _ = execute("ROLLBACK");
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.jobs = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
