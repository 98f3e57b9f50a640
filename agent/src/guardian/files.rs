//! A command's private directory: its script, and the files `$BELFRY_INPUTS`, `$BELFRY_RESULT` and `$BELFRY_PROGRESS`.
//!
//! Most commands use none of them. So the agent does not create the last two, and an untouched directory, with its empty
//! inputs, serves the keeper's next command too.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown, fchown},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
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
}

impl Files {
    /// Only chooses a name, under the agent's temporary directory.
    pub fn new(parent: &Path) -> Self {
        // Keepers are forked from one process, so their random numbers may be alike.
        let name = format!("command-{}-{:08x}", std::process::id(), fastrand::u32(..));
        Self { dir: parent.join(name), owner: geteuid() }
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
        let is_untouched = |path: &Path| path.symlink_metadata().is_ok_and(|metadata| metadata.mtime() == 0);
        is_untouched(&self.dir) && is_untouched(&self.inputs_path())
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
        // Any write sets a file's time to the present, and so does a new name in a directory.
        if is_new && inputs == NO_INPUTS && script.is_none() && owner == geteuid() {
            File::open(self.inputs_path())?.set_modified(UNIX_EPOCH)?;
            File::open(&self.dir)?.set_modified(UNIX_EPOCH)?;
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

impl Drop for Files {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}
