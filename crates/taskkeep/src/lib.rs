//! A durable server for [A2A](https://a2a-protocol.org) agents.
//!
//! An agent is an async function that takes a [`Turn`] and returns its [`Ending`]. The [`Server`]
//! owns the rest of a task's life: it survives crashes, pauses for weeks, streams without gaps
//! and is safe to retry.
//!
//! ```no_run
//! use taskkeep::{AgentError, AgentSpec, Ending, Reason, Server, Turn};
//!
//! async fn greeter(turn: Turn) -> Result<Ending, AgentError> {
//!     if turn.reason == Reason::Start {
//!         return Ok(Ending::ask("What is your name?"));
//!     }
//!     turn.write(format!("Hello, {}.", turn.text())).await?;
//!     Ok(Ending::complete())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), taskkeep::ServeError> {
//!     let server = Server::new("taskkeep.db").agent(AgentSpec::new("greeter", greeter));
//!     server.serve("127.0.0.1:8420").await
//! }
//! ```
//!
//! # Features
//!
//! All are on by default. A library's user can set `default-features = false` for a shorter build.
//!
//! | Feature | Adds |
//! |---|---|
//! | `grpc` | The gRPC binding |
//! | `markdown` | Markdown in the console |
//! | `mcp` | Each agent as an MCP tool, at `/mcp` |
//! | `postgres` | The PostgreSQL store |
//! | `schedules` | Cron schedules |
//! | `schemas` | Typed questions: [`Ending::ask_for`] |
//! | `cli` | The `taskkeep` command, with all of the above |

mod handle;
mod reload;
mod retention;
mod secret;
mod server;
pub mod testing;

pub use handle::AgentHandle;
pub use server::{Running, ServeError, Server};
pub use taskkeep_client as client;
pub use taskkeep_core::{
    Count, Error, ErrorKind, Json, Metadata, Secret, Timestamp,
    lifecycle::{Child, Conversation, OnCrash, Policy, Reason, Style, Usage},
    model::{self, Artifact, Content, Message, Part, Task, TaskState},
};
#[cfg(feature = "schedules")]
pub use taskkeep_engine::Schedule;
pub use taskkeep_engine::{
    Agent, AgentError, AgentSpec, Allowed, Chunk, Context, Ending, IntoParts, Memory, Program,
    PushSettings, Settings, StartError, StopReason, Stopped, Turn, TurnInput,
};
pub use taskkeep_server as http;
