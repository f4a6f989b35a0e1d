//! Counts and listings, of one owner or across them.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension, Row, params};
use taskkeep_core::{lifecycle::Record, to_json};

use super::{counts::WHOLE_SCOPE, webhooks::ABANDONED};
use crate::{
    Result, ScannedExchange, Search, Tally,
    format::row::{COLUMNS, decode_listed},
};

/// What a task sorts by, and its key.
type Found = (i64, String, i64);

/// Two forms of the condition, because `owner = coalesce(?1, owner)` could use no index.
fn of_owner(owner: Option<&str>) -> &'static str {
    owner.map_or("?1 IS NULL", |_| "owner = ?1")
}

pub(super) fn tallies(db: &Connection, owner: Option<&str>, summed: bool) -> Result<Vec<Tally>> {
    let (name, only) = (if summed { "''" } else { "owner" }, of_owner(owner));
    let select = format!(
        "SELECT {name}, agent, state, sum(tasks) FROM counts WHERE context = '' AND {only} AND tasks > 0 GROUP BY 1, 2, 3"
    );
    db.prepare_cached(&select)?.query_and_then([owner], |row| Tally::decode(row))?.collect()
}

/// No index has all of an owner's tasks in order, since each write would have to keep that up too.
/// So this merges the ranges of `tasks_by_state`, one for each owner, agent and state.
pub(super) fn search_since(db: &Connection, search: &Search, since: i64) -> Result<Vec<Record>> {
    let Search { owner, agent, .. } = search;
    let states: i64 = search.states.iter().fold(0, |all, state| all | 1 << *state as i64);
    let cursor = search.cursor.as_ref();
    let (before, before_id) = cursor.map_or((i64::MAX, ""), |at| (at.updated.micros(), &at.id));
    let mut wanted = "(updated, id) < (?5, ?6) AND updated >= ?7".to_owned();
    if search.delivered {
        wanted += &format!(
            " AND NOT EXISTS (SELECT 1 FROM webhooks WHERE task = key AND due <> {ABANDONED})"
        );
    }
    let only = of_owner(owner.as_deref());
    let matches =
        format!("{only} AND agent = coalesce(?2, agent) AND ?3 >> state & 1 AND context = ?4");
    let context = search.context.as_deref().unwrap_or(WHOLE_SCOPE);
    let asked = params![owner, agent, states, context, before, before_id, since];
    let mut latest = Latest(BTreeSet::new(), search.limit as usize);
    let mut ordered = "tasks_by_state WHERE";
    if search.context.is_some() {
        ordered = "late_tasks WHERE late AND context = ?4 AND";
        let mut early = db.prepare_cached(&format!(
            "SELECT updated, id, key FROM tasks INDEXED BY early_tasks WHERE NOT late AND {matches} AND {wanted}"
        ))?;
        let mut rows = early.query(asked)?;
        while let Some(row) = rows.next()? {
            latest.offer(row)?;
        }
    }
    let ranges = format!("SELECT owner, agent, state FROM counts WHERE {matches} AND tasks > 0");
    let mut ranges = db.prepare_cached(&ranges)?;
    let mut select = db.prepare_cached(&format!(
        "SELECT updated, id, key FROM tasks INDEXED BY {ordered} owner = ?1 AND agent = ?2 AND state = ?3 AND {wanted}
         ORDER BY updated DESC, id DESC"
    ))?;
    for range in ranges.query_map(&asked[..4], |row| row.try_into())? {
        let (owner, agent, state): (String, String, i64) = range?;
        let mut rows =
            select.query(params![owner, agent, state, context, before, before_id, since])?;
        while let Some(row) = rows.next()?
            && latest.offer(row)?
        {}
    }
    let keys = latest.0.into_iter().rev().map(|(_, _, key)| key);
    let mut by_key = db.prepare_cached(&format!("SELECT {COLUMNS} FROM tasks WHERE key = ?1"))?;
    keys.filter_map(|key| {
        by_key.query_row([key], |row| Ok(decode_listed(row))).optional().transpose()
    })
    .map(|found| found?)
    .collect()
}

pub(super) fn records(db: &Connection, ids: &[String]) -> Result<Vec<Record>> {
    let select =
        format!("SELECT {COLUMNS} FROM tasks WHERE id IN (SELECT value FROM json_each(?1))");
    db.prepare_cached(&select)?.query_and_then([to_json(ids)], |row| decode_listed(row))?.collect()
}

pub(super) fn latest_exchanges(
    db: &Connection,
    search: &Search,
    before: i64,
) -> Result<Vec<ScannedExchange>> {
    let columns = ScannedExchange::COLUMNS;
    let select = format!(
        "SELECT {columns} FROM exchanges WHERE key < ?1 AND owner = coalesce(?2, owner) AND agent = coalesce(?3, agent)
         ORDER BY key DESC LIMIT ?4"
    );
    let asked = params![before, search.owner, search.agent, search.limit];
    db.prepare_cached(&select)?.query_and_then(asked, |row| ScannedExchange::decode(row))?.collect()
}

pub(super) fn with_failing_webhooks(
    db: &Connection,
    owner: Option<&str>,
    limit: u32,
) -> Result<Vec<Record>> {
    let select = format!(
        "SELECT {COLUMNS} FROM tasks NOT INDEXED
         WHERE key IN (SELECT task FROM webhooks INDEXED BY webhooks_due WHERE due >= 0 AND failing IS NOT NULL)
         AND owner = coalesce(?1, owner) ORDER BY key DESC LIMIT ?2"
    );
    db.prepare_cached(&select)?
        .query_and_then(params![owner, limit], |row| decode_listed(row))?
        .collect()
}

/// The latest tasks so far, and how many are wanted.
struct Latest(BTreeSet<Found>, usize);

impl Latest {
    /// False if the task is too old to be among them.
    fn offer(&mut self, row: &Row) -> Result<bool> {
        let found: Found = row.try_into()?;
        if self.0.len() >= self.1 {
            if self.0.first().is_none_or(|oldest| found < *oldest) {
                return Ok(false);
            }
            self.0.pop_first();
        }
        Ok(self.0.insert(found))
    }
}
