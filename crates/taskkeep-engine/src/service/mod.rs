//! The A2A operations of one agent, which the bindings call.

mod admit;
mod following;
mod formerly;
mod query;
mod route;
mod send;
mod single_flight;
mod webhooks;

use std::sync::Arc;

use taskkeep_core::{Error, lifecycle::Scope};
use taskkeep_store::Folded;

pub use self::following::{Begun, Following};
use self::single_flight::SingleFlight;
use crate::{
    agent::AgentSpec,
    node::{Node, Tab},
    read::{TextForm, load_in},
    run::Host,
};

/// Who makes a request, and what came with it.
#[derive(Debug, Clone, Default)]
pub struct Caller {
    /// Whose tasks the request sees.
    pub owner: String,
    /// The operator who makes it in that owner's name, if one does.
    pub operator: Option<String>,
    /// The URIs in `A2A-Extensions`.
    pub extensions: Vec<String>,
    /// The W3C trace context.
    pub traceparent: Option<String>,
    /// What tracing vendors add to it.
    pub tracestate: Option<String>,
    /// The format of this request's webhooks, if not A2A 1.0. See `Engine::add_webhook_format`.
    pub webhook_format: Option<&'static str>,
    /// The memory that the request holds.
    pub tab: Tab,
    /// How it is given the agent's text.
    pub text_form: TextForm,
}

/// The A2A operations of one agent.
///
/// An operation that has begun to write goes on even if its future is dropped. What one returns
/// only refers to its large content, which [`Contents`](crate::Contents) gets.
pub struct Service {
    host: Arc<Host>,
    /// The messages whose turn has no task yet, and the lines that a message is joining.
    undecided: Arc<SingleFlight>,
    /// Held from counting a task's webhooks until one is added. Tasks share these by their ids.
    adding_webhook: Arc<[tokio::sync::Mutex<()>; 32]>,
}

impl Service {
    /// It shares the locks of the service that it will replace, whose requests may still run.
    pub(crate) fn new(host: Arc<Host>, earlier: Option<&Arc<Self>>) -> Arc<Self> {
        let locks = earlier.map(|it| (it.undecided.clone(), it.adding_webhook.clone()));
        let (undecided, adding_webhook) = locks.unwrap_or_default();
        Arc::new(Self { host, undecided, adding_webhook })
    }

    /// The agent's name, card and rules.
    pub fn spec(&self) -> &AgentSpec {
        &self.host.spec
    }

    /// Whether the agent can take a turn: the engine is not closing, and a process of it is up.
    pub fn is_ready(&self) -> bool {
        self.host.is_up() && !self.node().closing.is_cancelled()
    }

    fn node(&self) -> &Arc<Node> {
        &self.host.node
    }

    /// One of the caller's tasks as of event `upto`, or with `None` as it is now.
    async fn load(
        &self,
        caller: &Caller,
        id: &str,
        upto: Option<u64>,
    ) -> Result<Box<Folded>, Error> {
        let (node, owner) = (self.node(), &caller.owner);
        let is_in = |scope: &Scope| self.spec().keeps_for(owner, scope);
        node.read_for(&caller.tab, || load_in(node, owner, is_in, id, upto)).await
    }

    fn scope(&self, caller: &Caller) -> Scope {
        Scope { owner: caller.owner.clone(), agent: self.spec().name.clone() }
    }
}

fn required<'a>(field: &str, id: &'a str) -> Result<&'a str, Error> {
    match id {
        "" => Err(Error::invalid(field, "is required")),
        id => Ok(id),
    }
}
