//! The operator's connection to the file. It takes SQLite's locks, and not the server's.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, Params, params};
use taskkeep_core::{
    Timestamp,
    lifecycle::{Record, Scope},
    to_json,
};

use super::{log, open, pieces, queue::LEASED, search, stopped, webhooks::ABANDONED};
use crate::{
    Archive, Backlog, Entry, Exchange, ExchangeEntry, LogQuery, Reading, Result, Search,
    StoreError, Tally, archive, purge::politely, row::decode_exchange,
};

const REQUESTS_IN_A_BATCH: usize = 2_000;
const IS_ORPHAN: &str =
    "CASE seq WHEN 0 THEN NOT EXISTS (SELECT 1 FROM exchanges WHERE key = target)
              ELSE NOT EXISTS (SELECT 1 FROM tasks WHERE key = target) END";

pub(crate) struct SqliteArchive {
    db: Arc<Mutex<Connection>>,
    path: PathBuf,
}

/// Writes the store at `path`, as of one instant, into the empty file `copy`. A server may be
/// using the store.
pub fn copy_sqlite(path: &Path, copy: &Path) -> Result<()> {
    let name = copy.as_os_str().as_encoded_bytes();
    open::connect_beside(path)?.execute("VACUUM INTO CAST(?1 AS TEXT)", [name])?;
    Ok(())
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
        pieces::discard_abandoned(&db, path)?;
        for value in pieces::discarded(&db)? {
            while pieces::erase_discarded_piece(&mut db, value)? {}
        }
        db.execute_batch("PRAGMA temp_store = FILE; VACUUM")?;
    }
    Ok(fits)
}

/// A busy server frees the lock only for moments, which SQLite's own longer sleeps would miss.
fn wait_for_a_gap(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(100));
    tries < 300_000
}

impl SqliteArchive {
    pub(crate) fn attach(path: &Path) -> Result<Self> {
        let mut db = open::connect_beside(path)?;
        db.busy_handler(Some(wait_for_a_gap))?;
        Ok(Self { db: Arc::new(Mutex::new(db)), path: path.into() })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let db = self.db.clone();
        let done = tokio::task::spawn_blocking(move || work(&mut db.lock()));
        done.await.map_err(|_| stopped())?
    }

    /// Several statements that see one instant.
    async fn view<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|db| work(&*db.transaction()?)).await
    }

    async fn execute(&self, sql: String, params: impl Params + Send + 'static) -> Result<u64> {
        self.run(move |db| Ok(db.prepare_cached(&sql)?.execute(params)? as u64)).await
    }

    /// Deletes the rows that the JSON array `which` names, and then their large values.
    async fn delete(&self, sql: &str, which: String) -> Result<u64> {
        let deleted = self.execute(sql.into(), [which]).await?;
        self.erase_discarded().await.map(|()| deleted)
    }

    /// Only those that are discarded by now, since a server may go on discarding more.
    async fn erase_discarded(&self) -> Result<()> {
        for value in self.run(|db| pieces::discarded(db)).await? {
            while politely(self.run(move |db| pieces::erase_discarded_piece(db, value))).await? {}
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
impl Archive for SqliteArchive {
    async fn tallies(&self, owner: Option<String>, summed: bool) -> Result<Vec<Tally>> {
        self.run(move |db| search::tallies(db, owner.as_deref(), summed)).await
    }

    async fn search(&self, search: Search) -> Result<Vec<Record>> {
        self.view(move |db| search::search_since(db, &search, i64::MIN)).await
    }

    async fn scan(&self, after: i64, limit: u32) -> Result<Vec<Entry>> {
        self.run(move |db| match scan(db, "", after, limit) {
            // The index of ids can still name the tasks on a damaged page of the table.
            Err(StoreError::Damaged(_)) => {
                scan(db, "INDEXED BY sqlite_autoindex_tasks_1", after, limit)
            }
            entries => entries,
        })
        .await
    }

    async fn read(&self, id: &str, query: LogQuery) -> Result<Option<Reading>> {
        let id = id.to_owned();
        self.view(move |db| log::read(db, &id, &query)).await
    }

    async fn scan_exchanges(&self, after: i64, limit: u32) -> Result<Vec<ExchangeEntry>> {
        let select =
            "SELECT key, owner, context, at FROM exchanges WHERE key > ?1 ORDER BY key LIMIT ?2";
        self.run(move |db| {
            db.prepare_cached(select)?
                .query_and_then(params![after, limit], |row| {
                    Ok(ExchangeEntry {
                        key: row.get(0)?,
                        owner: row.get(1)?,
                        context: row.get(2)?,
                        at: Timestamp::from_micros(row.get(3)?),
                    })
                })?
                .collect()
        })
        .await
    }

    async fn exchange(&self, key: i64) -> Result<Option<Exchange>> {
        self.view(move |db| {
            db.prepare_cached("SELECT owner, agent, at, messages FROM exchanges WHERE key = ?1")?
                .query_and_then([key], |row| {
                    let [request, reply] = decode_exchange(&pieces::whole(db, row.get_ref(3)?)?)?;
                    Ok(Exchange {
                        scope: Scope { owner: row.get(0)?, agent: row.get(1)? },
                        at: Timestamp::from_micros(row.get(2)?),
                        request,
                        reply,
                    })
                })?
                .next()
                .transpose()
        })
        .await
    }

    async fn backlog(&self) -> Result<Backlog> {
        let select = "SELECT count(*) FILTER (WHERE due <> ?1), count(*) FILTER (WHERE due = ?1),
                             min(due) FILTER (WHERE due > 0 AND due NOT IN (?1, ?2)),
                             min(delivery ->> 'failingSince') FILTER (WHERE due <> ?1)
                      FROM webhooks WHERE due >= 0";
        self.run(|db| Ok(db.query_row(select, [ABANDONED, LEASED], |row| row.try_into())?))
            .await
            .map(archive::backlog)
    }

    async fn faults(&self) -> Result<Vec<String>> {
        self.run(|db| {
            let mut faults = Vec::new();
            db.pragma_query(None, "integrity_check", |row| {
                faults.push(row.get::<_, String>(0)?);
                Ok(())
            })?;
            faults.retain(|fault| fault != "ok");
            let wrong = db.query_row(&archive::miscounts("main"), [], |row| row.get(0))?;
            faults.extend(archive::miscounted(wrong));
            Ok(faults)
        })
        .await
    }

    async fn delete_tasks(&self, ids: Vec<String>) -> Result<u64> {
        let delete = "DELETE FROM tasks WHERE id IN (SELECT value FROM json_each(?1)) AND state IN (3, 4, 5, 7)";
        self.delete(delete, to_json(&ids)).await
    }

    async fn delete_exchanges(&self, keys: Vec<i64>) -> Result<u64> {
        let delete = "DELETE FROM exchanges WHERE key IN (SELECT value FROM json_each(?1))";
        self.delete(delete, to_json(&keys)).await
    }

    async fn tidy(&self) -> Result<()> {
        let path = self.path.clone();
        self.run(move |db| pieces::discard_abandoned(db, &path)).await?;
        self.erase_discarded().await?;
        self.sweep_requests().await?;
        self.execute("DELETE FROM counts WHERE tasks = 0".into(), ()).await?;
        self.empty_wal().await
    }
}

fn scan(db: &Connection, by: &str, after: i64, limit: u32) -> Result<Vec<Entry>> {
    let select = format!(
        "SELECT key, CAST(id AS BLOB), EXISTS (SELECT 1 FROM snapshots WHERE task = key)
         FROM tasks {by} WHERE key > ?1 ORDER BY key LIMIT ?2"
    );
    db.prepare_cached(&select)?
        .query_and_then(params![after, limit], |row| {
            Ok(Entry {
                key: row.get(0)?,
                id: String::from_utf8_lossy(&row.get::<_, Vec<u8>>(1)?).into(),
                has_snapshot: row.get(2)?,
            })
        })?
        .collect()
}
