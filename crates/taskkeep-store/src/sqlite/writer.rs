//! The one thread that writes. It commits whatever has queued in one transaction.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError, TryRecvError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rusqlite::Connection;
use tokio::sync::{broadcast, oneshot};

use super::{
    batch::Batch,
    blobs,
    breakdown::Breakdown,
    checkpointer::Checkpointer,
    journal::{Ledger, Which},
    rows::stopped,
};
use crate::{Result, StoreError, Wake};

/// Keeps one commit, and so everyone's wait for it, short.
const MAX_JOBS_IN_A_COMMIT: usize = 512;
const RETRY_ERASING: Duration = Duration::from_secs(10);
/// A commit of nothing but streamed chunks waits this long after another, so that each has company.
const PACE: Duration = Duration::from_millis(5);

struct Job {
    work: Work,
    may_wait: bool,
}

/// Runs inside the transaction. It gets `Err` in place of the batch if that has failed already.
type Work = Box<dyn FnOnce(Result<&mut Batch>) -> Reply + Send>;
/// Runs once the fate of the transaction is known.
type Reply = Box<dyn FnOnce(&mut Batch, &Result<()>)>;

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    /// Set to end the wait for company.
    is_hurried: Arc<AtomicBool>,
    pub(super) ledger: Arc<Ledger>,
}

/// What the thread has.
struct Committer {
    // Dropped first: the batch's connection then closes last, and folds the WAL into the file.
    checkpointer: Checkpointer,
    batch: Batch,
    queue: mpsc::Receiver<Job>,
    breakdown: Breakdown,
    wakes: broadcast::Sender<Wake>,
    /// When the last commit of jobs began.
    last_write: Instant,
    is_hurried: Arc<AtomicBool>,
    erasing_failed: Option<Instant>,
}

impl Writer {
    pub(super) fn start(
        db: Connection,
        lock: File,
        checkpointer: Checkpointer,
        breakdown: Breakdown,
        wakes: broadcast::Sender<Wake>,
    ) -> Result<Self> {
        let (batch, (jobs, queue)) = (Batch::recover(db)?, mpsc::channel());
        let (ledger, last_write) = (batch.journal.ledger(), Instant::now());
        let is_hurried = Arc::<AtomicBool>::default();
        let hurry = is_hurried.clone();
        let thread = thread::Builder::new().name("store-writer".into()).spawn(move || {
            let _if_it_panics = breakdown.clone().on_panic();
            let committer = Committer {
                checkpointer,
                batch,
                queue,
                breakdown,
                wakes,
                last_write,
                is_hurried: hurry,
                erasing_failed: None,
            };
            committer.serve();
            drop(lock);
        });
        Ok(Self {
            jobs: Some(jobs),
            thread: Some(thread.map_err(|error| StoreError::Open(error.to_string()))?),
            is_hurried,
            ledger,
        })
    }

    /// Runs `work` in the next commit, on tables that have all of the journal, and returns its
    /// result once that is on disk.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_as_is(|batch| batch.apply_all().and_then(|()| work(batch))).await
    }

    /// Like [`Self::run`], for work that itself applies what it needs of the journal.
    pub(super) async fn run_as_is<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_paced(false, work).await
    }

    /// Like [`Self::run_as_is`]. With `may_wait`, the commit is held to [`PACE`].
    pub(super) async fn run_paced<T: Send + 'static>(
        &self,
        may_wait: bool,
        work: impl FnOnce(&mut Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (work, result) = with_reply(work);
        self.send(Job { work, may_wait })?;
        result.await.map_err(|_| stopped())?
    }

    /// Commits at once the jobs that wait for company.
    pub(super) fn hurry(&self) {
        self.is_hurried.store(true, Ordering::Release);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    /// Waits until the tables have all that was committed to the task `id`, or with `None` to any.
    pub(super) async fn catch_up(&self, id: Option<&str>) -> Result<()> {
        match id {
            None if !self.ledger.lock().is_empty() => self.run(|_| Ok(())).await,
            Some(id) if self.ledger.lock().has(id) => {
                let id = id.to_owned();
                self.run_as_is(move |batch| batch.apply(Which::Task(&id))).await
            }
            _ => Ok(()),
        }
    }

    /// Reads the tables as they would be with the journal applied. This works on a full disk.
    pub(super) async fn preview<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let between_commits = move |batch: &mut Batch, _: &Result<()>| {
            drop(reply.send(batch.preview(read)));
        };
        self.send(Job { work: Box::new(|_| Box::new(between_commits)), may_wait: false })?;
        result.await.map_err(|_| stopped())?
    }

    fn send(&self, job: Job) -> Result<()> {
        let (jobs, thread) = self.jobs.as_ref().zip(self.thread.as_ref()).ok_or_else(stopped)?;
        let is_urgent = !job.may_wait;
        jobs.send(job).map_err(|_| stopped())?;
        if is_urgent {
            thread.thread().unpark();
        }
        Ok(())
    }
}

fn with_reply<T: Send + 'static>(
    work: impl FnOnce(&mut Batch) -> Result<T> + Send + 'static,
) -> (Work, oneshot::Receiver<Result<T>>) {
    let (reply, result) = oneshot::channel();
    let work: Work = Box::new(move |batch| {
        let value = batch.and_then(|batch| batch.attempt(work));
        // A job's own error comes first, so that the one that spoiled a commit is not simply retried.
        Box::new(move |_, committed| {
            drop(reply.send(value.and_then(|value| committed.clone().map(|()| value))))
        })
    });
    (work, result)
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

impl Committer {
    fn serve(mut self) {
        while let Some(first) = self.next_job() {
            let gathered = self.gather(first);
            self.last_write = Instant::now();
            self.commit(gathered, true);
            if std::mem::take(&mut self.batch.webhooks_due) {
                let _ = self.wakes.send(Wake::Webhooks);
            }
        }
        // If this fails, the next start does it.
        let _ = self.chore(|batch| batch.apply(Which::All));
    }

    /// Waits for a job, and meanwhile does the chores that fall due.
    fn next_job(&mut self) -> Option<Job> {
        loop {
            let round = self.batch.journal.next_round(self.last_write);
            let until_round = round.map(|at| at.saturating_duration_since(Instant::now()));
            let may_erase = self.erasing_failed.is_none_or(|at| at.elapsed() > RETRY_ERASING);
            if until_round == Some(Duration::ZERO) {
                let started = Instant::now();
                match self.chore(|batch| batch.apply_round(true)) {
                    Ok(()) => self.batch.journal.note_success_since(started),
                    Err(error) => self.batch.journal.note_failure(&error),
                }
            } else if self.batch.has_garbage && may_erase {
                let erased = self.chore(|batch| blobs::erase_some_garbage(&batch.db));
                self.erasing_failed = erased.is_err().then(Instant::now);
            } else {
                match self.queue.recv_timeout(until_round.unwrap_or(Duration::MAX)) {
                    Err(RecvTimeoutError::Timeout) => continue,
                    next => return next.ok(),
                }
            }
            match self.queue.try_recv() {
                Err(TryRecvError::Empty) => {}
                next => return next.ok(),
            }
        }
    }

    /// `first`, and if it may wait, the jobs that come until its commit is due.
    fn gather(&mut self, first: Job) -> Vec<Work> {
        let (mut may_wait, mut jobs) = (first.may_wait, vec![first.work]);
        while !self.is_hurried.swap(false, Ordering::Acquire)
            && may_wait
            && jobs.len() < MAX_JOBS_IN_A_COMMIT
        {
            if let Ok(next) = self.queue.try_recv() {
                may_wait = next.may_wait;
                jobs.push(next.work);
            } else if let Some(rest) = PACE.checked_sub(self.last_write.elapsed()) {
                // Not on the queue, or each chunk would wake this thread.
                thread::park_timeout(rest);
            } else {
                break;
            }
        }
        jobs
    }

    /// Does `work` in a commit of its own, so that a fault there fails nobody.
    fn chore(&mut self, work: fn(&mut Batch) -> Result<()>) -> Result<()> {
        let (work, mut result) = with_reply(work);
        self.commit(vec![work], false);
        result.try_recv().map_err(|_| stopped())?
    }

    /// With `and_queued`, jobs that come meanwhile are in the commit too.
    fn commit(&mut self, jobs: Vec<Work>, and_queued: bool) {
        let (started, batch) = (Instant::now(), &mut self.batch);
        let room = if and_queued { MAX_JOBS_IN_A_COMMIT - jobs.len() } else { 0 };
        batch.failure = self.breakdown.cause().or_else(|| batch.begin().err());
        if and_queued && batch.failure.is_none() {
            // A failure here is the commit's.
            let _ = batch.apply_round(false);
        }
        let replies: Vec<Reply> = (jobs.into_iter())
            .chain(self.queue.try_iter().take(room).map(|job| job.work))
            .map(|work| match batch.failure.clone() {
                Some(failure) => work(Err(failure)),
                None => work(Ok(batch)),
            })
            .collect();
        let committed = batch.commit();
        metrics::histogram!("taskkeep_commit_seconds").record(started.elapsed());
        for reply in replies {
            reply(batch, &committed);
        }
        self.checkpointer.note_commit(&batch.db);
    }
}
