//! Plain messages and their replies.

use rusqlite::{Connection, params};
use taskkeep_core::{Timestamp, lifecycle::Scope};

use super::writer::Batch;
use crate::{
    Exchange, Handled, RequestKey, Result,
    row::{decode_exchange, encode_exchange},
};

pub(super) fn add(
    batch: &mut Batch,
    exchange: &Exchange,
    request: Option<RequestKey>,
) -> Result<Option<Handled>> {
    let db = &batch.db;
    if let Some(handled) = batch.dedup.find(db, request)? {
        return Ok(Some(handled));
    }
    let Exchange { scope, at, .. } = exchange;
    let context = &exchange.request.context_id;
    let key = db
        .prepare_cached(
            "INSERT INTO exchanges (owner, agent, context, at, messages) VALUES (?, ?, ?, ?, ?)",
        )?
        .insert(params![
            scope.owner,
            scope.agent,
            context,
            at.micros(),
            encode_exchange(exchange)
        ])?;
    batch.dedup.add(db, request, (key, 0))?;
    Ok(None)
}

pub(super) fn of_context(db: &Connection, scope: &Scope, context: &str) -> Result<Vec<Exchange>> {
    db.prepare_cached("SELECT at, messages FROM exchanges WHERE context = ?1 AND owner = ?2 AND agent = ?3 ORDER BY key")?
        .query_and_then(params![context, scope.owner, scope.agent], |row| {
            let [request, reply] = decode_exchange(&row.get::<_, Vec<u8>>(1)?)?;
            Ok(Exchange {
                scope: scope.clone(),
                at: Timestamp::from_micros(row.get(0)?),
                request,
                reply,
            })
        })?
        .collect()
}
