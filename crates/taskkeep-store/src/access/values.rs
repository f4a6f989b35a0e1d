//! Checks and decodes what is stored beside the log.

use std::collections::BTreeMap;

use taskkeep_core::{
    lifecycle::{Entry, Letter, Record, Remembered, Scope},
    model::Message,
};

use super::content::{decode, read_body};
use crate::{
    ContextId, EntryPage, Exchange, ExchangeQuery, ExchangeRow, Keyed, Reads, Result, Store,
    StoreError, Undelivered, format::Address,
};

const ROWS_IN_A_READ: u32 = 128;

/// A task's variables, by name.
pub async fn read_variables(reads: &dyn Reads, task: &str) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut bodies = BTreeMap::new();
    for (name, value) in reads.variables(task).await? {
        let body = read_body(reads, Address::Variable { task, name: &name }, value).await?;
        bodies.insert(name, body);
    }
    Ok(bodies)
}

/// The private entries that `record` counts, after the first `seen`.
pub async fn read_entries(reads: &dyn Reads, record: &Record, seen: u64) -> Result<Vec<Entry>> {
    let (task, mut entries) = (&*record.id, Vec::new());
    let (mut after, end) = (seen, record.entries());
    while after < end {
        let pages = reads.entries(task, after, ROWS_IN_A_READ).await?;
        let before = after;
        for EntryPage { last, value } in pages.into_iter().take_while(|page| page.last <= end) {
            let json = read_body(reads, Address::Entries { task, last }, value).await?;
            let mut page: Vec<Entry> = decode(json).await?;
            let Some(known) = page.len().checked_sub((last - after) as usize) else { break };
            entries.extend(page.drain(known..));
            after = last;
        }
        if after == before {
            let problem = format!("the private history of task {task:?} stops at entry {after}");
            return Err(StoreError::Damaged(problem));
        }
    }
    Ok(entries)
}

/// The private entries of the first commit that had any.
pub async fn read_first_entries(reads: &dyn Reads, task: &str) -> Result<Vec<Entry>> {
    let Some(EntryPage { last, value }) = reads.entries(task, 0, 1).await?.pop() else {
        return Ok(Vec::new());
    };
    decode(read_body(reads, Address::Entries { task, last }, value).await?).await
}

/// The message of a task's inbox that has `position` others before it.
pub async fn read_posted(reads: &dyn Reads, task: &str, position: u64) -> Result<Option<Message>> {
    let Some(value) = reads.inbox(task, position).await? else { return Ok(None) };
    decode(read_body(reads, Address::Inbox { task }, value).await?).await
}

/// What a letter in the outbox says.
pub async fn read_letter(reads: &dyn Reads, mail: &Undelivered) -> Result<Letter> {
    let address = Address::Letter { from: &mail.from, to: &mail.letter.to };
    decode(read_body(reads, address, mail.letter.value.clone()).await?).await
}

/// What a key of a context's memory holds. With `last`, a list has at least that many of its items.
pub async fn read_memory(
    store: &dyn Store,
    context: &ContextId,
    key: &str,
    last: Option<usize>,
) -> Result<Option<Remembered>> {
    // Every piece but the first has an item.
    let limit = last.and_then(|last| u32::try_from(last.max(1)).ok());
    let mut pieces = Vec::new();
    for value in store.memory(context, key, limit).await?.into_iter().rev() {
        let body = read_body(store.reads(), Address::Memory(context.columns(), key), value).await?;
        pieces.push(decode(body).await?);
    }
    Ok(Remembered::join(pieces))
}

/// The messages of a stored exchange.
pub async fn read_exchange(reads: &dyn Reads, mut row: ExchangeRow) -> Result<Exchange> {
    let messages = std::mem::take(&mut row.messages);
    let [request, reply] = decode(read_body(reads, row.address(), messages).await?).await?;
    Ok(Exchange { scope: row.scope, at: row.at, request, reply })
}

/// The latest plain exchanges of a context.
#[derive(Debug, Default)]
pub struct Transcript {
    /// Oldest first.
    pub exchanges: Vec<Exchange>,
    /// Whether earlier ones were left out.
    pub is_cut: bool,
}

/// A context's latest plain exchanges: `limit` at most, which weigh `max_bytes` at most.
pub async fn read_transcript(
    store: &dyn Store,
    scope: &Scope,
    context: &str,
    limit: Option<usize>,
    max_bytes: usize,
) -> Result<Transcript> {
    let (scope, context) = (scope.clone(), context.to_owned());
    let mut query = ExchangeQuery { scope, context, before: None, limit: ROWS_IN_A_READ };
    let (mut latest, mut bytes) = (Transcript::default(), 0);
    'reading: loop {
        let rows = store.exchanges(query.clone()).await?;
        let is_last = rows.len() < ROWS_IN_A_READ as usize;
        for Keyed { key, row } in rows {
            let exchange = read_exchange(store.reads(), row).await?;
            bytes += exchange.weight();
            latest.is_cut = bytes > max_bytes || Some(latest.exchanges.len()) == limit;
            if latest.is_cut {
                break 'reading;
            }
            latest.exchanges.push(exchange);
            query.before = Some(key);
        }
        if is_last {
            break;
        }
    }
    latest.exchanges.reverse();
    Ok(latest)
}
