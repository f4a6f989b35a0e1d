//! Runs A2A agents in durable turns.
//!
//! An [`Engine`] joins agents to a store. Each agent's [`Service`] has the A2A operations, which
//! the bindings translate. Every transition is decided by [`taskkeep_core::lifecycle`]; this crate
//! carries commands to it, and carries out what it decides.

mod agent;
mod engine;
mod executors;
mod inspect;
mod node;
mod read;
mod run;
mod service;
mod settings;
mod webhooks;

#[cfg(feature = "schedules")]
pub use agent::Schedule;
pub use agent::{
    Agent, AgentError, AgentSpec, Chunk, Ending, IntoParts, Memory, Stopped, Turn, TurnInput,
    executor,
};
pub use engine::Engine;
pub use executors::{IfBroken, Program, remembering_ready};
pub use inspect::{Failed, FailureFilter, Inspector, ListedTask, TaskView, Timeline, Viewer};
pub use node::{Share, Span, Tab};
pub use read::{Body, Contents, Context, Events, TextForm};
pub use service::{Begun, Caller, Following, Service};
pub use settings::{Allowed, Keys, PushSettings, Settings, StartError};
pub use taskkeep_core::lifecycle::StopReason;
pub use taskkeep_store::{
    Backlog, COPIES, Cursor, Delivery, Exchange, Search, Tally, cost_of, offload,
};
