//! The directory of output files, and what is in it.

use std::{
    collections::VecDeque,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use belfry_proto::v1::OutputChunk;
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use super::eviction::{Ended, EvictionOrder};
use crate::temp_dir;

/// The most attempts whose output is kept, which bounds this index and the directory.
const ATTEMPTS: usize = 50_000;
/// How many attempts without a file are remembered, for a reader who comes before the leader has their results.
const UNFILED_ATTEMPTS: usize = 4096;
/// What a file takes on disk beyond its length, roughly.
const FILE_OVERHEAD: u64 = 4096;
/// Output up to this size is small. Small outputs keep a share of the budget against attempts that write more.
const SMALL_BYTES: u64 = 64 * 1024;
/// That share is the budget divided by this.
const SMALL_SHARE: u64 = 8;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

pub struct OutputStore {
    dir: PathBuf,
    /// The directory above `dir`, if the output ends with the agent.
    temporary: Option<PathBuf>,
    /// Bytes kept of one attempt.
    pub(super) cap: u64,
    budget: u64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    entries: FxHashMap<u64, Entry>,
    ended: EvictionOrder,
    unfiled: VecDeque<(u64, Vec<OutputChunk>)>,
    used: u64,
    dir_made: bool,
    warned: Option<Instant>,
}

#[derive(Default)]
struct Entry {
    /// `GROUP/NAME`.
    job: Arc<str>,
    view: View,
    /// Made for the first follower, and dropped at the attempt's end.
    changed: Option<watch::Sender<()>>,
}

/// One attempt's output at one moment.
#[derive(Default, Clone)]
pub(super) struct View {
    pub segments: Vec<Segment>,
    /// The whole output, if it ended without a file.
    pub unfiled: Vec<OutputChunk>,
    /// Bytes of output, kept or not. 0 for what an earlier process wrote.
    pub written: u64,
    pub live: bool,
    /// Why output was dropped, if the disk could not take even that. It is the last of `written`.
    pub loss_notice: Option<Arc<str>>,
}

impl View {
    fn bytes_on_disk(&self) -> u64 {
        self.segments.iter().map(|segment| segment.length + FILE_OVERHEAD).sum()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub offset: u64,
    /// Bytes of the file that hold whole chunks.
    pub length: u64,
}

impl Index {
    /// What an earlier agent left in `dir`.
    fn recover(dir: &Path) -> Self {
        let mut index = Self::default();
        let mut times = FxHashMap::default();
        for file in fs::read_dir(dir).into_iter().flatten().flatten() {
            if let Some((id, offset)) = file.file_name().to_str().and_then(|name| name.split_once('-'))
                && let (Ok(id), Ok(offset), Ok(metadata)) = (id.parse(), offset.parse(), file.metadata())
            {
                let segments = &mut index.entries.entry(id).or_default().view.segments;
                segments.push(Segment { offset, length: metadata.len() });
                segments.sort_by_key(|segment| segment.offset);
                times.insert(id, metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH));
            }
        }
        for (&id, entry) in &index.entries {
            let bytes = entry.view.bytes_on_disk();
            index.used += bytes;
            // The files do not name their job, so outputs of like size count as one job's.
            let job = format!("/{}", bytes.ilog2()).into();
            index.ended.insert(id, Ended { job, bytes, time: times[&id] });
        }
        index
    }
}

impl OutputStore {
    /// Uses the data directory's `output`, with what is already there, or else one in the `temporary` directory.
    pub fn open(data_dir: Option<&Path>, temporary: &Path, cap: u64, budget: u64) -> Self {
        let dir = data_dir.unwrap_or(temporary).join("output");
        let (index, temporary) = match data_dir {
            Some(_) => (Index::recover(&dir), None),
            None => (Index::default(), Some(temporary.into())),
        };
        Self { dir, temporary, cap, budget, index: Mutex::new(index) }
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn path(&self, id: u64, offset: u64) -> PathBuf {
        self.dir.join(format!("{id}-{offset}"))
    }

    pub(super) fn begin(&self, id: u64, job: &str) {
        let mut index = self.index();
        self.evict(&mut index, id);
        index
            .entries
            .insert(id, Entry { job: job.into(), view: View { live: true, ..View::default() }, changed: None });
    }

    /// Records that the archive has this output, which may therefore go first.
    pub fn mark_archived(&self, id: u64) {
        self.index().ended.mark_archived(id);
    }

    pub(super) fn set_loss_notice(&self, id: u64, text: &str) {
        if let Some(entry) = self.index().entries.get_mut(&id) {
            entry.view.loss_notice = Some(text.into());
        }
    }

    pub(super) fn end_without_file(&self, id: u64, output: Vec<OutputChunk>) {
        let mut index = self.index();
        index.entries.remove(&id);
        if index.unfiled.len() == UNFILED_ATTEMPTS {
            index.unfiled.pop_front();
        }
        index.unfiled.push_back((id, output));
    }

    pub(super) fn end(&self, id: u64, written: u64) {
        let mut index = self.index();
        if let Some(entry) = index.entries.get_mut(&id) {
            (entry.view.live, entry.view.written, entry.changed) = (false, written, None);
            let now = SystemTime::now();
            let ended = Ended { job: entry.job.clone(), bytes: entry.view.bytes_on_disk(), time: now };
            index.ended.insert(id, ended);
            if index.ended.count() > ATTEMPTS
                && let Some(next) = index.ended.next(now)
            {
                self.evict(&mut index, next.id);
            }
        }
    }

    /// With `follow`, the receiver tells when a live attempt's output changes.
    pub(super) fn view(&self, id: u64, follow: bool) -> Option<(View, Option<watch::Receiver<()>>)> {
        let mut index = self.index();
        let Some(entry) = index.entries.get_mut(&id) else {
            let (_, output) = index.unfiled.iter().rfind(|(unfiled, _)| *unfiled == id)?;
            return Some((View { unfiled: output.clone(), ..View::default() }, None));
        };
        let changed = (follow && entry.view.live).then(|| entry.changed.get_or_insert_default().subscribe());
        Some((entry.view.clone(), changed))
    }

    fn remove(&self, index: &mut Index, id: u64, segment: Segment) {
        let _ = fs::remove_file(self.path(id, segment.offset));
        index.used -= segment.length + FILE_OVERHEAD;
    }

    fn evict(&self, index: &mut Index, id: u64) {
        let Some(entry) = index.entries.remove(&id) else { return };
        index.ended.remove(id);
        for segment in entry.view.segments {
            self.remove(index, id, segment);
        }
    }

    /// Removes ended attempts' output until `bytes` more fit, for an attempt that has `written` so much already.
    pub(super) fn make_room(&self, bytes: u64, written: u64) -> io::Result<()> {
        let full = || io::Error::other("running attempts fill the agent's --output-budget");
        let mut index = self.index();
        while index.used + bytes + FILE_OVERHEAD > self.budget {
            let next = index.ended.next(SystemTime::now()).ok_or_else(full)?;
            let is_protected =
                next.wanted && next.bytes <= SMALL_BYTES && index.ended.bytes() <= self.budget / SMALL_SHARE;
            if is_protected && written + bytes > SMALL_BYTES {
                return Err(full());
            }
            self.evict(&mut index, next.id);
        }
        Ok(())
    }

    /// Starts an attempt's next file, and removes the one that is then neither head nor tail.
    pub(super) fn add_segment(&self, id: u64, offset: u64) -> io::Result<File> {
        let mut index = self.index();
        if !index.dir_made {
            self.temporary.as_deref().map(temp_dir::ensure).transpose()?;
            DirBuilder::new().mode(0o700).recursive(true).create(&self.dir)?;
            index.dir_made = true;
        }
        let file = File::create_new(self.path(id, offset))
            .inspect_err(|error| index.dir_made = error.kind() != io::ErrorKind::NotFound)?;
        index.used += FILE_OVERHEAD;
        let segments = &mut index.entries.entry(id).or_default().view.segments;
        segments.push(Segment { offset, length: 0 });
        if segments.len() > 3 {
            let middle = segments.remove(1);
            self.remove(&mut index, id, middle);
        }
        Ok(file)
    }

    /// Records that the attempt's last file has grown by `bytes`.
    pub(super) fn grew(&self, id: u64, bytes: u64, written: u64) {
        let index = &mut *self.index();
        if let Some(entry) = index.entries.get_mut(&id)
            && let Some(segment) = entry.view.segments.last_mut()
        {
            index.used += bytes;
            segment.length += bytes;
            entry.view.written = written;
            if let Some(changed) = &entry.changed {
                changed.send_replace(());
            }
        }
    }

    pub(super) fn warn(&self, error: &io::Error) {
        let mut index = self.index();
        if index.warned.is_none_or(|at| at.elapsed() >= WARNING_PERIOD) {
            index.warned = Some(Instant::now());
            tracing::warn!("jobs go on, but their output is being dropped: {}: {error}", self.dir.display());
        }
    }
}

impl Drop for OutputStore {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary
            && self.index().dir_made
        {
            let _ = fs::remove_dir_all(temporary);
        }
    }
}
