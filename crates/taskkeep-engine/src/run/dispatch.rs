//! Takes tasks from the store's queues: new ones, answered ones, timers, and those of a dead server.

use std::sync::Arc;

use taskkeep_core::Timestamp;
use taskkeep_store::{Claim, Claimed, Held, Lane};
use tokio::time::timeout;

use super::{Host, begin, seats::Reservation};

/// A claim holds its seats while it asks the store, and new messages cannot have those meanwhile.
/// So it starts small, and grows while the queue has more.
const FIRST_CLAIM: usize = 8;
const MAX_CLAIM: usize = 256;

/// Runs one agent's turns as they fall due, until its host retires. Only a shutdown cuts a claim
/// short, since what that takes is left to the next start.
pub(crate) async fn turns(host: Arc<Host>) {
    let closing = host.node.closing.clone();
    closing
        .run_until_cancelled(async {
            while !host.retired.is_cancelled() {
                if !host.seats.has_backlog() {
                    until_due(&host).await;
                }
                drain_turns(&host).await;
            }
        })
        .await;
}

/// Ends one agent's pauses as they time out, until its host retires.
pub(crate) async fn deadlines(host: Arc<Host>) {
    let closing = host.node.closing.clone();
    closing
        .run_until_cancelled(async {
            while !host.retired.is_cancelled() {
                let Claimed { items, next_due } = claim(&host, Lane::Deadlines, MAX_CLAIM).await;
                let is_drained = items.len() < MAX_CLAIM;
                start(&host, items, Vec::new());
                if is_drained {
                    nap(&host, Lane::Deadlines, next_due).await;
                }
            }
        })
        .await;
}

/// Waits until a turn is due, holding no seat.
async fn until_due(host: &Host) {
    while !host.seats.has_backlog() && !host.retired.is_cancelled() {
        let next_due = Sharing::default().claim(host, 0).await.0.next_due;
        if next_due.is_some_and(|due| due <= host.node.now()) {
            return;
        }
        nap(host, Lane::Turns, next_due).await;
    }
}

/// Claims only as many turns as there are seats reserved for.
async fn drain_turns(host: &Arc<Host>) {
    let (seats, mut wanted, mut sharing) = (&host.seats, FIRST_CLAIM, Sharing::default());
    while !host.retired.is_cancelled() {
        let first = match seats.try_reserve() {
            Some(first) => first,
            None => {
                seats.set_backlog(true);
                match host.retired.run_until_cancelled(seats.reserve()).await {
                    Some(first) => first,
                    None => return,
                }
            }
        };
        let more = std::iter::from_fn(|| seats.try_reserve()).take(wanted - 1);
        let reserved: Vec<_> = [first].into_iter().chain(more).collect();
        let (Claimed { items, next_due }, is_drained) = sharing.claim(host, reserved.len()).await;
        start(host, items, reserved);
        seats.set_backlog(!is_drained);
        if is_drained {
            return nap(host, Lane::Turns, next_due).await;
        }
        wanted = (4 * wanted).min(MAX_CLAIM);
    }
}

/// Shares seats between the timers that are due and the other turns, so that neither holds up the other.
#[derive(Default)]
struct Sharing {
    /// Whether the last claim left turns that are due, and whether it left timers.
    has_more: (bool, bool),
    gives_timers_the_odd_seat: bool,
}

impl Sharing {
    /// Also says whether there is nothing more to take.
    async fn claim(&mut self, host: &Host, seats: usize) -> (Claimed<Held>, bool) {
        let for_timers = match self.has_more {
            (true, false) => 0,
            (false, true) => seats,
            _ => (seats + usize::from(self.gives_timers_the_odd_seat)) / 2,
        };
        let (mut turns, timers) = tokio::join!(
            claim(host, Lane::Turns, seats - for_timers),
            claim(host, Lane::Timers, for_timers)
        );
        let now = host.node.now();
        let has_more = |claimed: &Claimed<Held>, limit| {
            claimed.items.len() == limit && claimed.next_due.is_some_and(|due| due <= now)
        };
        self.has_more = (has_more(&turns, seats - for_timers), has_more(&timers, for_timers));
        self.gives_timers_the_odd_seat = !self.gives_timers_the_odd_seat;
        turns.add(timers);
        (turns, self.has_more == (false, false))
    }
}

/// The tasks of earlier names go first, since they are older.
async fn claim(host: &Host, lane: Lane, limit: usize) -> Claimed<Held> {
    let (node, mut all) = (&host.node, Claimed { items: Vec::new(), next_due: None });
    for agent in host.spec.names().rev() {
        let limit = (limit - all.items.len()) as u32;
        let claim =
            || node.store.claim(Claim { agent: agent.into(), lane, now: node.now(), limit });
        if let Ok(claimed) = node.persist(claim).await {
            all.add(claimed);
        }
    }
    all
}

fn start(host: &Arc<Host>, claimed: Vec<Held>, mut reserved: Vec<Reservation>) {
    for held in claimed {
        let mut feed = host.node.hub.follow(&held.record.id);
        feed.hold(held.fence.epoch);
        host.node.spawn_turn(begin::claimed(host.clone(), held, feed, reserved.pop()));
    }
}

async fn nap(host: &Host, lane: Lane, next_due: Option<Timestamp>) {
    tokio::select! {
        biased;
        () = host.retired.cancelled() => {}
        _ = timeout(host.node.nap(next_due), host.lane(lane).notified()) => {}
    }
}
