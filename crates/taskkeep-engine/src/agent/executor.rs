//! How the engine runs an agent, whatever its kind.

use std::{
    future::{pending, ready},
    sync::Arc,
};

use futures_util::future::BoxFuture;
use taskkeep_core::lifecycle::Cause;

use super::{AgentError, AgentSpec, Ending, Turn};

type AgentFuture = BoxFuture<'static, Result<Ending, AgentError>>;

/// An executor's promise to run one turn. Call it to do so; dropping it gives the seat back.
pub type Seat = Box<dyn FnOnce(Turn) -> AgentFuture + Send>;

/// Runs the turns of one agent. The engine reserves a seat before it takes a task from the queue,
/// so work stays there, for any node to take, while this agent cannot run it.
pub trait Executor: Send + Sync + 'static {
    /// A seat, if one is free now.
    fn try_reserve(self: Arc<Self>) -> Option<Seat>;

    /// Waits for a seat. This default is for an executor that always has one.
    fn reserve(self: Arc<Self>) -> BoxFuture<'static, Seat> {
        match self.try_reserve() {
            Some(seat) => Box::pin(ready(seat)),
            None => Box::pin(pending()),
        }
    }

    /// How many turns it has room for, if its processes set a limit.
    fn capacity(&self) -> Option<usize> {
        None
    }

    /// Resolves when an attempt to start the agent fails, with none of it running.
    fn fails_to_start(&self) -> BoxFuture<'_, ()> {
        Box::pin(pending())
    }

    /// Whether a turn's messages must come with their large content in memory. If not, they only
    /// refer to it, and the executor streams it to the agent.
    fn needs_content_in_memory(&self) -> bool;

    /// Whether the agent's code runs in the server's process, which it can then take down.
    fn runs_in_the_server(&self) -> bool {
        false
    }

    /// Whether turns share a process. Each then says when it has got into one.
    fn shares_processes(&self) -> bool {
        false
    }

    /// Whether none of the agent is running, and the last attempt to start it failed.
    fn is_broken(&self) -> bool {
        false
    }

    /// Whether the agent is there to take turns.
    fn is_up(&self) -> bool {
        true
    }

    /// Whether a message that comes while a task works can reach the agent.
    fn can_be_steered(&self) -> bool {
        true
    }

    /// Cancels the task on another server that did one task's work, as far as that can be done.
    fn cancel_remote(self: Arc<Self>, _id: String) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Ends whatever the executor keeps running.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// A process that runs many turns.
pub(crate) trait SharedProcess: Send + Sync {
    /// Set if it is not answering: how many turns it has, any of which may be blocking it.
    fn blocked_turns(&self) -> Option<u32>;
}

/// An agent with the default rules, which `executor` runs.
pub fn agent(name: &str, executor: Arc<dyn Executor>) -> AgentSpec {
    AgentSpec::with_executor(name, executor)
}

/// The ending of a turn whose process has died, along with that many `others`.
pub fn process_died(others: u32) -> Ending {
    Ending::crash(Cause::Process { others }, "The agent's process died.")
}

/// Set if the turn may be what keeps killing its process: how many turns are under that suspicion.
pub fn suspects(turn: &Turn) -> Option<u32> {
    turn.suspects
}
