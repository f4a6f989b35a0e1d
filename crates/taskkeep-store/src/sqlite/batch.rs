//! The transaction that writes, and what is remembered from one to the next.

use std::collections::HashMap;

use rusqlite::Connection;

use super::{
    blobs,
    counts::Counts,
    dedup::Dedup,
    journal::{self, Journal, Pending, Which},
    tables,
};
use crate::{Fence, Handled, Lane, RequestKey, Result, StoreError};

pub(super) struct Batch {
    pub(super) db: Connection,
    pub(super) dedup: Dedup,
    pub(super) counts: Counts,
    pub(super) journal: Journal,
    /// By id, the tasks whose next change may go into the journal.
    pub(super) running: foldhash::HashMap<String, Running>,
    /// The owner who was last served, in each queue of each agent.
    pub(super) last_served: HashMap<(String, Lane), String>,
    pub(super) webhooks_due: bool,
    /// False until the store has had a webhook, so that writes need not look for one.
    pub(super) has_webhooks: bool,
    /// Whether the last commit left blobs to be erased.
    pub(super) has_garbage: bool,
    /// Why the open transaction cannot be committed.
    pub(super) failure: Option<StoreError>,
    next_key: i64,
}

/// A running task, as of its last change.
pub(super) struct Running {
    pub(super) fence: Fence,
    pub(super) seq: u64,
    pub(super) inbox: u64,
    pub(super) pending_bytes: usize,
    /// The journal's number for it, if it has changes there.
    number: Option<u64>,
}

impl Running {
    pub(super) fn new(fence: Fence, seq: u64, inbox: u64) -> Self {
        Self { fence, seq, inbox, pending_bytes: 0, number: None }
    }

    pub(super) fn stage(&mut self, journal: &mut Journal, pending: Pending) {
        (self.fence, self.seq) = (pending.fence, pending.record.seq);
        self.pending_bytes += pending.bytes;
        self.number = Some(journal.stage(self.number, pending));
    }
}

impl Batch {
    fn new(db: Connection) -> Result<Self> {
        let highest = "SELECT max(value, coalesce((SELECT max(key) FROM tasks), 0))
                       FROM settings WHERE name = 'highest deleted key'";
        Ok(Self {
            next_key: db.query_row(highest, [], |row| row.get::<_, i64>(0))? + 1,
            has_webhooks: db
                .query_row("SELECT EXISTS (SELECT 1 FROM webhooks)", [], |row| row.get(0))?,
            has_garbage: blobs::has_garbage(&db)?,
            db,
            dedup: Dedup::default(),
            counts: Counts::default(),
            journal: Journal::new(),
            running: foldhash::HashMap::default(),
            last_served: HashMap::new(),
            webhooks_due: false,
            failure: None,
        })
    }

    /// Applies the journal that a server left. The caller must have the store's lock.
    pub(super) fn recover(db: Connection) -> Result<Self> {
        let mut batch = Self::new(db)?;
        if journal::span(&batch.db)?.is_some() {
            batch.begin()?;
            for pending in journal::take_left_over(&batch.db)? {
                batch.apply_alone(pending)?;
            }
            batch.commit()?;
        }
        Ok(batch)
    }

    pub(super) fn new_key(&mut self) -> i64 {
        self.next_key += 1;
        self.next_key - 1
    }

    /// Moves some tasks' changes from the journal into the tables.
    pub(super) fn apply(&mut self, which: Which) -> Result<()> {
        let is_careful = self.journal.has_failed();
        let applied = self.journal.take(&self.db, which).and_then(|tasks| {
            tasks.into_iter().try_for_each(|pending| match is_careful {
                true => self.apply_alone(pending),
                false => tables::apply(self, pending),
            })
        });
        applied.map_err(|error| self.fail_to_apply(&error))?;
        match which {
            Which::Task(id) if is_careful && self.journal.has_staged(id) => Err(refused()),
            _ => Ok(()),
        }
    }

    fn fail_to_apply(&mut self, error: &StoreError) -> StoreError {
        self.journal.note_failure(error);
        self.failure.insert(StoreError::Unavailable(error.to_string())).clone()
    }

    /// Brings the tables up to date for a query, which may find its tasks through their counts.
    pub(super) fn apply_all(&mut self) -> Result<()> {
        self.apply(Which::All)?;
        self.counts.write(&self.db)
    }

    /// Applies the tasks that are due. `is_quiet` if the open transaction has nothing else to do.
    pub(super) fn apply_round(&mut self, is_quiet: bool) -> Result<()> {
        let round = self.journal.round(is_quiet);
        if !round.is_empty() {
            self.apply(Which::Round(&round))?;
        }
        if is_quiet || (round.is_empty() && self.journal.is_untrimmed()) {
            let trimmed = self.journal.trim(&self.db, is_quiet);
            trimmed.map_err(|error| self.fail_to_apply(&error))?;
        }
        Ok(())
    }

    /// A task that the tables refuse, as they would on a damaged page, goes back into the journal.
    /// It can be read from there, and holds up no other.
    fn apply_alone(&mut self, pending: Pending) -> Result<()> {
        self.execute("SAVEPOINT task")?;
        match tables::apply(self, pending.clone()) {
            Err(error @ StoreError::Damaged(_)) => {
                self.execute("ROLLBACK TO task")?;
                self.running.remove(&pending.record.id);
                self.journal.note_failure(&error);
                self.journal.stage(None, pending);
            }
            applied => applied?,
        }
        self.execute("RELEASE task")
    }

    /// What became of the message with that key.
    pub(super) fn handled(&mut self, request: Option<RequestKey>) -> Result<Option<Handled>> {
        if let Some(request) = request.filter(|request| self.journal.has_request(request)) {
            self.apply(Which::New)?;
            if self.journal.has_failed() && self.journal.has_staged_request(&request) {
                return Err(refused());
            }
        }
        self.dedup.find(&self.db, request)
    }

    pub(super) fn has_task(&self, id: &str) -> Result<bool> {
        let select = "SELECT 1 FROM tasks WHERE id = ?1";
        Ok(self.journal.has(id) || self.db.prepare_cached(select)?.exists([id])?)
    }

    /// Reads the tables with the journal applied, and commits nothing.
    pub(super) fn preview<T>(&mut self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let result = self.begin().and_then(|()| self.apply_all()).and_then(|()| read(&self.db));
        self.roll_back();
        result
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE")
    }

    /// A job that fails before it has written anything fails alone.
    pub(super) fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let changes = self.db.total_changes();
        work(self).inspect_err(|error| {
            if self.db.total_changes() != changes || self.db.is_autocommit() {
                self.failure = Some(StoreError::Unavailable(error.to_string()));
            }
        })
    }

    /// Commits, or if that cannot be done rolls back.
    pub(super) fn commit(&mut self) -> Result<()> {
        let committed = self.failure.take().map_or_else(|| self.finish(), Err);
        match committed {
            Ok(()) => self.journal.committed(),
            Err(_) => self.roll_back(),
        }
        committed
    }

    fn roll_back(&mut self) {
        // SQLite may have rolled back by itself.
        let _ = self.execute("ROLLBACK");
        self.journal.rolled_back();
        self.running.clear();
        (self.counts, self.dedup) = (Counts::default(), Dedup::default());
        (self.has_garbage, self.failure) = (false, None);
    }

    fn finish(&mut self) -> Result<()> {
        self.journal.write(&self.db)?;
        self.counts.write(&self.db)?;
        self.dedup.sweep(&self.db)?;
        self.has_garbage = blobs::has_garbage(&self.db)?;
        self.execute("COMMIT")
    }

    fn execute(&self, sql: &str) -> Result<()> {
        self.db.prepare_cached(sql)?.execute([])?;
        Ok(())
    }
}

pub(super) fn refused() -> StoreError {
    StoreError::Damaged("the tables refuse a task's changes, which the journal keeps".into())
}
