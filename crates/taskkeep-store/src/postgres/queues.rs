//! Claims and leases.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::broadcast;
use tokio_postgres::Row;

use super::{
    PostgresStore,
    tasks::held,
    values::{Param, micros},
};
use crate::{
    Claim, Claimed, Head, Held, Lease, Queues, Result, Wake,
    format::row::{COLUMNS, Cells},
};

/// The rows of a claim: the work, and then one that says when more falls due.
pub(super) fn claimed<T>(mut rows: Vec<Row>, item: fn(&Row) -> Result<T>) -> Result<Claimed<T>> {
    let next_due = rows.pop().map_or(Ok(None), |row| row.try_get("next_due"))?;
    Ok(Claimed::of(rows.iter().map(item), next_due))
}

#[async_trait]
impl Queues for PostgresStore {
    fn lease(&self) -> Option<Duration> {
        Some(self.shared.lease)
    }

    fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.shared.hints.subscribe()
    }

    async fn claim(&self, Claim { agent, lane, now, limit }: Claim) -> Result<Claimed<Held>> {
        let claim = format!(
            "SELECT {COLUMNS}, epoch, writes, next_due
             FROM (SELECT (held).*, next_due FROM taskkeep.claim_tasks($1, $2, $3, $4, $5, $6)) claimed"
        );
        self.detached(|shared| async move {
            let queue = (agent.clone(), lane);
            let served = shared.last_served.lock().get(&queue).cloned();
            let params: [&dyn Param; _] = [
                &agent.as_bytes(),
                &(lane as i64),
                &now.micros(),
                &i64::from(limit),
                &micros(shared.lease),
                &served.as_deref().map(str::as_bytes),
            ];
            let claimed = claimed(shared.upkeep.query(&claim, &params).await?, held)?;
            if let Some(last) = claimed.items.last() {
                shared.last_served.lock().insert(queue, last.record.scope.owner.clone());
            }
            Ok(claimed)
        })
        .await
    }

    async fn renew(&self, leases: Vec<Lease>) -> Result<Vec<String>> {
        self.detached(|shared| async move {
            let (ids, epochs): (Vec<&[u8]>, Vec<i64>) =
                leases.iter().map(|it| (it.id.as_bytes(), it.epoch)).unzip();
            let renew = "SELECT unnest(taskkeep.renew_leases($1, $2, $3))";
            let lost = shared.upkeep.query(renew, &[&ids, &epochs, &micros(shared.lease)]).await?;
            lost.iter().map(|row| Ok(row.text(0)?.into())).collect()
        })
        .await
    }

    async fn heads(&self, ids: Vec<String>) -> Result<Vec<Head>> {
        let select = "SELECT t.* FROM unnest($1) wanted,
                      LATERAL (SELECT id, seq, epoch FROM taskkeep.tasks WHERE id = wanted LIMIT 1) t";
        let ids: Vec<&[u8]> = ids.iter().map(String::as_bytes).collect();
        let head = |row: &Row| {
            Ok(Head {
                id: row.text(0)?.into(),
                seq: row.integer(1)? as u64,
                epoch: row.integer(2)?,
            })
        };
        self.shared.upkeep.query(select, &[&ids]).await?.iter().map(head).collect()
    }
}
