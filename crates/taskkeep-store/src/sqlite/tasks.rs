//! Writes of tasks. Each runs in the writer's open transaction.

use std::sync::LazyLock;

use rusqlite::{Connection, OptionalExtension, params, params_from_iter};
use taskkeep_core::{Error, model::TaskState};

use super::{
    blobs, queue,
    rows::{TaskRow, position},
    ties, webhooks,
    writer::Batch,
};
use crate::{
    Advanced, Amendment, Change, Fence, NewTask, Result, Snapshot, Written,
    format::{
        Holder,
        row::{self, COLUMN_COUNT, COLUMNS},
    },
};

/// What an update needs to know of the row that it changes.
#[derive(Clone, Copy)]
pub(super) struct Before {
    key: i64,
    state: i64,
    is_late: bool,
    inbox: u64,
    fence: Fence,
    may_have_variables: bool,
}

impl Before {
    fn read(db: &Connection, id: &str) -> Result<Option<Self>> {
        let select = "SELECT key, state, late, inbox, epoch, writes FROM tasks WHERE id = ?1";
        let found: Option<(i64, i64, bool, i64, i64, i64)> =
            db.prepare_cached(select)?.query_row([id], |row| row.try_into()).optional()?;
        Ok(found.map(|(key, state, is_late, inbox, epoch, writes)| Self {
            key,
            state,
            is_late,
            inbox: inbox as u64,
            fence: Fence { epoch, writes },
            may_have_variables: true,
        }))
    }
}

pub(super) fn create(batch: &mut Batch, task: NewTask) -> Result<Written> {
    static INSERT: LazyLock<String> = LazyLock::new(|| {
        let cells = "?, ".repeat(COLUMN_COUNT);
        format!(
            "INSERT OR FAIL INTO tasks ({COLUMNS}, key, lane, due, late, inbox, epoch, writes) VALUES ({cells}?, ?, ?, ?, ?, 0, 0)"
        )
    });
    let NewTask { change, request, webhook, queue_limit, opens_its_context } = task;
    if let Some(handled) = batch.dedup.find(&batch.db, request)? {
        return Ok(Written::Duplicate(handled));
    }
    let record = &change.record;
    if let Some(limit) = queue_limit
        && batch.counts.of(&batch.db, &record.scope, TaskState::Submitted)? >= limit
    {
        return Ok(Written::queue_full(limit));
    }
    if ties::is_overtaken(&batch.db, &change)? {
        return Ok(Written::Unchanged);
    }
    let (key, (lane, due)) = (batch.new_key(), queue::columns(change.schedule));
    let is_late = !opens_its_context
        && batch
            .db
            .prepare_cached(
                "SELECT 1 FROM tasks INDEXED BY early_tasks
             WHERE NOT late AND context = ?1 AND owner = ?2 AND agent = ?3 LIMIT 1 OFFSET 31",
            )?
            .exists([&record.context, &record.scope.owner, &record.scope.agent])?;
    let cells: Vec<_> = row::cells(record).collect();
    let rest = params![key, lane, due, is_late, change.posts.len() as i64];
    let values = cells.iter().map(|cell| cell as _).chain(rest.iter().copied());
    batch.db.prepare_cached(&INSERT)?.execute(params_from_iter(values))?;
    drop(cells);
    batch.counts.moved(&batch.db, record, None, is_late)?;
    batch.dedup.add(&batch.db, request, (key, 1))?;
    let (state, fence) = (record.state as i64, Fence::default());
    let before = Before { key, state, is_late, inbox: 0, fence, may_have_variables: false };
    write_contents(batch, &before, &change, fence)?;
    webhook.map_or(Ok(()), |webhook| webhooks::put(batch, &webhook))?;
    Ok(Written::Stored(change.into(), Fence::default()))
}

pub(super) fn amend(batch: &mut Batch, amendment: Amendment) -> Result<Written> {
    let Amendment { id, request, webhook, decide } = amendment;
    if let Some(handled) = batch.dedup.find(&batch.db, request)? {
        return Ok(Written::Duplicate(handled));
    }
    let Some(TaskRow { key, record, fence, is_late, inbox }) = TaskRow::by_id(&batch.db, &id)?
    else {
        return Ok(Written::Refused(Error::task_not_found()));
    };
    let before =
        Before { key, state: record.state as i64, is_late, inbox, fence, may_have_variables: true };
    let change = match decide(record)
        .and_then(|change| change.map(|it| it.unless_overfilling(inbox)).transpose())
    {
        Ok(Some(change)) => change,
        Ok(None) => return Ok(Written::Unchanged),
        Err(refusal) => return Ok(Written::Refused(refusal)),
    };
    let fence = fence.amended_by(&change);
    update(batch, &before, &change, fence)?;
    batch.dedup.add(&batch.db, request, (key, change.first_event() as i64))?;
    webhook.map_or(Ok(()), |webhook| webhooks::put(batch, &webhook.starting_at(&change)))?;
    Ok(Written::Stored(change.into(), fence))
}

pub(super) fn advance(batch: &mut Batch, fence: Fence, change: &Change) -> Result<Advanced> {
    let id = &change.record.id;
    let found = match batch.running.get(id) {
        Some(known) => Some(*known),
        None => Before::read(&batch.db, id)?,
    };
    let Some(before) = found.filter(|before| before.fence.epoch == fence.epoch) else {
        return Ok(Advanced::Fenced);
    };
    let writes = before.fence.writes;
    Ok(if writes == fence.advanced().writes {
        Advanced::Stored
    } else if writes != fence.writes {
        Advanced::Fenced
    } else if change.requires_inbox_read && before.inbox > change.record.inbox_read() {
        Advanced::InboxUnread
    } else if update(batch, &before, change, fence.advanced())? {
        Advanced::Stored
    } else {
        Advanced::Fenced
    })
}

/// False if another program has deleted the task.
fn update(batch: &mut Batch, before: &Before, change: &Change, fence: Fence) -> Result<bool> {
    let (db, key, record) = (&batch.db, before.key, &change.record);
    let (seq, progress) = (record.seq as i64, row::progress(record));
    let inbox = (before.inbox + change.posts.len() as u64) as i64;
    let always = params![key, seq, progress, fence.epoch, fence.writes, inbox];
    // SQLite rewrites the index of each column that is set, changed or not.
    let updated = if change.schedule.is_none() && change.pages.iter().all(|page| page.only_chunks) {
        db.prepare_cached(
            "UPDATE OR FAIL tasks SET seq = ?2, progress = ?3, epoch = ?4, writes = ?5, inbox = ?6 WHERE key = ?1",
        )?
        .execute(always)?
    } else {
        let (lane, due) = queue::columns(change.schedule);
        let indexed = params![
            record.state as i64,
            record.updated.micros(),
            change.schedule.is_some(),
            lane,
            due
        ];
        db.prepare_cached(
            "UPDATE OR FAIL tasks SET seq = ?2, progress = ?3, epoch = ?4, writes = ?5, inbox = ?6,
             state = ?7, updated = ?8, lane = iif(?9, ?10, lane), due = iif(?9, ?11, due) WHERE key = ?1",
        )?
        .execute(params_from_iter(always.iter().chain(indexed)))?
    };
    if updated == 0 {
        batch.running.remove(&record.id);
        return Ok(false);
    }
    batch.counts.moved(db, record, Some(before.state), before.is_late)?;
    if batch.has_webhooks && !change.pages.is_empty() {
        webhooks::wake(batch, key, record.updated)?;
    }
    write_contents(batch, before, change, fence).map(|()| true)
}

/// Keeps what the next write of a running task would have to read.
fn remember(batch: &mut Batch, before: &Before, change: &Change, fence: Fence) {
    let record = &change.record;
    let now = Before {
        state: record.state as i64,
        inbox: before.inbox + change.posts.len() as u64,
        fence,
        may_have_variables: before.may_have_variables || !change.variables.is_empty(),
        ..*before
    };
    if !record.is_running() {
        batch.running.remove(&record.id);
    } else if let Some(known) = batch.running.get_mut(&record.id) {
        *known = now;
    } else if change.schedule.is_some() {
        batch.running.insert(record.id.clone(), now);
    }
}

fn write_contents(batch: &mut Batch, before: &Before, change: &Change, fence: Fence) -> Result<()> {
    remember(batch, before, change, fence);
    let (db, key) = (&batch.db, before.key);
    for page in &change.pages {
        db.prepare_cached("INSERT OR FAIL INTO log VALUES (?1, ?2, ?3)")?.execute(params![
            position(key, page.last),
            page.only_chunks,
            page.value.bytes
        ])?;
    }
    if let Some(page) = &change.entry_page {
        db.prepare_cached("INSERT OR FAIL INTO entries VALUES (?1, ?2)")?
            .execute(params![position(key, page.last), page.value.bytes])?;
    }
    for (number, message) in (before.inbox..).zip(&change.posts) {
        db.prepare_cached("INSERT OR FAIL INTO inbox VALUES (?1, ?2)")?
            .execute(params![position(key, number), message.bytes])?;
    }
    for letter in &change.letters {
        db.prepare_cached("INSERT INTO outbox (sender, recipient, letter) VALUES (?1, ?2, ?3)")?
            .execute(params![key, letter.to, letter.value.bytes])?;
    }
    blobs::hold(db, Holder::Task, key, "", change.lasting_blobs())?;
    ties::write(db, key, change)?;
    write_variables(db, before, change)
}

fn write_variables(db: &Connection, before: &Before, change: &Change) -> Result<()> {
    let key = before.key;
    // Most tasks have none, and a look costs less than a delete that has a trigger.
    if let Some(lifetime) = change.erase
        && before.may_have_variables
        && db.prepare_cached("SELECT 1 FROM variables WHERE task = ?1")?.exists([key])?
    {
        db.prepare_cached(
            "DELETE FROM variables WHERE task = ?1 AND substr(name, 1, length(?2)) = ?2",
        )?
        .execute(params![key, lifetime.prefix()])?;
    }
    for (name, value) in &change.variables {
        let Some(value) = value else {
            db.prepare_cached("DELETE FROM variables WHERE task = ?1 AND name = ?2")?
                .execute(params![key, name])?;
            continue;
        };
        let added = db
            .prepare_cached("INSERT OR IGNORE INTO variables VALUES (?1, ?2, ?3)")?
            .execute(params![key, name, value.bytes])?;
        if added == 0 {
            db.prepare_cached("UPDATE variables SET value = ?3 WHERE task = ?1 AND name = ?2")?
                .execute(params![key, name, value.bytes])?;
            blobs::release(db, Holder::Variable, key, name)?;
        }
        blobs::hold(db, Holder::Variable, key, name, &value.blobs)?;
    }
    Ok(())
}

pub(super) fn save_snapshot(db: &Connection, id: &str, snapshot: &Snapshot) -> Result<()> {
    let Snapshot { seq, artifacts, value } = snapshot;
    let saved: Option<i64> = db
        .prepare_cached(
            "INSERT INTO snapshots SELECT key, ?2, ?3, ?4 FROM tasks WHERE id = ?1
             ON CONFLICT DO UPDATE SET seq = ?3, body = ?4 WHERE seq <= ?3 RETURNING task",
        )?
        .query_row(params![id, artifacts, *seq as i64, value.bytes], |row| row.get(0))
        .optional()?;
    let Some(key) = saved else { return Ok(()) };
    blobs::release(db, Holder::Snapshot, key, &artifacts.to_string())?;
    blobs::hold(db, Holder::Snapshot, key, &artifacts.to_string(), &value.blobs)
}
