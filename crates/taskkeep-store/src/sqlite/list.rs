//! Listings of tasks.

use rusqlite::{Connection, params};
use taskkeep_core::{lifecycle::Scope, model::TaskState};

use super::tasks::{select_task, stored};
use crate::{Filter, Listing, Result};

pub(super) fn list(db: &Connection, filter: &Filter) -> Result<Listing> {
    let Filter { scope, limit, .. } = filter;
    let since = filter.since.map_or(i64::MIN, |since| since.micros());
    let cursor = filter.cursor.as_ref();
    let (before, before_id) = cursor.map_or((i64::MAX, ""), |at| (at.updated.micros(), &at.id));
    let mut found: Vec<(i64, String, i64)> = Vec::new();
    let mut total = 0;
    if let Some(context) = &filter.context {
        let state = filter.state.map(|state| state as i64);
        found = db
            .prepare_cached(
                "SELECT updated, id, key FROM tasks INDEXED BY tasks_by_context
                 WHERE context = ?1 AND owner = ?2 AND agent = ?3
                 AND state = coalesce(?4, state) AND updated >= ?5",
            )?
            .query_map(params![context, scope.owner, scope.agent, state, since], |row| {
                row.try_into()
            })?
            .collect::<rusqlite::Result<_>>()?;
        total = found.len() as u64;
        found.retain(|(updated, id, _)| (*updated, id.as_str()) < (before, before_id));
    } else {
        // Merging the states' ranges of one index saves every write a second index.
        for state in TaskState::ALL
            .into_iter()
            .filter(|state| filter.state.is_none_or(|only| only == *state))
        {
            let range = params![scope.owner, scope.agent, state as i64, since, before, before_id];
            let mut select = db.prepare_cached(
                "SELECT updated, id, key FROM tasks WHERE owner = ?1 AND agent = ?2 AND state = ?3
                 AND updated >= ?4 AND (updated, id) < (?5, ?6) ORDER BY updated DESC, id DESC",
            )?;
            for row in select.query_map(range, |row| row.try_into())?.take(*limit as usize) {
                found.push(row?);
            }
            total += match filter.since {
                None => counted(db, scope, state)?,
                Some(_) => db
                    .prepare_cached(
                        "SELECT count(*) FROM tasks WHERE owner = ?1 AND agent = ?2 AND state = ?3 AND updated >= ?4",
                    )?
                    .query_row(&range[..4], |row| row.get::<_, i64>(0))? as u64,
            };
        }
    }
    found.sort_unstable_by(|a, b| b.cmp(a));
    let mut select = db.prepare_cached(select_task!("WHERE key = ?1"))?;
    let mut records = Vec::new();
    for (_, _, key) in found.into_iter().take(*limit as usize) {
        for task in select.query_and_then([key], stored)? {
            records.push(task?.record);
        }
    }
    Ok(Listing { records, total })
}

/// How many tasks are in `state`, as of the last commit.
pub(super) fn counted(db: &Connection, scope: &Scope, state: TaskState) -> Result<u64> {
    let count: i64 = db
        .prepare_cached("SELECT coalesce(sum(tasks), 0) FROM counts WHERE owner = ?1 AND agent = ?2 AND state = ?3")?
        .query_row(params![scope.owner, scope.agent, state as i64], |row| row.get(0))?;
    Ok(count as u64)
}
