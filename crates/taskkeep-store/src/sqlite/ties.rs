//! Contexts, with their lines and memory, and children.

use std::sync::LazyLock;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, params};
use taskkeep_core::{
    lifecycle::{Line, Record, Scope, Standing},
    model::TaskState,
    to_json,
};

use super::SqliteStore;
use crate::{
    Change, ContextId, MemoryRow, Result, Ties, Value,
    format::row::{self, COLUMNS, Cells},
    interface::standing,
};

const IS_CONTEXT: &str = "id = ?1 AND owner = ?2 AND agent = ?3";

pub(super) const DELETE_EMPTY_CONTEXTS: &str = "
    DELETE FROM contexts AS c WHERE key > ?1 AND key <= ?2
    AND NOT EXISTS (SELECT 1 FROM tasks INDEXED BY early_tasks WHERE NOT late AND context = c.id AND owner = c.owner AND agent = c.agent)
    AND NOT EXISTS (SELECT 1 FROM tasks INDEXED BY late_tasks WHERE late AND context = c.id AND owner = c.owner AND agent = c.agent)
    AND NOT EXISTS (SELECT 1 FROM exchanges WHERE context = c.id AND owner = c.owner AND agent = c.agent)";

/// The key and the tickets of a context that has a row.
fn find(db: &Connection, context: [&str; 3]) -> Result<Option<(i64, i64)>> {
    let select = format!("SELECT key, tickets FROM contexts WHERE {IS_CONTEXT}");
    Ok(db.prepare_cached(&select)?.query_row(context, |row| row.try_into()).optional()?)
}

fn find_or_make(db: &Connection, context: [&str; 3]) -> Result<i64> {
    match find(db, context)? {
        Some((key, _)) => Ok(key),
        None => {
            let insert = "INSERT INTO contexts (id, owner, agent) VALUES (?1, ?2, ?3)";
            Ok(db.prepare_cached(insert)?.insert(context)?)
        }
    }
}

fn context_of(record: &Record) -> [&str; 3] {
    [&record.context, &record.scope.owner, &record.scope.agent]
}

/// Whether another task has joined the line since the change was decided.
pub(super) fn is_overtaken(db: &Connection, change: &Change) -> Result<bool> {
    let Some(ticket) = change.ticket else { return Ok(false) };
    let tickets = find(db, context_of(&change.record))?.map_or(0, |(_, tickets)| tickets);
    Ok(tickets + 1 != ticket as i64)
}

/// `task` is the key of the change's task.
pub(super) fn write(db: &Connection, task: i64, change: &Change) -> Result<()> {
    let record = &change.record;
    if let Some(ticket) = change.ticket {
        let (context, ticket) = (find_or_make(db, context_of(record))?, ticket as i64);
        db.prepare_cached("UPDATE contexts SET tickets = ?2 WHERE key = ?1")?
            .execute([context, ticket])?;
        db.prepare_cached("INSERT INTO line VALUES (?1, ?2, ?3)")?
            .execute([task, context, ticket])?;
    }
    if change.leaves_line {
        db.prepare_cached("DELETE FROM line WHERE task = ?1")?.execute([task])?;
    }
    if change.shows_to_parent {
        db.prepare_cached("INSERT OR REPLACE INTO children VALUES (?1, ?2, ?3, ?4)")?
            .execute(params![task, record.parent(), record.state as i64, record.seq as i64])?;
    }
    remember(db, &record.scope, &record.context, &change.memory)
}

pub(super) fn remember(
    db: &Connection,
    scope: &Scope,
    context: &str,
    rows: &[MemoryRow],
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let (context, mut growth) = (find_or_make(db, [context, &scope.owner, &scope.agent])?, 0);
    for MemoryRow { key, replaces, piece } in rows {
        if *replaces {
            growth -= size_of_key(db, context, key)?;
            db.prepare_cached("DELETE FROM memory WHERE context = ?1 AND name = ?2")?
                .execute(params![context, key])?;
        }
        if let Some(piece) = piece {
            growth += piece.bytes.len() as i64;
            db.prepare_cached("INSERT INTO memory (context, name, piece) VALUES (?1, ?2, ?3)")?
                .execute(params![context, key, piece.bytes])?;
        }
    }
    db.prepare_cached("UPDATE contexts SET bytes = bytes + ?2 WHERE key = ?1")?
        .execute([context, growth])?;
    Ok(())
}

fn size_of_key(db: &Connection, context: i64, key: &str) -> Result<i64> {
    let select =
        "SELECT coalesce(sum(length(piece)), 0) FROM memory WHERE context = ?1 AND name = ?2";
    Ok(db.prepare_cached(select)?.query_row(params![context, key], |row| row.get(0))?)
}

fn line(db: &Connection, context: &ContextId, limit: u32) -> Result<Line> {
    static FIRST: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT {COLUMNS} FROM (SELECT task, ticket FROM line WHERE context = ?1 ORDER BY ticket LIMIT ?2)
             CROSS JOIN tasks ON key = task ORDER BY ticket"
        )
    });
    let Some((key, tickets)) = find(db, context.columns())? else { return Ok(Line::default()) };
    let length: i64 = db
        .prepare_cached("SELECT count(*) FROM line WHERE context = ?1")?
        .query_row([key], |row| row.get(0))?;
    let tasks = db
        .prepare_cached(&FIRST)?
        .query_and_then(params![key, limit], |row| row::decode_listed(row))?
        .collect::<Result<_>>()?;
    Ok(Line { tickets: tickets as u64, length: length as u64, tasks })
}

fn sql_limit(limit: Option<u32>) -> i64 {
    limit.map_or(-1, i64::from)
}

#[async_trait]
impl Ties for SqliteStore {
    async fn line(&self, context: &ContextId, limit: u32) -> Result<Line> {
        let context = context.clone();
        self.readers.run(move |db| line(db, &context, limit)).await
    }

    async fn memory(
        &self,
        context: &ContextId,
        key: &str,
        limit: Option<u32>,
    ) -> Result<Vec<Value>> {
        let (context, name) = (context.clone(), key.to_owned());
        let select =
            "SELECT piece FROM memory WHERE context = ?1 AND name = ?2 ORDER BY n DESC LIMIT ?3";
        self.readers
            .run_as_is(move |db| {
                let Some((key, _)) = find(db, context.columns())? else { return Ok(Vec::new()) };
                db.prepare_cached(select)?
                    .query_and_then(params![key, name, sql_limit(limit)], |row| {
                        Ok(row.bytes(0)?.to_vec().into())
                    })?
                    .collect()
            })
            .await
    }

    async fn memory_size(&self, context: &ContextId, except: Vec<String>) -> Result<u64> {
        let context = context.clone();
        self.readers
            .run_as_is(move |db| {
                let Some((key, _)) = find(db, context.columns())? else { return Ok(0) };
                let mut bytes: i64 = db
                    .prepare_cached("SELECT bytes FROM contexts WHERE key = ?1")?
                    .query_row([key], |row| row.get(0))?;
                for name in except {
                    bytes -= size_of_key(db, key, &name)?;
                }
                Ok(bytes.max(0) as u64)
            })
            .await
    }

    async fn children(
        &self,
        parent: &str,
        states: Vec<TaskState>,
        limit: Option<u32>,
    ) -> Result<Vec<Standing>> {
        let select = "SELECT id, c.state, c.seq FROM children c CROSS JOIN tasks ON key = task
                      WHERE parent = ?1 AND c.state IN (SELECT value FROM json_each(?2)) LIMIT ?3";
        let parent = parent.to_owned();
        let states = to_json(&states.into_iter().map(|state| state as i64).collect::<Vec<_>>());
        self.readers
            .run_as_is(move |db| {
                db.prepare_cached(select)?
                    .query_and_then(params![parent, states, sql_limit(limit)], |row| standing(row))?
                    .collect()
            })
            .await
    }
}
