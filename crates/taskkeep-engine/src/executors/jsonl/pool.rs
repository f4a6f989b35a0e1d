//! Finds a process for each turn of a `jsonl` agent.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    quarantine::{Group, Quarantine},
    supervisor::{Launcher, Supervisor, Workers},
    worker::{Process, Worker},
};

/// How many processes there may be beside the usual ones, of each of two kinds: those for suspects,
/// and those that went deaf and have been replaced.
const MAX_EXTRA_PROCESSES: usize = 4;
/// A process of suspects that has lasted this long no longer counts. Its turns may take hours, and
/// other suspects must not wait for them.
const PROBATION: Duration = Duration::from_secs(10);

pub(super) struct Pool {
    pub(super) launcher: Launcher,
    /// The slots of all its usual processes.
    pub(super) capacity: usize,
    workers: watch::Sender<Workers>,
    quarantine: Quarantine,
    room_for_suspects: Arc<Semaphore>,
    processes: TaskTracker,
    closing: CancellationToken,
    _close_on_drop: DropGuard,
}

/// One of a process's slots, held for a turn.
pub(super) struct WorkerSlot {
    pub(super) worker: Arc<Worker>,
    _slot: OwnedSemaphorePermit,
    /// Keeps a process that was started for suspects.
    _group: Option<Arc<Group>>,
}

impl Pool {
    /// Keeps `count` processes running, beginning with `started`: all of them, or none.
    pub(super) fn new(
        launcher: Launcher,
        count: usize,
        started: Vec<Process>,
        capacity: usize,
    ) -> Self {
        let closing = CancellationToken::new();
        let pool = Self {
            launcher,
            capacity,
            workers: watch::Sender::default(),
            quarantine: Quarantine::default(),
            room_for_suspects: Semaphore::new(MAX_EXTRA_PROCESSES).into(),
            processes: TaskTracker::new(),
            _close_on_drop: closing.clone().drop_guard(),
            closing,
        };
        pool.workers.send_modify(|workers| {
            workers.up.extend(started.iter().map(|process| process.worker.clone()));
            workers.last_start_failed = started.is_empty();
        });
        let mut started = started.into_iter();
        let room_for_the_deaf = Arc::new(Semaphore::new(MAX_EXTRA_PROCESSES));
        for _ in 0..count {
            let supervisor = Supervisor {
                launcher: pool.launcher.clone(),
                workers: pool.workers.clone(),
                room_for_the_deaf: room_for_the_deaf.clone(),
                processes: pool.processes.clone(),
                closing: pool.closing.clone(),
                restarts: 0,
            };
            pool.processes.spawn(supervisor.keep_running(started.next()));
        }
        pool
    }

    pub(super) fn has_a_process(&self) -> bool {
        self.workers.borrow().up.iter().any(|worker| worker.is_usable())
    }

    pub(super) fn cannot_start(&self) -> bool {
        let last_start_failed = self.workers.borrow().last_start_failed;
        last_start_failed && !self.has_a_process()
    }

    /// Closes each process's stdin, and waits until it is gone.
    pub(super) async fn end_processes(&self) {
        self.closing.cancel();
        self.processes.close();
        self.processes.wait().await;
    }

    /// A slot apart from the shared processes, for a turn that is one of `suspects`.
    pub(super) async fn slot_apart(&self, suspects: Option<u32>) -> Option<WorkerSlot> {
        let group = self.quarantine.join(suspects?);
        let process = group.process.get_or_init(|| Box::pin(self.start_apart())).await;
        let worker = process.as_ref()?.0.clone();
        let slot = worker.slots.clone().acquire_owned().await.ok()?;
        Some(WorkerSlot { worker, _slot: slot, _group: Some(group) })
    }

    async fn start_apart(&self) -> Option<(Arc<Worker>, DropGuard)> {
        let room = self.room_for_suspects.clone().acquire_owned().await.ok()?;
        // It may fail for want of a port or a lock that the shared process has.
        let complain = |problem: &String| {
            tracing::warn!(
                agent = self.launcher.agent,
                "cannot retry turns in a process of their own: {problem}"
            );
        };
        let (process, _) = self.launcher.start().await.inspect_err(complain).ok()?;
        let (worker, done) = (process.worker.clone(), self.closing.child_token());
        let serving = self.processes.spawn(process.serve(done.clone()));
        self.processes.spawn(timeout(PROBATION, serving).map(|_| drop(room)));
        Some((worker, done.drop_guard()))
    }

    /// A slot in a shared process, if one is free.
    pub(super) fn try_slot(&self) -> Option<WorkerSlot> {
        let worker = self.workers.borrow().emptiest()?;
        let slot = worker.slots.clone().try_acquire_owned().ok()?;
        Some(WorkerSlot { worker, _slot: slot, _group: None })
    }

    /// Waits for a slot in a shared process.
    pub(super) async fn slot(&self) -> WorkerSlot {
        let mut workers = self.workers.subscribe();
        loop {
            let emptiest = workers.borrow_and_update().emptiest();
            let free = async {
                let worker = emptiest?;
                let slot = worker.slots.clone().acquire_owned().await.ok()?;
                Some(WorkerSlot { worker, _slot: slot, _group: None })
            };
            tokio::select! {
                biased;
                Some(slot) = free => return slot,
                _ = workers.changed() => {}
            }
        }
    }

    /// Resolves when a start fails while no process is up.
    pub(super) async fn next_failed_start(&self) {
        let mut workers = self.workers.subscribe();
        let before = workers.borrow().failed_starts;
        let _ =
            workers.wait_for(|now| now.failed_starts > before && now.emptiest().is_none()).await;
    }
}
