//! What a node does because others share its store.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use taskkeep_core::Timestamp;
use taskkeep_store::{Head, Lane, Lease, Wake};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Hosts;
use crate::node::{Latest, Node};

/// An upload that is this old belongs to a node that has died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Erases what dead nodes were uploading. A lone server does that when it opens its store.
pub(crate) async fn sweep_uploads(node: Arc<Node>) {
    loop {
        let cutoff = node.now().since(Timestamp::default()).saturating_sub(ABANDONED_AFTER);
        let _ = node.persist(|| node.store.sweep_uploads(Timestamp::default().after(cutoff))).await;
        sleep(ABANDONED_AFTER / 6).await;
    }
}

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
            _ if renewed.elapsed() >= lease => held.iter().map(|held| held.id.clone()).collect(),
            _ => continue,
        };
        for Lease { id, epoch } in held.iter().filter(|held| lost.contains(&held.id)) {
            node.hub.end_epoch(id, *epoch);
        }
    }
}

/// Learns what other nodes did to the tasks that are followed here: at once where a wake-up
/// arrives, and by polling where none does.
pub(crate) async fn follow_other_nodes(node: Arc<Node>, hosts: Arc<Hosts>) {
    let mut wakes = node.store.wakes();
    let mut next_poll = Instant::now();
    loop {
        let mut ids = BTreeSet::new();
        let mut wake = timeout_at(next_poll, wakes.recv()).await.ok().and_then(Result::ok);
        while let Some(news) = wake {
            match news {
                Wake::Task(id) if node.hub.is_followed(&id) => {
                    node.hub.note_post(&id);
                    ids.insert(id);
                }
                Wake::Queue(agent) => {
                    if let Some(host) = hosts.named(&agent) {
                        host.lane(Lane::Turns).notify_one();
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
            catch_up(&node, ids).await;
        }
        if polling {
            // However many streams are open, polling takes a small share of the time.
            next_poll = Instant::now()
                + node.nap(None).max(10 * started.elapsed()).min(Duration::from_secs(2));
        }
    }
}

async fn catch_up(node: &Node, ids: BTreeSet<String>) {
    let mut missing: BTreeSet<_> =
        ids.iter().filter(|id| node.hub.knows_as_stored(id)).cloned().collect();
    let heads = node.store.heads(ids.into_iter().collect()).await;
    let Ok(heads) = heads.map_err(|error| node.report(error)) else { return };
    for Head { id, seq, epoch } in heads {
        node.hub.publish(&id, Latest { seq, epoch, ..Latest::default() });
        missing.remove(&id);
    }
    // A failover to a standby that lagged can lose a task. Its clients must not wait for ever.
    missing.iter().for_each(|id| node.hub.vanish(id));
}
