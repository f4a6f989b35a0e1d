//! How a task's record maps to columns, in every database.
//!
//! Only what a query has to look at gets a column. All else is in `progress`, which the core
//! encodes, and whose checksum covers the other columns too.

use taskkeep_core::{
    Timestamp,
    lifecycle::{Names, Record, Scope, Summary},
    model::TaskState,
};

use super::Address;
use crate::{Result, StoreError};

/// The columns of [`cells`] and [`decode`], in order.
pub(crate) const COLUMNS: &str =
    "id, owner, agent, context, created, state, updated, seq, progress";
pub(crate) const COLUMN_COUNT: usize = 9;

/// A column's value, on its way into a database.
pub(crate) enum Cell<'a> {
    Text(&'a str),
    Integer(i64),
    Bytes(Vec<u8>),
}

/// A row that a database gave, read by position.
pub(crate) trait Cells {
    fn text(&self, column: usize) -> Result<&str>;
    fn integer(&self, column: usize) -> Result<i64>;
    fn bytes(&self, column: usize) -> Result<&[u8]>;
}

pub(crate) fn names_and_numbers(record: &Record) -> ([&str; 4], [i64; 4]) {
    let Summary { names, created, state, updated, seq } = &**record;
    let Names { id, context, scope } = &**names;
    let numbers = [created.micros(), *state as i64, updated.micros(), *seq as i64];
    ([id, &scope.owner, &scope.agent, context], numbers)
}

/// The column `progress`.
pub(crate) fn progress(record: &Record) -> Vec<u8> {
    let ((names, numbers), mut json) = (names_and_numbers(record), Vec::with_capacity(96));
    record.encode_progress(&mut json);
    Address::Record(names, numbers).wrap(json)
}

pub(crate) fn cells(record: &Record) -> impl Iterator<Item = Cell<'_>> {
    let (names, numbers) = names_and_numbers(record);
    let progress = Cell::Bytes(progress(record));
    names.into_iter().map(Cell::Text).chain(numbers.map(Cell::Integer)).chain([progress])
}

/// What the checksum of a row that starts with [`COLUMNS`] covers.
pub(crate) fn address(row: &impl Cells) -> Result<([&str; 4], [i64; 4])> {
    let names = [row.text(0)?, row.text(1)?, row.text(2)?, row.text(3)?];
    Ok((names, [row.integer(4)?, row.integer(5)?, row.integer(6)?, row.integer(7)?]))
}

/// Reads a row that starts with [`COLUMNS`].
pub(crate) fn decode(row: &impl Cells) -> Result<Record> {
    let (names, numbers) = address(row)?;
    let progress = Address::Record(names, numbers).body(row.bytes(COLUMN_COUNT - 1)?)?;
    Ok(Record::decode(summary(names, numbers)?, progress)?)
}

/// Like [`decode`], for a listing, where a damaged record must keep its place and stop nothing.
pub(crate) fn decode_listed(row: &impl Cells) -> Result<Record> {
    decode(row).or_else(|_| {
        let names = [0, 1, 2, 3].map(|column| row.text(column).unwrap_or_default());
        summary(names, [4, 5, 6, 7].map(|column| row.integer(column).unwrap_or_default()))
            .map(Record::damaged)
    })
}

pub(crate) fn summary(
    [id, owner, agent, context]: [&str; 4],
    [created, state, updated, seq]: [i64; 4],
) -> Result<Summary> {
    let unknown = || StoreError::Damaged(format!("task {id:?} has no known state"));
    let scope = Scope { owner: owner.into(), agent: agent.into() };
    Ok(Summary {
        names: Names { id: id.into(), context: context.into(), scope }.into(),
        created: Timestamp::from_micros(created),
        state: TaskState::from_number(state).ok_or_else(unknown)?,
        updated: Timestamp::from_micros(updated),
        seq: seq as u64,
    })
}
