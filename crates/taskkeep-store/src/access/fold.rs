//! Folds a task from its snapshot and its log.

use taskkeep_core::{
    Timestamp,
    blob::{Blob, Stored},
    lifecycle::Record,
    model::{Fold, Part},
};

use super::{
    LogReader,
    content::{decode, read_body},
};
use crate::{
    LogQuery, Reads, Result, Snapshot,
    format::{Address, Encoder, SnapshotBody},
};

/// A snapshot pays when a read replays this much more than twice what the task is worth.
const WASTED_BYTES: usize = 64 << 10;
/// About what an event costs to store or skip, beside its content.
const EVENT_BYTES: usize = 100;

/// A task as of some event. Large content is still in blobs.
#[derive(Debug, Clone)]
pub struct Folded {
    /// The task's record as it is now, which may be later than `fold`.
    pub record: Record,
    /// The task.
    pub fold: Fold,
    /// The last event in `fold`.
    pub upto: u64,
    /// When each message of the history was said.
    pub said: Vec<Timestamp>,
    artifacts: bool,
    /// About how many bytes of log it took.
    cost: usize,
}

/// The task as of the query's end. `None` if there is no such task. It is boxed, since it is passed up
/// through many futures.
pub async fn fold(reads: &dyn Reads, id: &str, query: LogQuery) -> Result<Option<Box<Folded>>> {
    let artifacts = query.artifacts;
    let Some(mut log) = LogReader::open(reads, id, query).await? else { return Ok(None) };
    let (from, SnapshotBody { task, mut said, written }) = match log.snapshot.take() {
        Some(Snapshot { seq, artifacts, value }) => {
            let address = Address::Snapshot { task: id, seq, artifacts };
            (seq, decode(read_body(reads, address, value).await?).await?)
        }
        None => (0, SnapshotBody::default()),
    };
    let mut fold = Fold::new(task);
    fold.written = written;
    while let Some(events) = log.next_to_fold().await? {
        for event in events {
            fold.apply(event);
            let task = fold.task();
            said.resize(task.history.len(), task.status.timestamp.unwrap_or_default());
        }
    }
    let upto = log.end();
    let cost = log.bytes.max(upto.saturating_sub(from) as usize * EVENT_BYTES);
    Ok(Some(Folded { record: log.record, fold, upto, said, artifacts, cost }.into()))
}

impl Folded {
    /// Whether a snapshot would halve the next read. Saving only then keeps the cost of all of a
    /// task's snapshots below that of its log.
    pub fn deserves_snapshot(&self) -> bool {
        self.upto > Snapshot::SHORT_LOG
            && self.cost > WASTED_BYTES
            && self.cost > WASTED_BYTES + 2 * self.worth()
    }

    /// About what it would cost to replay a log that held nothing but this task's content.
    pub fn worth(&self) -> usize {
        let task = self.fold.task();
        let parts = || task.artifacts.iter().flat_map(|artifact| &artifact.parts);
        let said =
            task.history.iter().chain(&task.status.message).flat_map(|message| &message.parts);
        let in_blobs: usize =
            parts().chain(said).filter_map(Part::blob).map(|blob| blob.size).sum();
        task.weight() - in_blobs + (parts().count() + 4 * task.history.len()) * EVENT_BYTES
    }

    /// Its snapshot, and the blobs that must be uploaded before that is saved.
    pub fn into_snapshot(self) -> (Snapshot, Vec<Blob>) {
        let (seq, artifacts, mut blobs) = (self.upto, self.artifacts, Vec::new());
        let (written, said) = (self.fold.written.clone(), self.said);
        let body = Stored::encode(&SnapshotBody { task: self.fold.into_task(), said, written });
        let mut encoder = Encoder { owner: &self.record.scope.owner, spilled: Some(&mut blobs) };
        let value =
            encoder.value(Address::Snapshot { task: &self.record.id, seq, artifacts }, body);
        (Snapshot { seq, artifacts, value }, blobs)
    }
}
