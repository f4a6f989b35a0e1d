//! The operator's connections to the database.

use std::time::Duration;

use async_trait::async_trait;
use taskkeep_core::{Timestamp, lifecycle::Record};
use tokio_postgres::Row;

use super::{database::Database, dialer::Dialer, schema, ties, values::Param, webhooks::ABANDONED};
use crate::{
    Admin, Backlog, ExchangeRow, Reads, Result, ScannedExchange, ScannedTask, Search, Tally,
    format::{
        VERSION, counts, fault_in_piece,
        row::{self, COLUMNS},
    },
};

const CONNECTIONS: usize = 2;
const SLOW: Duration = Duration::from_secs(60);
const WHOLE_TABLE: Duration = Duration::from_secs(3600);

pub(crate) struct PostgresAdmin(Database);

impl PostgresAdmin {
    pub(super) fn new(dialer: &Dialer) -> Result<Self> {
        Database::new(dialer, CONNECTIONS).map(Self)
    }

    pub(crate) async fn attach(url: &str) -> Result<Self> {
        let dialer = Dialer::new(url)?;
        let admin = Self::new(&dialer)?;
        schema::require_current(&admin.0, &dialer).await?;
        Ok(admin)
    }

    async fn count(&self, owner: Option<String>, summed: bool) -> Result<Vec<Tally>> {
        let select = "SELECT CASE WHEN $2 THEN '' ELSE owner END, agent, state, sum(tasks)::bigint
                      FROM taskkeep.counts WHERE context = '' AND ($1 IS NULL OR owner = $1)
                      GROUP BY 1, 2, 3 HAVING sum(tasks) > 0";
        self.query(select, &[&bytes(&owner), &summed]).await?.iter().map(Tally::decode).collect()
    }

    /// Runs a DELETE, which ends in a condition, and returns how many rows went.
    async fn delete(&self, delete: &str, params: &[&dyn Param]) -> Result<u64> {
        let delete =
            format!("{delete} AND (SELECT taskkeep.begin_purge({VERSION})) RETURNING true");
        Ok(self.query(&delete, params).await?.len() as u64)
    }

    pub(super) async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        self.0.query_within(SLOW, sql, params).await
    }
}

fn bytes(name: &Option<String>) -> Option<&[u8]> {
    name.as_deref().map(str::as_bytes)
}

#[async_trait]
impl Admin for PostgresAdmin {
    fn reads(&self) -> &dyn Reads {
        &self.0
    }

    async fn tallies(&self, owner: Option<String>) -> Result<Vec<Tally>> {
        self.count(owner, false).await
    }

    async fn totals(&self) -> Result<Vec<Tally>> {
        self.count(None, true).await
    }

    async fn search(&self, search: Search) -> Result<Vec<Record>> {
        const MATCHES: &str =
            "($1 IS NULL OR owner = $1) AND ($2 IS NULL OR agent = $2) AND state = ANY ($3)";
        // The subquery hides which context it is. The planner would otherwise assume that a large
        // context has many early tasks, and scan for them.
        const EARLY: &str = "NOT late AND context = (SELECT $7)
                             AND ($1 IS NULL OR ARRAY[owner, agent] BETWEEN ARRAY[$1] AND ARRAY[$1 || decode('00', 'hex')])";
        const ORDER: &str = "ORDER BY updated DESC, id DESC";
        let wanted = format!(
            "(updated, id) < ($4, $5)
             AND NOT ($8 AND EXISTS (SELECT FROM taskkeep.webhooks WHERE task = key AND due <> {ABANDONED} OFFSET 0))"
        );
        let (context, scope, early) = match search.context {
            Some(_) => (
                "$7",
                "late AND context = $7 AND ARRAY[owner, agent] = ARRAY[r.owner, r.agent]",
                EARLY,
            ),
            None => ("''", "owner = r.owner AND agent = r.agent", "false"),
        };
        let range =
            format!("FROM taskkeep.tasks WHERE {scope} AND state = r.state AND {wanted} {ORDER}");
        // Only the ranges whose latest task is on the page can have others there.
        let select = format!(
            "WITH ranges AS (SELECT owner, agent, state FROM taskkeep.counts WHERE context = {context} AND {MATCHES}
                             GROUP BY 1, 2, 3 HAVING sum(tasks) > 0),
                  latest AS (SELECT r.* FROM ranges r, LATERAL (SELECT updated, id {range} LIMIT 1) t {ORDER} LIMIT $6),
                  early AS MATERIALIZED (SELECT * FROM taskkeep.tasks WHERE {early})
             SELECT t.* FROM latest r, LATERAL (SELECT {COLUMNS} {range} LIMIT $6) t
             UNION ALL SELECT {COLUMNS} FROM early WHERE {MATCHES} AND {wanted} {ORDER} LIMIT $6"
        );
        let cursor = search.cursor.as_ref();
        let states: Vec<_> = search.states.iter().map(|state| *state as i64).collect();
        let params: [&dyn Param; _] = [
            &bytes(&search.owner),
            &bytes(&search.agent),
            &states,
            &cursor.map_or(i64::MAX, |at| at.updated.micros()),
            &cursor.map_or(&[][..], |at| at.id.as_bytes()),
            &i64::from(search.limit),
            &bytes(&search.context),
            &search.delivered,
        ];
        self.query(&select, &params).await?.iter().map(row::decode_listed).collect()
    }

    async fn records(&self, ids: Vec<String>) -> Result<Vec<Record>> {
        let select = format!("SELECT {COLUMNS} FROM taskkeep.tasks WHERE id = ANY ($1)");
        let ids: Vec<_> = ids.iter().map(String::as_bytes).collect();
        self.query(&select, &[&ids]).await?.iter().map(row::decode_listed).collect()
    }

    async fn latest_exchanges(&self, search: Search, before: i64) -> Result<Vec<ScannedExchange>> {
        let columns = ScannedExchange::COLUMNS;
        let select = format!(
            "SELECT {columns} FROM taskkeep.exchanges
             WHERE key < $1 AND ($2 IS NULL OR owner = $2) AND ($3 IS NULL OR agent = $3) ORDER BY key DESC LIMIT $4"
        );
        let params: [&dyn Param; _] =
            [&before, &bytes(&search.owner), &bytes(&search.agent), &i64::from(search.limit)];
        self.query(&select, &params).await?.iter().map(ScannedExchange::decode).collect()
    }

    async fn with_failing_webhooks(
        &self,
        owner: Option<String>,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let select = format!(
            "SELECT {COLUMNS} FROM taskkeep.tasks
             WHERE key = ANY (ARRAY(SELECT task FROM taskkeep.webhooks WHERE due IS NOT NULL AND failing IS NOT NULL))
             AND ($1 IS NULL OR owner = $1) ORDER BY key DESC LIMIT $2"
        );
        self.query(&select, &[&bytes(&owner), &i64::from(limit)])
            .await?
            .iter()
            .map(row::decode_listed)
            .collect()
    }

    async fn scan(&self, after: i64, limit: u32) -> Result<Vec<ScannedTask>> {
        let select =
            "SELECT key, id, EXISTS (SELECT FROM taskkeep.snapshots WHERE task = key OFFSET 0)
                      FROM taskkeep.tasks WHERE key > $1 ORDER BY key LIMIT $2";
        let rows = self.query(select, &[&after, &i64::from(limit)]).await?;
        let entry = |row: &Row| {
            Ok(ScannedTask {
                key: row.try_get(0)?,
                id: String::from_utf8_lossy(row.try_get(1)?).into(),
                has_snapshot: row.try_get(2)?,
            })
        };
        rows.iter().map(entry).collect()
    }

    async fn scan_exchanges(&self, after: i64, limit: u32) -> Result<Vec<ScannedExchange>> {
        let columns = ScannedExchange::COLUMNS;
        let select = format!(
            "SELECT {columns} FROM taskkeep.exchanges WHERE key > $1 ORDER BY key LIMIT $2"
        );
        self.query(&select, &[&after, &i64::from(limit)])
            .await?
            .iter()
            .map(ScannedExchange::decode)
            .collect()
    }

    async fn exchange(&self, key: i64) -> Result<Option<ExchangeRow>> {
        let select =
            format!("SELECT {} FROM taskkeep.exchanges WHERE key = $1", ExchangeRow::COLUMNS);
        self.query(&select, &[&key]).await?.first().map(ExchangeRow::decode).transpose()
    }

    async fn backlog(&self) -> Result<Backlog> {
        let select = "SELECT count(*) FILTER (WHERE due <> $1), count(*) FILTER (WHERE due = $1),
                             min(coalesce(failing_since, CASE WHEN due > 0 AND NOT leased THEN due END)) FILTER (WHERE due <> $1)
                      FROM taskkeep.webhooks WHERE due IS NOT NULL";
        let row = &self.query(select, &[&ABANDONED]).await?[0];
        Ok(Backlog {
            pending: row.try_get::<_, i64>(0)? as u64,
            abandoned: row.try_get::<_, i64>(1)? as u64,
            since: row.try_get::<_, Option<i64>>(2)?.map(Timestamp::from_micros),
        })
    }

    async fn faults(&self) -> Result<Vec<String>> {
        let select = counts::miscounts("taskkeep");
        let rows = self.0.query_within(WHOLE_TABLE, &select, &[]).await?;
        let mut faults = Vec::from_iter(counts::miscounted(rows[0].try_get(0)?));
        let next = "SELECT id, owner, agent, name, piece, context, n FROM (
                        SELECT * FROM taskkeep.memory WHERE (context, name, n) > ($1, $2, $3) ORDER BY context, name, n LIMIT 64) m,
                    LATERAL (SELECT id, owner, agent FROM taskkeep.contexts WHERE key = context LIMIT 1) c ORDER BY context, name, n";
        let mut after = (0_i64, Vec::<u8>::new(), 0_i64);
        loop {
            let pieces = self.query(next, &[&after.0, &after.1, &after.2]).await?;
            let Some(last) = pieces.last() else { return Ok(faults) };
            after = (last.try_get("context")?, last.try_get("name")?, last.try_get("n")?);
            faults.extend(pieces.iter().filter_map(fault_in_piece));
        }
    }

    async fn delete_tasks(&self, ids: Vec<String>) -> Result<u64> {
        // Every node applies `retain`, so each leaves what another is deleting.
        let delete = "DELETE FROM taskkeep.tasks WHERE key = ANY (ARRAY(
                          SELECT key FROM taskkeep.tasks WHERE id = ANY ($1) AND state IN (3, 4, 5, 7)
                          AND (SELECT true FROM taskkeep.outbox WHERE sender = tasks.key LIMIT 1) IS NULL
                          AND (SELECT true FROM taskkeep.tasks p WHERE p.state NOT IN (3, 4, 5, 7)
                               AND p.id = (SELECT parent FROM taskkeep.children WHERE task = tasks.key)) IS NULL
                          FOR UPDATE SKIP LOCKED))";
        let ids: Vec<_> = ids.iter().map(String::as_bytes).collect();
        self.delete(delete, &[&ids]).await
    }

    async fn discard_task(&self, key: i64) -> Result<u64> {
        self.delete("DELETE FROM taskkeep.tasks WHERE key = $1", &[&key]).await
    }

    async fn delete_exchanges(&self, keys: Vec<i64>) -> Result<u64> {
        self.delete("DELETE FROM taskkeep.exchanges WHERE key = ANY ($1)", &[&keys]).await
    }

    async fn delete_empty_contexts(&self, after: i64, limit: u32) -> Result<Option<i64>> {
        let rows = self.query(ties::DELETE_EMPTY_CONTEXTS, &[&after, &i64::from(limit)]).await?;
        Ok(rows[0].try_get(0)?)
    }

    async fn tidy(&self) -> Result<()> {
        // A count is the sum of its rows, so those that add up to nothing can go together.
        let delete = "WITH empty AS (SELECT context, owner, agent, state FROM taskkeep.counts GROUP BY 1, 2, 3, 4 HAVING sum(tasks) = 0),
                           held AS (SELECT c.ctid AS place, c.* FROM taskkeep.counts c JOIN empty USING (context, owner, agent, state)
                                    FOR UPDATE OF c SKIP LOCKED)
                      DELETE FROM taskkeep.counts WHERE ctid = ANY (ARRAY(
                          SELECT unnest(array_agg(place)) FROM held GROUP BY context, owner, agent, state HAVING sum(tasks) = 0))";
        self.delete(delete, &[]).await.map(drop)
    }
}
