//! The flags that say where history goes, and for how long.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use belfry_common::{size::parse_size, time::parse_duration};

use super::{Archive, History, postgres::PostgresArchive, retention::Retention, sqlite::SqliteArchive};

const DEFAULT: Retention = Retention { age: Duration::from_secs(30 * 86_400), bytes: 10 << 30 };

/// It has no `Debug`, as the URL may hold a password.
#[derive(Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ArchiveOptions {
    /// Where ended runs and their output are kept: postgres://USER@HOST/DATABASE, sqlite or none [default: sqlite with
    /// --data-dir, none with --etcd]
    #[arg(long, env = "BELFRY_ARCHIVE", hide_env_values = true, value_name = "URL", help_heading = "History")]
    pub archive: Option<String>,
    /// The file that holds the PostgreSQL user's password
    #[arg(long, env = "BELFRY_ARCHIVE_PASSWORD_FILE", value_name = "FILE", help_heading = "History")]
    pub archive_password_file: Option<PathBuf>,
    /// Verify PostgreSQL with the authorities in this PEM file, in place of the system's
    #[arg(long, env = "BELFRY_ARCHIVE_CA", value_name = "FILE", help_heading = "History")]
    pub archive_ca: Option<PathBuf>,
    /// A client certificate for PostgreSQL (PEM)
    #[arg(long, env = "BELFRY_ARCHIVE_CERT", value_name = "FILE", help_heading = "History")]
    pub archive_cert: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, env = "BELFRY_ARCHIVE_KEY", value_name = "FILE", help_heading = "History")]
    pub archive_key: Option<PathBuf>,
    /// How long the archive keeps a run after its end [default: 30d]
    #[arg(long, env = "BELFRY_RETENTION", value_name = "DURATION", value_parser = parse_age, help_heading = "History")]
    pub retention: Option<Duration>,
    /// How much the archive keeps of this cluster; beyond it the oldest runs go [default: 10GiB]
    #[arg(long, env = "BELFRY_RETENTION_SIZE", value_name = "SIZE", value_parser = parse_limit)]
    #[arg(help_heading = "History")]
    pub retention_size: Option<u64>,
}

impl ArchiveOptions {
    /// Checks the flags and their files, and connects to nothing. A cluster has no `data_dir`.
    pub(crate) fn open(&self, data_dir: Option<&Path>) -> Result<Option<History>, String> {
        let choice = self.archive.as_deref().map(str::trim).filter(|choice| !choice.is_empty());
        let archive: Option<Box<dyn Archive>> = match (choice, data_dir) {
            (Some("none"), _) | (None, None) => None,
            (Some("sqlite") | None, Some(dir)) => Some(Box::new(SqliteArchive::new(dir))),
            (Some("sqlite"), None) => {
                return Err("a cluster's schedulers cannot share a SQLite file: give --archive postgres://…".into());
            }
            (Some(url), _) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                Some(Box::new(PostgresArchive::new(url, self).map_err(|why| format!("--archive: {why}"))?))
            }
            // It is not shown, since it may be a mistyped URL with a password.
            _ => return Err("--archive takes postgres://USER@HOST/DATABASE, sqlite or none".into()),
        };
        let files = [
            ("password-file", &self.archive_password_file),
            ("ca", &self.archive_ca),
            ("cert", &self.archive_cert),
            ("key", &self.archive_key),
        ];
        if archive.as_ref().is_none_or(|archive| archive.kind() != "postgres")
            && let Some((flag, _)) = files.iter().find(|(_, file)| file.is_some())
        {
            return Err(format!("--archive-{flag} is for PostgreSQL: give --archive postgres://… too"));
        }
        if archive.is_none() && (self.retention.is_some() || self.retention_size.is_some()) {
            return Err("--retention and --retention-size need an archive: give --archive postgres://… too".into());
        }
        let retention = Retention {
            age: self.retention.unwrap_or(DEFAULT.age),
            bytes: self.retention_size.unwrap_or(DEFAULT.bytes),
        };
        Ok(archive.map(|archive| History::new(archive, retention)))
    }
}

fn parse_age(text: &str) -> Result<Duration, String> {
    let short = "the retention must be 1s at least; `--archive none` keeps nothing";
    Some(parse_duration(text)?).filter(|age| age.as_secs() > 0).ok_or_else(|| short.into())
}

fn parse_limit(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?).filter(|&bytes| bytes >= 1 << 20).ok_or_else(|| "the size must be 1MiB at least".into())
}
