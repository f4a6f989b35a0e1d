//! Takes tasks from the store's queues: new ones, answered ones, timers, and those of a dead server.

use std::sync::Arc;

use taskkeep_core::lifecycle::Command;
use taskkeep_store::Lane;

use crate::{Service, run};

const MAX_CLAIM: usize = 256;

pub(crate) async fn run(service: Arc<Service>, lane: Lane) {
    let closing = service.node.closing.clone();
    while closing.run_until_cancelled(round(&service, lane)).await.is_some() {}
}

async fn round(service: &Arc<Service>, lane: Lane) {
    let (node, slots) = (&service.node, &service.slots);
    let limit = match lane {
        Lane::Turns => slots.vacancies().await.min(MAX_CLAIM),
        Lane::Deadlines => MAX_CLAIM,
    };
    let claim = || node.store.claim(&service.spec().name, lane, node.now(), limit as u32);
    let Ok(claimed) = node.persist(claim).await else {
        return tokio::time::sleep(node.nap(None)).await;
    };
    let drained = claimed.items.len() < limit;
    // All are held before any waits for a slot, so that no lease lapses meanwhile.
    let held: Vec<_> = (claimed.items.into_iter())
        .map(|held| {
            let mut feed = node.hub.follow(&held.record.id);
            feed.hold(held.fence.epoch);
            (held, feed)
        })
        .collect();
    for (held, feed) in held {
        let slot = match held.record.when_claimed() {
            Command::Start => Some(slots.take().await),
            _ => None,
        };
        node.spawn_turn(run::claimed(service.clone(), held, feed, slot));
    }
    if lane == Lane::Turns {
        slots.set_backlog(!drained);
    }
    if drained {
        let _ =
            tokio::time::timeout(node.nap(claimed.next_due), service.lane(lane).notified()).await;
    }
}
