//! One agent on one node, from one reload to the next.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use metrics::Histogram;
use taskkeep_store::Lane;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::seats::Seats;
use crate::{agent::AgentSpec, node::Node};

pub(crate) struct Host {
    pub(crate) node: Arc<Node>,
    pub(crate) spec: AgentSpec,
    pub(crate) seats: Seats,
    /// For turns and timers, which share the seats, and for deadlines.
    lanes: [Notify; 2],
    /// Canceled when a reload replaces it or the engine closes. Its running turns go on.
    pub(crate) retired: CancellationToken,
    successor: OnceLock<Arc<Host>>,
    timings: OnceLock<Timings>,
}

/// Kept, since looking a metric up costs more than recording it.
pub(super) struct Timings {
    pub(super) queue_wait: Histogram,
    pub(super) turn: Histogram,
}

/// The hosts that take turns now.
#[derive(Default)]
pub(crate) struct Hosts(pub(crate) ArcSwap<Vec<Arc<Host>>>);

impl Hosts {
    /// The one that has the tasks of that name.
    pub(crate) fn named(&self, agent: &str) -> Option<Arc<Host>> {
        self.0.load().iter().find(|host| host.spec.has_name(agent)).cloned()
    }
}

impl Host {
    pub(crate) fn new(node: Arc<Node>, spec: AgentSpec) -> Arc<Self> {
        let (seats, retired) =
            (Seats::new(spec.slots, spec.executor.clone()), node.closing.child_token());
        let (lanes, successor, timings) = Default::default();
        Arc::new(Self { node, spec, seats, lanes, retired, successor, timings })
    }

    pub(super) fn timings(&self) -> &Timings {
        let of = |name| metrics::histogram!(name, "agent" => self.spec.name.clone());
        self.timings.get_or_init(|| Timings {
            queue_wait: of("taskkeep_queue_wait_seconds"),
            turn: of("taskkeep_turn_seconds"),
        })
    }

    /// Notified when there may be something new to claim. A turn that outlasts a reload wakes
    /// the successor.
    pub(crate) fn lane(&self, lane: Lane) -> &Notify {
        let own = &self.lanes[usize::from(lane == Lane::Deadlines)];
        self.successor().map_or(own, |next| next.lane(lane))
    }

    /// Whether its agent can take a turn. A request that outlasts a reload is told of the
    /// successor, and an agent that the reload has removed is not missed.
    pub(crate) fn is_up(&self) -> bool {
        // In this order, since a host retires before its processes end.
        self.spec.executor.is_up()
            || (self.retired.is_cancelled() && self.successor().is_none_or(|next| next.is_up()))
    }

    /// The host that a reload has put in its place.
    pub(crate) fn successor(&self) -> Option<&Arc<Self>> {
        self.successor.get()
    }

    /// Starts no more turns. The result ends the agent's processes, once their turns are over.
    pub(crate) fn retire(
        self: Arc<Self>,
        successor: Option<Arc<Self>>,
    ) -> impl Future<Output = ()> + use<> {
        let successor = successor.map(|next| self.successor.get_or_init(|| next));
        let turns_are_over = self.seats.hand_over(successor.map(|next| &next.seats));
        self.retired.cancel();
        async move {
            self.node.stopped.clone().cut_short(turns_are_over).await;
            self.spec.executor.close().await;
        }
    }
}
