//! Large values. Each is written, and later erased, a piece with each commit, so that no commit
//! keeps other tasks waiting for long.
//!
//! A column that would hold such a value holds its number instead. Until that row is written the
//! value is `loose`, and no read can reach it. It is loose again once the row has gone.

use std::{
    collections::HashSet,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior, params, types::ValueRef};

use super::{open, writer::Writer};
use crate::{Result, offload::LARGE};

/// The values whose write is under way. Any other that is loose is waste.
#[derive(Clone, Default)]
pub(super) struct Underway(Arc<Mutex<HashSet<i64>>>);

pub(super) struct Stager {
    underway: Underway,
    next: AtomicI64,
    /// Writers take turns, so that a commit holds one piece however many of them there are.
    turn: tokio::sync::Mutex<()>,
}

/// The large values of one write, which are on disk already. Dropping it gives up those that the
/// write has not used.
#[derive(Default)]
pub(super) struct Staged {
    /// Where each value is in memory, and its number.
    values: Vec<(usize, i64)>,
    underway: Option<Underway>,
}

impl Stager {
    pub(super) fn new(db: &Connection, underway: Underway) -> Result<Self> {
        let next = "SELECT 1 + max((SELECT coalesce(max(value), 0) FROM pieces),
                                   (SELECT coalesce(max(value), 0) FROM loose))";
        let next = AtomicI64::new(db.query_row(next, [], |row| row.get(0))?);
        Ok(Self { underway, next, turn: tokio::sync::Mutex::default() })
    }

    /// Writes those of `values` that are large.
    pub(super) async fn stage<'a>(
        &self,
        writer: &Writer,
        values: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Staged> {
        let large: Vec<_> = values.filter(|bytes| bytes.len() >= LARGE).collect();
        let mut staged = Staged::default();
        for bytes in large {
            let value = self.next.fetch_add(1, Ordering::Relaxed);
            staged.underway.get_or_insert_with(|| self.underway.clone()).0.lock().insert(value);
            staged.values.push((bytes.as_ptr().addr(), value));
            for piece in bytes.chunks(LARGE) {
                let _turn = self.turn.lock().await;
                let piece = piece.to_vec();
                writer.run(move |batch| add(&batch.db, value, &piece)).await?;
            }
        }
        Ok(staged)
    }
}

impl Staged {
    /// What a row holds for `bytes`: their number if they were staged, and else themselves.
    pub(super) fn adopt<'a>(&self, db: &Connection, bytes: &'a [u8]) -> Result<ValueRef<'a>> {
        match self.values.iter().find(|(at, _)| *at == bytes.as_ptr().addr()) {
            None => Ok(ValueRef::Blob(bytes)),
            Some((_, value)) => {
                db.prepare_cached("DELETE FROM loose WHERE value = ?1")?.execute([value])?;
                Ok(ValueRef::Integer(*value))
            }
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(Underway(underway)) = &self.underway {
            let mut underway = underway.lock();
            for (_, value) in &self.values {
                underway.remove(value);
            }
        }
    }
}

impl Underway {
    /// Erases two pieces of waste. A commit stages one at most, so erasing keeps ahead.
    pub(super) fn erase_waste(&self, db: &Connection) -> Result<()> {
        for _ in 0..2 {
            if let Some(value) = self.waste(db)? {
                erase_piece(db, value)?;
            }
        }
        Ok(())
    }

    /// A value to erase, if there is one.
    pub(super) fn waste(&self, db: &Connection) -> Result<Option<i64>> {
        for value in
            db.prepare_cached("SELECT value FROM loose")?.query_map([], |row| row.get(0))?
        {
            let value = value?;
            if !self.0.lock().contains(&value) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

fn add(db: &Connection, value: i64, piece: &[u8]) -> Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO loose VALUES (?1, 0)")?.execute([value])?;
    db.prepare_cached("INSERT INTO pieces (value, bytes) VALUES (?1, ?2)")?
        .execute(params![value, piece])?;
    Ok(())
}

/// The bytes that a column stands for.
pub(crate) fn whole(db: &Connection, column: ValueRef) -> Result<Vec<u8>> {
    let ValueRef::Integer(value) = column else {
        return Ok(column.as_blob().map_err(rusqlite::Error::from)?.to_vec());
    };
    let mut select = db.prepare_cached("SELECT bytes FROM pieces WHERE value = ?1 ORDER BY n")?;
    let (mut rows, mut bytes) = (select.query([value])?, Vec::new());
    while let Some(row) = rows.next()? {
        bytes.extend_from_slice(row.get_ref(0)?.as_blob().map_err(rusqlite::Error::from)?);
    }
    Ok(bytes)
}

/// The values whose row has gone. Another process may erase these beside a server.
pub(super) fn discarded(db: &Connection) -> Result<Vec<i64>> {
    let mut select = db.prepare_cached("SELECT value FROM loose WHERE discarded")?;
    Ok(select.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
}

/// Discards what a server was writing when it ended, unless one has the store at `path` now.
pub(super) fn discard_abandoned(db: &Connection, path: &Path) -> Result<()> {
    // Asked first, because a server cannot start while the lock is held.
    if db.prepare("SELECT 1 FROM loose WHERE NOT discarded")?.exists([])?
        && let Ok(_lock) = open::lock(path)
    {
        db.execute("UPDATE loose SET discarded = 1", [])?;
    }
    Ok(())
}

/// Erases a piece of `value` if that is still discarded, and says whether it was.
pub(super) fn erase_discarded_piece(db: &mut Connection, value: i64) -> Result<bool> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if !db.prepare_cached("SELECT 1 FROM loose WHERE value = ?1 AND discarded")?.exists([value])? {
        return Ok(false);
    }
    erase_piece(&db, value)?;
    db.commit()?;
    Ok(true)
}

fn erase_piece(db: &Connection, value: i64) -> Result<()> {
    for delete in [
        "DELETE FROM pieces WHERE n = (SELECT max(n) FROM pieces WHERE value = ?1)",
        "DELETE FROM loose WHERE value = ?1 AND NOT EXISTS (SELECT 1 FROM pieces WHERE value = ?1)",
    ] {
        db.prepare_cached(delete)?.execute([value])?;
    }
    Ok(())
}
