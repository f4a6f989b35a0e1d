//! What each owner may use at once, so that one cannot starve another.

use std::{
    collections::HashMap,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use governor::{DefaultKeyedRateLimiter, Quota};
use parking_lot::Mutex;
use taskkeep_core::ErrorKind;

use crate::{config::Config, wire::fault::Fault};

const DEFAULT_RATE: NonZero<u32> = NonZero::new(5000).unwrap();
/// The limiter counts in nanoseconds, so it cannot express a higher rate.
const FASTEST_RATE: NonZero<u32> = NonZero::new(1_000_000_000).unwrap();
const REQUESTS_BETWEEN_SWEEPS: usize = 1 << 16;

pub(crate) struct Quotas {
    rate: Option<(NonZero<u32>, Arc<DefaultKeyedRateLimiter<String>>)>,
    requests: AtomicUsize,
    max_streams: usize,
    /// How many each owner has open. An owner with none has no entry.
    streams: Arc<Mutex<HashMap<String, usize>>>,
}

/// One of an owner's open streams, given back when dropped.
pub(crate) struct Hold {
    quotas: Arc<Quotas>,
    owner: String,
}

impl Quotas {
    pub(crate) fn new(config: &Config, earlier: Option<&Self>) -> Self {
        let limits = &config.limits;
        // With no credentials there is one owner, and so nobody to starve.
        let default_rate = config.auth.takes_credentials().then_some(DEFAULT_RATE);
        let rate = limits.requests_per_second.or(default_rate);
        let limiter = |rate| DefaultKeyedRateLimiter::keyed(Quota::per_second(rate));
        let unchanged = earlier.and_then(|it| it.rate.clone()).filter(|it| Some(it.0) == rate);
        Self {
            rate: unchanged.or(rate.map(|rate| (rate, limiter(rate.min(FASTEST_RATE)).into()))),
            requests: AtomicUsize::new(0),
            max_streams: limits.open_streams.get(),
            streams: earlier.map(|it| it.streams.clone()).unwrap_or_default(),
        }
    }

    pub(crate) fn count_request(&self, owner: &String) -> Result<(), Fault> {
        let Some((rate, limiter)) = &self.rate else {
            return Ok(());
        };
        let requests = self.requests.fetch_add(1, Ordering::Relaxed);
        if requests.is_multiple_of(REQUESTS_BETWEEN_SWEEPS) {
            limiter.retain_recent();
        }
        limiter.check_key(owner).map_err(|_| {
            exhausted(format!(
                "You are past the limit of {rate} requests a second (limits.requests_per_second)."
            ))
        })
    }

    pub(crate) fn hold_stream(self: &Arc<Self>, owner: &str) -> Result<Hold, Fault> {
        let (limit, mut streams) = (self.max_streams, self.streams.lock());
        let count = streams.entry(owner.to_owned()).or_default();
        if *count >= limit {
            return Err(exhausted(format!(
                "You have {limit} streams and blocking sends open, which is the limit (limits.open_streams)."
            )));
        }
        *count += 1;
        Ok(Hold { quotas: self.clone(), owner: owner.to_owned() })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut streams = self.quotas.streams.lock();
        if let Some(count) = streams.get_mut(&self.owner) {
            *count -= 1;
            if *count == 0 {
                streams.remove(&self.owner);
            }
        }
    }
}

fn exhausted(problem: String) -> Fault {
    Fault::engine(ErrorKind::ResourceExhausted, problem + " Try again later.")
}
