//! The SQLite file. Everything here blocks.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, OptionalExtension, Result};

use crate::store::{Commit, Entry, OpenError, Usage};

const SCHEMA_VERSION: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE definitions (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;
    CREATE TABLE journal (number INTEGER PRIMARY KEY, batch BLOB NOT NULL) STRICT;
    CREATE TABLE head (number INTEGER NOT NULL) STRICT;
    INSERT INTO head VALUES (0);";
/// With less room than this, new work waits.
const RESERVE_BYTES: u64 = 32 << 20;
/// Free space in the file that is kept for reuse, not given back.
const SLACK_BYTES: u64 = 16 << 20;
const SLICE_BYTES: usize = 1 << 20;

pub struct Database {
    pub(super) connection: Connection,
    path: PathBuf,
    /// The kernel releases it however the process ends.
    _lock: File,
}

impl Database {
    pub fn open(dir: &Path) -> Result<Self, OpenError> {
        let unusable = |error| OpenError(format!("cannot use the data directory {}: {error}", dir.display()));
        let private = |path: &Path| OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unusable)?;
        let lock = private(&dir.join("store.lock")).map_err(unusable)?;
        // A process that was just killed holds the lock until the kernel has finished with it.
        let mut pauses = std::iter::repeat_n(Duration::from_millis(25), 20);
        while let Err(error) = lock.try_lock() {
            match (error, pauses.next()) {
                (TryLockError::Error(error), _) => return Err(unusable(error)),
                (TryLockError::WouldBlock, Some(pause)) => std::thread::sleep(pause),
                (TryLockError::WouldBlock, None) => {
                    return Err(OpenError(format!(
                        "another scheduler is using the data directory {}: stop it, or give a different --data-dir",
                        dir.display()
                    )));
                }
            }
        }

        let path = std::path::absolute(dir.join("store.db")).map_err(unusable)?;
        if !path.exists() {
            private(&path).and_then(|_| File::open(dir)?.sync_all()).map_err(unusable)?;
        }
        match Connection::open(&path).and_then(|connection| Ok((prepare(&connection)?, connection))) {
            Ok((SCHEMA_VERSION, connection)) => Ok(Self { connection, path, _lock: lock }),
            Ok((version, _)) => Err(OpenError(format!(
                "{} has schema version {version} and this Belfry reads {SCHEMA_VERSION}: run the release that wrote it",
                path.display()
            ))),
            Err(error) => Err(OpenError(format!("cannot open {}: {error}", path.display()))),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn head(&self) -> Result<u64> {
        head(&self.connection)
    }

    /// Writes `commit` if it comes next. Says whether it is the last batch now.
    pub fn append(&mut self, commit: &Commit) -> Result<bool> {
        let (txn, number) = (self.connection.transaction()?, commit.number.cast_signed());
        let head = head(&txn)?;
        if head + 1 != commit.number {
            let same = "SELECT 1 FROM journal WHERE number = ? AND batch = ?";
            let found = txn.query_row(same, (number, &*commit.batch), |_| Ok(())).optional()?;
            return Ok(head == commit.number && found.is_some());
        }
        for (key, value) in &commit.definitions {
            match value {
                Some(value) => txn.prepare_cached("REPLACE INTO definitions VALUES (?, ?)")?.execute((key, &**value)),
                None => txn.prepare_cached("DELETE FROM definitions WHERE key = ?")?.execute([key]),
            }?;
        }
        if commit.trim_below > 0 {
            txn.prepare_cached("DELETE FROM journal WHERE number < ?")?.execute([commit.trim_below.cast_signed()])?;
        }
        txn.prepare_cached("INSERT INTO journal VALUES (?, ?)")?.execute((number, &*commit.batch))?;
        txn.prepare_cached("UPDATE head SET number = ?")?.execute([number])?;
        txn.commit().map(|()| true)
    }

    /// Gives some free space back, and measures what is left.
    pub fn tidy(&self) -> Result<Usage> {
        let pragma = |name| self.connection.pragma_query_value(None, name, |row| row.get(0)).map(i64::cast_unsigned);
        let (page, free_pages) = (pragma("page_size")?, pragma("freelist_count")?);
        let (size_bytes, free_bytes) = ((pragma("page_count")? - free_pages) * page, free_pages * page);
        let disk = nix::sys::statvfs::statvfs(&self.path).ok();
        #[allow(clippy::unnecessary_cast, reason = "the fields are narrower on some systems")]
        let disk_bytes = disk.map_or(u64::MAX, |disk| disk.blocks_available() as u64 * disk.fragment_size() as u64);
        if disk_bytes < RESERVE_BYTES {
            // This can itself fail for lack of room. It is tried again at the next call.
            let _ = self.connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()));
        } else if free_bytes > SLACK_BYTES.max(size_bytes) {
            self.connection.pragma(None, "incremental_vacuum", 512, |_| Ok(()))?;
        }
        Ok(Usage { size_bytes, quota_bytes: 0, nearly_full: disk_bytes.saturating_add(free_bytes) < RESERVE_BYTES })
    }
}

/// Creates the tables in a new file. Returns the file's schema version.
fn prepare(connection: &Connection) -> Result<i64> {
    let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version == 0 {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")?;
    }
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 8388608;")?;
    // There is one writer, so only a checkpoint could wait, for a reader, and it would hold up commits.
    connection.busy_timeout(Duration::from_millis(100))?;
    if version != 0 {
        return Ok(version);
    }
    connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"))?;
    Ok(SCHEMA_VERSION)
}

fn head(connection: &Connection) -> Result<u64> {
    connection.prepare_cached("SELECT number FROM head")?.query_row([], |row| row.get(0)).map(i64::cast_unsigned)
}

/// A read transaction on a connection of its own, so that commits go on beside it.
pub struct Snapshot {
    connection: Connection,
    pub head: u64,
    next_key: String,
    next_number: i64,
}

impl Snapshot {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.execute_batch("BEGIN")?;
        Ok(Self { head: head(&connection)?, connection, next_key: String::new(), next_number: 0 })
    }

    /// The next entries; none at the end.
    pub fn slice(&mut self) -> Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut query = self.connection.prepare_cached("SELECT * FROM definitions WHERE key >= ? ORDER BY key")?;
        let mut rows = query.query([&self.next_key])?;
        while bytes < SLICE_BYTES
            && let Some(row) = rows.next()?
        {
            let (key, value): (String, Vec<u8>) = row.try_into()?;
            bytes += key.len() + value.len();
            entries.push(Entry::Definition { key, value: value.into() });
        }
        if let Some(Entry::Definition { key, .. }) = entries.last() {
            self.next_key = format!("{key}\0");
            return Ok(entries);
        }
        let mut query = self.connection.prepare_cached("SELECT * FROM journal WHERE number >= ? ORDER BY number")?;
        let mut rows = query.query([self.next_number])?;
        while bytes < SLICE_BYTES
            && let Some(row) = rows.next()?
        {
            let (number, batch): (i64, Vec<u8>) = row.try_into()?;
            bytes += size_of::<Entry>() + batch.len();
            self.next_number = number + 1;
            entries.push(Entry::Batch { number: number.cast_unsigned(), batch: batch.into() });
        }
        Ok(entries)
    }
}
