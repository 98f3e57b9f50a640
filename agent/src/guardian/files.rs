//! A command's private directory: its script, and the files `$BELFRY_INPUTS`, `$BELFRY_RESULT` and `$BELFRY_PROGRESS`.
//!
//! Most commands use none of them. So the agent does not create the last two, and an untouched directory, with its empty
//! inputs, serves the keeper's next command too.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown, fchown},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use belfry_common::template::NO_INPUTS;
use nix::{
    libc,
    unistd::{Uid, geteuid},
};

use crate::temp_dir;

/// Enough to see that a result is over its limit of 256 KiB, even with white space around it.
const RESULT_READ_BYTES: u64 = 512 * 1024;
/// How much of the progress file's end is searched for its last line.
const PROGRESS_READ_BYTES: u64 = 4096;

pub struct Files {
    dir: PathBuf,
    /// The account that the command runs as.
    owner: Uid,
    /// The modification time of the directory and its inputs, for as long as another command could have them.
    untouched: Option<SystemTime>,
}

impl Files {
    /// Only chooses a name, under the agent's temporary directory.
    pub fn new(parent: &Path) -> Self {
        // Keepers are forked from one process, so their random numbers may be alike.
        let name = format!("command-{}-{:08x}", std::process::id(), fastrand::u32(..));
        Self { dir: parent.join(name), owner: geteuid(), untouched: None }
    }

    pub fn inputs_path(&self) -> PathBuf {
        self.dir.join("inputs")
    }

    pub fn result_path(&self) -> PathBuf {
        self.dir.join("result")
    }

    pub fn progress_path(&self) -> PathBuf {
        self.dir.join("progress")
    }

    /// Whether the next command may have this directory: it holds the inputs of a job without parents, and nothing else.
    pub fn is_reusable(&self) -> bool {
        self.untouched.is_some()
            && [&self.dir, &self.inputs_path()].into_iter().all(|path| modified(path) == self.untouched)
    }

    /// Makes the directory for `owner`, and returns the path of `script` in it.
    pub fn prepare(&mut self, owner: Uid, script: Option<&str>, inputs: &str) -> io::Result<PathBuf> {
        self.owner = owner;
        let is_new = !self.dir.is_dir();
        if is_new {
            self.dir.parent().map(temp_dir::ensure).transpose()?;
            DirBuilder::new().mode(0o700).create(&self.dir)?;
        }
        if is_new || inputs != NO_INPUTS {
            // A shell's `read` fails on a line without an end.
            writeln!(self.create(&self.inputs_path(), 0o600)?, "{inputs}")?;
        }
        let path = self.dir.join("script");
        if let Some(script) = script {
            self.create(&path, 0o700)?.write_all(script.as_bytes())?;
        }
        if is_new && inputs == NO_INPUTS && script.is_none() && owner == geteuid() {
            // File times are coarse, so these are set back: a write, or a new name in the directory, then shows.
            let earlier = SystemTime::now() - Duration::from_secs(5);
            for path in [&self.dir, &self.inputs_path()] {
                File::open(path)?.set_modified(earlier)?;
            }
            self.untouched = modified(&self.dir);
        }
        // This comes last, so that the agent never writes where another account can.
        if owner != geteuid() {
            chown(&self.dir, Some(owner.as_raw()), None)?;
        }
        Ok(path)
    }

    fn create(&self, path: &Path, mode: u32) -> io::Result<File> {
        let file = File::options().write(true).create(true).truncate(true).mode(mode).open(path)?;
        fchown(&file, Some(self.owner.as_raw()), None)?;
        Ok(file)
    }

    /// `None` if the command did not write it.
    fn open(&self, path: &Path) -> io::Result<Option<File>> {
        // A link must not make the agent read for the command what the command cannot, and a FIFO must not block it.
        let opened = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
        if opened.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)) {
            return Ok(None);
        }
        let not_plain = || io::Error::other("it must be a plain file of the job's own account, and not a link");
        let file = opened.map_err(|error| if path.is_symlink() { not_plain() } else { error })?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || (self.owner != geteuid() && metadata.uid() != self.owner.as_raw()) {
            return Err(not_plain());
        }
        Ok(Some(file))
    }

    /// The result's text, which is empty if there is none.
    pub fn result(&self) -> io::Result<String> {
        let Some(file) = self.open(&self.result_path())? else { return Ok(String::new()) };
        if file.metadata()?.len() > RESULT_READ_BYTES {
            return Err(io::Error::other(
                "it is larger than 256 KiB: store the data elsewhere, and return where it is",
            ));
        }
        let text = io::read_to_string(file.take(RESULT_READ_BYTES))?;
        Ok(text.trim_start_matches('\u{feff}').trim().into())
    }

    /// The last line that is not empty, so that a command may replace the file or append to it.
    pub fn progress(&self) -> Option<String> {
        let mut file = self.open(&self.progress_path()).ok()??;
        let length = file.metadata().ok()?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(PROGRESS_READ_BYTES))).ok()?;
        let mut end = Vec::new();
        file.take(PROGRESS_READ_BYTES).read_to_end(&mut end).ok()?;
        let text = String::from_utf8_lossy(&end);
        let mut lines = text.trim_start_matches('\u{feff}').rsplit(['\n', '\r']).map(str::trim);
        lines.find(|line| !line.is_empty()).map(String::from)
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|metadata| metadata.modified()).ok()
}

impl Drop for Files {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_directory_that_nothing_has_touched_is_used_again() {
        let touches: [fn(&Files) -> io::Result<()>; 4] = [
            |files| fs::write(files.result_path(), "1"),
            |files| fs::write(files.inputs_path(), "[]\n"),
            |files| fs::remove_file(files.inputs_path()),
            |files| fs::remove_dir_all(&files.dir),
        ];
        let parent = temp_dir::choose();
        for touch in touches {
            let mut files = Files::new(&parent);
            for _ in 0..2 {
                files.prepare(geteuid(), None, NO_INPUTS).unwrap();
                assert!(files.is_reusable());
            }
            touch(&files).unwrap();
            assert!(!files.is_reusable());
        }
        for (script, inputs) in [(Some("true"), NO_INPUTS), (None, r#"{"a":1}"#)] {
            let mut files = Files::new(&parent);
            files.prepare(geteuid(), None, NO_INPUTS).unwrap();
            files.prepare(geteuid(), script, inputs).unwrap();
            assert!(!files.is_reusable());
        }
        fs::remove_dir(parent).unwrap();
    }
}
