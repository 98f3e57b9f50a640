//! The directory of output files, and what is in it.

use std::{
    collections::VecDeque,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;
use tokio::sync::watch;

/// The most attempts whose output is kept, which bounds this index and the directory.
const ATTEMPTS: usize = 50_000;
/// How many attempts without output are remembered, to tell a reader who comes a moment late "none" and not "gone".
const SILENT_ATTEMPTS: usize = 4096;
/// What a file takes on disk beyond its length, roughly.
const FILE_OVERHEAD: u64 = 4096;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

pub struct Shelf {
    dir: PathBuf,
    temporary: bool,
    /// Bytes kept of one attempt.
    pub(super) cap: u64,
    budget: u64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    entries: FxHashMap<u64, Entry>,
    /// Ended attempts, the first to be removed first.
    ended: VecDeque<u64>,
    silent: VecDeque<u64>,
    used: u64,
    dir_made: bool,
    warned: Option<Instant>,
}

#[derive(Default)]
struct Entry {
    view: View,
    /// Made for the first follower, and dropped at the attempt's end.
    changed: Option<watch::Sender<()>>,
}

/// One attempt's output at one moment.
#[derive(Default, Clone)]
pub(super) struct View {
    pub segments: Vec<Segment>,
    /// Bytes of output, kept or not. 0 for what an earlier process wrote.
    pub written: u64,
    pub live: bool,
    /// Why output was dropped, if the disk could not take even that. It is the last of `written`.
    pub excuse: Option<Arc<str>>,
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub offset: u64,
    /// Bytes of the file that hold whole chunks.
    pub length: u64,
}

impl Shelf {
    /// Uses the data directory's `output`, with what is already there, or else a temporary directory.
    pub fn open(data_dir: Option<&Path>, cap: u64, budget: u64) -> Self {
        let temporary = || std::env::temp_dir().join(format!("belfry-agent-{:016x}", fastrand::u64(..)));
        let dir = data_dir.map_or_else(temporary, |dir| dir.join("output"));
        let mut index = Index::default();
        for file in data_dir.and_then(|_| fs::read_dir(&dir).ok()).into_iter().flatten().flatten() {
            if let Some((id, offset)) = file.file_name().to_str().and_then(|name| name.split_once('-'))
                && let (Ok(id), Ok(offset), Ok(metadata)) = (id.parse(), offset.parse(), file.metadata())
            {
                let segments = &mut index.entries.entry(id).or_default().view.segments;
                segments.push(Segment { offset, length: metadata.len() });
                segments.sort_by_key(|segment| segment.offset);
                index.used += metadata.len() + FILE_OVERHEAD;
            }
        }
        index.ended = index.entries.keys().copied().collect();
        index.ended.make_contiguous().sort_unstable();
        Self { dir, temporary: data_dir.is_none(), cap, budget, index: Mutex::new(index) }
    }

    /// The directory, if it is to be removed when the agent is gone.
    pub fn temporary(&self) -> Option<PathBuf> {
        self.temporary.then(|| self.dir.clone())
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn path(&self, id: u64, offset: u64) -> PathBuf {
        self.dir.join(format!("{id}-{offset}"))
    }

    pub(super) fn begin(&self, id: u64) {
        let mut index = self.index();
        let entry = Entry { view: View { live: true, ..View::default() }, changed: None };
        if let Some(old) = index.entries.insert(id, entry) {
            index.ended.retain(|&ended| ended != id);
            old.view.segments.iter().for_each(|&segment| self.remove(&mut index, id, segment));
        }
    }

    pub(super) fn excuse(&self, id: u64, text: &str) {
        if let Some(entry) = self.index().entries.get_mut(&id) {
            entry.view.excuse = Some(text.into());
        }
    }

    pub(super) fn end(&self, id: u64, written: u64) {
        let mut index = self.index();
        if written == 0 {
            index.entries.remove(&id);
            if index.silent.len() == SILENT_ATTEMPTS {
                index.silent.pop_front();
            }
            index.silent.push_back(id);
        } else if let Some(entry) = index.entries.get_mut(&id) {
            (entry.view.live, entry.view.written, entry.changed) = (false, written, None);
            index.ended.push_back(id);
            if index.ended.len() > ATTEMPTS {
                self.evict(&mut index);
            }
        }
    }

    /// With `follow`, the receiver tells when a live attempt's output changes.
    pub(super) fn view(&self, id: u64, follow: bool) -> Option<(View, Option<watch::Receiver<()>>)> {
        let mut index = self.index();
        let Some(entry) = index.entries.get_mut(&id) else {
            return index.silent.contains(&id).then(Default::default);
        };
        let changed = (follow && entry.view.live).then(|| entry.changed.get_or_insert_default().subscribe());
        Some((entry.view.clone(), changed))
    }

    fn remove(&self, index: &mut Index, id: u64, segment: Segment) {
        let _ = fs::remove_file(self.path(id, segment.offset));
        index.used -= segment.length + FILE_OVERHEAD;
    }

    fn evict(&self, index: &mut Index) -> bool {
        let Some(id) = index.ended.pop_front() else { return false };
        for segment in index.entries.remove(&id).unwrap_or_default().view.segments {
            self.remove(index, id, segment);
        }
        true
    }

    /// Removes the oldest output until `bytes` more fit.
    pub(super) fn make_room(&self, bytes: u64) -> io::Result<()> {
        let mut index = self.index();
        while index.used + bytes + FILE_OVERHEAD > self.budget {
            if !self.evict(&mut index) {
                return Err(io::Error::other("running attempts fill the agent's --output-budget"));
            }
        }
        Ok(())
    }

    /// Starts an attempt's next file, and removes the one that is then neither head nor tail.
    pub(super) fn add_segment(&self, id: u64, offset: u64) -> io::Result<File> {
        let mut index = self.index();
        if !index.dir_made {
            // A temporary directory that already exists is somebody else's.
            DirBuilder::new().mode(0o700).recursive(!self.temporary).create(&self.dir)?;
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

impl Drop for Shelf {
    fn drop(&mut self) {
        if self.temporary && self.index().dir_made {
            let _ = fs::remove_dir_all(&self.dir);
        }
    }
}
