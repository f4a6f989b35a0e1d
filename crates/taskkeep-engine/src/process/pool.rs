//! Keeps an agent's `jsonl` processes running, and finds one for each turn.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    Program,
    protocol::Ready,
    worker::{Process, Worker},
};

/// How many turns may each have a process to themselves, because they may have killed one. Those
/// with one, two and more deaths each get this many, so that long turns cannot keep the rest out.
const MAX_SUSPECTS_APART: usize = 16;
const FIRST_RESTART: Duration = Duration::from_millis(50);
const SLOWEST_RESTART: Duration = Duration::from_secs(5);

pub(crate) struct Pool {
    launcher: Launcher,
    workers: watch::Sender<Workers>,
    suspects: [Arc<Semaphore>; 3],
    processes: TaskTracker,
    closing: CancellationToken,
    _close_on_drop: DropGuard,
}

#[derive(Clone)]
pub(super) struct Launcher {
    pub(super) agent: String,
    pub(super) program: Program,
    pub(super) ready_timeout: Duration,
}

#[derive(Default)]
struct Workers {
    up: Vec<Arc<Worker>>,
    failed_starts: u64,
}

/// A turn's place in a process.
pub(super) struct Seat {
    pub(super) worker: Arc<Worker>,
    _slot: OwnedSemaphorePermit,
    /// Ends a process that was started for this turn alone.
    _own_process: Option<DropGuard>,
}

impl Launcher {
    async fn start(&self) -> Result<(Process, Ready), String> {
        Process::start(&self.agent, &self.program, self.ready_timeout).await
    }

    /// Serves `process`, and one after another in its place.
    async fn supervise(
        self,
        mut process: Process,
        workers: watch::Sender<Workers>,
        closing: CancellationToken,
    ) {
        let mut pause = FIRST_RESTART;
        loop {
            let started = Instant::now();
            process.serve(closing.clone()).await;
            workers.send_modify(|workers| workers.up.retain(|worker| worker.is_alive()));
            if started.elapsed() > SLOWEST_RESTART {
                pause = FIRST_RESTART;
            }
            let restart = async {
                loop {
                    sleep(pause).await;
                    pause = (pause * 2).min(SLOWEST_RESTART);
                    match self.start().await {
                        Ok((process, _)) => return process,
                        Err(problem) => tracing::error!(
                            agent = self.agent,
                            "cannot restart the agent: {problem}"
                        ),
                    }
                    workers.send_modify(|workers| workers.failed_starts += 1);
                }
            };
            let Some(restarted) = closing.run_until_cancelled(restart).await else {
                return;
            };
            workers.send_modify(|workers| workers.up.push(restarted.worker.clone()));
            process = restarted;
        }
    }
}

impl Pool {
    /// Starts the processes, and returns what the first of them said of itself.
    pub(super) async fn start(launcher: Launcher, count: usize) -> Result<(Self, Ready), String> {
        let started =
            futures_util::future::try_join_all((0..count).map(|_| launcher.start())).await?;
        let closing = CancellationToken::new();
        let pool = Self {
            launcher,
            workers: watch::Sender::default(),
            suspects: std::array::from_fn(|_| Arc::new(Semaphore::new(MAX_SUSPECTS_APART))),
            processes: TaskTracker::new(),
            _close_on_drop: closing.clone().drop_guard(),
            closing,
        };
        let mut first = None;
        for (process, ready) in started {
            first.get_or_insert(ready);
            pool.workers.send_modify(|workers| workers.up.push(process.worker.clone()));
            pool.processes.spawn(pool.launcher.clone().supervise(
                process,
                pool.workers.clone(),
                pool.closing.clone(),
            ));
        }
        Ok((pool, first.ok_or("`processes` must be 1 or more")?))
    }

    pub(crate) fn is_up(&self) -> bool {
        self.workers.borrow().up.iter().any(|worker| worker.is_alive())
    }

    /// Closes each process's stdin, and waits until it is gone.
    pub(crate) async fn close(&self) {
        self.closing.cancel();
        self.processes.close();
        self.processes.wait().await;
    }

    /// A place for a turn that has gone down with `deaths` processes. `None` if the agent does not start.
    pub(super) async fn seat(&self, deaths: u32) -> Option<Seat> {
        // At first most suspects are innocent, so they do not wait to be kept apart.
        let apart = match deaths {
            0 => None,
            1 | 2 => self.suspects[deaths as usize - 1].clone().try_acquire_owned().ok(),
            _ => self.suspects[2].clone().acquire_owned().await.ok(),
        };
        if let Some(slot) = apart {
            match self.launcher.start().await {
                Ok((process, _)) => {
                    let (worker, done) = (process.worker.clone(), self.closing.child_token());
                    self.processes.spawn(process.serve(done.clone()));
                    return Some(Seat {
                        worker,
                        _slot: slot,
                        _own_process: Some(done.drop_guard()),
                    });
                }
                // It may need a port or a lock that the shared process has.
                Err(problem) => tracing::warn!(
                    agent = self.launcher.agent,
                    "cannot retry a turn in a process of its own: {problem}"
                ),
            }
        }
        self.shared_seat().await
    }

    async fn shared_seat(&self) -> Option<Seat> {
        let mut workers = self.workers.subscribe();
        let failed_before = workers.borrow().failed_starts;
        loop {
            let (emptiest, failed) = {
                let workers = workers.borrow_and_update();
                let alive = workers.up.iter().filter(|worker| !worker.slots.is_closed());
                (
                    alive.max_by_key(|worker| worker.slots.available_permits()).cloned(),
                    workers.failed_starts,
                )
            };
            match emptiest {
                Some(worker) => tokio::select! {
                    biased;
                    slot = worker.slots.clone().acquire_owned() => if let Ok(slot) = slot {
                        return Some(Seat { worker, _slot: slot, _own_process: None });
                    },
                    _ = workers.changed() => {}
                },
                None if failed > failed_before => return None,
                None => workers.changed().await.ok()?,
            }
        }
    }
}
