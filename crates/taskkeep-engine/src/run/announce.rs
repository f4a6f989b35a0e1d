//! The one place where a change becomes visible on this node. It is called only after the commit.

use taskkeep_core::{
    lifecycle::{EntryKind, Event, Schedule},
    model::TaskState,
};
use taskkeep_store::{Change, Fence, Lane};

use super::Host;
use crate::node::{Latest, Node, count_usage};

/// The hub keeps a task's last commit outside the memory budget, so a larger one is read from the store.
const MAX_SHARED_BYTES: usize = 1 << 20;

/// Tells the task's followers, and whatever has work to do because of the change. A turn whose
/// epoch is older than `fence` is one of those followers, and stops.
///
/// `host` is that of the task's agent, if this node has it.
pub(super) fn announce(node: &Node, host: Option<&Host>, change: &Change, fence: Fence) {
    let is_light = change.events.iter().map(Event::weight).sum::<usize>() <= MAX_SHARED_BYTES;
    let events = is_light.then(|| change.events.clone());
    let latest = Latest { seq: change.record.seq, events, epoch: fence.epoch, posts: 0 };
    node.hub.publish(&change.record.id, latest);
    if let Some((host, (lane, _))) = host.zip(change.schedule.and_then(Lane::of)) {
        if change.schedule == Some(Schedule::Now) {
            host.seats.set_backlog(true);
        }
        host.lane(lane).notify_one();
    }
    if !change.posts.is_empty() {
        node.hub.note_post(&change.record.id);
    }
    if !change.letters.is_empty() {
        node.mail.notify_one();
    }
    observe(change);
}

pub(super) fn has_crashed(change: &Change) -> bool {
    change.entries.iter().any(|entry| matches!(entry.kind, EntryKind::Crashed { .. }))
}

fn observe(change @ Change { record, events, .. }: &Change) {
    let (task, agent, owner) = (&record.id, &record.scope.agent, &record.scope.owner);
    if record.state == TaskState::Failed {
        tracing::info!(task, agent, owner, "the task failed");
    } else if has_crashed(change) {
        metrics::counter!("taskkeep_retries_total", "agent" => agent.clone()).increment(1);
    }
    for usage in change.entries.iter().flat_map(|entry| entry.kind.usage()) {
        count_usage(&record.scope, usage);
    }
    if tracing::enabled!(tracing::Level::DEBUG) {
        for state in events.iter().filter_map(Event::state) {
            tracing::debug!(task, agent, owner, %state, "a status was stored");
        }
    }
}
