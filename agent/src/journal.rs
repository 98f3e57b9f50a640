//! The data directory's `results` file: results that await acknowledgement, and the incarnations that have used it.
//!
//! After a line that names the format come batches, each with its length and CRC-32 (little-endian, four bytes each).
//! Batches are appended, and the file is written anew when most of it is dead. Losing any of it is safe: a lost result
//! makes its attempt lost, and a lost acknowledgement is given again.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use belfry_proto::agent::Finished;
use prost::Message;
use tokio::task::JoinHandle;

const FORMAT_NAME: &[u8] = b"belfry-agent results ";
const FORMAT: &[u8] = b"belfry-agent results 1\n";
const INCARNATIONS: usize = 16;
const SLACK_BYTES: u64 = 4 * 1024 * 1024;
const RETRY: Duration = Duration::from_secs(2);

/// Applied in the order of the fields.
#[derive(Message)]
struct Batch {
    #[prost(fixed64, repeated, tag = "1")]
    incarnations: Vec<u64>,
    #[prost(message, repeated, tag = "2")]
    results: Vec<Finished>,
    #[prost(fixed64, repeated, tag = "3")]
    forgotten: Vec<u64>,
}

impl Batch {
    fn framed(&self) -> Vec<u8> {
        let body = self.encode_to_vec();
        [&(body.len() as u32).to_le_bytes()[..], &crc32fast::hash(&body).to_le_bytes(), &body].concat()
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let batch = Self::decode(body).ok().filter(|_| crc32fast::hash(body) == u32::from_le_bytes(*checksum))?;
        *bytes = rest;
        Some(batch)
    }
}

/// What earlier agents left.
#[derive(Default)]
pub struct Recovered {
    pub incarnations: Vec<u64>,
    pub results: Vec<Finished>,
}

pub struct Journal {
    path: PathBuf,
    incarnations: Vec<u64>,
    /// `None` until the file has been written whole, and after a failure.
    file: Option<Arc<File>>,
    length: u64,
    rewrite_at: u64,
    failed: Option<Instant>,
    batch: Batch,
    unsynced: bool,
    syncing: Option<JoinHandle<()>>,
}

impl Journal {
    /// The caller holds the directory's locks. Nothing is written until the first `flush`.
    pub fn open(dir: &Path, incarnation: u64) -> io::Result<(Self, Recovered)> {
        let path = dir.join("results");
        let recovered = match fs::read(&path) {
            Ok(bytes) => recover(&bytes)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Recovered::default(),
            Err(error) => return Err(error),
        };
        let mut incarnations = [&recovered.incarnations[..], &[incarnation]].concat();
        incarnations.drain(..incarnations.len().saturating_sub(INCARNATIONS));
        let (file, failed, batch, syncing) = Default::default();
        let journal =
            Self { path, incarnations, file, length: 0, rewrite_at: 0, failed, batch, unsynced: false, syncing };
        Ok((journal, recovered))
    }

    pub fn persist(&mut self, result: Finished) {
        self.batch.results.push(result);
    }

    pub fn forget(&mut self, id: u64) {
        self.batch.forgotten.push(id);
    }

    /// Writes what has changed. `held` is every result that is to be kept. A failure is logged, and stops nothing.
    pub fn flush<'a>(&mut self, held: impl Iterator<Item = &'a Finished>) {
        let batch = std::mem::take(&mut self.batch);
        let written = match self.file.as_deref() {
            Some(_) if batch.results.is_empty() && batch.forgotten.is_empty() => return,
            None if self.failed.is_some_and(|at| at.elapsed() < RETRY) => return,
            Some(mut file) if self.length < self.rewrite_at => {
                let bytes = batch.framed();
                self.length += bytes.len() as u64;
                file.write_all(&bytes)
            }
            _ => self.rewrite(held.cloned().collect()),
        };
        self.unsynced = true;
        let path = self.path.display();
        match written {
            Ok(()) if self.failed.take().is_some() => tracing::info!("results are saved to {path} again"),
            Ok(()) => {}
            Err(error) => {
                self.file = None;
                if self.failed.replace(Instant::now()).is_none() {
                    tracing::warn!("jobs go on, but their results are kept only in memory: {path}: {error}");
                }
            }
        }
    }

    fn rewrite(&mut self, results: Vec<Finished>) -> io::Result<()> {
        let batch = Batch { incarnations: self.incarnations.clone(), results, forgotten: Vec::new() };
        let bytes = [FORMAT, &batch.framed()].concat();
        let new = self.path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
        file.write_all(&bytes)?;
        fs::rename(&new, &self.path)?;
        self.length = bytes.len() as u64;
        self.rewrite_at = 2 * self.length + SLACK_BYTES;
        self.file = Some(Arc::new(file));
        Ok(())
    }

    /// Pushes the file to the disk, in the background. It is worth the cost only when no leader takes the results.
    pub fn sync(&mut self) {
        if self.unsynced
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
            && let Some(file) = self.file.clone()
        {
            self.unsynced = false;
            self.syncing = Some(tokio::task::spawn_blocking(move || drop(file.sync_data())));
        }
    }
}

fn recover(bytes: &[u8]) -> io::Result<Recovered> {
    let mut rest = match bytes.strip_prefix(FORMAT) {
        Some(rest) => rest,
        None if bytes.starts_with(FORMAT_NAME) && !FORMAT.starts_with(bytes) => {
            return Err(io::Error::other("a newer agent wrote its `results` file; upgrade, or use an empty directory"));
        }
        None => bytes,
    };
    let (mut incarnations, mut results) = (Vec::new(), BTreeMap::new());
    while let Some(batch) = Batch::take(&mut rest) {
        incarnations.extend(batch.incarnations);
        results.extend(batch.results.into_iter().filter_map(|result| Some((result.key?.id, result))));
        batch.forgotten.iter().for_each(|id| drop(results.remove(id)));
    }
    if !rest.is_empty() {
        tracing::warn!("the last {} bytes of the data directory's `results` are damaged, and ignored", rest.len());
    }
    Ok(Recovered { incarnations, results: results.into_values().collect() })
}

#[cfg(test)]
mod tests {
    use belfry_proto::agent::AttemptKey;

    use super::*;

    fn result(id: u64) -> Finished {
        Finished { key: Some(AttemptKey { id, run: 1, shard: 0 }), reason: "x".repeat(400), ..Finished::default() }
    }

    #[test]
    fn the_file_stays_small_and_keeps_what_is_unacknowledged() {
        let dir = tempfile::tempdir().unwrap();
        let (mut journal, _) = Journal::open(dir.path(), 7).unwrap();
        for id in 2..30_000 {
            journal.persist(result(id));
            journal.forget(if id == 2 { 0 } else { id - 1 });
            journal.flush([result(1), result(id)].iter());
        }
        assert!(dir.path().join("results").metadata().unwrap().len() < SLACK_BYTES + 4096);
        let (_, recovered) = Journal::open(dir.path(), 8).unwrap();
        assert_eq!((recovered.incarnations, recovered.results), (vec![7], vec![result(1), result(29_999)]));
    }

    #[test]
    fn a_torn_or_damaged_file_gives_what_came_before_the_damage() {
        let batch = |id| Batch { results: vec![result(id)], ..Batch::default() }.framed();
        let file = [FORMAT, &batch(1), &batch(2)].concat();
        for at in 0..file.len() {
            let expected = if at < file.len() - batch(2).len() { vec![] } else { vec![result(1)] };
            assert_eq!(recover(&file[..at]).unwrap().results, expected);
            let mut damaged = file.clone();
            damaged[at] ^= 1;
            assert!(at < FORMAT.len() || recover(&damaged).unwrap().results == expected);
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        assert!(recover(b"belfry-agent results 2\n").is_err());
    }
}
