//! The four kinds of agent. Each is an [`Executor`](crate::agent::Executor), and has a constructor
//! on [`AgentSpec`](crate::agent::AgentSpec).

mod child;
mod command;
mod function;
mod jsonl;
mod save;
mod upstream;

use std::time::Duration;

pub use self::{
    child::Program,
    jsonl::{IfBroken, remembering_ready},
};

/// How long a process gets to stop a turn by itself.
const STOP_GRACE: Duration = Duration::from_secs(5);
