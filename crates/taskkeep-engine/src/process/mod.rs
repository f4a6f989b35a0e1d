//! Agents that are other programs.

mod child;
mod files;
mod jsonl;
mod pool;
mod protocol;
mod text;
mod worker;

use std::time::Duration;

pub use self::child::Program;
pub(crate) use self::pool::Pool;

/// How long a process gets to stop a turn by itself.
const STOP_GRACE: Duration = Duration::from_secs(5);
