//! What an agent's author sees, and the [`Executor`] that the engine sees in its place.

mod children;
mod chunk;
#[cfg(feature = "schedules")]
mod cron;
mod ending;
pub mod executor;
mod failure;
mod input;
mod memory;
mod receive;
mod spec;
mod step;
mod turn;
mod window;

#[cfg(feature = "schedules")]
pub use self::cron::Schedule;
pub use self::{
    chunk::Chunk,
    ending::{Ending, IntoParts},
    input::TurnInput,
    memory::Memory,
    spec::{Agent, AgentError, AgentSpec},
    turn::{Stopped, Turn},
};
pub(crate) use self::{
    executor::{Executor, Seat, SharedProcess},
    failure::{failure_of, panicked},
    turn::{OnDisk, Queued},
};
