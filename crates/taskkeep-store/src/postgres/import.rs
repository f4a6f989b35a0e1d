//! Copies a SQLite store into an empty PostgreSQL one, in one transaction.

use std::{path::Path, pin::pin};

use rusqlite::{Connection, types::Value};
use tokio::sync::mpsc;
use tokio_postgres::{
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};

use super::{
    database::{Database, Session, stopped},
    dialer::Dialer,
    schema,
};
use crate::{Result, StoreError, format::row::COLUMNS, sqlite};

/// A table to fill, with the SQLite query that gives its columns.
struct Table {
    name: &'static str,
    columns: String,
    select: String,
}

/// Opening the source has ended its leases and uploads. Triggers fill `counts`.
fn tables() -> Vec<Table> {
    let from = |name, columns: &str, select: &str| Table {
        name,
        columns: columns.into(),
        select: select.into(),
    };
    let same = |name, columns: &str| from(name, columns, &format!("SELECT {columns} FROM {name}"));
    vec![
        from("settings", "setting, value", "SELECT name, value FROM settings WHERE typeof(value) = 'blob'"),
        same("tasks", &format!("{COLUMNS}, key, epoch, writes, late, inbox")),
        from(
            "queue",
            "task, lane, due, leased, agent, owner",
            "SELECT key, lane, due, false, agent, owner FROM tasks WHERE due IS NOT NULL",
        ),
        from("log", "task, last, only_chunks, events", "SELECT at >> 28, at & 268435455, only_chunks, events FROM log"),
        from("entries", "task, last, entries", "SELECT at >> 28, at & 268435455, entries FROM entries"),
        from("inbox", "task, position, message", "SELECT at >> 28, at & 268435455, message FROM inbox"),
        same("outbox", "key, sender, recipient, letter"),
        same("contexts", "key, id, owner, agent, tickets, bytes"),
        same("line", "task, context, ticket"),
        same("memory", "n, context, name, piece"),
        same("children", "task, parent, state, seq"),
        same("snapshots", "task, seq, artifacts, body"),
        same("variables", "task, name, value"),
        same("exchanges", "key, at, owner, agent, context, messages"),
        from("blobs", "id, bytes", "SELECT id, bytes FROM blobs WHERE id IN (SELECT blob FROM blob_refs)"),
        same("blob_refs", "kind, holder, slot, blob"),
        // A key may be in both of SQLite's tables, and may have outlived its target.
        from(
            "requests",
            "digest, target, seq",
            "SELECT digest, target, seq
             FROM (SELECT digest, target, seq FROM requests UNION ALL SELECT digest, target, seq FROM new_requests) r
             WHERE iif(r.seq > 0, target IN (SELECT key FROM tasks), target IN (SELECT key FROM exchanges))
             GROUP BY digest",
        ),
        from(
            "webhooks",
            "task, head, due, epoch, name, config, cursor, failing, failing_since",
            "SELECT task, seq, iif(w.due = 9223372036854775806, w.due + 1, w.due), w.epoch, name, config, cursor, failing, failing_since
             FROM webhooks w JOIN tasks ON key = task",
        ),
    ]
}

const FINISH: &str = "
    SELECT setval('taskkeep.task_keys', max(key)) FROM taskkeep.tasks;
    SELECT setval('taskkeep.exchange_keys', max(key)) FROM taskkeep.exchanges;
    SELECT setval('taskkeep.letter_keys', max(key)) FROM taskkeep.outbox;
    SELECT setval('taskkeep.context_keys', max(key)) FROM taskkeep.contexts;
    SELECT setval('taskkeep.piece_keys', max(n)) FROM taskkeep.memory;
    ANALYZE taskkeep.tasks, taskkeep.log, taskkeep.requests;
    COMMIT";

/// What [`migrate`] copied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Migrated {
    /// How many tasks.
    pub tasks: u64,
    /// How many plain exchanges.
    pub exchanges: u64,
}

/// Copies all that the SQLite store at `from` holds to the PostgreSQL database at the URL `to`,
/// or nothing. Refuses a source that a server has open, and a target that holds tasks or
/// exchanges. `progress` is given the rows copied so far, and how many there are.
pub async fn migrate(
    from: &Path,
    to: &str,
    mut progress: impl FnMut(u64, u64) + Send,
) -> Result<Migrated> {
    let dialer = Dialer::new(to)?;
    let (source, _lock) = sqlite::open_existing(from)?;
    let database = Database::new(&dialer, 1)?;
    schema::prepare(&database, &dialer).await?;
    let session = database.session().await?;
    begin(&session).await?;

    let (sender, mut rows) = mpsc::channel(64);
    let (source, total) = tokio::task::spawn_blocking(move || {
        let total = count_rows(&source);
        (source, total)
    })
    .await
    .map_err(|_| stopped())?;
    let total = total?;
    let reader = tokio::task::spawn_blocking(move || read_rows(&source, &sender));
    let mut copied = 0;
    for Table { name, columns, .. } in tables() {
        let described =
            session.client().prepare(&format!("SELECT {columns} FROM taskkeep.{name}")).await?;
        let types: Vec<Type> =
            described.columns().iter().map(|column| column.type_().clone()).collect();
        let copy = format!("COPY taskkeep.{name} ({columns}) FROM STDIN BINARY");
        let sink = session.client().copy_in(&copy).await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
        while let Some(Some(row)) = rows.recv().await {
            let values = row.into_iter().zip(&types);
            let values: Vec<_> = values.map(|(value, to)| convert(value, to)).collect();
            let values: Vec<_> = values.iter().map(|value| &**value as _).collect();
            writer.as_mut().write(&values).await?;
            copied += 1;
            progress(copied, total);
        }
        writer.finish().await?;
    }
    reader.await.map_err(|_| stopped())??;
    let (tasks, exchanges) = contents(&session).await?;
    session.client().batch_execute(FINISH).await?;
    Ok(Migrated { tasks, exchanges })
}

/// Keeps out nodes, and other migrations, until the end.
async fn begin(session: &Session) -> Result<()> {
    // A node that was started on the empty target has left the settings of its own secret.
    let begin = "BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '10s';
                 LOCK taskkeep.tasks, taskkeep.exchanges, taskkeep.settings IN EXCLUSIVE MODE;
                 DELETE FROM taskkeep.settings; DELETE FROM taskkeep.contexts; DELETE FROM taskkeep.segments";
    session.client().batch_execute(begin).await?;
    match contents(session).await? {
        (0, 0) => Ok(()),
        (tasks, exchanges) => Err(StoreError::Open(format!(
            "the PostgreSQL store is not empty (tasks: {tasks}, plain exchanges: {exchanges}), so nothing was copied. Migrate to a new database"
        ))),
    }
}

async fn contents(session: &Session) -> Result<(u64, u64)> {
    let count =
        "SELECT (SELECT coalesce(sum(tasks), 0)::bigint FROM taskkeep.counts WHERE context = ''),
                        (SELECT count(*) FROM taskkeep.exchanges)";
    let row = session.client().query_typed_one(count, &[]).await?;
    let (tasks, exchanges): (i64, i64) = (row.try_get(0)?, row.try_get(1)?);
    Ok((tasks as u64, exchanges as u64))
}

fn count_rows(source: &Connection) -> Result<u64> {
    let count = |Table { select, .. }: &Table| {
        let count = format!("SELECT count(*) FROM ({select})");
        Ok(source.query_row(&count, [], |row| row.get::<_, i64>(0))? as u64)
    };
    tables().iter().map(count).sum()
}

/// Sends each table's rows, and then `None`.
fn read_rows(source: &Connection, sender: &mpsc::Sender<Option<Vec<Value>>>) -> Result<()> {
    let send = |row| sender.blocking_send(row).map_err(|_| stopped());
    for Table { select, .. } in tables() {
        let mut select = source.prepare(&select)?;
        let columns = 0..select.column_count();
        for row in select.query_map([], |row| columns.clone().map(|n| row.get(n)).collect())? {
            send(Some(row?))?;
        }
        send(None)?;
    }
    Ok(())
}

/// A value of the wrong kind is refused when it is written.
fn convert(value: Value, to: &Type) -> Box<dyn ToSql + Send + Sync> {
    match value {
        Value::Null if *to == Type::BYTEA => Box::new(None::<Vec<u8>>),
        Value::Null => Box::new(None::<i64>),
        Value::Integer(flag) if *to == Type::BOOL => Box::new(flag != 0),
        Value::Integer(number) => Box::new(number),
        Value::Real(number) => Box::new(number),
        Value::Text(text) if *to == Type::BYTEA => Box::new(text.into_bytes()),
        Value::Text(text) => Box::new(text),
        Value::Blob(bytes) => Box::new(bytes),
    }
}
