//! `belfry backup` and `belfry restore`.

use std::{
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use belfry_proto::v1::{CreateBackupRequest, GetCallerRequest, RestoreBackupRequest};

use crate::{
    api::{Patience, Remote},
    failure::{Failure, Outcome},
    output::{self, words},
};

const CHUNK_BYTES: u64 = 1024 * 1024;
/// A restore of a million jobs takes minutes. It is sent once.
const RESTORING: Patience = Patience { each: Duration::from_secs(3600), total: Duration::ZERO };

/// Save the cluster's state to a file, while jobs go on firing
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  belfry backup belfry-$(date +%F).backup

The file holds jobs, calendars, channels with their URLs, tokens' hashes and the
latest runs, but not the archive. Only this account can read it, and it replaces
an existing file only once it is whole.")]
pub struct Backup {
    /// Where to write it
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

/// Make a backup the cluster's state
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  belfry restore belfry-2027-03-01.backup --server new-cluster:7420

The whole file is checked before anything changes. Runs that were going when it was
made end as lost, and occurrences since then are recorded as missed.")]
pub struct Restore {
    /// What `belfry backup` wrote
    file: PathBuf,
    /// Replace the jobs, calendars, channels, tokens and runs that the cluster has
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Backup {
    pub async fn run(self) -> Outcome {
        let unwritable = |error: std::io::Error| Failure::new(format!("cannot write {}: {error}", self.file.display()));
        if self.file.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Failure::new(format!("{} is not a plain file: name the file to write", self.file.display())));
        }
        let folder = self.file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
        let api = self.remote.api()?;
        let mut chunks = api.call(async |link| link.backups().create_backup(CreateBackupRequest {}).await).await?;
        let mut size = 0;
        while let Some(chunk) = api.next(&mut chunks).await? {
            draft.write_all(&chunk.data).map_err(unwritable)?;
            size += chunk.data.len() as u64;
        }
        draft.as_file().sync_all().map_err(unwritable)?;
        draft.persist(&self.file).map_err(|failed| unwritable(failed.error))?;
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
        output::done(self.remote.output, format!("Saved {} to {}.", words::bytes(size), self.file.display()))
    }
}

impl Restore {
    pub async fn run(self) -> Outcome {
        let unreadable = |error: &std::io::Error| Failure::new(format!("cannot read {}: {error}", self.file.display()));
        let file = Arc::new(File::open(&self.file).map_err(|error| unreadable(&error))?);
        let (api, force, failure) = (self.remote.api()?, self.force, Arc::new(OnceLock::new()));
        api.call(async |link| link.tokens().get_caller(GetCallerRequest {}).await).await?;
        let restored = api.call_with(RESTORING, async |link| {
            let (file, failure) = (file.clone(), failure.clone());
            let pieces = std::iter::from_fn(move || {
                let mut data = Vec::new();
                let read = (&*file).take(CHUNK_BYTES).read_to_end(&mut data).map_err(|error| failure.set(error));
                read.is_ok_and(|bytes| bytes > 0).then_some(RestoreBackupRequest { data, force })
            });
            link.backups().restore_backup(futures::stream::iter(pieces)).await
        });
        let restored = restored.await.map_err(|refusal| failure.get().map_or(refusal, unreadable))?;
        if self.remote.json() {
            return output::json(&restored);
        }
        let (jobs, made) = (words::count(restored.job_count, "job"), words::local_and_relative(restored.backup_time));
        output::line(format!("Restored {jobs} from a backup made at {made}."));
        if restored.lost_runs > 0 {
            output::line(format!(
                "{} had not ended then: see `belfry run list --state lost`.",
                words::count(restored.lost_runs, "run")
            ));
        }
        output::note(
            "Occurrences since then are recorded as missed. `belfry job backfill` replays those that should still run.",
        );
        Ok(())
    }
}
