//! Where tasks are kept: one interface, and its databases.
//!
//! A store holds no lifecycle rule. It writes what the state machine decided, atomically, and
//! answers only once that is on disk.

mod change;
mod error;
mod query;
mod row;
mod sqlite;
mod store;
mod webhook;

pub use change::{
    Change, Clear, Decide, Exchange, Fence, Handled, Held, Outcome, Page, RequestKey,
};
pub use error::{Result, StoreError};
pub use query::{Cursor, Filter, Listing, LogQuery, Reading, Snapshot};
pub use sqlite::SqliteStore;
pub use store::{Claimed, Lane, Notes, Store, Wake};
pub use webhook::{Delivery, Webhook};
