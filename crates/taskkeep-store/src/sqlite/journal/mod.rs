//! The journal, which makes the usual write cheap.
//!
//! Writing a task's rows dirties pages of its own, in every commit. So the plain changes of a commit
//! are appended to the table `journal` instead, as one row, and kept in memory. They are *applied* to
//! the other tables later: many tasks in one commit, and all that a task did meanwhile as one write.
//!
//! A task that is in a queue, or has a webhook, has nothing pending. Whatever else needs a task's
//! rows applies its changes first. The read of a log alone adds them to what the tables have.

mod encoding;
mod pending;
mod rounds;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use foldhash::HashSet;
use rusqlite::{Connection, params};

pub(super) use self::pending::{Birth, Ledger, Pending, Tail};
use crate::{RequestKey, Result, StoreError, format::row::Cells};

/// How long nothing must have been written, for a round to get a commit of its own.
const QUIET: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(1);
/// Deleting rows overwrites them, while everyone waits. So a commit deletes two stretches of this size.
const STRETCH_BYTES: u64 = 64 << 10;

/// Which tasks to apply.
#[derive(Clone, Copy)]
pub(super) enum Which<'a> {
    All,
    /// Those with these numbers, which rise.
    Round(&'a [u64]),
    /// Those that the tables do not have yet.
    New,
    Task(&'a str),
}

/// The writer's side of the journal.
pub(super) struct Journal {
    /// What is committed.
    ledger: Arc<Ledger>,
    /// What the open transaction adds.
    staged: Vec<Staged>,
    /// The tasks of `ledger` that the open transaction has applied.
    applied: HashSet<u64>,
    /// The requests of the tasks that the tables do not have yet.
    requests: HashSet<RequestKey>,
    next_task: u64,
    next_row: i64,
    /// The bytes of all its rows so far.
    written: u64,
    /// The row that follows each stretch.
    stretches: VecDeque<i64>,
    is_full: bool,
    failed: Option<Instant>,
}

struct Staged {
    /// What the journal calls the task, from its first pending change until it is applied.
    task: u64,
    is_first: bool,
    pending: Pending,
}

impl Journal {
    pub(super) fn new() -> Self {
        Self {
            ledger: Arc::default(),
            staged: Vec::new(),
            applied: HashSet::default(),
            requests: HashSet::default(),
            next_task: 0,
            // Rows rise across restarts too, for whoever waits for them to be applied.
            next_row: UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64,
            written: 0,
            stretches: VecDeque::new(),
            is_full: false,
            failed: None,
        }
    }

    pub(super) fn ledger(&self) -> Arc<Ledger> {
        self.ledger.clone()
    }

    pub(super) fn has_room(&self) -> bool {
        !self.is_full && self.failed.is_none()
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.ledger.lock().has(id) || self.has_staged(id)
    }

    pub(super) fn has_staged(&self, id: &str) -> bool {
        self.staged.iter().any(|staged| staged.is_first && staged.pending.record.id == id)
    }

    pub(super) fn has_staged_request(&self, request: &RequestKey) -> bool {
        self.staged.iter().any(|staged| staged.pending.request() == Some(*request))
    }

    pub(super) fn has_request(&self, request: &RequestKey) -> bool {
        self.requests.contains(request)
    }

    /// Adds a change to the open transaction. `task` is what this returned for the task's last
    /// change, if that is still pending.
    pub(super) fn stage(&mut self, task: Option<u64>, pending: Pending) -> u64 {
        self.requests.extend(pending.request());
        let is_first = task.is_none();
        self.next_task += u64::from(is_first);
        let task = task.unwrap_or(self.next_task);
        self.staged.push(Staged { task, is_first, pending });
        task
    }

    /// Hands over some tasks' changes, which the open transaction must apply.
    pub(super) fn take(&mut self, db: &Connection, which: Which) -> Result<Vec<Pending>> {
        let ledger = self.ledger.lock();
        let which = match which {
            Which::Task(id) => {
                let listed = ledger.of(id).filter(|(task, _)| !self.applied.contains(task));
                let staged = self.staged.iter().map(|staged| &staged.pending);
                let mut changes = listed.map(|(_, it)| it).into_iter().chain(staged);
                match changes.find(|pending| pending.record.id == id) {
                    None => return Ok(Vec::new()),
                    // Tasks get their keys in the order that they came.
                    Some(first) if first.birth.is_some() => Which::New,
                    Some(_) => which,
                }
            }
            other => other,
        };
        let is_wanted = |task: &u64, pending: &Pending| match which {
            Which::All => true,
            Which::Round(tasks) => tasks.binary_search(task).is_ok(),
            Which::New => pending.birth.is_some(),
            Which::Task(id) => pending.record.id == id,
        };
        let mut taken: BTreeMap<u64, Pending> = (ledger.tasks.iter())
            .filter(|(task, listed)| {
                is_wanted(task, &listed.pending) && !self.applied.contains(task)
            })
            .map(|(task, listed)| (*task, listed.pending.clone()))
            .collect();
        drop(ledger);
        if !taken.is_empty() {
            self.applied.extend(taken.keys());
            // First, so that the tables can have its pages, which would otherwise be written as zeros.
            self.trim(db, false)?;
        }

        for staged in std::mem::take(&mut self.staged) {
            if let Some(earlier) = taken.get_mut(&staged.task) {
                earlier.add(staged.pending);
            } else if staged.is_first && is_wanted(&staged.task, &staged.pending) {
                staged.pending.request().inspect(|request| _ = self.requests.remove(request));
                taken.insert(staged.task, staged.pending);
            } else {
                self.staged.push(staged);
            }
        }
        Ok(taken.into_values().collect())
    }

    /// Deletes rows that no pending task needs: all with `wholly`, or if none is pending.
    pub(super) fn trim(&mut self, db: &Connection, wholly: bool) -> Result<()> {
        let end = match (self.first_needed(), self.stretches.get(1)) {
            (Some(needed), Some(&next)) if !wholly => needed.min(next),
            (needed, _) => needed.unwrap_or(i64::MAX),
        };
        db.prepare_cached("DELETE FROM journal WHERE n < ?1")?.execute([end])?;
        while self.stretches.pop_front_if(|next| *next <= end).is_some() {}
        Ok(())
    }

    /// Whether earlier commits have left enough rows to delete.
    pub(super) fn is_untrimmed(&self) -> bool {
        self.stretches.get(1).is_some_and(|&next| self.first_needed() >= Some(next))
    }

    fn first_needed(&self) -> Option<i64> {
        let ledger = self.ledger.lock();
        let oldest = ledger.tasks.iter().find(|(task, _)| !self.applied.contains(task));
        oldest.map(|(_, listed)| listed.first_row)
    }

    /// Ends the open transaction's work with its row.
    pub(super) fn write(&mut self, db: &Connection) -> Result<()> {
        let (applied, ledger) = (self.applied.len(), &self.ledger);
        if !self.staged.is_empty() || (applied > 0 && applied < ledger.lock().tasks.len()) {
            self.next_row += 1;
            let row = encoding::encode(self.next_row, &self.applied, &self.staged);
            db.prepare_cached("INSERT OR FAIL INTO journal VALUES (?1, ?2)")?
                .execute(params![self.next_row, row])?;
            if self.written % STRETCH_BYTES + row.len() as u64 >= STRETCH_BYTES {
                self.stretches.push_back(self.next_row + 1);
            }
            self.written += row.len() as u64;
        }
        Ok(())
    }

    /// Shows readers what the transaction did.
    pub(super) fn committed(&mut self) {
        let mut ledger = self.ledger.lock();
        let applied: Vec<_> = self.applied.drain().filter_map(|task| ledger.remove(task)).collect();
        // First, since a task that the tables refused is both applied and staged.
        for request in applied.iter().filter_map(Pending::request) {
            self.requests.remove(&request);
        }
        for Staged { task, pending, .. } in self.staged.drain(..) {
            self.requests.extend(pending.request());
            ledger.add(task, pending, self.next_row, self.written);
        }
        self.is_full = ledger.is_full();
        drop(ledger);
    }

    pub(super) fn rolled_back(&mut self) {
        self.applied.clear();
        self.staged.clear();
        let ledger = self.ledger.lock();
        self.requests = ledger.tasks.values().filter_map(|it| it.pending.request()).collect();
    }

    /// The tasks for a commit that begins now to apply. `is_quiet` if it has nothing else to do.
    pub(super) fn round(&self, is_quiet: bool) -> Vec<u64> {
        let ledger = self.ledger.lock();
        match self.has_failed() {
            true => ledger.tasks.keys().copied().filter(|_| is_quiet).collect(),
            false => ledger.round(self.written, is_quiet),
        }
    }

    /// When a round gets a commit of its own, if nothing is written after `last_write`.
    pub(super) fn next_round(&self, last_write: Instant) -> Option<Instant> {
        if let Some(failed) = self.failed {
            return Some(failed + RETRY);
        }
        let (ledger, quiet) = (self.ledger.lock(), last_write + QUIET);
        let overdue = ledger.overdue_at()?;
        Some(if ledger.stopped > 0 { quiet } else { quiet.max(overdue) })
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed.is_some()
    }

    /// The journal takes nothing until a round succeeds, so that each write meets the fault itself.
    pub(super) fn note_failure(&mut self, error: &StoreError) {
        if self.failed.replace(Instant::now()).is_none() {
            tracing::error!("cannot apply the store's journal, which keeps the changes: {error}");
        }
    }

    pub(super) fn note_success_since(&mut self, started: Instant) {
        self.failed.take_if(|failed| *failed < started);
    }
}

/// Empties the journal that a server left, and gives what has yet to be applied.
pub(super) fn take_left_over(db: &Connection) -> Result<Vec<Pending>> {
    let mut tasks = BTreeMap::new();
    let mut select = db.prepare("SELECT n, changes FROM journal ORDER BY n")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        encoding::replay(row.integer(0)?, row.bytes(1)?, &mut tasks)?;
    }
    db.execute("DELETE FROM journal", [])?;
    Ok(tasks.into_values().collect())
}

/// The numbers of the journal's first and last rows.
pub(super) fn span(db: &Connection) -> Result<Option<(i64, i64)>> {
    let select = "SELECT (SELECT min(n) FROM journal), (SELECT max(n) FROM journal)";
    let (first, last): (Option<i64>, Option<i64>) =
        db.query_row(select, [], |row| row.try_into())?;
    Ok(first.zip(last))
}
