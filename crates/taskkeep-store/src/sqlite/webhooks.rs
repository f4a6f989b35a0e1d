//! Webhooks and their cursors.

use rusqlite::{Connection, Row, params};
use taskkeep_core::{Timestamp, to_json};

use super::{queue::LEASED, writer::Batch};
use crate::{Claimed, Result, Webhook};

pub(super) const ABANDONED: i64 = LEASED - 1;

macro_rules! select_webhook {
    ($rest:literal) => {
        concat!(
            "SELECT tasks.id, webhooks.id, config, delivery, webhooks.epoch, webhooks.rowid
             FROM webhooks JOIN tasks ON key = task ",
            $rest
        )
    };
}

fn webhook(row: &Row) -> Result<Webhook> {
    Ok(Webhook {
        task_id: row.get(0)?,
        id: row.get(1)?,
        config: row.get(2)?,
        delivery: serde_json::from_str(&row.get::<_, String>(3)?)?,
        epoch: row.get(4)?,
    })
}

pub(super) fn put(batch: &mut Batch, webhook: &Webhook) -> Result<()> {
    // A random epoch, so that the sender of a deleted webhook cannot take a new one for its own.
    batch
        .db
        .prepare_cached(
            "INSERT INTO webhooks SELECT key, ?2, ?3, ?4, 0, random() >> 2 FROM tasks WHERE id = ?1
             ON CONFLICT DO UPDATE SET config = ?3, due = 0, epoch = epoch + 1,
                 delivery = json_remove(delivery, '$.failures', '$.failingSince', '$.lastError', '$.retryAt')",
        )?
        .execute(params![webhook.task_id, webhook.id, webhook.config, to_json(&webhook.delivery)])?;
    (batch.has_webhooks, batch.webhooks_due) = (true, true);
    Ok(())
}

/// Makes the task's idle webhooks due.
pub(super) fn wake(batch: &mut Batch, task: i64, at: Timestamp) -> Result<()> {
    let mut update =
        batch.db.prepare_cached("UPDATE webhooks SET due = ?2 WHERE task = ?1 AND due IS NULL")?;
    batch.webhooks_due |= update.execute([task, at.micros()])? > 0;
    Ok(())
}

pub(super) fn of_task(db: &Connection, task_id: &str) -> Result<Vec<Webhook>> {
    db.prepare_cached(select_webhook!("WHERE tasks.id = ?1 ORDER BY webhooks.id"))?
        .query_and_then([task_id], webhook)?
        .collect()
}

pub(super) fn delete(db: &Connection, task_id: &str, id: &str) -> Result<()> {
    db.prepare_cached(
        "DELETE FROM webhooks WHERE task = (SELECT key FROM tasks WHERE id = ?1) AND id = ?2",
    )?
    .execute([task_id, id])?;
    Ok(())
}

pub(super) fn claim(db: &Connection, now: Timestamp, limit: u32) -> Result<Claimed<Webhook>> {
    let due: Vec<(Webhook, i64)> = db
        .prepare_cached(select_webhook!("WHERE webhooks.due <= ?1 ORDER BY webhooks.due"))?
        .query_and_then([now.micros()], |row| Ok((webhook(row)?, row.get(5)?)))?
        .take(limit as usize)
        .collect::<Result<_>>()?;
    let mut items = Vec::new();
    for (mut webhook, row) in due {
        webhook.epoch += 1;
        db.prepare_cached("UPDATE webhooks SET due = ?2, epoch = ?3 WHERE rowid = ?1")?
            .execute([row, LEASED, webhook.epoch])?;
        items.push(webhook);
    }
    let next_due: Option<i64> = db
        .prepare_cached("SELECT min(due) FROM webhooks WHERE due < ?1")?
        .query_row([ABANDONED], |row| row.get(0))?;
    Ok(Claimed { items, next_due: next_due.map(Timestamp::from_micros) })
}

pub(super) fn settle(batch: &mut Batch, webhook: &Webhook, keep: bool) -> Result<bool> {
    let Webhook { task_id, id, delivery, epoch, .. } = webhook;
    let due = match delivery.retry_at {
        _ if keep => Some(LEASED),
        Some(at) => Some(at.micros()),
        None => delivery.abandoned().then_some(ABANDONED),
    };
    let changed = batch
        .db
        .prepare_cached(
            "UPDATE webhooks SET delivery = ?4, due = coalesce(?5, CASE WHEN seq >= ?6 THEN updated END)
             FROM tasks WHERE tasks.id = ?1 AND task = key AND webhooks.id = ?2 AND webhooks.epoch = ?3",
        )?
        .execute(params![task_id, id, epoch, to_json(delivery), due, delivery.next as i64])?;
    batch.webhooks_due |= !keep;
    Ok(changed > 0)
}
