//! The queues of turns and deadlines. With one server to a file, a lease lasts until the next start.

use rusqlite::{Connection, params};
use taskkeep_core::{Timestamp, lifecycle::Record, model::TaskState};

use super::{
    tasks::{Stored, select_task, stored},
    writer::Batch,
};
use crate::{Claimed, Held, Lane, Result, row::Place};

pub(super) const LEASED: i64 = i64::MAX;
const READY: i64 = 0;

/// The `lane` and `due` of a task.
pub(super) fn columns(record: &Record) -> (i64, Option<i64>) {
    match Place::of(record) {
        // A running task is found again by its state, which spares each task two index writes.
        Place::Nowhere | Place::Leased => (Lane::Turns as i64, None),
        Place::Ready => (Lane::Turns as i64, Some(READY)),
        Place::Timer(lane, at) => (lane as i64, Some(at.micros().max(READY))),
    }
}

/// Ends the leases of the server that had the file before.
pub(super) fn release_all(db: &Connection) -> rusqlite::Result<()> {
    db.execute(
        "UPDATE tasks INDEXED BY queue SET due = ?1
         WHERE agent IN (SELECT agent FROM counts WHERE context = '') AND lane IN (0, 1) AND due = ?2",
        [READY, LEASED],
    )?;
    db.execute(
        "UPDATE tasks SET due = ?1 WHERE due IS NULL AND key IN (
             SELECT key FROM counts c CROSS JOIN tasks INDEXED BY tasks_by_state USING (owner, agent, state)
             WHERE c.context = '' AND state = ?2)",
        [READY, TaskState::Working as i64],
    )?;
    db.execute("UPDATE webhooks SET due = ?1 WHERE due = ?2", [READY, LEASED])?;
    Ok(())
}

pub(super) fn claim(
    batch: &mut Batch,
    agent: String,
    lane: Lane,
    now: Timestamp,
    limit: u32,
) -> Result<Claimed<Held>> {
    let (db, lane) = (&batch.db, lane as i64);
    // A few at a time, so that a million timers that fall due together do not hold up the commit.
    db.prepare_cached(
        "UPDATE tasks SET due = 0 WHERE key IN (
             SELECT key FROM tasks WHERE agent = ?1 AND lane = ?2 AND due BETWEEN 1 AND ?3 ORDER BY due LIMIT 1000)",
    )?
    .execute(params![agent, lane, now.micros()])?;

    let owner = batch.last_served.entry(agent.clone()).or_default();
    let mut items = Vec::new();
    while items.len() < limit as usize {
        let Some(Stored { key, record, fence, .. }) = next_ready(db, &agent, lane, owner)? else {
            break;
        };
        let fence = fence.taken_over();
        db.prepare_cached("UPDATE tasks SET due = ?2, epoch = ?3, writes = ?4 WHERE key = ?1")?
            .execute([key, LEASED, fence.epoch, fence.writes])?;
        owner.clone_from(&record.scope.owner);
        items.push(Held { record, fence });
    }
    let next_due: Option<i64> = db
        .prepare_cached("SELECT min(due) FROM tasks WHERE agent = ?1 AND lane = ?2 AND due < ?3")?
        .query_row(params![agent, lane, LEASED], |row| row.get(0))?;
    Ok(Claimed { items, next_due: next_due.map(Timestamp::from_micros) })
}

/// The oldest ready task of the next owner after `owner`, going round.
fn next_ready(db: &Connection, agent: &str, lane: i64, owner: &str) -> Result<Option<Stored>> {
    let mut after = db.prepare_cached(select_task!(
        "INDEXED BY queue WHERE agent = ?1 AND lane = ?2 AND due = 0 AND owner > ?3 ORDER BY owner, key LIMIT 1"
    ))?;
    if let Some(task) = after.query_and_then(params![agent, lane, owner], stored)?.next() {
        return task.map(Some);
    }
    let mut first = db.prepare_cached(select_task!(
        "INDEXED BY queue WHERE agent = ?1 AND lane = ?2 AND due = 0 ORDER BY owner, key LIMIT 1"
    ))?;
    first.query_and_then(params![agent, lane], stored)?.next().transpose()
}
