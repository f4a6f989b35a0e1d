//! Checks the server, and brings the schema up to date.

use std::time::Duration;

use super::{
    address::Address,
    database::{Database, Session, TIMEOUT, within},
};
use crate::{Result, StoreError};

/// The schema's version is how many of these have run. They only go forward.
const MIGRATIONS: &[&str] =
    &[concat!(include_str!("schema_1.sql"), include_str!("functions_1.sql"))];
/// "tkpp": the advisory lock that migrations take.
const MIGRATION_LOCK: i64 = 0x746b_7070;
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) async fn prepare(database: &Database, address: &Address) -> Result<()> {
    let explain = |advice: &'static str| {
        move |error| match error {
            StoreError::Unavailable(cause) => {
                let server = address.server();
                StoreError::Open(format!("cannot open the store on {server}: {cause}. {advice}"))
            }
            other => other,
        }
    };
    let session = within(TIMEOUT * 2, async {
        let session = database.session().await?;
        check_server(&session).await?;
        Ok(session)
    })
    .await
    .map_err(explain(
        "Check that it is running, and the host, user, password, database and sslmode in `store`",
    ))?;
    within(MIGRATION_TIMEOUT, migrate(&session))
        .await
        .map_err(explain(
            "This user must own a schema named taskkeep that holds nothing else, or be allowed to create it",
        ))?;
    session.release();
    Ok(())
}

/// Refuses a server on which the promises would not hold.
async fn check_server(session: &Session) -> Result<()> {
    let settings =
        "SELECT current_setting('server_version_num')::int < 140000, pg_is_in_recovery(),
                    current_setting('synchronous_commit') = 'off',
                    current_setting('default_transaction_isolation') <> 'read committed',
                    current_setting('fsync') = 'off'";
    let refusals = [
        "taskkeep needs PostgreSQL 14 or later. Upgrade the server",
        "that PostgreSQL server is a standby. Point `store` at the primary",
        "PostgreSQL has synchronous_commit off, so it could lose a task that a client was told of. Run: ALTER ROLE CURRENT_USER SET synchronous_commit = on",
        "taskkeep needs PostgreSQL's usual isolation level. Run: ALTER ROLE CURRENT_USER SET default_transaction_isolation = 'read committed'",
    ];
    let row = session.client().query_typed_one(settings, &[]).await?;
    for (column, refusal) in refusals.into_iter().enumerate() {
        if row.try_get(column)? {
            return Err(StoreError::Open(refusal.into()));
        }
    }
    if row.try_get(refusals.len())? {
        tracing::warn!("PostgreSQL has fsync off, so a power cut can lose tasks");
    }
    Ok(())
}

async fn migrate(session: &Session) -> Result<()> {
    let version = version(session).await?;
    if version > MIGRATIONS.len() {
        return Err(StoreError::Open(format!(
            "the PostgreSQL store has format {version}, and this taskkeep reads up to {}. Upgrade taskkeep",
            MIGRATIONS.len()
        )));
    }
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(version) {
        // One message is one transaction. Of nodes that start together, the first to get the lock
        // does the work, and the others find it done.
        let script = format!(
            "SELECT pg_advisory_xact_lock({MIGRATION_LOCK});
             DO $step$ BEGIN
                 IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'taskkeep') THEN
                     CREATE SCHEMA taskkeep;
                 END IF;
                 IF NOT EXISTS ({VERSION_TABLE}) THEN
                     CREATE TABLE taskkeep.version AS SELECT 0 AS version;
                 END IF;
                 UPDATE taskkeep.version SET version = {done} + 1 WHERE version = {done};
                 IF FOUND THEN EXECUTE $migration${migration}$migration$; END IF;
             END $step$"
        );
        session.client().batch_execute(&script).await?;
    }
    Ok(())
}

const VERSION_TABLE: &str =
    "SELECT FROM pg_tables WHERE schemaname = 'taskkeep' AND tablename = 'version'";

async fn version(session: &Session) -> Result<usize> {
    if session.query(VERSION_TABLE, &[]).await?.is_empty() {
        return Ok(0);
    }
    let select = "SELECT version FROM taskkeep.version";
    let row = session.client().query_typed_one(select, &[]).await?;
    Ok(row.try_get::<_, i32>(0)? as usize)
}
