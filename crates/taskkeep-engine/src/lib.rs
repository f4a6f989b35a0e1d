//! Runs A2A agents in durable turns.
//!
//! An [`Engine`] joins agents to a store. Each agent's [`Service`] has the A2A operations, which
//! the bindings translate. Every transition is decided by [`taskkeep_core::lifecycle`].

mod admit;
mod agent;
mod cluster;
mod dispatch;
mod ending;
mod engine;
mod hub;
mod keys;
mod load;
mod node;
mod process;
mod query;
mod run;
mod send;
mod service;
mod slots;
mod trace;
mod turn;
mod watch;
mod webhooks;

pub use agent::{Agent, AgentError, AgentSpec};
pub use ending::{Ending, IntoParts};
pub use engine::{Engine, Settings, StartError};
pub use keys::Keys;
pub use load::Context;
pub use process::Program;
pub use service::{Caller, Service};
pub use taskkeep_store::offload;
pub use trace::Span;
pub use turn::{StopReason, Stopped, Turn, TurnInput};
pub use watch::Events;
pub use webhooks::{Allowed, PushSettings};
