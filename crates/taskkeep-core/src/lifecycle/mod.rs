//! Every rule about a task's life.
//!
//! A task is the fold of its [`Event`]s. Its [`Record`] is the little that a decision needs, and
//! stays the same size however much the task says. Two things change a task:
//!
//! - a [`Command`], from a client or the server, through [`Record::apply`];
//! - an [`Act`] of its agent, through [`ActiveTurn::apply`].
//!
//! Both give a [`Decision`]: events for clients, private [entries](Entry), and [`Effect`]s. The
//! engine and the stores only carry that out.

mod command;
mod decision;
mod entry;
mod event;
mod failure;
mod family;
mod letter;
mod line;
mod memory;
mod policy;
mod record;
mod retry;
mod token;
mod turn;
mod usage;
mod variable;
mod version;

pub use command::{Command, Reply};
pub use decision::{Decision, Effect, Schedule};
pub use entry::{Cause, Entry, EntryKind, MAX_ENTRIES};
pub use event::{Chunk, Event};
pub use failure::Failure;
pub use family::{Birth, Child, MAX_CHILDREN, MAX_DEPTH, Roster, Standing, Wake};
pub use letter::Letter;
pub use line::{Conversation, Line, MAX_LINE, Place};
pub use memory::{Edit, Edits, MAX_MEMORY_BYTES, Remembered};
pub use policy::{OnCrash, Policy};
pub use record::{Names, Phase, Reason, Record, Scope, StopReason, Summary};
pub use retry::Retry;
pub use token::JoinedEvents;
pub use turn::{
    Act, ActiveTurn, Annotation, FirstAct, Kept, MAX_ACT_BYTES, MAX_ARTIFACTS, MAX_OUTPUT_BYTES,
    MAX_UNREAD, Mailbox, Rewind, Saved, SavedStep, Style, TurnEnd, split_history,
};
pub use usage::Usage;
pub use variable::{Lifetime, RequestOptions};
