//! Copies a SQLite store into an empty PostgreSQL one, in one transaction.

use std::{path::Path, pin::pin};

use rusqlite::{
    Connection, Row,
    types::{Value, ValueRef},
};
use tokio::sync::mpsc;
use tokio_postgres::{
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};

use super::{
    address::Address,
    database::{Database, Session},
    schema, stopped,
};
use crate::{Result, StoreError, sqlite};

const INT: Type = Type::INT8;
const BYTES: Type = Type::BYTEA;
const FLAG: Type = Type::BOOL;

/// A PostgreSQL table with its columns, their types, and the SQLite query that fills them.
type Table = (&'static str, &'static [Type], &'static str);

/// Opening the source has ended its leases. Triggers fill `counts`.
const TABLES: &[Table] = &[
    (
        "settings (name, value)",
        &[Type::TEXT, BYTES],
        "SELECT name, value FROM settings WHERE typeof(value) = 'blob'",
    ),
    (
        "tasks (key, created, updated, seq, epoch, writes, state, id, owner, agent, context, progress, late)",
        &[INT, INT, INT, INT, INT, INT, INT, BYTES, BYTES, BYTES, BYTES, BYTES, FLAG],
        "SELECT key, created, updated, seq, epoch, writes, state, id, owner, agent, context, progress, late FROM tasks",
    ),
    (
        "queue (task, lane, due, leased, agent, owner)",
        &[INT, INT, INT, FLAG, BYTES, BYTES],
        "SELECT key, lane, due, false, agent, owner FROM tasks WHERE due IS NOT NULL",
    ),
    (
        "log (task, last, only_chunks, events)",
        &[INT, INT, FLAG, BYTES],
        "SELECT at >> 28, at & 268435455, only_chunks, events FROM log",
    ),
    (
        "snapshots (task, seq, chunks, body)",
        &[INT, INT, FLAG, BYTES],
        "SELECT task, seq, chunks, body FROM snapshots",
    ),
    (
        "notes (task, name, value)",
        &[INT, BYTES, BYTES],
        "SELECT task, name, value FROM notes",
    ),
    (
        "exchanges (key, at, owner, agent, context, messages)",
        &[INT, INT, BYTES, BYTES, BYTES, BYTES],
        "SELECT key, at, owner, agent, context, messages FROM exchanges",
    ),
    // A key may be in both of SQLite's tables, and may have outlived its target.
    (
        "requests (digest, target, seq)",
        &[BYTES, INT, INT],
        "SELECT digest, target, seq
         FROM (SELECT digest, target, seq FROM requests UNION ALL SELECT digest, target, seq FROM new_requests) r
         WHERE iif(r.seq > 0, target IN (SELECT key FROM tasks), target IN (SELECT key FROM exchanges))
         GROUP BY digest",
    ),
    (
        "webhooks (task, head, due, epoch, id, config, delivery)",
        &[INT, INT, INT, INT, BYTES, BYTES, BYTES],
        "SELECT task, seq, iif(w.due = 9223372036854775806, w.due + 1, w.due), w.epoch, w.id, config, delivery
         FROM webhooks w JOIN tasks ON key = task",
    ),
];

const FINISH: &str = "
    SELECT setval('taskkeep.task_keys', max(key)) FROM taskkeep.tasks;
    SELECT setval('taskkeep.exchange_keys', max(key)) FROM taskkeep.exchanges;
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
    let address = Address::parse(to)?;
    let (source, _lock) = sqlite::open_existing(from)?;
    let database = Database::new(&address, 1)?;
    schema::prepare(&database, &address).await?;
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
    for (table, types, _) in TABLES {
        let copy = format!("COPY taskkeep.{table} FROM STDIN BINARY");
        let sink = session.client().copy_in(&copy).await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, types));
        while let Some(Some(row)) = rows.recv().await {
            let values = row.into_iter().zip(*types);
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
                 DELETE FROM taskkeep.settings";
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
    let count = |(_, _, select): &Table| {
        let count = format!("SELECT count(*) FROM ({select})");
        Ok(source.query_row(&count, [], |row| row.get::<_, i64>(0))? as u64)
    };
    TABLES.iter().map(count).sum()
}

/// Sends each table's rows, and then `None`.
fn read_rows(source: &Connection, sender: &mpsc::Sender<Option<Vec<Value>>>) -> Result<()> {
    let send = |row| sender.blocking_send(row).map_err(|_| stopped());
    for (_, types, select) in TABLES {
        let mut select = source.prepare(select)?;
        let column = |row: &Row, n| match row.get_ref(n)? {
            large @ ValueRef::Integer(_) if types[n] == BYTES => {
                sqlite::whole(source, large).map(Value::Blob)
            }
            _ => Ok(row.get(n)?),
        };
        for row in select.query_and_then([], |row| {
            (0..types.len()).map(|n| column(row, n)).collect::<Result<_>>()
        })? {
            send(Some(row?))?;
        }
        send(None)?;
    }
    Ok(())
}

/// A value of the wrong kind is refused when it is written.
fn convert(value: Value, to: &Type) -> Box<dyn ToSql + Send + Sync> {
    match value {
        Value::Null => Box::new(None::<i64>),
        Value::Integer(flag) if *to == FLAG => Box::new(flag != 0),
        Value::Integer(number) => Box::new(number),
        Value::Real(number) => Box::new(number),
        Value::Text(text) if *to == BYTES => Box::new(text.into_bytes()),
        Value::Text(text) => Box::new(text),
        Value::Blob(bytes) => Box::new(bytes),
    }
}
