//! Sends steps of many tasks to the database in one statement.

use std::{collections::HashSet, sync::Arc, time::Duration};

use taskkeep_core::{lifecycle::Record, to_json};

use super::database::{Session, micros, signed};
use crate::{
    Change, Clear, Fence, Lane, RequestKey,
    row::{Place, encode_progress},
};

/// A change, and the conditions on which it is written.
pub(super) struct Step {
    pub(super) change: Arc<Change>,
    /// The fence that the task must have. `None` makes the task.
    pub(super) from: Option<Fence>,
    pub(super) to: Fence,
    pub(super) request: Option<RequestKey>,
    pub(super) queue_limit: Option<u64>,
}

impl Step {
    /// About how many bytes it sends.
    pub(super) fn weight(&self) -> usize {
        self.change.values().map(<[u8]>::len).sum()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Written,
    /// An earlier call wrote it.
    Repeated,
    /// The epoch is over.
    Fenced,
    /// Someone else has the task locked. Try again.
    Locked,
    Duplicate,
    QueueFull,
}

pub(super) struct Judged {
    /// One for each step.
    pub(super) verdicts: Vec<Verdict>,
    pub(super) webhooks_due: bool,
}

const WRITE: &str = "SELECT * FROM taskkeep.write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, \
                     $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31)";

/// No two of the steps may have the same task, or the same request key.
pub(super) async fn write(
    session: &Session,
    steps: &[&Step],
    lease: Duration,
) -> Result<Judged, tokio_postgres::Error> {
    let numbered = || (1_i64..).zip(steps.iter().map(|step| &*step.change));
    let records: Vec<&Record> = numbered().map(|(_, change)| &change.record).collect();
    let places = column(&records, |record| queue_columns(record, lease));
    let pages: Vec<_> =
        numbered().flat_map(|(n, change)| change.pages.iter().map(move |page| (n, page))).collect();
    // Of two writes to one note, the last counts.
    let mut named = HashSet::new();
    let notes: Vec<_> = numbered()
        .flat_map(|(n, change)| change.notes.iter().rev().map(move |note| (n, note)))
        .filter(|(n, (name, _))| named.insert((*n, name)))
        .collect();
    let hooks: Vec<_> =
        numbered().filter_map(|(n, change)| Some((n, change.webhook.as_ref()?))).collect();
    let rows = session
        .query(
            WRITE,
            &[
                &column(&records, |record| record.id.as_bytes()),
                &column(&records, |record| record.scope.owner.as_bytes()),
                &column(&records, |record| record.scope.agent.as_bytes()),
                &column(&records, |record| record.context.as_bytes()),
                &column(&records, |record| record.state as i64),
                &column(&records, |record| record.created.micros()),
                &column(&records, |record| record.updated.micros()),
                &column(&records, |record| signed(record.seq)),
                &column(&records, |record| encode_progress(record).into_bytes()),
                &column(&places, |(lane, _, _)| *lane as i64),
                &column(&places, |(_, due, _)| *due),
                &column(&places, |(_, _, leased)| *leased),
                &column(steps, |step| step.from.map(|fence| fence.epoch)),
                &column(steps, |step| step.from.map(|fence| fence.writes)),
                &column(steps, |step| step.to.epoch),
                &column(steps, |step| step.to.writes),
                &column(steps, |step| step.request.as_ref().map(|key| &key[..])),
                &column(steps, |step| first_event(&step.change)),
                &column(steps, |step| step.queue_limit.map(signed)),
                &column(steps, |step| match step.change.clear {
                    Clear::Nothing => None,
                    Clear::Prefix(prefix) => Some(prefix.as_bytes()),
                }),
                &column(&pages, |(n, _)| *n),
                &column(&pages, |(_, page)| signed(page.last)),
                &column(&pages, |(_, page)| page.only_chunks),
                &column(&pages, |(_, page)| &page.body[..]),
                &column(&notes, |(n, _)| *n),
                &column(&notes, |(_, (name, _))| name.as_bytes()),
                &column(&notes, |(_, (_, value))| value.as_deref()),
                &column(&hooks, |(n, _)| *n),
                &column(&hooks, |(_, hook)| hook.id.as_bytes()),
                &column(&hooks, |(_, hook)| &hook.config[..]),
                &column(&hooks, |(_, hook)| to_json(&hook.delivery).into_bytes()),
            ],
        )
        .await?;
    let verdicts: Vec<&str> = rows[0].try_get("verdicts")?;
    Ok(Judged {
        webhooks_due: rows[0].try_get("webhooks_due")?,
        verdicts: column(&verdicts, |verdict| match *verdict {
            "written" => Verdict::Written,
            "repeated" => Verdict::Repeated,
            "locked" => Verdict::Locked,
            "duplicate" => Verdict::Duplicate,
            "full" => Verdict::QueueFull,
            _ => Verdict::Fenced,
        }),
    })
}

fn column<'a, R, T>(rows: &'a [R], value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

fn first_event(change: &Change) -> i64 {
    signed(change.record.seq + 1 - change.events.len() as u64)
}

/// The `lane`, `due` and `leased` of a task. The database adds its own time to a lease.
fn queue_columns(record: &Record, lease: Duration) -> (Lane, Option<i64>, bool) {
    match Place::of(record) {
        Place::Nowhere => (Lane::Turns, None, false),
        Place::Ready => (Lane::Turns, Some(0), false),
        Place::Leased => (Lane::Turns, Some(micros(lease)), true),
        Place::Timer(lane, at) => (lane, Some(at.micros().max(0)), false),
    }
}
