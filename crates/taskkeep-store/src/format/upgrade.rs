//! From format 1 to format 2: each value gets its checksum, large content moves into blobs, and the
//! crashes that events told of become private entries. Each database feeds its rows through this,
//! in one transaction.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};
use taskkeep_core::{
    blob::{Blob, HasParts, LARGE_PART_BYTES, Stored, extract},
    lifecycle::{Cause, Entry, EntryKind, Event, Reason},
    model::Message,
    to_json,
};

use super::{
    Address, Delivery, Encoder, EntryPage, Holder, Value,
    row::{self, Cells},
};
use crate::Result;

/// A store with fewer rows and bytes is upgraded in a moment, so its progress is not shown.
const MANY_ROWS: u64 = 50_000;
const MANY_BYTES: u64 = 64 << 20;

/// A column to convert. Each variant says what its rows must start with.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Column {
    /// The task's id and owner, and the page's `last` and `only_chunks`.
    Events,
    /// The task's id and owner, and the variable's name.
    Variable,
    /// The owner, agent, context and time.
    Messages,
    /// The task's id and the webhook's, for this and the next.
    WebhookCursor,
    WebhookFailing,
    /// [`row::COLUMNS`].
    Progress,
}

impl Column {
    /// In the order to convert them: a record counts the entries that its events gave.
    pub(crate) const ALL: [Self; 6] = [
        Self::Events,
        Self::Variable,
        Self::Messages,
        Self::WebhookCursor,
        Self::WebhookFailing,
        Self::Progress,
    ];

    /// The table and the column.
    pub(crate) fn name(self) -> (&'static str, &'static str) {
        match self {
            Self::Events => ("log", "events"),
            Self::Variable => ("variables", "value"),
            Self::Messages => ("exchanges", "messages"),
            Self::WebhookCursor => ("webhooks", "cursor"),
            Self::WebhookFailing => ("webhooks", "failing"),
            Self::Progress => ("tasks", "progress"),
        }
    }
}

/// A column's new value, and the blobs that came out of it.
pub(crate) struct Converted {
    pub(crate) value: Value,
    pub(crate) holder: Holder,
    pub(crate) slot: String,
    pub(crate) blobs: Vec<Blob>,
}

pub(crate) struct Upgrade {
    /// By the task's id.
    entries: BTreeMap<String, Vec<Entry>>,
    rows: u64,
    done: u64,
    bytes: u64,
    unreadable: u64,
}

impl Upgrade {
    /// `rows` is how many there are to convert.
    pub(crate) fn begin(rows: u64) -> Self {
        if rows > 0 {
            tracing::info!(
                "upgrading the store to format 2. If this is interrupted, the store stays as it was"
            );
        }
        Self { entries: BTreeMap::new(), rows, done: 0, bytes: 0, unreadable: 0 }
    }

    /// `None` if the row is too damaged to say where it belongs. It is then left as it is, and so
    /// fails its checksum.
    pub(crate) fn convert(
        &mut self,
        column: Column,
        row: &impl Cells,
        old: Vec<u8>,
    ) -> Option<Converted> {
        let tenths = self.tenths();
        self.done += 1;
        self.bytes += old.len() as u64;
        if self.tenths() > tenths && (self.rows >= MANY_ROWS || self.bytes >= MANY_BYTES) {
            tracing::info!("upgrading the store: {}0% of {} rows", self.tenths(), self.rows);
        }
        self.try_convert(column, row, old).inspect_err(|_| self.unreadable += 1).ok()
    }

    fn tenths(&self) -> u64 {
        10 * self.done / self.rows.max(1)
    }

    fn try_convert(&mut self, column: Column, row: &impl Cells, old: Vec<u8>) -> Result<Converted> {
        let (mut holder, mut slot, mut blobs) = (Holder::Task, "", Vec::new());
        let first = row.text(0)?;
        let value = match column {
            Column::Events => {
                let (owner, last) = (row.text(1)?, row.integer(2)? as u64);
                self.find_attempts(first, last, &old);
                let stored = with_blobs::<Vec<Event>>(owner, old, &mut blobs);
                let address =
                    Address::Page { task: first, last, only_chunks: row.integer(3)? != 0 };
                Encoder { owner, spilled: Some(&mut blobs) }.value(address, stored)
            }
            Column::Variable => {
                (holder, slot) = (Holder::Variable, row.text(2)?);
                let address = Address::Variable { task: first, name: slot };
                Encoder { owner: row.text(1)?, spilled: Some(&mut blobs) }
                    .value(address, old.into())
            }
            Column::Messages => {
                holder = Holder::Exchange;
                let (owner, agent, context) = (first, row.text(1)?, row.text(2)?);
                let stored = with_blobs::<Vec<Message>>(owner, old, &mut blobs);
                let address = Address::Exchange { owner, agent, context, at: row.integer(3)? };
                Encoder { owner, spilled: Some(&mut blobs) }.value(address, stored)
            }
            Column::WebhookCursor => {
                serde_json::from_slice::<Delivery>(&old)?.encode(first, row.text(1)?).cursor.into()
            }
            Column::WebhookFailing => {
                Address::Webhook { task: first, id: row.text(1)? }.wrap(old).into()
            }
            Column::Progress => {
                let (names, numbers) = row::address(row)?;
                Address::Record(names, numbers).wrap(self.counting_entries(first, old)?).into()
            }
        };
        Ok(Converted { value, holder, slot: slot.into(), blobs })
    }

    /// Format 1 told of crashes and retries only in the metadata of status events.
    fn find_attempts(&mut self, task: &str, last: u64, page: &[u8]) {
        if !String::from_utf8_lossy(page).contains(r#"ttempt":"#) {
            return;
        }
        let events: Vec<Event> = serde_json::from_slice(page).unwrap_or_default();
        for (after, event) in (1..=last).rev().zip(events.iter().rev()) {
            let Event::Status { at, message, metadata, .. } = event else { continue };
            let number = |key: &str| metadata.get(key).and_then(|number| number.parse().ok());
            let said = message.as_ref().map(Message::text);
            let kind = match (number("crashedAttempt"), number("attempt"), said) {
                (Some(attempt), _, Some(said)) => {
                    EntryKind::Crashed { attempt, cause: cause(&said), since: None }
                }
                // The turn's reason was not recorded.
                (None, Some(attempt), None) => {
                    EntryKind::Started { attempt, retry: true, reason: Reason::default() }
                }
                _ => continue,
            };
            self.entries.entry(task.into()).or_default().push(Entry { at: *at, after, kind });
        }
    }

    fn counting_entries(&self, task: &str, progress: Vec<u8>) -> Result<Vec<u8>> {
        let Some(entries) = self.entries.get(task) else { return Ok(progress) };
        let mut fields: serde_json::Map<_, _> = serde_json::from_slice(&progress)?;
        fields.insert("entries".into(), entries.len().into());
        Ok(to_json(&fields).into_bytes())
    }

    /// The private history to store for each task, by its id.
    pub(crate) fn finish(self) -> impl Iterator<Item = (String, EntryPage)> {
        if self.unreadable > 0 {
            let count = self.unreadable;
            tracing::warn!(
                "rows that were damaged already, and were left as they are: {count}. `taskkeep verify` names their tasks"
            );
        }
        self.entries.into_iter().map(|(task, mut entries)| {
            entries.sort_by_key(|entry| entry.after);
            let mut encoder = Encoder { owner: "", spilled: None };
            let page = EntryPage::pack(&mut encoder, &task, entries.len() as u64, &entries);
            (task, page)
        })
    }
}

/// JSON that cannot be read is carried over as it is, so that it is no more damaged than before.
fn with_blobs<T>(owner: &str, json: Vec<u8>, blobs: &mut Vec<Blob>) -> Stored
where
    T: HasParts + Serialize + DeserializeOwned,
{
    let large = (json.len() >= LARGE_PART_BYTES).then(|| serde_json::from_slice::<T>(&json).ok());
    let Some(mut value) = large.flatten() else { return json.into() };
    blobs.extend(extract(owner, &mut value));
    Stored::encode(&value)
}

fn cause(said: &str) -> Cause {
    let known = [
        ("The server stopped while", Cause::Server),
        ("The server was shut down", Cause::Shutdown),
        ("The agent's process died", Cause::Process { others: 0 }),
    ];
    known
        .into_iter()
        .find(|(start, _)| said.starts_with(start))
        .map_or(Cause::Agent, |known| known.1)
}
