//! What every database implements, with one trait for each job.

mod admin;
mod blobs;
mod exchanges;
mod index;
mod mail;
mod queues;
mod reads;
mod tasks;
mod ties;
mod webhooks;

use async_trait::async_trait;

pub use self::{
    admin::{Admin, Backlog, ScannedExchange, ScannedTask, Search, Tally},
    blobs::{BlobRow, Blobs, UploadId},
    exchanges::{ExchangeQuery, Exchanges, Keyed},
    index::{Index, Segment},
    mail::{Mail, Undelivered},
    queues::{Claim, Claimed, Head, Lane, Lease, Queues, Wake},
    reads::{LogQuery, Reading, Reads, Start},
    tasks::{
        Advanced, Amendment, Cursor, Decide, Fence, Filter, Handled, Held, Listing, NewTask,
        RequestKey, Tasks, Written,
    },
    ties::{ContextId, Ties},
    webhooks::{Webhook, Webhooks},
};
pub(crate) use self::{
    index::{BUCKETS, SEGMENT_KEYS},
    ties::standing,
};
use crate::{Result, StoreError};

/// A durable home for tasks.
///
/// A write is atomic, and on disk before it returns or any read can see it. It goes ahead even if
/// its future is dropped.
#[async_trait]
pub trait Store:
    Tasks + Queues + Blobs + Mail + Ties + Exchanges + Webhooks + Send + Sync + 'static
{
    /// What tasks hold.
    fn reads(&self) -> &dyn Reads;

    /// The operator's view, which the console and the metrics need.
    fn admin(&self) -> Option<&dyn Admin>;

    /// Where the console's index is kept, if the store has one.
    fn index(&self) -> Option<&dyn Index> {
        None
    }

    /// Resolves, with the cause, if the store stops taking writes until it is opened again.
    async fn breaks(&self) -> StoreError {
        std::future::pending().await
    }

    /// The value of a store-wide setting. The first caller's `value` becomes it, unless `replace`.
    async fn setting(&self, name: &str, value: Vec<u8>, replace: bool) -> Result<Vec<u8>>;
}
