//! Taking sole use of `--data-dir`.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use tokio::time::{Instant, sleep};

/// Holding these proves that no earlier agent of this directory, and none of its work, is alive.
pub struct Locks {
    _agent: File,
    /// Shared with the guardian and its keepers, who outlive a killed agent until its work is dead.
    pub work: File,
}

pub async fn lock(dir: &Path) -> io::Result<Locks> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let in_use = "another agent is using it; give each agent a directory of its own";
    let agent = lock_file(&dir.join("agent.lock"), Duration::from_secs(1), in_use).await?;
    let dying = "processes of the previous agent's jobs have not died yet; try again when they have";
    let work = lock_file(&dir.join("work.lock"), Duration::from_secs(15), dying).await?;
    Ok(Locks { _agent: agent, work })
}

async fn lock_file(path: &Path, patience: Duration, taken: &str) -> io::Result<File> {
    let file = File::options().create(true).append(true).mode(0o600).open(path)?;
    let deadline = Instant::now() + patience;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(Duration::from_millis(10)).await,
            Err(TryLockError::WouldBlock) => return Err(io::Error::other(taken)),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}
