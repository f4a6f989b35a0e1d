//! Writes of tasks.

use rusqlite::{Connection, OptionalExtension, Row, params};
use taskkeep_core::{
    Error,
    lifecycle::{Phase, Record, Scope},
    model::TaskState,
};

use super::{log::position, pieces::Staged, queue, webhooks, writer::Batch};
use crate::{
    Change, Clear, Decide, Fence, Outcome, RequestKey, Result,
    row::{TaskRow, encode_progress},
};

/// A query whose rows [`stored`] can read.
macro_rules! select_task {
    ($rest:literal) => {
        concat!(
            "SELECT key, id, owner, agent, context, state, created, updated, seq, progress, epoch, writes, late FROM tasks ",
            $rest
        )
    };
}
pub(super) use select_task;

pub(super) struct Stored {
    pub(super) key: i64,
    pub(super) record: Record,
    pub(super) fence: Fence,
    is_late: bool,
}

/// What an update needs to know of the row that it changes.
struct Before {
    key: i64,
    state: i64,
    is_late: bool,
}

pub(super) fn stored(row: &Row) -> Result<Stored> {
    let columns = TaskRow {
        id: row.get(1)?,
        scope: Scope { owner: row.get(2)?, agent: row.get(3)? },
        context: row.get(4)?,
        state: row.get(5)?,
        created: row.get(6)?,
        updated: row.get(7)?,
        seq: row.get(8)?,
        progress: row.get_ref(9)?.as_bytes().map_err(rusqlite::Error::from)?,
    };
    Ok(Stored {
        key: row.get(0)?,
        record: columns.decode()?,
        fence: Fence { epoch: row.get(10)?, writes: row.get(11)? },
        is_late: row.get(12)?,
    })
}

pub(super) fn find(db: &Connection, id: &str) -> Result<Option<Stored>> {
    let mut select = db.prepare_cached(select_task!("WHERE id = ?1"))?;
    select.query_and_then([id], stored)?.next().transpose()
}

pub(super) fn create(
    batch: &mut Batch,
    change: Box<Change>,
    staged: &Staged,
    request: Option<RequestKey>,
    max_queued: u64,
) -> Result<Outcome> {
    if let Some(handled) = batch.dedup.find(&batch.db, request)? {
        return Ok(Outcome::Duplicate(handled));
    }
    let record = &change.record;
    if record.state == TaskState::Submitted
        && batch.counts.of(&batch.db, &record.scope, record.state)? >= max_queued
    {
        return Ok(Outcome::queue_full(max_queued));
    }
    let (key, (lane, due)) = (batch.new_key(), queue::columns(record));
    let is_late = batch
        .db
        .prepare_cached(
            "SELECT 1 FROM tasks INDEXED BY early_tasks
             WHERE NOT late AND context = ?1 AND owner = ?2 AND agent = ?3 LIMIT 1 OFFSET 31",
        )?
        .exists([&record.context, &record.scope.owner, &record.scope.agent])?;
    batch
        .db
        .prepare_cached(
            "INSERT OR FAIL INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?)",
        )?
        .execute(params![
            key,
            record.id,
            record.scope.owner,
            record.scope.agent,
            record.context,
            record.state as i64,
            record.created.micros(),
            record.updated.micros(),
            record.seq as i64,
            encode_progress(record),
            lane,
            due,
            is_late
        ])?;
    batch.counts.moved(&batch.db, record, None, is_late)?;
    batch.dedup.add(&batch.db, request, (key, 1))?;
    write_contents(batch, key, &change, staged)?;
    Ok(Outcome::Stored(change, Fence::default()))
}

/// A command that was decided outside the writer, on the task as it was at `fence`.
pub(super) struct Draft {
    pub(super) fence: Fence,
    pub(super) change: Change,
    pub(super) staged: Staged,
}

pub(super) fn amend(
    batch: &mut Batch,
    id: &str,
    request: Option<RequestKey>,
    decide: &Decide,
    draft: Option<Draft>,
) -> Result<Outcome> {
    if let Some(handled) = batch.dedup.find(&batch.db, request)? {
        return Ok(Outcome::Duplicate(handled));
    }
    let Some(Stored { key, record, fence, is_late }) = find(&batch.db, id)? else {
        return Ok(Outcome::Refused(Error::task_not_found()));
    };
    let (before, first_event) =
        (Before { key, state: record.state as i64, is_late }, record.seq as i64 + 1);
    let (change, staged) = match draft {
        Some(draft) if draft.fence == fence => (draft.change, draft.staged),
        _ => match decide.on(record) {
            Ok(Some(change)) => (change, Staged::default()),
            Ok(None) => return Ok(Outcome::Unchanged),
            Err(refusal) => return Ok(Outcome::Refused(refusal)),
        },
    };
    update(batch, &before, &change, &staged, fence.taken_over())?;
    batch.dedup.add(&batch.db, request, (key, first_event))?;
    Ok(Outcome::Stored(change.into(), fence.taken_over()))
}

pub(super) fn advance(
    batch: &mut Batch,
    fence: Fence,
    change: &Change,
    staged: &Staged,
) -> Result<bool> {
    let found: Option<(i64, i64, bool, i64)> = batch
        .db
        .prepare_cached("SELECT key, state, late, writes FROM tasks WHERE id = ?1 AND epoch = ?2")?
        .query_row(params![change.record.id, fence.epoch], |row| row.try_into())
        .optional()?;
    match found {
        Some((key, state, is_late, writes)) if writes == fence.writes => {
            update(batch, &Before { key, state, is_late }, change, staged, fence.advanced())
                .map(|()| true)
        }
        Some((.., writes)) => Ok(writes == fence.advanced().writes),
        None => Ok(false),
    }
}

fn update(
    batch: &mut Batch,
    before: &Before,
    change: &Change,
    staged: &Staged,
    fence: Fence,
) -> Result<()> {
    let (key, record) = (before.key, &change.record);
    let (lane, due) = queue::columns(record);
    let (seq, progress) = (record.seq as i64, encode_progress(record));
    // SQLite rewrites the index of each column that is set, changed or not.
    if record.phase == Phase::Running && change.pages.iter().all(|page| page.only_chunks) {
        batch
            .db
            .prepare_cached("UPDATE OR FAIL tasks SET seq = ?2, progress = ?3, epoch = ?4, writes = ?5 WHERE key = ?1")?
            .execute(params![key, seq, progress, fence.epoch, fence.writes])?;
    } else {
        let (state, updated) = (record.state as i64, record.updated.micros());
        batch
            .db
            .prepare_cached(
                "UPDATE OR FAIL tasks SET seq = ?2, progress = ?3, epoch = ?4, writes = ?5,
                 state = ?6, updated = ?7, lane = ?8, due = ?9 WHERE key = ?1",
            )?
            .execute(params![
                key,
                seq,
                progress,
                fence.epoch,
                fence.writes,
                state,
                updated,
                lane,
                due
            ])?;
        batch.counts.moved(&batch.db, record, Some(before.state), before.is_late)?;
    }
    if batch.has_webhooks && !change.pages.is_empty() {
        webhooks::wake(batch, key, record.updated)?;
    }
    write_contents(batch, key, change, staged)
}

fn write_contents(batch: &mut Batch, key: i64, change: &Change, staged: &Staged) -> Result<()> {
    let db = &batch.db;
    for page in &change.pages {
        db.prepare_cached("INSERT OR FAIL INTO log VALUES (?1, ?2, ?3)")?.execute(params![
            position(key, page.last),
            page.only_chunks,
            staged.adopt(db, &page.body)?
        ])?;
    }
    for (name, value) in &change.notes {
        match value {
            Some(value) => db
                .prepare_cached(
                    "INSERT INTO notes VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3",
                )?
                .execute(params![key, name, staged.adopt(db, value)?]),
            None => db
                .prepare_cached("DELETE FROM notes WHERE task = ?1 AND name = ?2")?
                .execute(params![key, name]),
        }?;
    }
    if let Clear::Prefix(prefix) = change.clear {
        db.prepare_cached(
            "DELETE FROM notes WHERE task = ?1 AND substr(name, 1, length(?2)) = ?2",
        )?
        .execute(params![key, prefix])?;
    }
    change.webhook.as_ref().map_or(Ok(()), |webhook| webhooks::put(batch, webhook))
}
