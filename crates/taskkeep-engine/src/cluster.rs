//! What a node does because others share its store.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use taskkeep_store::{Lane, Wake};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Service, hub::Latest, node::Node};

/// Renews this node's leases, and stops the turns whose lease is lost.
pub(crate) async fn keep_leases(node: Arc<Node>, lease: Duration) {
    let mut renewed = Instant::now();
    loop {
        sleep(lease / 4).await;
        let (held, asked) = (node.hub.held(), Instant::now());
        if held.is_empty() {
            renewed = asked;
            continue;
        }
        let lost = match timeout(lease / 2, node.store.renew(held.clone())).await {
            Ok(Ok(lost)) => {
                renewed = asked;
                BTreeSet::from_iter(lost)
            }
            // Another node may be running them by now.
            _ if renewed.elapsed() >= lease => held.iter().map(|(id, _)| id.clone()).collect(),
            _ => continue,
        };
        for (id, epoch) in held.iter().filter(|(id, _)| lost.contains(id)) {
            node.hub.end_epoch(id, *epoch);
        }
    }
}

/// Learns what other nodes did to the tasks that are followed here: at once where a wake-up
/// arrives, and by polling where none does.
pub(crate) async fn follow_other_nodes(node: Arc<Node>, services: Vec<Arc<Service>>) {
    let mut wakes = node.store.wakes();
    let mut next_poll = Instant::now();
    loop {
        let mut ids = BTreeSet::new();
        let mut wake = timeout_at(next_poll, wakes.recv()).await.ok().and_then(Result::ok);
        while let Some(news) = wake {
            match news {
                Wake::Task(id) if node.hub.is_followed(&id) => drop(ids.insert(id)),
                Wake::Queue(agent) => {
                    for service in services.iter().filter(|service| service.spec().name == agent) {
                        service.lane(Lane::Turns).notify_one();
                    }
                }
                Wake::Task(_) | Wake::Webhooks => {}
            }
            wake = wakes.try_recv().ok();
        }
        let started = Instant::now();
        let polling = started >= next_poll;
        if polling {
            ids.extend(node.hub.followed());
        }
        if !ids.is_empty() {
            let probed = node.store.probe(ids.into_iter().collect()).await;
            for (id, seq, epoch) in probed.map_err(|error| node.report(error)).unwrap_or_default() {
                node.hub.publish(&id, Latest { seq, epoch, events: None });
            }
        }
        if polling {
            // However many streams are open, polling takes a small share of the time.
            next_poll = Instant::now()
                + node.nap(None).max(10 * started.elapsed()).min(Duration::from_secs(2));
        }
    }
}
