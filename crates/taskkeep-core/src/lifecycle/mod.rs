//! The task state machine: `(record, command) -> events | refusal`.
//!
//! A task is the fold of its [`Event`]s. Its [`Record`] is the little that a decision needs, and
//! stays the same size however much the task says. [`Output`] tracks artifacts while a turn runs.

mod command;
mod event;
mod machine;
mod output;
mod record;

pub use command::{Cause, Command, Ending, FirstAct, OnCrash, Policy, Style};
pub use event::{Chunk, Event};
pub use output::{Baselines, MAX_ARTIFACTS, MAX_OUTPUT_BYTES, Output, Rewind, Sizes};
pub use record::{Phase, Reason, Record, Scope, TurnState};
