//! A row of the journal, in postcard and then LZ4. The types here are a storage format.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use taskkeep_core::lifecycle::{Lifetime, Record};

use super::{Birth, Pending, Staged};
use crate::{
    EntryPage, Fence, Page, Result, StoreError,
    format::{Address, row},
};

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    /// The tasks whose changes in earlier rows are now in the tables.
    applied: Vec<u64>,
    #[serde(borrow)]
    changes: Vec<Line<'a>>,
}

#[derive(Serialize, Deserialize)]
struct Line<'a> {
    task: u64,
    /// A task's first line has the record's names, and its time of making.
    #[serde(borrow)]
    first: Option<([&'a str; 4], i64, Option<Birth>)>,
    /// The record's state, its time of updating and its last event.
    numbers: [i64; 3],
    #[serde(with = "serde_bytes")]
    progress: Vec<u8>,
    fence: (i64, i64),
    runs: Option<bool>,
    pages: Vec<(u64, bool, &'a Bytes)>,
    entry_pages: Vec<(u64, &'a Bytes)>,
    /// Set if variables are erased: whether the task's are, or only the turn's.
    erases_all: Option<bool>,
    variables: Vec<(&'a str, Option<&'a Bytes>)>,
}

pub(super) fn encode(number: i64, applied: &HashSet<u64>, staged: &[Staged]) -> Vec<u8> {
    let row = Row {
        applied: applied.iter().copied().collect(),
        changes: staged.iter().map(Line::of).collect(),
    };
    let room = Vec::with_capacity(staged.iter().map(|it| it.pending.bytes + 128).sum());
    let bytes = postcard::to_extend(&row, room).expect("a vector takes any row");
    Address::Journal(number).wrap(lz4_flex::block::compress_prepend_size(&bytes))
}

/// Brings `tasks` up to date with the next row.
pub(super) fn replay(number: i64, bytes: &[u8], tasks: &mut BTreeMap<u64, Pending>) -> Result<()> {
    let unreadable = || StoreError::Damaged(format!("row {number} of the journal cannot be read"));
    let bytes = lz4_flex::block::decompress_size_prepended(Address::Journal(number).body(bytes)?);
    let bytes = bytes.map_err(|_| unreadable())?;
    let Row { applied, changes } = postcard::from_bytes(&bytes).map_err(|_| unreadable())?;
    applied.iter().for_each(|task| drop(tasks.remove(task)));
    for line in changes {
        if let Some((names, created, birth)) = line.first {
            tasks.insert(line.task, line.pending(names, created, birth)?);
        // A task whose first line has been deleted was applied, as a later row says.
        } else if let Some(earlier) = tasks.get_mut(&line.task) {
            let (names, [created, ..]) = row::names_and_numbers(&earlier.record);
            let later = line.pending(names, created, None)?;
            earlier.add(later);
        }
    }
    Ok(())
}

impl<'a> Line<'a> {
    fn of(Staged { task, is_first, pending }: &'a Staged) -> Self {
        let Pending { record, fence, birth, runs, pages, entry_pages, erase, variables, .. } =
            pending;
        let (names, [created, state, updated, seq]) = row::names_and_numbers(record);
        let mut progress = Vec::with_capacity(96);
        record.encode_progress(&mut progress);
        let bytes = |value: &'a crate::Value| Bytes::new(&value.bytes);
        Self {
            task: *task,
            first: is_first.then_some((names, created, *birth)),
            numbers: [state, updated, seq],
            progress,
            fence: (fence.epoch, fence.writes),
            runs: *runs,
            pages: pages.iter().map(|it| (it.last, it.only_chunks, bytes(&it.value))).collect(),
            entry_pages: entry_pages.iter().map(|it| (it.last, bytes(&it.value))).collect(),
            erases_all: erase.map(|lifetime| lifetime == Lifetime::Task),
            variables: (variables.iter())
                .map(|(name, value)| (&**name, value.as_ref().map(bytes)))
                .collect(),
        }
    }

    fn pending(&self, names: [&str; 4], created: i64, birth: Option<Birth>) -> Result<Pending> {
        let ([state, updated, seq], (epoch, writes)) = (self.numbers, self.fence);
        let summary = row::summary(names, [created, state, updated, seq])?;
        let value = |bytes: &Bytes| bytes.to_vec().into();
        Ok(Pending {
            record: Record::decode(summary, &self.progress)?,
            fence: Fence { epoch, writes },
            birth,
            runs: self.runs,
            pages: (self.pages.iter())
                .map(|&(last, only_chunks, bytes)| Page { last, only_chunks, value: value(bytes) })
                .collect(),
            joined: 0,
            entry_pages: (self.entry_pages.iter())
                .map(|&(last, bytes)| EntryPage { last, value: value(bytes) })
                .collect(),
            erase: self.erases_all.map(|all| if all { Lifetime::Task } else { Lifetime::Turn }),
            variables: (self.variables.iter())
                .map(|&(name, bytes)| (name.to_owned(), bytes.map(value)))
                .collect(),
            bytes: 0,
        })
    }
}
