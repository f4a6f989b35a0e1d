//! Writes of tasks: whether each is allowed, and whether it goes to the journal or to the tables.

use rusqlite::{OptionalExtension, params};
use taskkeep_core::{Error, model::TaskState};

use super::{
    batch::{Batch, Running},
    blobs,
    journal::{Birth, Pending, Which},
    rows::TaskRow,
    tables::{self, Before},
    ties, webhooks,
};
use crate::{
    Advanced, Amendment, Change, Fence, NewTask, Result, Snapshot, Written, format::Holder,
};

/// A read of a log copies what is pending of it, so that is kept short.
const MAX_PENDING_BYTES: usize = 256 << 10;

pub(super) fn create(batch: &mut Batch, task: NewTask) -> Result<Written> {
    let NewTask { change, request, webhook, queue_limit, opens_its_context } = task;
    if let Some(handled) = batch.handled(request)? {
        return Ok(Written::Duplicate(handled));
    }
    let (record, fence) = (&change.record, Fence::default());
    if let Some(limit) = queue_limit
        && batch.counts.of(&batch.db, &record.scope, TaskState::Submitted)? >= limit
    {
        return Ok(Written::queue_full(limit));
    }
    if ties::is_overtaken(&batch.db, &change)? {
        return Ok(Written::Unchanged);
    }
    let birth = Birth { request, opens_its_context };
    // Submitted tasks are counted above, so the tables must have them.
    let may_journal = webhook.is_none() && record.state != TaskState::Submitted;
    if may_journal
        && batch.journal.has_room()
        && let Some(pending) = Pending::of(&change, fence, Some(birth))
        && !batch.has_task(&record.id)?
    {
        let mut running = Running::new(fence, record.seq, 0);
        running.stage(&mut batch.journal, pending);
        if record.is_running() {
            batch.running.insert(record.id.clone(), running);
        }
    } else {
        // Tasks get their keys in the order that they came.
        batch.apply(Which::New)?;
        tables::insert(batch, &change, &[], fence, birth)?;
        webhook.map_or(Ok(()), |webhook| webhooks::put(batch, &webhook))?;
    }
    Ok(Written::Stored(change.into(), fence))
}

pub(super) fn amend(batch: &mut Batch, amendment: Amendment) -> Result<Written> {
    let Amendment { id, request, webhook, decide } = amendment;
    if let Some(handled) = batch.handled(request)? {
        return Ok(Written::Duplicate(handled));
    }
    batch.apply(Which::Task(&id))?;
    let Some(TaskRow { key, record, fence, is_late, inbox }) = TaskRow::by_id(&batch.db, &id)?
    else {
        return Ok(Written::Refused(Error::task_not_found()));
    };
    let (state, is_held) = (record.state as i64, batch.running.contains_key(&id));
    let before = Before { key, state, is_late, inbox, fence, is_held, is_new: false };
    let change = match decide(record)
        .and_then(|change| change.map(|it| it.unless_overfilling(inbox)).transpose())
    {
        Ok(Some(change)) => change,
        Ok(None) => return Ok(Written::Unchanged),
        Err(refusal) => return Ok(Written::Refused(refusal)),
    };
    let fence = fence.amended_by(&change);
    tables::update(batch, &before, &change, fence)?;
    batch.dedup.add(&batch.db, request, (key, change.first_event() as i64))?;
    webhook.map_or(Ok(()), |webhook| webhooks::put(batch, &webhook.starting_at(&change)))?;
    Ok(Written::Stored(change.into(), fence))
}

pub(super) fn advance(batch: &mut Batch, fence: Fence, change: &Change) -> Result<Advanced> {
    let (record, id) = (&change.record, &change.record.id);
    let leaves_unread = |inbox| change.requires_inbox_read && inbox > record.inbox_read();
    if let Some(running) = batch.running.get_mut(id)
        && (running.fence, running.seq + change.events.len() as u64) == (fence, record.seq)
        && !leaves_unread(running.inbox)
        && running.pending_bytes < MAX_PENDING_BYTES
        && batch.journal.has_room()
        && let Some(pending) = Pending::of(change, fence.advanced(), None)
    {
        running.stage(&mut batch.journal, pending);
        if !record.is_running() {
            batch.running.remove(id);
        }
        return Ok(Advanced::Stored);
    }
    batch.apply(Which::Task(id))?;
    let found = Before::read(&batch.db, id)?;
    let Some(before) = found.filter(|before| before.fence.epoch == fence.epoch) else {
        return Ok(Advanced::Fenced);
    };
    let writes = before.fence.writes;
    Ok(if writes == fence.advanced().writes {
        Advanced::Stored
    } else if writes != fence.writes {
        Advanced::Fenced
    } else if leaves_unread(before.inbox) {
        Advanced::InboxUnread
    } else {
        tables::update(batch, &before, change, fence.advanced())?;
        Advanced::Stored
    })
}

pub(super) fn save_snapshot(batch: &mut Batch, id: &str, snapshot: &Snapshot) -> Result<()> {
    batch.apply(Which::Task(id))?;
    let db = &batch.db;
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
