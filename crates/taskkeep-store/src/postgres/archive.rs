//! The operator's connections to the database.

use std::time::Duration;

use async_trait::async_trait;
use taskkeep_core::{
    Timestamp,
    lifecycle::{Record, Scope},
};
use tokio_postgres::Row;

use super::{
    address::Address,
    database::{Database, Param, text},
    reads, schema,
    tasks::record,
    webhooks::ABANDONED,
};
use crate::{
    Archive, Backlog, Entry, Exchange, ExchangeEntry, LogQuery, Reading, Result, Search,
    StoreError, Tally, archive, row::decode_exchange,
};

const CONNECTIONS: usize = 2;
const SLOW: Duration = Duration::from_secs(60);
const WHOLE_TABLE: Duration = Duration::from_secs(3600);

pub(crate) struct PostgresArchive(Database);

impl PostgresArchive {
    pub(super) fn new(address: &Address) -> Result<Self> {
        Database::new(address, CONNECTIONS).map(Self)
    }

    pub(crate) async fn attach(url: &str) -> Result<Self> {
        let address = Address::parse(url)?;
        let archive = Self::new(&address)?;
        let exists = "SELECT to_regclass('taskkeep.tasks') IS NOT NULL";
        if !archive.query(exists, &[]).await?[0].try_get::<_, bool>(0)? {
            let server = address.server();
            return Err(StoreError::Open(format!("there is no store on {server}")));
        }
        schema::prepare(&archive.0, &address).await?;
        Ok(archive)
    }

    async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        self.0.query_within(SLOW, sql, params).await
    }
}

fn bytes(name: &Option<String>) -> Option<&[u8]> {
    name.as_deref().map(str::as_bytes)
}

#[async_trait]
impl Archive for PostgresArchive {
    async fn tallies(&self, owner: Option<String>, summed: bool) -> Result<Vec<Tally>> {
        let select =
            "SELECT CASE WHEN $2 THEN '' ELSE owner END AS name, agent, state, sum(tasks)::bigint
                      FROM taskkeep.counts WHERE context = '' AND ($1 IS NULL OR owner = $1)
                      GROUP BY 1, 2, 3 HAVING sum(tasks) > 0";
        let rows = self.query(select, &[&bytes(&owner), &summed]).await?;
        let tally = |row: &Row| {
            let (owner, agent) = (text(row, "name")?, text(row, "agent")?);
            Ok(archive::tally(owner, agent, row.try_get(2)?, row.try_get(3)?))
        };
        rows.iter().map(tally).filter_map(Result::transpose).collect()
    }

    async fn search(&self, search: Search) -> Result<Vec<Record>> {
        const MATCHES: &str =
            "($1 IS NULL OR owner = $1) AND ($2 IS NULL OR agent = $2) AND state = ANY ($3)";
        // Told which context it is, the planner would take a large one to have many early tasks.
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
             SELECT t.* FROM latest r, LATERAL (SELECT * {range} LIMIT $6) t
             UNION ALL SELECT * FROM early WHERE {MATCHES} AND {wanted} {ORDER} LIMIT $6"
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
        self.query(&select, &params).await?.iter().map(record).collect()
    }

    async fn scan(&self, after: i64, limit: u32) -> Result<Vec<Entry>> {
        let select =
            "SELECT key, id, EXISTS (SELECT FROM taskkeep.snapshots WHERE task = key OFFSET 0)
                      FROM taskkeep.tasks WHERE key > $1 ORDER BY key LIMIT $2";
        let rows = self.query(select, &[&after, &i64::from(limit)]).await?;
        let entry = |row: &Row| {
            Ok(Entry {
                key: row.try_get(0)?,
                id: String::from_utf8_lossy(row.try_get(1)?).into(),
                has_snapshot: row.try_get(2)?,
            })
        };
        rows.iter().map(entry).collect()
    }

    async fn read(&self, id: &str, query: LogQuery) -> Result<Option<Reading>> {
        reads::read(&self.0, id, query).await
    }

    async fn scan_exchanges(&self, after: i64, limit: u32) -> Result<Vec<ExchangeEntry>> {
        let select = "SELECT key, owner, context, at FROM taskkeep.exchanges WHERE key > $1 ORDER BY key LIMIT $2";
        let rows = self.query(select, &[&after, &i64::from(limit)]).await?;
        let entry = |row: &Row| {
            Ok(ExchangeEntry {
                key: row.try_get("key")?,
                owner: text(row, "owner")?,
                context: text(row, "context")?,
                at: Timestamp::from_micros(row.try_get("at")?),
            })
        };
        rows.iter().map(entry).collect()
    }

    async fn exchange(&self, key: i64) -> Result<Option<Exchange>> {
        let select = "SELECT * FROM taskkeep.exchanges WHERE key = $1";
        let rows = self.query(select, &[&key]).await?;
        let exchange = |row: &Row| {
            let [request, reply] = decode_exchange(row.try_get("messages")?)?;
            Ok(Exchange {
                scope: Scope { owner: text(row, "owner")?, agent: text(row, "agent")? },
                at: Timestamp::from_micros(row.try_get("at")?),
                request,
                reply,
            })
        };
        rows.first().map(exchange).transpose()
    }

    async fn backlog(&self) -> Result<Backlog> {
        let select = r#"SELECT count(*) FILTER (WHERE due <> $1), count(*) FILTER (WHERE due = $1),
                               min(due) FILTER (WHERE due > 0 AND due <> $1 AND NOT leased),
                               min(substring(encode(delivery, 'escape') FROM '"failingSince":"([^"]+)"'))
                                   FILTER (WHERE due <> $1 AND NOT forgiven)
                        FROM taskkeep.webhooks WHERE due IS NOT NULL"#;
        let row = &self.query(select, &[&ABANDONED]).await?[0];
        let columns = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
        Ok(archive::backlog(columns))
    }

    async fn faults(&self) -> Result<Vec<String>> {
        let select = archive::miscounts("taskkeep");
        let rows = self.0.query_within(WHOLE_TABLE, &select, &[]).await?;
        Ok(archive::miscounted(rows[0].try_get(0)?).into_iter().collect())
    }

    async fn delete_tasks(&self, ids: Vec<String>) -> Result<u64> {
        // Every node applies `retain`, so each leaves what another is deleting.
        let delete = "DELETE FROM taskkeep.tasks WHERE key = ANY (ARRAY(
                          SELECT key FROM taskkeep.tasks WHERE id = ANY ($1) AND state IN (3, 4, 5, 7)
                          FOR UPDATE SKIP LOCKED)) RETURNING true";
        let ids: Vec<_> = ids.iter().map(String::as_bytes).collect();
        Ok(self.query(delete, &[&ids]).await?.len() as u64)
    }

    async fn delete_exchanges(&self, keys: Vec<i64>) -> Result<u64> {
        let delete = "DELETE FROM taskkeep.exchanges WHERE key = ANY ($1) RETURNING true";
        Ok(self.query(delete, &[&keys]).await?.len() as u64)
    }

    async fn tidy(&self) -> Result<()> {
        // A count is the sum of its rows, so those that add up to nothing can go together.
        let delete = "WITH empty AS (SELECT context, owner, agent, state FROM taskkeep.counts GROUP BY 1, 2, 3, 4 HAVING sum(tasks) = 0),
                           held AS (SELECT c.ctid AS place, c.* FROM taskkeep.counts c JOIN empty USING (context, owner, agent, state)
                                    FOR UPDATE OF c SKIP LOCKED)
                      DELETE FROM taskkeep.counts WHERE ctid = ANY (ARRAY(
                          SELECT unnest(array_agg(place)) FROM held GROUP BY context, owner, agent, state HAVING sum(tasks) = 0))";
        self.query(delete, &[]).await.map(drop)
    }
}
