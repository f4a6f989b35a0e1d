//! The threads that read, each on its own connection.

use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{open, stopped};
use crate::{Result, StoreError};

const THREADS: usize = 4;

type Job = Box<dyn FnOnce(&Connection) + Send>;

pub(super) struct Readers {
    jobs: Option<mpsc::Sender<Job>>,
    threads: Vec<JoinHandle<()>>,
}

impl Readers {
    pub(super) fn start(path: &Path) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        let mut threads = Vec::new();
        for _ in 0..THREADS {
            let (db, queue) = (open::connect(path)?, queue.clone());
            db.pragma_update(None, "query_only", true)?;
            let next = move || queue.lock().recv().ok();
            let thread = thread::Builder::new()
                .name("store-reader".into())
                .spawn(move || std::iter::from_fn(next).for_each(|job| job(&db)));
            threads.push(thread.map_err(|error| StoreError::Open(error.to_string()))?);
        }
        Ok(Self {
            jobs: Some(jobs),
            threads,
        })
    }

    /// Runs `work` in a transaction of its own, which never outlasts it.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let job: Job = Box::new(move |db| {
            let execute = |sql| db.prepare_cached(sql)?.execute([]);
            let value = execute("BEGIN")
                .map_err(StoreError::from)
                .and_then(|_| work(db));
            let _ = execute("ROLLBACK");
            let _ = reply.send(value);
        });
        self.jobs
            .as_ref()
            .and_then(|jobs| jobs.send(job).ok())
            .ok_or_else(stopped)?;
        result.await.map_err(|_| stopped())?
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
