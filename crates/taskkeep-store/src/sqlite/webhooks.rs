//! Webhooks and their cursors.

use rusqlite::{Connection, params};
use taskkeep_core::Timestamp;

use super::{batch::Batch, journal::Which, queue::LEASED};
use crate::{Claimed, Result, Webhook, format::DeliveryColumns};

/// The `due` of a webhook that has been given up.
pub(super) const ABANDONED: i64 = LEASED - 1;

const SELECT: &str = "SELECT id, name, config, coalesce(failing, cursor), webhooks.epoch
                      FROM webhooks JOIN tasks ON key = task";

pub(super) fn put(batch: &mut Batch, webhook: &Webhook) -> Result<()> {
    let Webhook { task_id, id, config, delivery, .. } = webhook;
    let DeliveryColumns { cursor, .. } = delivery.encode(task_id, id);
    // Its events must wake the webhook from now on, which those in the journal do not.
    batch.apply(Which::Task(task_id))?;
    batch.running.remove(task_id);
    // A random epoch, so that the sender of a deleted webhook cannot take a new one for its own.
    batch
        .db
        .prepare_cached(
            "INSERT INTO webhooks (task, name, config, cursor, due, epoch)
             SELECT key, ?2, ?3, ?4, 0, random() >> 2 FROM tasks WHERE id = ?1
             ON CONFLICT DO UPDATE SET config = ?3, due = 0, epoch = epoch + 1, failing = NULL, failing_since = NULL",
        )?
        .execute(params![task_id, id, config, cursor])?;
    (batch.has_webhooks, batch.webhooks_due) = (true, true);
    Ok(())
}

pub(super) fn any(batch: &Batch, task: i64) -> Result<bool> {
    let select = "SELECT 1 FROM webhooks WHERE task = ?1";
    Ok(batch.has_webhooks && batch.db.prepare_cached(select)?.exists([task])?)
}

/// Makes the task's idle webhooks due.
pub(super) fn wake(batch: &mut Batch, task: i64, at: Timestamp) -> Result<()> {
    let mut update =
        batch.db.prepare_cached("UPDATE webhooks SET due = ?2 WHERE task = ?1 AND due IS NULL")?;
    batch.webhooks_due |= update.execute([task, at.micros()])? > 0;
    Ok(())
}

pub(super) fn of_task(db: &Connection, task_id: &str) -> Result<Vec<Webhook>> {
    db.prepare_cached(&format!("{SELECT} WHERE id = ?1 ORDER BY name"))?
        .query_and_then([task_id], |row| Webhook::decode(row))?
        .collect()
}

pub(super) fn delete(db: &Connection, task_id: &str, id: &str) -> Result<()> {
    db.prepare_cached(
        "DELETE FROM webhooks WHERE task = (SELECT key FROM tasks WHERE id = ?1) AND name = ?2",
    )?
    .execute([task_id, id])?;
    Ok(())
}

pub(super) fn claim(db: &Connection, now: Timestamp, limit: u32) -> Result<Claimed<Webhook>> {
    let due: Vec<i64> = db
        .prepare_cached("SELECT rowid FROM webhooks WHERE due <= ?1 ORDER BY due LIMIT ?2")?
        .query_map(params![now.micros(), limit], |row| row.get(0))?
        .collect::<rusqlite::Result<_>>()?;
    let (mut select, mut rows) =
        (db.prepare_cached(&format!("{SELECT} WHERE webhooks.rowid = ?1"))?, Vec::new());
    for rowid in due {
        db.prepare_cached("UPDATE webhooks SET due = ?2, epoch = epoch + 1 WHERE rowid = ?1")?
            .execute([rowid, LEASED])?;
        rows.extend(select.query_and_then([rowid], |row| Webhook::decode(row))?);
    }
    let next_due = db
        .prepare_cached("SELECT min(due) FROM webhooks WHERE due < ?1")?
        .query_row([ABANDONED], |row| row.get(0))?;
    Ok(Claimed::of(rows, next_due))
}

pub(super) fn settle(batch: &mut Batch, webhook: &Webhook, keep: bool) -> Result<bool> {
    let Webhook { task_id, id, delivery, epoch, .. } = webhook;
    let due = match delivery.retry_at {
        _ if keep => Some(LEASED),
        Some(at) => Some(at.micros()),
        None => delivery.abandoned().then_some(ABANDONED),
    };
    let DeliveryColumns { cursor, failing, failing_since } = delivery.encode(task_id, id);
    let changed = batch
        .db
        .prepare_cached(
            "UPDATE webhooks SET cursor = ?4, failing = ?7, failing_since = ?8,
                 due = coalesce(?5, CASE WHEN seq >= ?6 THEN updated END)
             FROM tasks WHERE tasks.id = ?1 AND task = key AND name = ?2 AND webhooks.epoch = ?3",
        )?
        .execute(params![
            task_id,
            id,
            epoch,
            cursor,
            due,
            delivery.next as i64,
            failing,
            failing_since
        ])?;
    batch.webhooks_due |= !keep;
    Ok(changed > 0)
}
