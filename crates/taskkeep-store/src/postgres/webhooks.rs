//! Webhooks and their cursors.

use std::time::Duration;

use taskkeep_core::{Timestamp, to_json};
use tokio_postgres::Row;

use super::{
    Shared,
    database::{Param, micros, signed, text},
    tasks::claimed,
};
use crate::{Claimed, Delivery, Result, Webhook};

pub(super) const ABANDONED: i64 = i64::MAX;

fn webhook(row: &Row) -> Result<Webhook> {
    let mut delivery: Delivery = serde_json::from_slice(row.try_get("delivery")?)?;
    if row.try_get("forgiven")? {
        delivery = Delivery {
            failures: 0,
            failing_since: None,
            last_error: None,
            retry_at: None,
            ..delivery
        };
    }
    Ok(Webhook {
        task_id: text(row, "task_id")?,
        id: text(row, "id")?,
        config: row.try_get("config")?,
        delivery,
        epoch: row.try_get("epoch")?,
    })
}

impl Shared {
    pub(super) async fn put_webhook(&self, webhook: &Webhook) -> Result<()> {
        let params: [&dyn Param; _] = [
            &webhook.task_id.as_bytes(),
            &webhook.id.as_bytes(),
            &webhook.config,
            &to_json(&webhook.delivery).into_bytes(),
        ];
        let put = "SELECT FROM taskkeep.put_webhook($1, $2, $3, $4)";
        self.requests.query(put, &params).await?;
        self.hints.webhooks_due();
        Ok(())
    }

    pub(super) async fn webhooks(&self, task_id: &str) -> Result<Vec<Webhook>> {
        let select = "SELECT $1 AS task_id, * FROM taskkeep.webhooks
                      WHERE task = (SELECT key FROM taskkeep.tasks WHERE id = $1) ORDER BY id";
        let rows = self.requests.query(select, &[&task_id.as_bytes()]).await?;
        rows.iter().map(webhook).collect()
    }

    pub(super) async fn delete_webhook(&self, task_id: &str, id: &str) -> Result<()> {
        let delete = "DELETE FROM taskkeep.webhooks WHERE task = (SELECT key FROM taskkeep.tasks WHERE id = $1) AND id = $2";
        let params: [&dyn Param; _] = [&task_id.as_bytes(), &id.as_bytes()];
        self.requests.query(delete, &params).await.map(drop)
    }

    pub(super) async fn claim_webhooks(
        &self,
        now: Timestamp,
        limit: u32,
        lease: Duration,
    ) -> Result<Claimed<Webhook>> {
        let claim = "SELECT task_id, (held).*, next_due FROM taskkeep.claim_webhooks($1, $2, $3)";
        let params: [&dyn Param; _] = [&now.micros(), &i64::from(limit), &micros(lease)];
        claimed(self.upkeep.query(claim, &params).await?, webhook)
    }

    pub(super) async fn settle_webhook(
        &self,
        webhook: &Webhook,
        lease: Option<Duration>,
    ) -> Result<bool> {
        let settle = "UPDATE taskkeep.webhooks SET delivery = $4, forgiven = false, leased = $5 IS NOT NULL,
                          due = coalesce(taskkeep.clock() + $5, $6, CASE WHEN head >= $7 THEN t.updated END)
                      FROM taskkeep.tasks t
                      WHERE t.id = $1 AND task = key AND webhooks.id = $2 AND webhooks.epoch = $3 RETURNING true";
        let delivery = &webhook.delivery;
        let retry_at = delivery.retry_at.map(Timestamp::micros);
        let params: [&dyn Param; _] = [
            &webhook.task_id.as_bytes(),
            &webhook.id.as_bytes(),
            &webhook.epoch,
            &to_json(delivery).into_bytes(),
            &lease.map(micros),
            &retry_at.or(delivery.abandoned().then_some(ABANDONED)),
            &signed(delivery.next),
        ];
        let settled = self.requests.query(settle, &params).await?;
        if lease.is_none() {
            self.hints.webhooks_due();
        }
        Ok(!settled.is_empty())
    }
}
