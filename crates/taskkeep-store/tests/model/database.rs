//! What the model keeps, and its transactions.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use taskkeep_core::{Error, Timestamp, blob::BlobId, lifecycle::Record, model::TaskState};
use taskkeep_store::*;
use tokio::time::Instant;

use super::{Row, hooks::Hooks, ties::Context};

/// A mechanism that is taken out, to show that the simulation's checker notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sabotage {
    AnswerBeforeCommit,
    EndlessLeases,
    NoFencing,
    NoDedup,
    ForgetSteps,
    BlameNeighbours,
    SeatsWhileDown,
    /// Every line looks empty.
    NoLines,
    /// A write that is repeated changes memory again.
    MemoryTwice,
    /// An ending commits over unread messages.
    NoInboxCheck,
    /// The children of a parent that has ended cannot be found.
    NoCascade,
}

#[derive(Default)]
pub(crate) struct Database {
    pub(crate) rows: Vec<Row>,
    pub(crate) exchanges: Vec<ExchangeRow>,
    pub(crate) sabotage: Option<Sabotage>,
    /// Set if leases lapse with time, as they do when nodes share a store.
    pub(crate) lease: Option<Duration>,
    /// What nodes are yet to be told.
    pub(crate) news: Vec<Wake>,
    pub(crate) lapsed_leases: u32,
    pub(crate) hurries: u32,
    pub(super) bytes_in_a_read: usize,
    pub(super) settings: HashMap<String, Vec<u8>>,
    pub(super) hooks: Hooks,
    pub(super) outbox: Vec<Undelivered>,
    pub(super) blobs: HashMap<BlobId, Vec<u8>>,
    pub(super) uploads: Vec<(UploadId, Timestamp, BlobId)>,
    pub(super) contexts: HashMap<ContextId, Context>,
    letters_sent: i64,
    requests: HashMap<RequestKey, Handled>,
    /// Whose task each queue gave last.
    last_served: HashMap<(String, Lane), String>,
}

impl Database {
    pub(crate) fn new(
        lease: Option<Duration>,
        bytes_in_a_read: usize,
        sabotage: Option<Sabotage>,
    ) -> Self {
        Self { lease, bytes_in_a_read, sabotage, ..Self::default() }
    }

    pub(crate) fn row(&mut self, id: &str) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| row.record.id == id)
    }

    /// Whether no letter waits, and every task has ended.
    pub(crate) fn is_idle(&self) -> bool {
        self.outbox.is_empty() && self.rows.iter().all(|row| row.record.state.is_terminal())
    }

    /// What the start of a lone server does.
    pub(crate) fn reopen(&mut self) {
        self.rows.iter_mut().for_each(|row| row.leased_until = None);
        self.hooks.end_leases();
        self.end_uploads(|_, _| true);
    }

    pub(super) fn handled(&self, key: Option<RequestKey>) -> Option<Handled> {
        let key = key.filter(|_| self.sabotage != Some(Sabotage::NoDedup))?;
        self.requests.get(&key).cloned()
    }

    pub(super) fn create(&mut self, task: NewTask) -> Result<Written> {
        let NewTask { change, request, webhook, queue_limit, .. } = task;
        if let Some(handled) = self.handled(request) {
            return Ok(Written::Duplicate(handled));
        }
        let is_queued = |record: &Record| {
            record.state == TaskState::Submitted && record.scope == change.record.scope
        };
        let queued = self.rows.iter().filter(|row| is_queued(&row.record)).count() as u64;
        if let Some(limit) = queue_limit.filter(|limit| queued >= *limit) {
            return Ok(Written::queue_full(limit));
        }
        if self.is_overtaken(&change) {
            return Ok(Written::Unchanged);
        }
        if self.row(&change.record.id).is_some() {
            return Err(StoreError::Damaged("the task's id is taken".into()));
        }
        self.rows.push(Row::new(&change));
        Ok(self.write_for_client(change, Fence::default(), request, webhook))
    }

    pub(super) fn amend(
        &mut self,
        Amendment { id, request, webhook, decide }: Amendment,
    ) -> Written {
        if let Some(handled) = self.handled(request) {
            return Written::Duplicate(handled);
        }
        let Some(row) = self.row(&id) else {
            return Written::Refused(Error::task_not_found());
        };
        let posted = row.inbox.len() as u64;
        match decide(row.record.clone())
            .and_then(|it| it.map(|it| it.unless_overfilling(posted)).transpose())
        {
            Ok(Some(change)) => {
                let (fence, webhook) =
                    (row.fence.amended_by(&change), webhook.map(|it| it.starting_at(&change)));
                self.write_for_client(change, fence, request, webhook)
            }
            Ok(None) => Written::Unchanged,
            Err(refusal) => Written::Refused(refusal),
        }
    }

    pub(super) fn advance(&mut self, fence: Fence, change: &Change) -> Advanced {
        let (sabotage, fencing) = (self.sabotage, self.sabotage != Some(Sabotage::NoFencing));
        let Some(row) = self.row(&change.record.id) else { return Advanced::Fenced };
        if row.fence == fence.advanced() {
            if sabotage == Some(Sabotage::MemoryTwice) {
                self.write_ties(change);
            }
            return Advanced::Stored;
        }
        if row.fence != fence && (fencing || row.fence.epoch == fence.epoch) {
            return Advanced::Fenced;
        }
        if change.requires_inbox_read
            && sabotage != Some(Sabotage::NoInboxCheck)
            && row.inbox.len() as u64 > change.record.inbox_read()
        {
            return Advanced::InboxUnread;
        }
        self.write(change, fence.advanced());
        Advanced::Stored
    }

    fn write_for_client(
        &mut self,
        change: Change,
        fence: Fence,
        key: Option<RequestKey>,
        webhook: Option<Webhook>,
    ) -> Written {
        let (id, seq) = (change.record.id.clone(), change.first_event());
        self.requests.extend(key.map(|key| (key, Handled::Task { id, seq })));
        self.write(&change, fence);
        webhook.into_iter().for_each(|webhook| self.put_webhook(webhook));
        Written::Stored(change.into(), fence)
    }

    fn write(&mut self, change: &Change, fence: Fence) {
        let (record, lease_end) = (&change.record, self.lease_end());
        self.row(&record.id).unwrap().write(change, fence, lease_end);
        self.write_ties(change);
        for letter in change.letters.iter().cloned() {
            self.letters_sent += 1;
            let (from, owner) = (record.id.clone(), record.scope.owner.clone());
            self.outbox.push(Undelivered { key: self.letters_sent, from, owner, letter });
        }
        self.erase_unused_blobs();
        self.news.push(Wake::Task(record.id.clone()));
        if change.schedule.and_then(Lane::of).is_some_and(|(lane, _)| lane != Lane::Deadlines) {
            self.news.push(Wake::Queue(record.scope.agent.clone()));
        }
        if !change.events.is_empty() && self.hooks.wake(&record.id) {
            self.news.push(Wake::Webhooks);
        }
    }

    fn lease_end(&self) -> Instant {
        Instant::now() + self.lease.unwrap_or_default()
    }

    pub(super) fn claim(&mut self, claim: &Claim) -> Claimed<Held> {
        let (lapse, lease_end) = (
            self.lease.is_some() && self.sabotage != Some(Sabotage::EndlessLeases),
            self.lease_end(),
        );
        let due = |row: &Row| {
            let is_free = row.leased_until.is_none_or(|until| lapse && until < Instant::now());
            let (lane, at) = row.place?;
            (is_free && lane == claim.lane && row.record.scope.agent == claim.agent).then_some(at)
        };
        let (queue, mut items) = ((claim.agent.clone(), claim.lane), Vec::new());
        while items.len() < claim.limit as usize {
            let last = self.last_served.get(&queue);
            let ready =
                self.rows.iter_mut().filter(|row| due(row).is_some_and(|at| at <= claim.now));
            let turn = |row: &&mut Row| {
                (Some(&row.record.scope.owner) <= last, row.record.scope.owner.clone(), due(row))
            };
            let Some(row) = ready.min_by_key(turn) else { break };
            self.lapsed_leases += u32::from(row.leased_until.is_some());
            (row.fence, row.leased_until) = (row.fence.taken_over(), Some(lease_end));
            self.last_served.insert(queue.clone(), row.record.scope.owner.clone());
            items.push(Held { record: row.record.clone(), fence: row.fence });
        }
        Claimed { items, next_due: self.rows.iter().filter_map(due).min() }
    }

    pub(super) fn renew(&mut self, leases: Vec<Lease>) -> Vec<String> {
        let (mut lost, lease_end) = (Vec::new(), self.lease_end());
        for Lease { id, epoch } in leases {
            match self.row(&id).filter(|row| row.fence.epoch == epoch) {
                Some(row) => row.leased_until = row.leased_until.map(|_| lease_end),
                None => lost.push(id),
            }
        }
        lost
    }

    pub(super) fn list(&self, filter: &Filter) -> Listing {
        let matches = |record: &Record| {
            record.scope == filter.scope
                && filter.context.as_ref().is_none_or(|context| *context == record.context)
                && filter.state.is_none_or(|state| state == record.state)
                && filter.since <= Some(record.updated)
        };
        let mut records: Vec<_> =
            self.rows.iter().map(|row| row.record.clone()).filter(matches).collect();
        let total = records.len() as u64;
        records.retain(|it| {
            filter
                .cursor
                .as_ref()
                .is_none_or(|last| (it.updated, &it.id) < (last.updated, &last.id))
        });
        records.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
        records.truncate(filter.limit.unwrap_or(u32::MAX) as usize);
        Listing { records, total }
    }

    pub(super) fn save_snapshot(&mut self, id: &str, snapshot: Snapshot) {
        if let Some(row) = self.row(id)
            && row
                .snapshots
                .get(&snapshot.artifacts)
                .is_none_or(|earlier| earlier.seq <= snapshot.seq)
        {
            row.snapshots.insert(snapshot.artifacts, snapshot);
        }
        self.erase_unused_blobs();
    }

    pub(super) fn add_exchange(
        &mut self,
        mut row: ExchangeRow,
        key: Option<RequestKey>,
    ) -> Option<Handled> {
        let known = self.handled(key);
        if known.is_none() {
            self.remember(&row.scope, &row.context, &std::mem::take(&mut row.memory));
            self.requests.extend(key.map(|key| (key, Handled::Exchange(row.clone().into()))));
            self.exchanges.push(row);
        }
        known
    }

    pub(super) fn put_webhook(&mut self, webhook: Webhook) {
        if self.row(&webhook.task_id).is_some() {
            self.hooks.put(webhook);
            self.news.push(Wake::Webhooks);
        }
    }

    pub(super) fn end_uploads(&mut self, is_over: impl Fn(UploadId, Timestamp) -> bool) {
        self.uploads.retain(|(upload, put, _)| !is_over(*upload, *put));
        self.erase_unused_blobs();
    }

    fn erase_unused_blobs(&mut self) {
        if self.blobs.is_empty() {
            return;
        }
        let values = self
            .rows
            .iter()
            .flat_map(Row::values)
            .chain(self.exchanges.iter().map(|row| &row.messages));
        let used: HashSet<_> = values
            .flat_map(|value| &value.blobs)
            .chain(self.uploads.iter().map(|(.., id)| id))
            .collect();
        self.blobs.retain(|id, _| used.contains(id));
    }
}
