//! Opens the file: its lock, its settings and its format.

use std::{
    fs::{File, OpenOptions, TryLockError},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{
    batch::{Batch, refused},
    blobs, journal, queue, upgrade,
};
use crate::{Result, StoreError, format::VERSION};

/// "tkpp", in the file's header.
const APPLICATION_ID: i32 = 0x746b_7070;
/// How long another program waits for the server to apply its journal.
const PATIENCE: Duration = Duration::from_secs(15);

/// Makes the file if need be, and takes the lock that keeps a second server out.
pub(super) fn lock(path: &Path) -> Result<(PathBuf, File)> {
    let unwritable = |error: std::io::Error| {
        StoreError::Open(format!(
            "cannot write the store {}: {error}. Check that its folder exists and that this user may write there, or set `store` to another path",
            path.display()
        ))
    };
    let mut private = OpenOptions::new();
    private.append(true).create(true).mode(0o600);
    // Closing any descriptor of a database drops this process's SQLite locks on it.
    if !path.exists() {
        private.open(path).map_err(unwritable)?;
    }
    let real = path.canonicalize().map_err(unwritable)?;
    let lock = private.open(real.with_added_extension("lock")).map_err(unwritable)?;
    match lock.try_lock() {
        Ok(()) => Ok((real, lock)),
        Err(TryLockError::Error(error)) => Err(unwritable(error)),
        Err(TryLockError::WouldBlock) => Err(StoreError::Open(format!(
            "the store {} is in use by another taskkeep server. Stop that one, or set `store` to another path; several nodes need PostgreSQL",
            path.display()
        ))),
    }
}

pub(super) fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connect = || {
        let db = Connection::open_with_flags(path, flags)?;
        db.busy_timeout(Duration::from_secs(5))?;
        db.set_prepared_statement_cache_capacity(128);
        db.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY",
        )?;
        // Always, and not only in a purge: a replaced checkpoint or snapshot is content too.
        db.pragma_update(None, "secure_delete", true)?;
        Ok(db)
    };
    connect().map_err(|error| explain(path, &error))
}

/// The one connection that writes. The format is brought up to date in one transaction, so a
/// store whose upgrade is cut short is still wholly of its old format.
pub(super) fn connect_writer(path: &Path) -> Result<Connection> {
    let mut db = connect(path)?;
    let (format, explained) = (schema_version(&db, path)?, |error| explain(path, &error));
    tune(&db).map_err(explained)?;
    let failed = |error| match format {
        1..VERSION => not_upgraded(path, format, &error),
        _ => StoreError::Open(format!(
            "cannot open the store {}: {}",
            path.display(),
            advise(&error)
        )),
    };
    if format == VERSION {
        db = Batch::recover(db).map_err(failed)?.db;
    }
    let transaction = db.transaction().map_err(explained)?;
    upgrade::from(&transaction, format).and_then(|()| take_over(transaction)).map_err(failed)?;
    if (1..VERSION).contains(&format) {
        tracing::info!("the store now has format {VERSION}");
    }
    Ok(db)
}

/// A store that is there already, and the lock that keeps servers out of it.
#[cfg(feature = "postgres")]
pub(crate) fn open_existing(path: &Path) -> Result<(Connection, File)> {
    must_exist(path)?;
    let (path, lock) = lock(path)?;
    Ok((connect_writer(&path)?, lock))
}

/// A connection to a store that is there already and that a server may be using, and its format.
pub(super) fn connect_to_any_format(path: &Path) -> Result<(Connection, usize)> {
    must_exist(path)?;
    let db = connect(path)?;
    let format = schema_version(&db, path)?;
    Ok((db, format))
}

/// Like [`connect_to_any_format`], but only to the current one.
pub(super) fn connect_beside(path: &Path) -> Result<Connection> {
    match connect_to_any_format(path)? {
        (db, VERSION) => Ok(db),
        (_, format) => Err(StoreError::Open(format!(
            "the store {} has format {format}. Stop its server, and run `taskkeep upgrade` or start this taskkeep's server",
            path.display()
        ))),
    }
}

/// Waits until the tables have all that the journal holds now. If no server is there to apply it,
/// this does.
pub(super) fn catch_up(path: &Path) -> Result<()> {
    let (db, started) = (connect_beside(path)?, Instant::now());
    let Some((_, last)) = journal::span(&db)? else { return Ok(()) };
    while journal::span(&db)?.is_some_and(|(first, _)| first <= last) {
        if let Ok(_lock) = lock(path) {
            return match Batch::recover(db)?.journal.has_failed() {
                true => Err(refused()),
                false => Ok(()),
            };
        }
        if started.elapsed() > PATIENCE {
            return Err(StoreError::Unavailable(
                "its latest changes are only in its journal. Its server must be able to write to it, or with no server this user".into(),
            ));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Applies the journal of a copy that nobody else has open.
pub(super) fn complete_copy(path: &Path) -> Result<()> {
    Batch::recover(connect(path)?).map(drop)
}

fn must_exist(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(file) if file.is_file() && file.len() > 0 => Ok(()),
        _ => Err(StoreError::Open(format!("there is no store at {}", path.display()))),
    }
}

/// Refuses a file that is another program's, or a later taskkeep's.
fn schema_version(db: &Connection, path: &Path) -> Result<usize> {
    let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                  FROM pragma_application_id, pragma_user_version";
    let (application, version, objects): (i32, u32, u32) =
        db.query_row(header, [], |row| row.try_into()).map_err(|error| explain(path, &error))?;
    if application != APPLICATION_ID && objects > 0 {
        return Err(not_a_store(path));
    }
    if version as usize > VERSION {
        return Err(StoreError::Open(format!(
            "the store {} has format {version}, and this taskkeep reads up to {VERSION}. Upgrade taskkeep",
            path.display()
        )));
    }
    Ok(version as usize)
}

fn tune(db: &Connection) -> rusqlite::Result<()> {
    // Pages are small, because a commit writes several whole ones however little it changes.
    // The cache is small, because SQLite walks all of it after a commit that has split pages.
    // If the checkpointer falls 20,000 pages behind, the writer copies the WAL itself.
    db.execute_batch(
        "PRAGMA page_size = 2048;
         PRAGMA journal_mode = WAL;
         PRAGMA cache_size = -8192;
         PRAGMA wal_autocheckpoint = 20000;
         PRAGMA journal_size_limit = 67108864;",
    )
}

/// Ends the leases and the uploads of the server that had the file before.
fn take_over(transaction: rusqlite::Transaction) -> Result<()> {
    // Written every time: the commit syncs whatever a killed server left unsynced in the WAL.
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", VERSION as u32)?;
    queue::release_all(&transaction)?;
    blobs::sweep_uploads(&transaction, None)?;
    Ok(transaction.commit()?)
}

fn advise(error: &StoreError) -> String {
    match error {
        StoreError::Damaged(cause) => format!("{cause}. Restore it from a backup"),
        StoreError::Unavailable(cause) => format!(
            "{cause}. Check that its disk has room, that this user may write it, and that no other program has it locked"
        ),
        error => error.to_string(),
    }
}

fn not_upgraded(path: &Path, format: usize, error: &StoreError) -> StoreError {
    let more = match error {
        StoreError::Damaged(_) => "or save what can be read with the older taskkeep's `export`",
        _ => "and start again. An upgrade needs up to three times the store's size in free space",
    };
    StoreError::Open(format!(
        "cannot upgrade the store {}, which is unchanged and still has format {format}: {}, {more}",
        path.display(),
        advise(error)
    ))
}

fn not_a_store(path: &Path) -> StoreError {
    StoreError::Open(format!(
        "{} is not a taskkeep task store. Set `store` to another path",
        path.display()
    ))
}

fn explain(path: &Path, error: &rusqlite::Error) -> StoreError {
    let fix = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => return not_a_store(path),
        Some(ErrorCode::DatabaseBusy) => "Close the program that has it locked",
        Some(ErrorCode::DiskFull) => "Free some space on its disk",
        Some(ErrorCode::DatabaseCorrupt) => "Restore it from a backup",
        _ => "Check that it is a file, and that this user may write it and its folder",
    };
    StoreError::Open(format!("cannot open the store {}: {error}. {fix}", path.display()))
}
