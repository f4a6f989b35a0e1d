//! Follows a task's log, in order and with no gap, from the hub or from the store.

use std::sync::Arc;

use futures_util::{TryFutureExt, stream::BoxStream};
use taskkeep_core::{
    Error,
    lifecycle::Event,
    model::{Fold, StreamResponse},
};
use taskkeep_store::{LogQuery, LogReader, StoreError};

use super::load;
use crate::node::{Feed, Node, Share, read_patiently, shutting_down};

/// A stream's events, each with its number in the task's log. A plain Message has none, nor
/// has what a [`TextForm`](super::TextForm) adds. Nothing follows an error.
pub type Events = BoxStream<'static, Result<(Option<u64>, StreamResponse), Error>>;

pub(crate) struct Watch {
    pub(super) node: Arc<Node>,
    owner: String,
    feed: Feed,
    /// The last event handed out.
    pub(crate) seen: u64,
    /// The task's last event when the watch began.
    horizon: u64,
    /// If false, a pause before `horizon` has been answered already, so the watch goes on through it.
    pub(crate) ends_at_any_pause: bool,
    ahead: Ahead,
    /// For `ahead`. It is kept until more is asked for, by when those events have been sent.
    pub(crate) share: Share,
    pub(crate) finished: bool,
    pub(crate) has_seen_written_text: bool,
}

/// The events after `seen` that are at hand.
enum Ahead {
    /// Those of a commit from this position on, which all of the task's followers share.
    Commit(Arc<[Event]>, usize),
    Read(std::vec::IntoIter<(u64, Event)>),
}

impl Ahead {
    fn none() -> Self {
        Self::Read(Vec::new().into_iter())
    }

    fn next(&mut self) -> Option<Event> {
        match self {
            Self::Commit(events, position) => {
                events.get(*position).cloned().inspect(|_| *position += 1)
            }
            Self::Read(events) => events.next().map(|(_, event)| event),
        }
    }
}

impl Watch {
    pub(crate) fn new(node: Arc<Node>, owner: &str, feed: Feed, seen: u64, horizon: u64) -> Self {
        Self {
            node,
            owner: owner.to_owned(),
            feed,
            seen,
            horizon,
            ends_at_any_pause: false,
            ahead: Ahead::none(),
            share: Share::default(),
            finished: false,
            has_seen_written_text: false,
        }
    }

    /// The next event, up to the first that ends or pauses the task.
    pub(crate) async fn next(&mut self) -> Result<Option<Event>, Error> {
        while !self.finished {
            if let Some(event) = self.ahead.next() {
                self.seen += 1;
                self.has_seen_written_text |= matches!(&event, Event::Chunk(it) if it.written > 0);
                self.finished = (self.ends_at_any_pause || self.seen >= self.horizon)
                    && event.state().is_some_and(|state| state.is_settled());
                return Ok(Some(event));
            }
            self.refill().await?;
        }
        Ok(None)
    }

    async fn refill(&mut self) -> Result<(), Error> {
        // An idle stream keeps no buffer.
        (self.ahead, self.share) = (Ahead::none(), Share::default());
        if self.seen >= self.horizon {
            let news = self.feed.latest.wait_for(|latest| latest.seq > self.seen).await;
            let latest = news.map_err(|_| shutting_down())?.clone();
            let unseen = (latest.seq - self.seen) as usize;
            if let Some(events) = latest.events.filter(|events| unseen <= events.len()) {
                let position = events.len() - unseen;
                self.ahead = Ahead::Commit(events, position);
                return Ok(());
            }
        }
        let (node, id, query) = (&self.node, &self.feed.id, LogQuery::after(self.seen));
        let batch = || async {
            let log = LogReader::open(node.reads(), id, query.clone()).await?;
            log.ok_or(StoreError::Deleted)?.next_batch().await
        };
        let read = || batch().map_err(|error| node.report(error));
        // Boxed, so that a stream which is only waiting does not hold the space for it.
        let (events, share) =
            Box::pin(read_patiently(&node.budget.transfers, &self.owner, read)).await?;
        (self.ahead, self.share) = (Ahead::Read(events.into_iter()), share);
        Ok(())
    }

    /// The task as of the last event handed out.
    pub(crate) async fn read_task(&mut self) -> Result<Fold, Error> {
        (self.ahead, self.share) = (Ahead::none(), Share::default());
        let (node, id) = (&self.node, &self.feed.id);
        let query = LogQuery { upto: Some(self.seen), ..LogQuery::whole() };
        let read = || load(node, id, query.clone()).map_err(|error| node.report(error));
        let (folded, share) = read_patiently(&node.budget.transfers, &self.owner, read).await?;
        self.share = share;
        Ok(folded.ok_or_else(Error::task_not_found)?.fold)
    }

    pub(crate) fn task_id(&self) -> &str {
        &self.feed.id
    }
}
