//! Large values. Each is written, and later erased, a piece with each commit, so that no commit
//! keeps other tasks waiting for long.
//!
//! A column that would hold such a value holds its number instead. Until that row is written the
//! value is `loose`, and no read can reach it. It is loose again once the row has gone.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params, types::ValueRef};

use super::writer::Writer;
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
            underway.lock().retain(|value| self.values.iter().all(|(_, own)| own != value));
        }
    }
}

impl Underway {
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

/// Erases a piece of a value whose row has gone, and says whether there was one. Unlike
/// [`Underway::waste`], this is safe beside a server.
pub(super) fn erase_discarded_piece(db: &mut Connection) -> Result<bool> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let select = "SELECT value FROM loose WHERE discarded";
    let Some(value) = db.query_row(select, [], |row| row.get(0)).optional()? else {
        return Ok(false);
    };
    erase_piece(&db, value)?;
    db.commit()?;
    Ok(true)
}

/// Erases one piece of a loose value, or with none left the value itself.
pub(super) fn erase_piece(db: &Connection, value: i64) -> Result<()> {
    let piece = "DELETE FROM pieces WHERE n = (SELECT max(n) FROM pieces WHERE value = ?1)";
    if db.prepare_cached(piece)?.execute([value])? == 0 {
        db.prepare_cached("DELETE FROM loose WHERE value = ?1")?.execute([value])?;
    }
    Ok(())
}
