//! Writes a change into a task's rows, in the writer's open transaction.

use std::sync::LazyLock;

use rusqlite::{Connection, OptionalExtension, Row, params, params_from_iter};
use taskkeep_core::model::TaskState;

use super::{
    batch::{Batch, Running},
    blobs,
    journal::{Birth, Pending},
    queue::{self, LEASED},
    rows::position,
    ties, webhooks,
};
use crate::{
    Change, EntryPage, Fence, Lane, Result,
    format::{
        Holder,
        row::{self, COLUMN_COUNT, COLUMNS},
    },
};

/// What an update needs to know of the row that it changes.
#[derive(Default)]
pub(super) struct Before {
    pub(super) key: i64,
    pub(super) state: i64,
    pub(super) is_late: bool,
    pub(super) inbox: u64,
    pub(super) fence: Fence,
    /// Whether a turn holds it, so that no claim can take it.
    pub(super) is_held: bool,
    pub(super) is_new: bool,
}

impl Before {
    pub(super) fn read(db: &Connection, id: &str) -> Result<Option<Self>> {
        let select = "SELECT key, state, late, inbox, epoch, writes, due FROM tasks WHERE id = ?1";
        let decode = |row: &Row| {
            Ok(Self {
                key: row.get(0)?,
                state: row.get(1)?,
                is_late: row.get(2)?,
                inbox: row.get::<_, i64>(3)? as u64,
                fence: Fence { epoch: row.get(4)?, writes: row.get(5)? },
                is_held: row.get::<_, Option<i64>>(6)?.is_none_or(|due| due == LEASED),
                is_new: false,
            })
        };
        Ok(db.prepare_cached(select)?.query_row([id], decode).optional()?)
    }

    fn has_ended(&self) -> bool {
        TaskState::from_number(self.state).is_none_or(TaskState::is_terminal)
    }
}

/// Writes what the journal held of a task.
pub(super) fn apply(batch: &mut Batch, pending: Pending) -> Result<()> {
    let (fence, birth) = (pending.fence, pending.birth);
    let (change, entry_pages) = pending.into_change();
    let id = &change.record.id;
    if let Some(birth) = birth {
        insert(batch, &change, &entry_pages, fence, birth)
    } else if let Some(before) = Before::read(&batch.db, id)?.filter(|it| !it.has_ended()) {
        write_entries(&batch.db, before.key, &entry_pages)?;
        update(batch, &before, &change, fence)
    } else {
        // Another program has deleted or ended it. Its turn finds that out with its next write.
        batch.running.remove(id);
        Ok(())
    }
}

/// `entry_pages` are those that the change does not have.
pub(super) fn insert(
    batch: &mut Batch,
    change: &Change,
    entry_pages: &[EntryPage],
    fence: Fence,
    birth: Birth,
) -> Result<()> {
    static INSERT: LazyLock<String> = LazyLock::new(|| {
        let cells = "?, ".repeat(COLUMN_COUNT);
        format!(
            "INSERT OR FAIL INTO tasks ({COLUMNS}, key, lane, due, late, inbox, writes, epoch) VALUES ({cells}?, ?, ?, ?, ?, ?, 0)"
        )
    });
    let (record, key, (lane, due)) =
        (&change.record, batch.new_key(), queue::columns(change.schedule));
    let is_late = !birth.opens_its_context
        && batch
            .db
            .prepare_cached(
                "SELECT 1 FROM tasks INDEXED BY early_tasks
             WHERE NOT late AND context = ?1 AND owner = ?2 AND agent = ?3 LIMIT 1 OFFSET 31",
            )?
            .exists([&record.context, &record.scope.owner, &record.scope.agent])?;
    let cells: Vec<_> = row::cells(record).collect();
    let rest = params![key, lane, due, is_late, change.posts.len() as i64, fence.writes];
    let values = cells.iter().map(|cell| cell as _).chain(rest.iter().copied());
    batch.db.prepare_cached(&INSERT)?.execute(params_from_iter(values))?;
    write_entries(&batch.db, key, entry_pages)?;
    let before = Before { key, is_new: true, ..Before::default() };
    write_contents(batch, &before, change, fence)?;
    // Last, here and below, since no savepoint takes back what these keep in memory.
    batch.dedup.add(&batch.db, birth.request, (key, 1))?;
    batch.counts.moved(&batch.db, record, None, is_late)
}

/// `fence` is the task's after the change.
pub(super) fn update(
    batch: &mut Batch,
    before: &Before,
    change: &Change,
    fence: Fence,
) -> Result<()> {
    let (db, key, record) = (&batch.db, before.key, &change.record);
    let (seq, progress) = (record.seq as i64, row::progress(record));
    let inbox = (before.inbox + change.posts.len() as u64) as i64;
    let always = params![key, seq, progress, fence.epoch, fence.writes, inbox];
    // SQLite rewrites the index of each column that is set, changed or not.
    if change.schedule.is_none() && change.pages.iter().all(|page| page.only_chunks) {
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
    if batch.has_webhooks && !change.pages.is_empty() {
        webhooks::wake(batch, key, record.updated)?;
    }
    write_contents(batch, before, change, fence)?;
    batch.counts.moved(&batch.db, record, Some(before.state), before.is_late)
}

/// Notes whether the task's next change may go into the journal.
fn remember(batch: &mut Batch, before: &Before, change: &Change, fence: Fence) -> Result<()> {
    let record = &change.record;
    let is_held = change.schedule.map_or(before.is_held, |schedule| Lane::of(schedule).is_none());
    if record.is_running() && is_held && !webhooks::any(batch, before.key)? {
        let inbox = before.inbox + change.posts.len() as u64;
        batch.running.insert(record.id.clone(), Running::new(fence, record.seq, inbox));
    } else {
        batch.running.remove(&record.id);
    }
    Ok(())
}

fn write_contents(batch: &mut Batch, before: &Before, change: &Change, fence: Fence) -> Result<()> {
    remember(batch, before, change, fence)?;
    let (db, key) = (&batch.db, before.key);
    for page in &change.pages {
        db.prepare_cached("INSERT OR FAIL INTO log VALUES (?1, ?2, ?3)")?.execute(params![
            position(key, page.last),
            page.only_chunks,
            page.value.bytes
        ])?;
    }
    write_entries(db, key, change.entry_page.as_slice())?;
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

fn write_entries(db: &Connection, key: i64, pages: &[EntryPage]) -> Result<()> {
    for page in pages {
        db.prepare_cached("INSERT OR FAIL INTO entries VALUES (?1, ?2)")?
            .execute(params![position(key, page.last), page.value.bytes])?;
    }
    Ok(())
}

fn write_variables(db: &Connection, before: &Before, change: &Change) -> Result<()> {
    let key = before.key;
    // Most tasks have none, and a look costs less than a delete that has a trigger.
    if let Some(lifetime) = change.erase
        && !before.is_new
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
