//! The thread that copies the WAL into the file, so that commits seldom have to wait for that.

use std::{
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use super::open;
use crate::{Result, StoreError};

const EVERY: Duration = Duration::from_millis(150);

pub(super) struct Backfill {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Backfill {
    pub(super) fn start(path: &Path) -> Result<Self> {
        let (db, (stop, stopped)) = (open::connect(path)?, mpsc::channel());
        let thread = thread::Builder::new().name("store-backfill".into()).spawn(move || {
            while stopped.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
                // What fails here stays safe in the WAL, and the writer reports a bad disk.
                let _ = db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
            }
        });
        Ok(Self {
            stop,
            thread: Some(thread.map_err(|error| StoreError::Open(error.to_string()))?),
        })
    }
}

impl Drop for Backfill {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
