//! The memory budget: four pools, from which whatever holds much takes a share first.
//!
//! A client's request may hold a share of one pool while it waits for another, so it gives up
//! after a time. Nothing else waits while it holds one, except for the disk to take its output.

use std::{pin::pin, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;
use taskkeep_core::Error;
use taskkeep_store::metered;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// What takes no more than this needs no share, since connections and slots limit how many there are.
pub(crate) const SMALL: usize = 256 << 10;
/// Shares are counted in these, so that a permit's `u32` covers any budget.
const UNIT: usize = 1 << 10;

pub(crate) struct Budget {
    /// Large requests and replies, and what streams and webhooks have read.
    pub(crate) transfers: Pool,
    /// Small requests, until they are on disk.
    pub(crate) writes: Pool,
    /// What running turns were given.
    pub(crate) inputs: Pool,
    /// What they have put out, until it is on disk.
    pub(crate) outputs: Pool,
}

/// Those who wait are served in order.
pub(crate) struct Pool {
    all: Arc<Semaphore>,
    units: u32,
    /// Lets one share at a time be passed. A body that outgrows its share cannot be read again, and
    /// without this, bodies could refuse each other for ever.
    overdraft: Arc<Semaphore>,
    owners: Mutex<HashMap<String, Arc<Semaphore>>>,
}

/// Part of the memory budget, until it is dropped.
#[derive(Debug, Default)]
pub struct Share {
    /// Of its owner's room, and of the pool.
    permits: Option<[OwnedSemaphorePermit; 2]>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub(crate) fn new(bytes: u64) -> Self {
        let [transfers, writes, inputs, outputs] = [2, 8, 4, 8].map(|part| Pool::new(bytes / part));
        Self { transfers, writes, inputs, outputs }
    }

    /// How many bytes of each pool are taken.
    pub(crate) fn usage(&self) -> [(&'static str, u64); 4] {
        [
            ("transfers", self.transfers.taken()),
            ("writes", self.writes.taken()),
            ("inputs", self.inputs.taken()),
            ("outputs", self.outputs.taken()),
        ]
    }
}

impl Pool {
    fn new(bytes: u64) -> Self {
        let units = (bytes / UNIT as u64).clamp(4, u32::MAX.into()) as u32;
        Self {
            all: Semaphore::new(units as usize).into(),
            units,
            overdraft: Semaphore::new(1).into(),
            owners: Mutex::default(),
        }
    }

    /// Waits for a share of that size.
    pub(crate) async fn take(&self, owner: &str, bytes: usize) -> Share {
        let units = self.units_for(bytes);
        let own = self.of(owner).acquire_many_owned(units).await;
        let all = self.all.clone().acquire_many_owned(units).await;
        Share { permits: own.ok().zip(all.ok()).map(Into::into), overdraft: None }
    }

    /// Grows `share` to about that size, if that needs no wait.
    pub(crate) fn try_cover(&self, share: &mut Share, owner: &str, bytes: usize) -> bool {
        let units = self.units_for(bytes).saturating_sub(share.units());
        if share.covers(bytes) || units == 0 || share.overdraft.is_some() {
            return true;
        }
        let own = self.of(owner).try_acquire_many_owned(units).ok();
        let more =
            own.and_then(|own| Some([own, self.all.clone().try_acquire_many_owned(units).ok()?]));
        more.map(|more| share.join(Share { permits: Some(more), overdraft: None })).is_some()
    }

    /// Waits until `share` may be passed by any amount.
    pub(crate) async fn overdraw(&self, share: &mut Share) {
        share.overdraft = self.overdraft.clone().acquire_owned().await.ok();
    }

    /// Runs `read` with a share that grows as it does. If the share cannot, the read is dropped, and
    /// starts again once `wait` has got a larger one.
    pub(crate) async fn read<T, Read, Wait>(
        &self,
        owner: &str,
        mut read: impl FnMut() -> Read,
        wait: impl Fn(usize) -> Wait,
    ) -> Result<(T, Share), Error>
    where
        Read: Future<Output = Result<T, Error>>,
        Wait: Future<Output = Result<Share, Error>>,
    {
        let (mut share, mut margin) = (Share::default(), 1);
        loop {
            let fits = |cost| self.try_cover(&mut share, owner, cost);
            let cost = match metered(pin!(read()), fits).await {
                (Some(result), cost) => {
                    share.shrink_to(cost);
                    return Ok((result?, share));
                }
                (None, cost) => cost,
            };
            drop(share);
            share = Box::pin(wait(margin * cost)).await?;
            // A long log shows its size only bit by bit.
            margin = 4;
        }
    }

    /// One owner gets three quarters at most. Anything larger counts as that, and so runs alone.
    fn most_for_an_owner(&self) -> u32 {
        self.units / 4 * 3
    }

    fn units_for(&self, bytes: usize) -> u32 {
        bytes.div_ceil(UNIT).min(self.most_for_an_owner() as usize) as u32
    }

    fn taken(&self) -> u64 {
        ((self.units as usize - self.all.available_permits()) * UNIT) as u64
    }

    fn of(&self, owner: &str) -> Arc<Semaphore> {
        let mut owners = self.owners.lock();
        if let Some(known) = owners.get(owner) {
            return known.clone();
        }
        if owners.len() == owners.capacity() {
            owners.retain(|_, room| Arc::strong_count(room) > 1);
        }
        let room = Arc::new(Semaphore::new(self.most_for_an_owner() as usize));
        owners.insert(owner.to_owned(), room.clone());
        room
    }
}

impl Share {
    pub(crate) fn is_empty(&self) -> bool {
        self.permits.is_none()
    }

    /// Whether it is that large, or short by no more than needs no share.
    pub(crate) fn covers(&self, bytes: usize) -> bool {
        bytes <= SMALL + self.units() as usize * UNIT
    }

    /// `other` must be of the same pool and owner.
    pub(crate) fn join(&mut self, other: Self) {
        match (&mut self.permits, other.permits) {
            (Some(own), Some(more)) => {
                own.iter_mut().zip(more).for_each(|(own, more)| own.merge(more))
            }
            (own, more) => *own = own.take().or(more),
        }
    }

    /// Gives back what is past that size, and all of it if that is small.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        if bytes <= SMALL {
            self.permits = None;
        }
        if self.covers(bytes) {
            self.overdraft = None;
        }
        let surplus = (self.units() as usize).saturating_sub(bytes.div_ceil(UNIT));
        self.permits.iter_mut().flatten().for_each(|permit| drop(permit.split(surplus)));
    }

    fn units(&self) -> u32 {
        self.permits.as_ref().map_or(0, |[own, _]| own.num_permits() as u32)
    }
}
