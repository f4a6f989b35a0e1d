//! Carries a turn's acts to the store. One commit is in flight at a time, and the agent goes on
//! meanwhile: what it does in that time makes up the next.

use std::{pin::Pin, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Either, OptionFuture, Ready, ready},
};
use taskkeep_core::{
    Error, Timestamp,
    blob::{BLOB_BYTES, Blob},
    lifecycle::{
        Act, ActiveTurn, Command, Decision, Effect, Event, Record, Rewind, StopReason, TurnEnd,
    },
    model::{Message, Part},
};
use taskkeep_store::{
    Advanced, Amendment, Change, Fence, StoreError, Written, offload::sized, read_posted,
};
use tokio::time::{Sleep, sleep};

use super::{
    Host,
    announce::{announce, has_crashed},
    attempt::Attempt,
    restore::feed,
};
use crate::{
    agent::{OnDisk, Queued, Turn},
    node::Feed,
};

/// A stream that has this many events to send is worth waking a thread for.
const EVENTS_FOR_A_THREAD: usize = 32;

/// A turn with this much of its window waiting for the next commit would soon have to stop.
const ROOM_TO_HURRY_FOR: u32 = 64 << 10;

/// An agent that finishes an artifact usually ends its turn next, and one commit then takes both.
const WAIT_FOR_AN_ENDING: Duration = Duration::from_millis(1);

pub(super) struct Runner {
    pub(super) host: Arc<Host>,
    pub(super) turn: ActiveTurn,
    pub(super) fence: Fence,
    pub(super) feed: Feed,
    /// For the acts that no commit has taken yet.
    pub(super) acks: Acks,
    /// An act that waits until the log has been read for it. Later acts wait behind it.
    held_back: Option<Box<(Queued, Rewind)>>,
    /// Whether the store may be holding back the commit in flight.
    is_unhurried: bool,
    /// Set while a finished artifact waits for the turn's ending.
    lingering: Option<Pin<Box<Sleep>>>,
}

/// What the agent is owed once some acts are on disk.
#[derive(Default)]
pub(super) struct Acks {
    waiting: Vec<OnDisk>,
    room: u32,
}

impl Acks {
    pub(super) fn send(self, turn: &Turn) {
        turn.stored(self.room);
        for waiting in self.waiting {
            let _ = waiting.send(Ok(()));
        }
    }
}

type Encoded = (Change, Vec<Blob>);

enum Committed {
    Stored(Arc<Change>),
    /// The task is no longer this runner's.
    Fenced,
    /// The change was the turn's last, and this message is waiting in the inbox.
    InboxUnread(Arc<Change>, Box<Result<Message, Error>>),
}

impl Runner {
    pub(super) fn new(host: Arc<Host>, turn: ActiveTurn, fence: Fence, feed: Feed) -> Self {
        Self {
            host,
            turn,
            fence,
            feed,
            acks: Acks::default(),
            held_back: None,
            is_unhurried: false,
            lingering: None,
        }
    }

    /// Runs until the turn's ending is stored, or the task is taken away.
    pub(super) async fn run(&mut self, attempt: &mut Attempt) {
        let (mut in_flight, mut its_acks, mut crashed) = (None, Acks::default(), false);
        loop {
            if in_flight.is_none() && self.lingering.is_none() {
                in_flight = self.commit();
                if in_flight.is_some() {
                    its_acks = std::mem::take(&mut self.acks);
                }
            }
            if in_flight.is_none()
                && let Some(held_back) = self.held_back.take()
            {
                if !Box::pin(self.read_log_for(*held_back, attempt)).await {
                    break;
                }
                continue;
            }
            let is_running = self.turn.record().is_running();
            if !is_running {
                // The state machine has ended the turn, if the agent has not.
                if !attempt.has_returned() {
                    attempt.stop(StopReason::Lost);
                }
                if in_flight.is_none() {
                    return attempt
                        .span
                        .iter()
                        .for_each(|span| span.settle(self.turn.record(), crashed));
                }
            }
            tokio::select! {
                biased;
                Some(committed) = OptionFuture::from(in_flight.as_mut()) => {
                    (in_flight, self.is_unhurried) = (None, false);
                    match committed {
                        Committed::Stored(change) => {
                            self.stored(&change);
                            crashed = has_crashed(&change);
                            attempt.span.iter().for_each(|span| span.note(&change.entries));
                            std::mem::take(&mut its_acks).send(&attempt.turn);
                        }
                        Committed::InboxUnread(change, message) => {
                            self.turn.yield_to(*message, &change.events, self.host.node.now());
                        }
                        Committed::Fenced => break,
                    }
                }
                // Once the turn has ended, a new epoch may be the result of its own last commit, which
                // still has to be announced. So only a running turn gives way at once.
                () = self.feed.superseded(), if is_running => break,
                Some(()) = OptionFuture::from(self.lingering.as_mut()) => self.lingering = None,
                act = attempt.next(), if is_running && self.held_back.is_none() => {
                    let finishes_artifact = matches!(&act.act, Act::Write { chunk, .. } if chunk.last_chunk);
                    self.apply(act, attempt);
                    self.pace(finishes_artifact);
                }
            }
        }
        attempt.stop(self.why_superseded().await);
    }

    /// Applies `first`, and every act that is queued behind it.
    pub(super) fn apply(&mut self, first: Queued, attempt: &mut Attempt) {
        let now = self.host.node.now();
        let mut next = Some(first);
        while let Some(queued) = next.filter(|_| self.turn.record().is_running()) {
            if let Some(rewind) = self.turn.prepare_for(&queued.act, now) {
                self.held_back = Some((queued, rewind).into());
                return;
            }
            let room = queued.room;
            if !self.apply_one(queued, now) {
                attempt.turn.stored(room);
            }
            next = attempt.next_queued();
        }
    }

    /// Chunks alone may wait for company, but not once something more pressing is behind them.
    fn pace(&mut self, finishes_artifact: bool) {
        let is_pressed = !self.turn.record().is_running()
            || !self.acks.waiting.is_empty()
            || self.held_back.is_some()
            || self.acks.room >= ROOM_TO_HURRY_FOR;
        if is_pressed {
            self.lingering = None;
            if std::mem::take(&mut self.is_unhurried) {
                self.host.node.store.hurry();
            }
        } else if finishes_artifact {
            self.lingering.get_or_insert_with(|| Box::pin(sleep(WAIT_FOR_AN_ENDING)));
        }
    }

    /// Every event so far must be stored. False if the task is no longer this runner's.
    async fn read_log_for(
        &mut self,
        (mut queued, rewind): (Queued, Rewind),
        attempt: &mut Attempt,
    ) -> bool {
        let (node, id) = (&self.host.node, self.feed.id.clone());
        let read = tokio::select! {
            read = node.persist(|| feed(node, &id, rewind.clone())) => read,
            () = self.feed.superseded() => return false,
        };
        match read {
            Ok(rewind) => self.turn.take_log(rewind),
            Err(damage) => {
                queued.act = Act::End(TurnEnd::Fail(vec![Part::text(damage.message)]), None)
            }
        }
        self.apply(queued, attempt);
        true
    }

    /// False if the act is refused, and so will be in no commit.
    pub(super) fn apply_one(
        &mut self,
        Queued { act, room, on_disk }: Queued,
        now: Timestamp,
    ) -> bool {
        let Err(refusal) = self.turn.apply(act, now) else {
            self.acks.room += room;
            self.acks.waiting.extend(on_disk);
            return true;
        };
        let record = self.turn.record();
        match on_disk.filter(|_| record.is_running()) {
            Some(waiting) => drop(waiting.send(Err(refusal))),
            None => tracing::warn!(task = record.id, agent = record.scope.agent, "{refusal}"),
        }
        false
    }

    /// Commits what has been decided, and waits. False if the task is no longer this runner's.
    pub(super) async fn flush(&mut self) -> bool {
        let Some(commit) = self.commit() else { return true };
        let Committed::Stored(change) = commit.await else { return false };
        self.stored(&change);
        true
    }

    /// Not part of the commit's future, where it would wake this runner as one of the task's followers.
    fn stored(&mut self, change: &Change) {
        announce(&self.host.node, Some(&self.host), change, self.fence);
        self.fence = self.fence.advanced();
        if change.events.len() >= EVENTS_FOR_A_THREAD {
            // Tokio keeps the last task that was woken for this thread, where a stream would take
            // turns with its agent. A later one takes that place, and frees it for another thread.
            tokio::spawn(async {});
        }
    }

    fn commit(&mut self) -> Option<BoxFuture<'static, Committed>> {
        let (decision, host, fence) = (self.turn.take()?, self.host.clone(), self.fence);
        Some(match encode(self.turn.record().clone(), decision) {
            Either::Left(at_once) => {
                let (change, blobs) = at_once.into_inner();
                self.is_unhurried = change.may_wait();
                Box::pin(commit(host, fence, change.into(), blobs))
            }
            Either::Right(later) => Box::pin(
                later.then(move |(change, blobs)| commit(host, fence, change.into(), blobs)),
            ),
        })
    }

    async fn why_superseded(&self) -> StopReason {
        let record = self.host.node.reads().record(&self.feed.id);
        match tokio::time::timeout(Duration::from_secs(1), record).await {
            Ok(Ok(Some(record))) => record.why_evicted(),
            _ => StopReason::Lost,
        }
    }
}

/// A decision as its rows, and the blobs of any value that is too large for one.
///
/// Not `async`, which would make every commit's future room for three copies of the record.
pub(super) fn encode(
    record: Record,
    decision: Decision,
) -> Either<Ready<Encoded>, BoxFuture<'static, Encoded>> {
    let stored = decision.effects.iter().map(|effect| match effect {
        Effect::Store(_, value) => value.bytes.len(),
        Effect::Remember(edits) => edits.weight(),
        _ => 0,
    });
    let bytes = decision.events.iter().map(Event::weight).chain(stored).sum();
    match bytes {
        ..BLOB_BYTES => Either::Left(ready(Change::spilling(record, decision))),
        _ => Either::Right(sized(bytes, move || Change::spilling(record, decision)).boxed()),
    }
}

/// Writes a change, for as long as that takes.
async fn commit(host: Arc<Host>, fence: Fence, change: Arc<Change>, blobs: Vec<Blob>) -> Committed {
    let node = &host.node;
    let write = || async {
        let _spilled = node.upload(&blobs).await?;
        node.store.advance(fence, change.clone()).await
    };
    match node.persist(write).await {
        Ok(Advanced::Stored) => Committed::Stored(change),
        Ok(Advanced::InboxUnread) => {
            let Change { record, .. } = &*change;
            let missing =
                || StoreError::Damaged(format!("the inbox of task {} lacks a message", record.id));
            let read = || async {
                read_posted(node.reads(), &record.id, record.inbox_read())
                    .await?
                    .ok_or_else(missing)
            };
            let message = Box::pin(node.persist(read)).await;
            Committed::InboxUnread(change, message.into())
        }
        Ok(Advanced::Fenced) => Committed::Fenced,
        Err(_) => {
            Box::pin(give_up(&host, &change.record.id)).await;
            Committed::Fenced
        }
    }
}

/// Fails a task whose change the store refuses for good. If it refuses this too, the log has that.
async fn give_up(host: &Host, id: &str) {
    let (node, policy) = (&host.node, host.spec.policy);
    let amend = || {
        let now = node.now();
        let decide = Box::new(move |mut record: Record| {
            let decision = record.apply(Command::GiveUp, &policy, now)?;
            Ok(Some(Change::new(record, decision)))
        });
        node.store.amend(Amendment { id: id.into(), request: None, webhook: None, decide })
    };
    if let Ok(Written::Stored(change, fence)) = node.persist(amend).await {
        announce(node, Some(host), &change, fence);
    }
}
