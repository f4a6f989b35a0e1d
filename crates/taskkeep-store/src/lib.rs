//! Where tasks are kept: one interface, and its databases.
//!
//! A store holds no lifecycle rule. It writes what the state machine decided, atomically, and
//! answers only once that is on disk.

mod archive;
mod change;
mod error;
pub mod offload;
mod postgres;
mod purge;
mod query;
mod row;
mod sqlite;
mod store;
mod webhook;

use std::{path::Path, sync::Arc, time::Duration};

pub use archive::{Archive, Backlog, Entry, ExchangeEntry, Search, Tally, attach};
pub use change::{
    Change, Clear, Decide, Exchange, Fence, Handled, Held, Outcome, Page, RequestKey,
};
pub use error::{Result, StoreError};
pub use postgres::{Migrated, PostgresStore, migrate};
pub use purge::{Purged, Selection, purge};
pub use query::{Conversation, Cursor, Filter, Listing, LogQuery, Reading, Snapshot};
pub use sqlite::{SqliteStore, copy_sqlite, rewrite_sqlite};
pub use store::{Claimed, Lane, Notes, Store, Wake};
pub use webhook::{Delivery, Webhook};

/// Whether `location` is the URL of a PostgreSQL database, rather than the path of a file.
pub fn is_postgres(location: &str) -> bool {
    location.starts_with("postgres://") || location.starts_with("postgresql://")
}

/// Opens the store at `location`: a `postgres://` URL, or the path of a SQLite file. On
/// PostgreSQL, other nodes take over the work of one that has been silent for `lease`.
pub async fn open(location: &str, lease: Duration) -> Result<Arc<dyn Store>> {
    if is_postgres(location) {
        return Ok(Arc::new(PostgresStore::open(location, lease).await?));
    }
    // As a path it would be printed, password and all.
    if location.contains("://") {
        return Err(not_a_location());
    }
    Ok(Arc::new(SqliteStore::open(Path::new(location))?))
}

fn not_a_location() -> StoreError {
    StoreError::Open(
        "`store` must be the path of a SQLite file, or a URL that starts with postgres://".into(),
    )
}
