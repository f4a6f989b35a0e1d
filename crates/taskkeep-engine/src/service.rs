//! One agent's side of the engine.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use taskkeep_core::{
    lifecycle::{Event, Phase, Scope},
    model::TaskState,
};
use taskkeep_store::{Change, Fence, Lane, RequestKey};
use tokio::sync::{Notify, watch};

use crate::{AgentSpec, hub::Latest, node::Node, slots::Slots};

/// Who makes a request, and what came with it.
#[derive(Debug, Clone, Default)]
pub struct Caller {
    /// Whose tasks the request sees.
    pub owner: String,
    /// The URIs in `A2A-Extensions`.
    pub extensions: Vec<String>,
    /// The W3C trace context.
    pub traceparent: Option<String>,
    /// The format of this request's webhooks, if not A2A 1.0. See [`crate::Engine::add_webhook_format`].
    pub webhook_format: Option<&'static str>,
}

/// The A2A operations of one agent.
///
/// An operation that has begun to write goes on even if its future is dropped.
pub struct Service {
    pub(crate) node: Arc<Node>,
    pub(crate) slots: Slots,
    /// Messages whose turn has no task yet. The sender is dropped once that is decided.
    pub(crate) undecided: Mutex<HashMap<RequestKey, watch::Receiver<()>>>,
    /// Held from counting a task's webhooks until one is added. Tasks share these by their ids.
    pub(crate) adding_webhook: [tokio::sync::Mutex<()>; 32],
    spec: AgentSpec,
    lanes: [Notify; 2],
}

impl Service {
    pub(crate) fn new(node: Arc<Node>, spec: AgentSpec) -> Arc<Self> {
        Arc::new(Self {
            node,
            slots: Slots::new(spec.slots),
            undecided: Mutex::default(),
            adding_webhook: Default::default(),
            spec,
            lanes: Default::default(),
        })
    }

    /// The agent's name, card and rules.
    pub fn spec(&self) -> &AgentSpec {
        &self.spec
    }

    /// Whether the agent can take a turn: the engine is not closing, and a process of it is up.
    pub fn is_ready(&self) -> bool {
        !self.node.closing.is_cancelled() && self.spec.pool.as_ref().is_none_or(|pool| pool.is_up())
    }

    pub(crate) fn scope(&self, caller: &Caller) -> Scope {
        Scope { owner: caller.owner.clone(), agent: self.spec.name.clone() }
    }

    /// Notified when there may be something new to claim.
    pub(crate) fn lane(&self, lane: Lane) -> &Notify {
        &self.lanes[lane as usize]
    }

    /// The one place where a change becomes visible on this node, so it is called after its commit.
    pub(crate) fn announce(&self, change: &Change, fence: Fence) {
        let record = &change.record;
        let latest =
            Latest { seq: record.seq, events: Some(change.events.clone()), epoch: fence.epoch };
        self.node.hub.publish(&record.id, latest);
        log_states(change);
        match record.phase {
            Phase::Ready => {
                self.slots.set_backlog(true);
                self.lane(Lane::Turns).notify_one();
            }
            Phase::Sleeping { .. } => self.lane(Lane::Turns).notify_one(),
            Phase::Paused { expires: Some(_) } => self.lane(Lane::Deadlines).notify_one(),
            Phase::Running | Phase::Paused { expires: None } | Phase::Ended => {}
        }
    }
}

fn log_states(Change { record, events, .. }: &Change) {
    let (task, agent, owner) = (&record.id, &record.scope.agent, &record.scope.owner);
    if record.state == TaskState::Failed {
        tracing::info!(task, agent, owner, "the task failed");
    }
    if tracing::enabled!(tracing::Level::DEBUG) {
        for state in events.iter().filter_map(Event::state) {
            tracing::debug!(task, agent, owner, %state, "a status was stored");
        }
    }
}
