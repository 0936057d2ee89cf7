//! Creating, recognising and copying the database file.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::Fault;
use crate::store::StoreError;
use crate::store::columns::{FORMAT, check_format};
use crate::store::lock::{create_private_file, create_private_folder};

/// `PSFL`, in the header of every store.
const APPLICATION_ID: i32 = 0x5053_464c;

/// SQLite's own handler backs off to 100 ms, and so rarely finds the gaps between a busy process's commits.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
const BUSY_TRIES: i32 = 60_000;

/// A checkpoint costs three syncs. A log that is still growing makes every sync slower, so it is not left to grow long.
const WRITER_SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA wal_autocheckpoint = 2000;
    PRAGMA journal_size_limit = 33554432;
";

/// Opens the store at `path` for writing, creating it if need be. Also returns its path with links resolved.
pub(super) fn open_or_create(path: &Path) -> Result<(Connection, PathBuf), Fault> {
    if let Some(folder) = path.parent() {
        create_private_folder(folder)?;
    }
    if let Err(error) = create_database_file(path)
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error.into());
    }
    let path = path.canonicalize()?;
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file").into());
    }
    #[cfg(unix)]
    if metadata.len() == 0 {
        // An empty file that someone made for us. SQLite gives its other files the same mode.
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }

    let mut db = connect(&path)?;
    // Looked at before anything is written, so that a file which is not ours stays as it was.
    let ready = is_store(&db)?;
    db.execute_batch(WRITER_SETTINGS)?;
    use_write_ahead_log(&db)?;
    if !ready {
        let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !is_store(&tx)? {
            tx.execute_batch(include_str!("schema.sql"))?;
            tx.pragma_update(None, "application_id", APPLICATION_ID)?;
            tx.pragma_update(None, "user_version", FORMAT)?;
        }
        tx.commit()?;
    }
    Ok((db, path))
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let mut db =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_handler(Some(wait_while_busy))?;
    db.set_prepared_statement_cache_capacity(48);
    db.pragma_update(None, "temp_store", "MEMORY")?;
    Ok(db)
}

fn wait_while_busy(tries: i32) -> bool {
    sleep(BUSY_PAUSE);
    tries < BUSY_TRIES
}

/// Whether the database is a store that this release reads, or else empty. Anything else is an error.
fn is_store(db: &Connection) -> Result<bool, Fault> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    match db.query_row(sql, [], |row| <(i32, i64, i64)>::try_from(row))? {
        (APPLICATION_ID, format, _) => Ok(check_format(format).map(|()| true)?),
        (0, 0, 0) => Ok(false),
        _ => Err(io::Error::other("it is another program's database").into()),
    }
}

fn use_write_ahead_log(db: &Connection) -> Result<(), Fault> {
    let mut tries = 0;
    loop {
        match db.query_row("PRAGMA journal_mode = WAL", [], |row| row.get::<_, String>(0)) {
            Ok(mode) if mode == "wal" => return Ok(()),
            Ok(_) => return Err(io::Error::other("its file system does not support a write-ahead log").into()),
            // Processes that switch at once would deadlock, so SQLite refuses one without calling the busy handler.
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && wait_while_busy(tries) => {
                tries += 1;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Copies the database as it is at one instant. `to` appears whole or not at all, and nothing is overwritten.
pub(super) fn back_up(db: &Connection, to: &Path) -> Result<(), Fault> {
    let to = std::path::absolute(to)?;
    if to.symlink_metadata().is_ok() {
        return Err(io::Error::from(ErrorKind::AlreadyExists).into());
    }
    let partial = to.with_added_extension(format!("{}.partial", uuid::Uuid::new_v4().simple()));
    create_database_file(&partial)?;
    let copy = || -> Result<(), Fault> {
        let name = partial.to_str().ok_or_else(|| io::Error::other("the path is not UTF-8"))?;
        db.execute("VACUUM INTO ?", [name])?;
        OpenOptions::new().write(true).open(&partial)?.sync_all()?;
        fs::rename(&partial, &to)?;
        #[cfg(unix)]
        if let Some(folder) = to.parent() {
            fs::File::open(folder)?.sync_all()?;
        }
        Ok(())
    };
    copy().inspect_err(|_| drop(fs::remove_file(&partial)))
}

fn create_database_file(path: &Path) -> io::Result<()> {
    // Closing any descriptor of a file drops the whole process's locks on it, SQLite's among them. So no other thread
    // may get as far as opening the database until this one is closed.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();
    create_private_file(path).map(drop)
}

/// Says which file an error is about.
pub(super) fn about(path: &Path, fault: Fault) -> StoreError {
    match fault {
        Fault::Refused(refusal) => refusal,
        Fault::Failed(cause) => StoreError::unavailable(FileError { path: path.to_owned(), cause }),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
struct FileError {
    path: PathBuf,
    #[source]
    cause: Box<dyn std::error::Error + Send + Sync>,
}
