//! Plain messages and their replies.

use rusqlite::{Connection, params};
use taskkeep_core::{Timestamp, lifecycle::Scope};

use super::{
    pieces::{Staged, whole},
    writer::Batch,
};
use crate::{Conversation, Exchange, Handled, RequestKey, Result, row::decode_exchange};

pub(super) fn add(
    batch: &mut Batch,
    exchange: &Exchange,
    messages: &[u8],
    staged: &Staged,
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
            staged.adopt(db, messages)?
        ])?;
    batch.dedup.add(db, request, (key, 0))?;
    Ok(None)
}

pub(super) fn of_context(
    db: &Connection,
    scope: &Scope,
    context: &str,
    limit: u32,
    max_bytes: usize,
) -> Result<Conversation> {
    let mut select = db.prepare_cached(
        "SELECT at, messages FROM exchanges WHERE context = ?1 AND owner = ?2 AND agent = ?3 ORDER BY key DESC",
    )?;
    let mut rows = select.query(params![context, scope.owner, scope.agent])?;
    let (mut latest, mut bytes) = (Conversation::default(), 0);
    while let Some(row) = rows.next()? {
        let is_full = latest.exchanges.len() == limit as usize;
        let messages = if is_full { Vec::new() } else { whole(db, row.get_ref(1)?)? };
        bytes += messages.len();
        if is_full || bytes > max_bytes {
            latest.is_cut = true;
            break;
        }
        let ([request, reply], at) =
            (decode_exchange(&messages)?, Timestamp::from_micros(row.get(0)?));
        latest.exchanges.push(Exchange { scope: scope.clone(), at, request, reply });
    }
    latest.exchanges.reverse();
    Ok(latest)
}
