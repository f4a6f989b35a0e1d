//! The operator's connection to the file. It takes SQLite's locks, and not the server's.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, Params, TransactionBehavior, params};
use taskkeep_core::{Timestamp, lifecycle::Record, to_json};
use tempfile::TempDir;

use super::{
    blobs, open,
    queue::LEASED,
    readers::Readers,
    rows::{self, stopped},
    search, ties,
    webhooks::ABANDONED,
};
use crate::{
    Admin, Backlog, ExchangeRow, Reads, Result, ScannedExchange, ScannedTask, Search, StoreError,
    Tally,
    format::{VERSION, counts, fault_in_piece},
    purge::politely,
};

const REQUESTS_IN_A_BATCH: usize = 2_000;
const IS_ORPHAN: &str =
    "CASE seq WHEN 0 THEN NOT EXISTS (SELECT 1 FROM exchanges WHERE key = target)
              ELSE NOT EXISTS (SELECT 1 FROM tasks WHERE key = target) END";

pub(crate) struct SqliteAdmin {
    db: Arc<Mutex<Connection>>,
    readers: Arc<Readers>,
    path: PathBuf,
    /// Holds the upgraded copy, if that is what `path` is.
    _copy: Option<TempDir>,
    /// Why the tables lack what the journal has.
    unapplied: Option<String>,
}

/// Writes the store at `path`, as of one instant, into the empty file `copy`. A server may be
/// using the store.
pub fn copy_sqlite(path: &Path, copy: &Path) -> Result<()> {
    let name = copy.as_os_str().as_encoded_bytes();
    let (db, format) = open::connect_to_any_format(path)?;
    db.execute("VACUUM INTO CAST(?1 AS TEXT)", [name])?;
    if format == VERSION { open::complete_copy(copy) } else { Ok(()) }
}

/// Writes the file anew, unless it holds more than `limit` bytes. Returns whether it did. Writers
/// wait meanwhile.
///
/// A deleted row is overwritten, but SQLite may have left a copy in the unused middle of a page
/// that the row was once moved out of. Nothing else clears those.
pub fn rewrite_sqlite(path: &Path, limit: u64) -> Result<bool> {
    let mut db = open::connect_beside(path)?;
    db.busy_handler(Some(wait_for_a_gap))?;
    let size = "SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let fits = db.query_row(size, [], |row| row.get::<_, i64>(0))? as u64 <= limit;
    if fits {
        end_abandoned_uploads(&db, path)?;
        for blob in garbage(&db)? {
            erase(&mut db, &blob)?;
        }
        db.execute_batch("PRAGMA temp_store = FILE; VACUUM")?;
    }
    Ok(fits)
}

/// Ends the uploads of a server that was killed, unless one has the store at `path` now.
fn end_abandoned_uploads(db: &Connection, path: &Path) -> Result<()> {
    // Asked first, because a server cannot start while the lock is held.
    if blobs::has_uploads(db)?
        && let Ok(_lock) = open::lock(path)
    {
        blobs::sweep_uploads(db, None)?;
    }
    Ok(())
}

fn garbage(db: &Connection) -> Result<Vec<Vec<u8>>> {
    let mut select = db.prepare_cached("SELECT blob FROM garbage")?;
    Ok(select.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
}

fn erase(db: &mut Connection, blob: &[u8]) -> Result<()> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    blobs::erase(&transaction, blob)?;
    Ok(transaction.commit()?)
}

/// A busy server frees the lock only for moments, which SQLite's own longer sleeps would miss.
fn wait_for_a_gap(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(100));
    tries < 300_000
}

impl SqliteAdmin {
    pub(crate) fn attach(path: &Path) -> Result<Self> {
        open::catch_up(path)?;
        Self::beside(path)
    }

    fn beside(path: &Path) -> Result<Self> {
        Self::with_readers(path, Readers::start(path, 2, None)?.into())
    }

    /// An older format is read through a copy, so that looking at a backup does not change it.
    pub(crate) fn attach_to_read(path: &Path) -> Result<Self> {
        if open::connect_to_any_format(path)?.1 == VERSION {
            // Whatever can be read of a damaged store must be.
            let unapplied = open::catch_up(path).err().map(|error| {
                format!("the last two seconds of writes may be left out, since {error}")
            });
            unapplied.iter().for_each(|problem| tracing::warn!("{problem}"));
            return Ok(Self { unapplied, ..Self::beside(path)? });
        }
        tracing::info!("{} has an older format, so a temporary copy of it is read", path.display());
        let no_copy = |error: &dyn std::fmt::Display| {
            let path = path.display();
            StoreError::Open(format!(
                "cannot make a temporary copy of {path}: {error}. If it is damaged, read it with the taskkeep that wrote it"
            ))
        };
        let folder = tempfile::tempdir().map_err(|error| no_copy(&error))?;
        let copy = folder.path().join("copy.db");
        copy_sqlite(path, &copy).map_err(|error| no_copy(&error))?;
        open::connect_writer(&copy)?;
        Ok(Self { _copy: Some(folder), ..Self::attach(&copy)? })
    }

    pub(super) fn with_readers(path: &Path, readers: Arc<Readers>) -> Result<Self> {
        let mut db = open::connect_beside(path)?;
        db.busy_handler(Some(wait_for_a_gap))?;
        Ok(Self {
            db: Arc::new(Mutex::new(db)),
            readers,
            path: path.into(),
            _copy: None,
            unapplied: None,
        })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let db = self.db.clone();
        let done = tokio::task::spawn_blocking(move || work(&mut db.lock()));
        done.await.map_err(|_| stopped())?
    }

    /// Several statements that see one instant, and all of the journal.
    async fn view<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.readers.stuck_writer(None).await {
            Some(writer) => writer.preview(work).await,
            None => self.run(|db| work(&*db.transaction()?)).await,
        }
    }

    async fn catch_up(&self) -> Result<()> {
        let path = self.path.clone();
        // In a server this spares the wait below.
        self.readers.stuck_writer(None).await;
        self.run(move |_| open::catch_up(&path)).await
    }

    async fn execute(&self, sql: String, params: impl Params + Send + 'static) -> Result<u64> {
        self.run(move |db| Ok(db.prepare_cached(&sql)?.execute(params)? as u64)).await
    }

    /// Deletes the rows that the JSON `which` names, and then the blobs that only they used.
    async fn delete(&self, sql: &str, which: String) -> Result<u64> {
        let deleted = self.execute(sql.into(), [which]).await?;
        self.erase_garbage().await.map(|()| deleted)
    }

    /// Only what is garbage by now, since a server may go on making more.
    async fn erase_garbage(&self) -> Result<()> {
        for blob in self.run(|db| garbage(db)).await? {
            politely(self.run(move |db| erase(db, &blob))).await?;
        }
        Ok(())
    }

    /// Deletes the digests that lead nowhere. Those in `new_requests` are the writer's, and few.
    async fn sweep_requests(&self) -> Result<()> {
        let mut after = Vec::new();
        loop {
            let from = after.clone();
            let (last, orphans): (Option<Vec<u8>>, i64) = self
                .run(move |db| {
                    let select = format!(
                        "SELECT max(digest), coalesce(sum({IS_ORPHAN}), 0)
                         FROM (SELECT * FROM requests WHERE digest > ?1 ORDER BY digest LIMIT {REQUESTS_IN_A_BATCH})"
                    );
                    Ok(db.query_row(&select, [from], |row| row.try_into())?)
                })
                .await?;
            let Some(last) = last else { return Ok(()) };
            if orphans > 0 {
                let delete = format!(
                    "DELETE FROM requests WHERE digest > ?1 AND digest <= ?2 AND {IS_ORPHAN}"
                );
                politely(self.execute(delete, (after, last.clone()))).await?;
            }
            after = last;
        }
    }

    /// Until the WAL is folded into the file and cut off, both still hold what was deleted.
    async fn empty_wal(&self) -> Result<()> {
        for _ in 0..50 {
            // Writers wait while this does, so it gives up soon and tries again.
            let is_blocked = self.run(|db| {
                db.busy_handler(Some(|tries| tries < 1_000 && wait_for_a_gap(tries)))?;
                let blocked = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
                db.busy_handler(Some(wait_for_a_gap))?;
                Ok::<bool, _>(blocked?)
            });
            if !is_blocked.await? {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Err(StoreError::Unavailable(
            "a long read, such as a backup, keeps deleted content in the WAL. Purge again once it has ended".into(),
        ))
    }
}

#[async_trait]
impl Admin for SqliteAdmin {
    fn reads(&self) -> &dyn Reads {
        &*self.readers
    }

    async fn tallies(&self, owner: Option<String>) -> Result<Vec<Tally>> {
        self.view(move |db| search::tallies(db, owner.as_deref(), false)).await
    }

    async fn totals(&self) -> Result<Vec<Tally>> {
        // Metrics must come while the disk stalls, even if they are two seconds behind.
        let _ = tokio::time::timeout(Duration::from_secs(2), self.readers.stuck_writer(None)).await;
        self.run(|db| search::tallies(db, None, true)).await
    }

    async fn search(&self, search: Search) -> Result<Vec<Record>> {
        self.view(move |db| search::search_since(db, &search, i64::MIN)).await
    }

    async fn records(&self, ids: Vec<String>) -> Result<Vec<Record>> {
        self.view(move |db| search::records(db, &ids)).await
    }

    async fn latest_exchanges(&self, search: Search, before: i64) -> Result<Vec<ScannedExchange>> {
        self.run(move |db| search::latest_exchanges(db, &search, before)).await
    }

    async fn with_failing_webhooks(
        &self,
        owner: Option<String>,
        limit: u32,
    ) -> Result<Vec<Record>> {
        self.run(move |db| search::with_failing_webhooks(db, owner.as_deref(), limit)).await
    }

    async fn scan(&self, after: i64, limit: u32) -> Result<Vec<ScannedTask>> {
        self.view(move |db| match scan(db, "", after, limit) {
            // The index of ids can still name the tasks on a damaged page of the table.
            Err(StoreError::Damaged(_)) => {
                scan(db, "INDEXED BY sqlite_autoindex_tasks_1", after, limit)
            }
            entries => entries,
        })
        .await
    }

    async fn scan_exchanges(&self, after: i64, limit: u32) -> Result<Vec<ScannedExchange>> {
        let columns = ScannedExchange::COLUMNS;
        let select =
            format!("SELECT {columns} FROM exchanges WHERE key > ?1 ORDER BY key LIMIT ?2");
        self.run(move |db| {
            db.prepare_cached(&select)?
                .query_and_then(params![after, limit], |row| ScannedExchange::decode(row))?
                .collect()
        })
        .await
    }

    async fn exchange(&self, key: i64) -> Result<Option<ExchangeRow>> {
        self.run(move |db| rows::exchange(db, key)).await
    }

    async fn backlog(&self) -> Result<Backlog> {
        let select = "SELECT count(*) FILTER (WHERE due <> ?1), count(*) FILTER (WHERE due = ?1),
                             min(coalesce(failing_since, iif(due IN (0, ?2), NULL, due))) FILTER (WHERE due <> ?1)
                      FROM webhooks WHERE due >= 0";
        let (pending, abandoned, since): (i64, i64, Option<i64>) = self
            .run(|db| Ok(db.query_row(select, [ABANDONED, LEASED], |row| row.try_into())?))
            .await?;
        Ok(Backlog {
            pending: pending as u64,
            abandoned: abandoned as u64,
            since: since.map(Timestamp::from_micros),
        })
    }

    async fn faults(&self) -> Result<Vec<String>> {
        let mut faults = Vec::from_iter(self.unapplied.clone());
        self.run(move |db| {
            db.pragma_query(None, "integrity_check", |row| {
                faults.push(row.get::<_, String>(0)?);
                Ok(())
            })?;
            faults.retain(|fault| fault != "ok");
            let wrong = db.query_row(&counts::miscounts("main"), [], |row| row.get(0))?;
            faults.extend(counts::miscounted(wrong));
            let pieces = "SELECT id, owner, agent, name, piece FROM memory CROSS JOIN contexts ON key = context";
            for fault in db.prepare(pieces)?.query_map([], |row| Ok(fault_in_piece(row)))? {
                faults.extend(fault?);
            }
            Ok(faults)
        })
        .await
    }

    async fn delete_tasks(&self, ids: Vec<String>) -> Result<u64> {
        let delete = "DELETE FROM tasks WHERE id IN (SELECT value FROM json_each(?1)) AND state IN (3, 4, 5, 7)
                      AND NOT EXISTS (SELECT 1 FROM outbox WHERE sender = tasks.key)
                      AND NOT EXISTS (SELECT 1 FROM children CROSS JOIN tasks p ON p.id = parent
                                      WHERE task = tasks.key AND p.state NOT IN (3, 4, 5, 7))";
        self.delete(delete, to_json(&ids)).await
    }

    async fn discard_task(&self, key: i64) -> Result<u64> {
        self.delete("DELETE FROM tasks WHERE key = CAST(?1 AS INTEGER)", key.to_string()).await
    }

    async fn delete_exchanges(&self, keys: Vec<i64>) -> Result<u64> {
        let delete = "DELETE FROM exchanges WHERE key IN (SELECT value FROM json_each(?1))";
        self.delete(delete, to_json(&keys)).await
    }

    async fn delete_empty_contexts(&self, after: i64, limit: u32) -> Result<Option<i64>> {
        let select =
            "SELECT max(key) FROM (SELECT key FROM contexts WHERE key > ?1 ORDER BY key LIMIT ?2)";
        self.catch_up().await?;
        self.run(move |db| {
            let last: Option<i64> =
                db.query_row(select, params![after, limit], |row| row.get(0))?;
            if let Some(last) = last {
                db.execute(ties::DELETE_EMPTY_CONTEXTS, [after, last])?;
            }
            Ok(last)
        })
        .await
    }

    async fn tidy(&self) -> Result<()> {
        // The journal may still hold a copy of what was deleted.
        self.catch_up().await?;
        let path = self.path.clone();
        self.run(move |db| end_abandoned_uploads(db, &path)).await?;
        self.erase_garbage().await?;
        self.sweep_requests().await?;
        self.execute("DELETE FROM counts WHERE tasks = 0".into(), ()).await?;
        self.empty_wal().await
    }
}

fn scan(db: &Connection, by: &str, after: i64, limit: u32) -> Result<Vec<ScannedTask>> {
    let select = format!(
        "SELECT key, CAST(id AS BLOB), EXISTS (SELECT 1 FROM snapshots WHERE task = key)
         FROM tasks {by} WHERE key > ?1 ORDER BY key LIMIT ?2"
    );
    db.prepare_cached(&select)?
        .query_and_then(params![after, limit], |row| {
            Ok(ScannedTask {
                key: row.get(0)?,
                id: String::from_utf8_lossy(&row.get::<_, Vec<u8>>(1)?).into(),
                has_snapshot: row.get(2)?,
            })
        })?
        .collect()
}
