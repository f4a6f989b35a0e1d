//! Where tasks are kept: one interface, and its databases.
//!
//! A store holds no lifecycle rule. It writes what the state machine decided, atomically, and
//! answers only once that is on disk. The databases see only small, opaque [`Value`]s: checksums,
//! large content and paging are dealt with once, above them.

mod access;
mod error;
mod format;
mod index;
mod interface;
pub mod offload;
mod open;
#[cfg(feature = "postgres")]
mod postgres;
mod purge;
mod sqlite;

pub use access::{
    COPIES, Folded, LogReader, Transcript, Upload, check_blobs, cost_of, fill_holes, fold, metered,
    read_content, read_entries, read_exchange, read_first_entries, read_letter, read_memory,
    read_posted, read_transcript, read_variables, resolve,
};
pub use error::{Result, StoreError};
pub use format::{
    Change, Delivery, EntryPage, Exchange, ExchangeRow, MemoryRow, Outgoing, Page, Snapshot, Value,
};
pub use index::{Found, Spent, find_tasks, keep_index, sum_usage};
pub use interface::{
    Admin, Advanced, Amendment, Backlog, BlobRow, Blobs, Claim, Claimed, ContextId, Cursor, Decide,
    ExchangeQuery, Exchanges, Fence, Filter, Handled, Head, Held, Index, Keyed, Lane, Lease,
    Listing, LogQuery, Mail, NewTask, Queues, Reading, Reads, RequestKey, ScannedExchange,
    ScannedTask, Search, Segment, Start, Store, Tally, Tasks, Ties, Undelivered, UploadId, Wake,
    Webhook, Webhooks, Written,
};
pub use open::{Access, attach, is_postgres, open};
#[cfg(feature = "postgres")]
pub use postgres::{Migrated, PostgresStore, migrate};
pub use purge::{Purged, Selection, purge};
pub use sqlite::{SqliteStore, copy_sqlite, rewrite_sqlite};
