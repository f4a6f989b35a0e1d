//! Plain messages and their replies.

use rusqlite::{Connection, params};

use super::{batch::Batch, blobs, ties};
use crate::{
    ExchangeQuery, ExchangeRow, Handled, Keyed, RequestKey, Result,
    format::{Holder, row::Cells},
};

const COLUMNS: &str = ExchangeRow::COLUMNS;

pub(super) fn add(
    batch: &mut Batch,
    row: &ExchangeRow,
    request: Option<RequestKey>,
) -> Result<Option<Handled>> {
    if let Some(handled) = batch.handled(request)? {
        return Ok(Some(handled));
    }
    let db = &batch.db;
    let ExchangeRow { scope, context, at, messages, memory } = row;
    let key = db
        .prepare_cached(
            "INSERT INTO exchanges (owner, agent, context, at, messages) VALUES (?, ?, ?, ?, ?)",
        )?
        .insert(params![scope.owner, scope.agent, context, at.micros(), messages.bytes])?;
    blobs::hold(db, Holder::Exchange, key, "", &messages.blobs)?;
    ties::remember(db, scope, context, memory)?;
    batch.dedup.add(db, request, (key, 0))?;
    Ok(None)
}

pub(super) fn of_context(
    db: &Connection,
    query: &ExchangeQuery,
) -> Result<Vec<Keyed<ExchangeRow>>> {
    let ExchangeQuery { scope, context, before, limit } = query;
    db.prepare_cached(&format!(
        "SELECT {COLUMNS}, key FROM exchanges WHERE context = ?1 AND owner = ?2 AND agent = ?3 AND key < ?4
         ORDER BY key DESC LIMIT ?5"
    ))?
    .query_and_then(params![context, scope.owner, scope.agent, before.unwrap_or(i64::MAX), limit], |row| {
        Ok(Keyed { key: row.integer(5)?, row: ExchangeRow::decode(row)? })
    })?
    .collect()
}
