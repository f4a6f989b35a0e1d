//! The WAL checkpointer: the thread that copies the WAL into the file, so that commits seldom have
//! to wait for that.

use std::{
    fmt::Display,
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, ffi};

use super::{breakdown::Breakdown, open};
use crate::{Result, StoreError};

const PAUSE: Duration = Duration::from_millis(10);
/// Each copy costs two syncs, and a commit may have to wait behind one.
const PAGES_IN_A_COPY: i64 = 1000;
/// How long the WAL gets before it starts over.
const PAGES_IN_A_LAP: i64 = 3000;

pub(super) struct Checkpointer {
    commits: Option<mpsc::SyncSender<()>>,
    /// Set when the WAL is long, and nearly all of it has just been copied.
    may_start_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    pub(super) fn start(path: &Path, breakdown: Breakdown) -> Result<Self> {
        let failed = |error: io::Error| StoreError::Open(error.to_string());
        let (db, file) = (open::connect(path)?, never_closed(path).map_err(failed)?);
        let (commits, committed) = mpsc::sync_channel(1);
        let may_start_over = Arc::new(AtomicBool::new(false));
        let is_nearly_copied = may_start_over.clone();
        let thread = thread::Builder::new().name("store-wal".into()).spawn(move || {
            let mut is_failing = false;
            while committed.recv().is_ok() {
                match copy(&db) {
                    // SQLite syncs the file only when a checkpoint reaches the end of the WAL, and
                    // under load only the writer's own does. Syncing here leaves little for that
                    // one, which tasks wait for.
                    Ok(Some(pages)) => {
                        is_failing = false;
                        if let Err(error) = file.sync_data() {
                            return keep_the_wal(db, &breakdown, &error);
                        }
                        is_nearly_copied.store(pages >= PAGES_IN_A_LAP, Relaxed);
                    }
                    Err(error)
                        if error.sqlite_error().is_some_and(|it| {
                            it.extended_code.get() == ffi::SQLITE_IOERR_FSYNC
                        }) =>
                    {
                        return keep_the_wal(db, &breakdown, &error);
                    }
                    // SQLite copies those pages again next time.
                    Err(error) if !std::mem::replace(&mut is_failing, true) => {
                        tracing::warn!("cannot copy the WAL into the store's file: {error}");
                    }
                    Ok(None) | Err(_) => {}
                }
                thread::sleep(PAUSE);
            }
        });
        Ok(Self { commits: Some(commits), may_start_over, thread: Some(thread.map_err(failed)?) })
    }

    /// Under steady writes the thread never reaches the end of the WAL, which then only grows, and a
    /// file that grows is slower to sync. So the writer, whose connection `db` is, copies the last few pages.
    pub(super) fn note_commit(&self, db: &Connection) {
        if self.may_start_over.swap(false, Relaxed) {
            // A fault here is met again by the thread, whose descriptor is told of a failed sync too.
            let _ = db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
        }
        let _ = self.commits.as_ref().map(|commits| commits.try_send(()));
    }
}

/// Copies the WAL if it is long enough, and then says how many pages it has.
fn copy(db: &Connection) -> rusqlite::Result<Option<i64>> {
    let (_busy, written, copied): (bool, i64, i64) =
        db.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.try_into())?;
    let is_due = written - copied >= PAGES_IN_A_COPY;
    if is_due {
        db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
    }
    Ok(is_due.then_some(written))
}

/// Linux reports a failed sync once, and may then drop the pages. So the WAL has the only good
/// copy, and must last until the next start copies it again.
fn keep_the_wal(db: Connection, breakdown: &Breakdown, cause: &dyn Display) {
    breakdown.report(format!(
        "cannot sync the store's file: {cause}. Nothing is lost, but check the disk, keep the file that ends in -wal, and start again"
    ));
    // SQLite neither deletes nor empties the WAL while a connection is reading.
    let _ = db.execute_batch("BEGIN; SELECT count(*) FROM sqlite_schema");
    std::mem::forget(db);
}

/// Closing any descriptor of a database drops the locks of all this process's connections to it,
/// so one is kept for each file until that is deleted.
fn never_closed(path: &Path) -> io::Result<Arc<File>> {
    static OPEN: Mutex<Vec<Arc<File>>> = Mutex::new(Vec::new());
    let (mut open, wanted) = (OPEN.lock(), path.metadata()?);
    open.retain(|file| !file.metadata().is_ok_and(|file| file.nlink() == 0));
    for file in open.iter() {
        if file
            .metadata()
            .is_ok_and(|file| (file.dev(), file.ino()) == (wanted.dev(), wanted.ino()))
        {
            return Ok(file.clone());
        }
    }
    let file = Arc::new(File::options().write(true).open(path)?);
    open.push(file.clone());
    Ok(file)
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.commits = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
