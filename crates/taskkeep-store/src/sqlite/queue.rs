//! The queues of turns, timers and deadlines. With one server to a file, a lease lasts until the next start.

use rusqlite::{Connection, OptionalExtension, params};
use taskkeep_core::{lifecycle::Schedule, model::TaskState};

use super::{batch::Batch, rows::TaskRow};
use crate::{Claim, Claimed, Head, Held, Lane, Result};

/// Values of `due`, beside times.
pub(super) const LEASED: i64 = i64::MAX;
const READY: i64 = 0;
/// The `lane` of a task that is in no queue, and is not running either.
const NO_LANE: i64 = 2;

/// The `lane` and `due` of a task.
pub(super) fn columns(schedule: Option<Schedule>) -> (i64, Option<i64>) {
    match (schedule, schedule.and_then(Lane::of)) {
        (_, Some((lane, due))) => (lane as i64, Some(due.micros())),
        // A running task stays out of the index `queue`, which spares each task two index writes.
        (Some(Schedule::Running), None) => (Lane::Turns as i64, None),
        (_, None) => (NO_LANE, None),
    }
}

/// Ends the leases of the server that had the file before.
pub(super) fn release_all(db: &Connection) -> rusqlite::Result<()> {
    db.execute(
        "UPDATE tasks INDEXED BY queue SET due = ?1
         WHERE agent IN (SELECT agent FROM counts WHERE context = '') AND lane IN (0, 1, 3) AND due = ?2",
        [READY, LEASED],
    )?;
    // Every running task is `working`, so that index finds them.
    db.execute(
        "UPDATE tasks SET due = ?1 WHERE lane = 0 AND due IS NULL AND key IN (
             SELECT key FROM counts c CROSS JOIN tasks INDEXED BY tasks_by_state USING (owner, agent, state)
             WHERE c.context = '' AND state = ?2)",
        [READY, TaskState::Working as i64],
    )?;
    db.execute("UPDATE webhooks SET due = ?1 WHERE due = ?2", [READY, LEASED])?;
    Ok(())
}

pub(super) fn claim(batch: &mut Batch, claim: Claim) -> Result<Claimed<Held>> {
    let Claim { agent, lane, now, limit } = claim;
    let served = batch.last_served.entry((agent.clone(), lane)).or_default();
    let (db, lane, mut rows) = (&batch.db, lane as i64, Vec::new());
    if limit > 0 {
        // A few at a time, so that a million timers that fall due together do not hold up the commit.
        db.prepare_cached(
            "UPDATE tasks SET due = 0 WHERE key IN (
                 SELECT key FROM tasks WHERE agent = ?1 AND lane = ?2 AND due BETWEEN 1 AND ?3 ORDER BY due LIMIT 1000)",
        )?
        .execute(params![agent, lane, now.micros()])?;
    }
    while rows.len() < limit as usize {
        let Some((key, owner)) = next_ready(db, &agent, lane, served)? else { break };
        db.prepare_cached(
            "UPDATE tasks SET due = ?2, epoch = epoch + 1, writes = 0 WHERE key = ?1",
        )?
        .execute([key, LEASED])?;
        *served = owner;
        rows.push(
            TaskRow::by_key(db, key).map(|TaskRow { record, fence, .. }| Held { record, fence }),
        );
    }
    for held in rows.iter().flatten() {
        batch.running.remove(&held.record.id);
    }
    let next_due = db
        .prepare_cached("SELECT min(due) FROM tasks WHERE agent = ?1 AND lane = ?2 AND due < ?3")?
        .query_row(params![agent, lane, LEASED], |row| row.get(0))?;
    Ok(Claimed::of(rows, next_due))
}

/// The key and the owner of the oldest ready task of the next owner after `served`, going round.
fn next_ready(
    db: &Connection,
    agent: &str,
    lane: i64,
    served: &str,
) -> Result<Option<(i64, String)>> {
    let later = db
        .prepare_cached(
            "SELECT key, owner FROM tasks INDEXED BY queue
             WHERE agent = ?1 AND lane = ?2 AND due = 0 AND owner > ?3 ORDER BY owner, key LIMIT 1",
        )?
        .query_row(params![agent, lane, served], |row| row.try_into())
        .optional()?;
    if later.is_some() {
        return Ok(later);
    }
    let mut first = db.prepare_cached(
        "SELECT key, owner FROM tasks INDEXED BY queue
         WHERE agent = ?1 AND lane = ?2 AND due = 0 ORDER BY owner, key LIMIT 1",
    )?;
    Ok(first.query_row(params![agent, lane], |row| row.try_into()).optional()?)
}

pub(super) fn heads(db: &Connection, ids: Vec<String>) -> Result<Vec<Head>> {
    let (mut select, mut heads) =
        (db.prepare_cached("SELECT seq, epoch FROM tasks WHERE id = ?1")?, Vec::new());
    for id in ids {
        let found: Option<(i64, i64)> = select.query_row([&id], |row| row.try_into()).optional()?;
        heads.extend(found.map(|(seq, epoch)| Head { id, seq: seq as u64, epoch }));
    }
    Ok(heads)
}
