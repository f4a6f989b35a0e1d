//! Carries a turn's acts to the store. One commit is in flight at a time, and the agent goes on
//! meanwhile: what it emits in that time makes up the next.

use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture};
use taskkeep_core::{lifecycle::Record, model::TaskState};
use taskkeep_store::{Change, Fence};

use super::{
    Act,
    attempt::Attempt,
    journal::{Journal, Receipt},
};
use crate::{Service, StopReason, hub::Feed};

pub(super) struct Runner {
    pub(super) service: Arc<Service>,
    pub(super) journal: Journal,
    pub(super) fence: Fence,
    pub(super) feed: Feed,
}

impl Runner {
    /// Runs until the turn's ending is stored, or the task is taken away.
    pub(super) async fn run(mut self, mut attempt: Attempt) {
        let mut commit: Option<BoxFuture<'static, Option<Receipt>>> = None;
        loop {
            if commit.is_none() && self.journal.is_dirty {
                let (change, receipt) = self.journal.take();
                let advance = advance(self.service.clone(), self.fence, change);
                commit = Some(Box::pin(async move { advance.await.then_some(receipt) }));
            }
            if !self.journal.is_running() {
                // The state machine has ended the turn, if the agent has not.
                if !attempt.has_returned() {
                    attempt.stop(StopReason::Lost);
                }
                if commit.is_none() {
                    if let Some(span) = &attempt.span {
                        span.settle(&self.journal.record);
                    }
                    return;
                }
            }
            tokio::select! {
                biased;
                Some(stored) = OptionFuture::from(commit.as_mut()) => {
                    let Some(receipt) = stored else { break };
                    (commit, self.fence) = (None, self.fence.advanced());
                    acknowledge(&attempt, receipt);
                }
                // The last commit is seen through: whoever comes next may owe their epoch to it.
                () = self.feed.superseded(), if self.journal.is_running() => break,
                act = attempt.next(), if self.journal.is_running() => self.apply(act, &mut attempt),
            }
        }
        attempt.stop(self.why_superseded().await);
    }

    /// Applies `first`, and every act that is queued behind it.
    pub(super) fn apply(&mut self, first: (Act, u32), attempt: &mut Attempt) {
        let now = self.service.node.now();
        let mut next = Some(first);
        while let Some((act, weight)) = next.filter(|_| self.journal.is_running()) {
            self.journal.receipt.weight += weight;
            let command = self.journal.note(act);
            self.journal.apply(command, now);
            next = attempt.next_queued();
        }
    }

    /// Commits the journal and waits. False if the task is no longer this runner's.
    pub(super) async fn flush(&mut self) -> bool {
        let stored = advance(self.service.clone(), self.fence, self.journal.take().0).await;
        self.fence = self.fence.advanced();
        stored
    }

    async fn why_superseded(&self) -> StopReason {
        let record = self.service.node.record(&self.feed.id);
        match tokio::time::timeout(std::time::Duration::from_secs(1), record).await {
            Ok(Ok(Some(Record { state: TaskState::Canceled, .. }))) => StopReason::Canceled,
            _ => StopReason::Lost,
        }
    }
}

pub(super) fn acknowledge(attempt: &Attempt, receipt: Receipt) {
    attempt.turn.stored(receipt.weight);
    for waiting in receipt.waiting {
        let _ = waiting.send(());
    }
}

/// Writes `change`, for as long as that takes. False if the fence is out of date.
async fn advance(
    service: Arc<Service>,
    fence: Fence,
    change: impl Future<Output = Change>,
) -> bool {
    let (node, change) = (&service.node, Arc::new(change.await));
    let stored = node.persist(|| node.store.advance(fence, change.clone())).await == Ok(true);
    if stored {
        service.announce(&change, fence);
    }
    stored
}
