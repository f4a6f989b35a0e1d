//! Client commands, request keys and leases.

use std::sync::Arc;

use taskkeep_core::{
    Error, Timestamp,
    lifecycle::{Record, Scope},
};
use tokio_postgres::Row;

use super::{
    Shared,
    database::{Session, micros, text, timeout_for, utf8, within},
    steps::{self, Step, Verdict},
};
use crate::{
    Change, Claimed, Decide, Fence, Handled, Held, Lane, Outcome, RequestKey, Result, StoreError,
    offload::sized,
    row::{TaskRow, decode_exchange},
};

/// The one transaction that spans round trips. If its node freezes, the server ends it.
const BEGIN: &str =
    "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL lock_timeout = '4s'";
const LOCK: &str = "SELECT * FROM taskkeep.tasks WHERE id = $1 FOR NO KEY UPDATE";
const HANDLED: &str =
    "SELECT seq, (SELECT id FROM taskkeep.tasks WHERE key = target AND r.seq > 0),
                       (SELECT messages FROM taskkeep.exchanges WHERE key = target AND r.seq = 0)
                       FROM taskkeep.requests r WHERE digest = $1";

/// A command has at least the time that this many bytes take, because it may wait for a lock.
const COMMAND_BYTES: usize = 8 << 20;

pub(super) fn record(row: &Row) -> Result<Record> {
    let columns = TaskRow {
        id: text(row, "id")?,
        scope: Scope { owner: text(row, "owner")?, agent: text(row, "agent")? },
        context: text(row, "context")?,
        state: row.try_get("state")?,
        created: row.try_get("created")?,
        updated: row.try_get("updated")?,
        seq: row.try_get("seq")?,
        progress: row.try_get("progress")?,
    };
    columns.decode()
}

fn held(row: &Row) -> Result<Held> {
    Ok(Held {
        record: record(row)?,
        fence: Fence { epoch: row.try_get("epoch")?, writes: row.try_get("writes")? },
    })
}

async fn handled(rows: &[Row]) -> Result<Option<Handled>> {
    let Some(row) = rows.first() else {
        return Ok(None);
    };
    Ok(Some(match row.try_get::<_, Option<Vec<u8>>>("messages")? {
        Some(messages) => {
            let [_, reply] = sized(messages.len(), move || decode_exchange(&messages)).await?;
            Handled::Reply(reply.into())
        }
        None => Handled::Task { id: text(row, "id")?, seq: row.try_get::<_, i64>("seq")? as u64 },
    }))
}

/// The rows of a claim: the work, and then one that says when more falls due.
pub(super) fn claimed<T>(mut rows: Vec<Row>, item: fn(&Row) -> Result<T>) -> Result<Claimed<T>> {
    let next_due = rows.pop().map_or(Ok(None), |row| row.try_get("next_due"))?;
    Ok(Claimed {
        items: rows.iter().map(item).collect::<Result<_>>()?,
        next_due: next_due.map(Timestamp::from_micros),
    })
}

pub(super) fn stored(change: Arc<Change>, fence: Fence) -> Outcome {
    let change = Arc::into_inner(change).expect("a step has the only reference to its change");
    Outcome::Stored(change.into(), fence)
}

impl Shared {
    pub(super) async fn handled(&self, key: RequestKey) -> Result<Option<Handled>> {
        handled(&self.requests.query(HANDLED, &[&&key[..]]).await?).await
    }

    /// What became of a request that a write found to be known.
    pub(super) async fn original(&self, key: Option<RequestKey>) -> Result<Handled> {
        let purged = || StoreError::Unavailable("the first request was just purged".into());
        let found = self.handled(key.ok_or_else(purged)?).await?;
        found.ok_or_else(purged)
    }

    pub(super) async fn amend(
        &self,
        id: &str,
        key: Option<RequestKey>,
        decide: Decide,
    ) -> Result<Outcome> {
        let outcome = within(timeout_for(COMMAND_BYTES.max(decide.bytes)), async {
            let session = self.requests.session().await?;
            let outcome = self.amend_in(&session, id, key, decide).await?;
            session.release();
            Ok(outcome)
        });
        match outcome.await? {
            Some(outcome) => Ok(outcome),
            None => self.original(key).await.map(Outcome::Duplicate),
        }
    }

    /// `None` means that a request for another task took the key meanwhile.
    async fn amend_in(
        &self,
        session: &Session,
        id: &str,
        request: Option<RequestKey>,
        decide: Decide,
    ) -> Result<Option<Outcome>> {
        let client = session.client();
        // Statements run in the order in which they are first polled. The key is looked up after
        // the lock is had, so that a twin which held the lock first is seen.
        let ((), locked, known) = tokio::try_join!(
            biased;
            client.batch_execute(BEGIN),
            async { session.query(LOCK, &[&id.as_bytes()]).await },
            async {
                match &request {
                    Some(key) => session.query(HANDLED, &[&&key[..]]).await,
                    None => Ok(Vec::new()),
                }
            },
        )?;
        let decided = match (handled(&known).await?, locked.first().map(held).transpose()?) {
            (Some(handled), _) => Err(Outcome::Duplicate(handled)),
            (None, None) => Err(Outcome::Refused(Error::task_not_found())),
            (None, Some(Held { record, fence })) => {
                match sized(decide.bytes, move || decide.on(record)).await {
                    Ok(Some(change)) => Ok((change, fence)),
                    Ok(None) => Err(Outcome::Unchanged),
                    Err(refusal) => Err(Outcome::Refused(refusal)),
                }
            }
        };
        let step = match decided {
            Ok((change, fence)) => Step {
                change: change.into(),
                from: Some(fence),
                to: fence.taken_over(),
                request,
                queue_limit: None,
            },
            Err(outcome) => {
                client.batch_execute("ROLLBACK").await?;
                return Ok(Some(outcome));
            }
        };
        let (judged, ()) = tokio::try_join!(
            biased;
            async { steps::write(session, &[&step], self.lease).await },
            client.batch_execute("COMMIT"),
        )?;
        if judged.webhooks_due {
            self.hints.webhooks_due();
        }
        let verdict = judged.verdicts[0];
        self.hints.announce(&step, verdict);
        Ok((verdict == Verdict::Written).then(|| stored(step.change, step.to)))
    }

    pub(super) async fn claim(
        &self,
        agent: String,
        lane: Lane,
        now: Timestamp,
        limit: u32,
    ) -> Result<Claimed<Held>> {
        let served = self.last_served.lock().get(&agent).cloned();
        let claim = "SELECT (held).*, next_due FROM taskkeep.claim($1, $2, $3, $4, $5, $6)";
        let rows = self
            .upkeep
            .query(
                claim,
                &[
                    &agent.as_bytes(),
                    &(lane as i64),
                    &now.micros(),
                    &i64::from(limit),
                    &micros(self.lease),
                    &served.as_deref().map(str::as_bytes),
                ],
            )
            .await?;
        let claimed = claimed(rows, held)?;
        if let Some(last) = claimed.items.last() {
            let owner = last.record.scope.owner.clone();
            self.last_served.lock().insert(agent, owner);
        }
        Ok(claimed)
    }

    pub(super) async fn renew(&self, held: &[(String, i64)]) -> Result<Vec<String>> {
        let (ids, epochs): (Vec<&[u8]>, Vec<i64>) =
            held.iter().map(|(id, epoch)| (id.as_bytes(), epoch)).unzip();
        let (renew, lease) = ("SELECT unnest(taskkeep.renew($1, $2, $3))", micros(self.lease));
        let lost = self.upkeep.query(renew, &[&ids, &epochs, &lease]).await?;
        lost.iter().map(|row| utf8(row.try_get(0)?)).collect()
    }
}
