//! The files of `--secrets-dir`.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::output::Mask;

const SECRET_BYTES: u64 = 64 * 1024;
const SCAN_PERIOD: Duration = Duration::from_secs(1);

pub struct Secrets {
    dir: Option<PathBuf>,
    scanned: Mutex<Option<(Instant, Arc<Mask>)>>,
}

impl Secrets {
    pub fn new(dir: Option<PathBuf>) -> Self {
        Self { dir, scanned: Mutex::default() }
    }

    /// Reads the file afresh, so that a rotated secret needs no restart.
    pub fn read(&self, name: &str) -> Result<String, String> {
        let dir = self.dir.as_ref().ok_or_else(|| format!("secret {name:?} needs an agent with --secrets-dir"))?;
        let path = dir.join(name);
        read(&path).map_err(|error| format!("cannot read secret {name:?} from {}: {error}", path.display()))
    }

    /// Masks every secret, and not only those that a job names, because a script can read the files itself.
    pub fn mask(&self) -> Option<Arc<Mask>> {
        let dir = self.dir.as_ref()?;
        let mut scanned = self.scanned.lock().unwrap_or_else(PoisonError::into_inner);
        scanned.take_if(|(at, _)| at.elapsed() >= SCAN_PERIOD);
        let (_, mask) = scanned.get_or_insert_with(|| {
            let mut mask = Mask::default();
            let files = fs::read_dir(dir).into_iter().flatten().flatten();
            files.filter_map(|file| read(&file.path()).ok()).for_each(|secret| mask.add(&secret));
            (Instant::now(), Arc::new(mask))
        });
        Some(mask.clone())
    }
}

fn read(path: &Path) -> io::Result<String> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > SECRET_BYTES {
        return Err(io::Error::other("it must be a file of at most 64 KiB"));
    }
    let mut text = String::new();
    File::open(path)?.take(SECRET_BYTES).read_to_string(&mut text)?;
    // Editors and `echo` end a file with a line break that is no part of the secret.
    text.truncate(text.trim_end_matches(['\r', '\n']).len());
    Ok(text)
}
