//! One test's folder, and the clean environment of what it starts.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
};

use tempfile::TempDir;

/// A temporary folder. If the test fails it is kept, with each process's log under `logs/`, and named.
#[derive(Clone)]
pub struct Sandbox(Arc<Folder>);

struct Folder(TempDir);

impl Sandbox {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        let dir = TempDir::with_prefix("belfry-test-").expect("a temporary folder can be made");
        for inner in ["bin", "home", "logs", "tmp"] {
            fs::create_dir(dir.path().join(inner)).unwrap();
        }
        Self(Arc::new(Folder(dir)))
    }

    pub fn root(&self) -> &Path {
        self.0.0.path()
    }

    /// The absolute path of `name`, as text, ready to be an argument.
    pub fn path(&self, name: &str) -> String {
        self.root().join(name).to_str().expect("the temporary folder's path is UTF-8").into()
    }

    /// Writes a file, and the folders on the way. Returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Puts a script on the PATH of all that starts here, jobs included. Returns its path.
    pub fn install(&self, name: &str, script: &str) -> String {
        // A child writes it. Were the file open here while another test forks, running it would fail as "busy".
        let path = self.path(&format!("bin/{name}"));
        let write = r#"printf %s "$1" >"$0" && chmod +x "$0""#;
        assert!(Command::new("sh").args(["-c", write, &path, script]).status().unwrap().success());
        path
    }

    /// A command that runs in this folder, with a home of its own and none of the user's variables. Its PATH also has
    /// `belfry`, `belfry-agent` and what was installed here.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = [self.root().join("bin"), binaries()].into_iter().chain(env::split_paths(&inherited));
        let mut command = Command::new(program);
        command.current_dir(self.root()).env_clear().env("PATH", env::join_paths(path).unwrap());
        command.env("HOME", self.path("home")).env("XDG_STATE_HOME", self.path("home/state"));
        command.env("TMPDIR", self.path("tmp")).env("TZ", "UTC").env("LANG", "C.UTF-8");
        command
    }

    /// The same for `belfry`.
    pub fn belfry(&self, args: &[&str]) -> Command {
        let mut command = self.command(binary("belfry"));
        command.args(args);
        command
    }

    /// Keeps the folder even if nothing panics.
    pub fn keep(&self) {
        self.write(KEEP, "");
    }
}

const KEEP: &str = ".keep";

impl Drop for Folder {
    fn drop(&mut self) {
        if thread::panicking() || self.0.path().join(KEEP).exists() {
            self.0.disable_cleanup(true);
            eprintln!("the logs and data are kept in {}", self.0.path().display());
        }
    }
}

/// `target/debug` or its like: tests are in its `deps`, and programs in itself.
fn binaries() -> PathBuf {
    let own = env::current_exe().unwrap();
    let dir = own.parent().unwrap();
    if dir.ends_with("deps") || dir.ends_with("examples") { dir.parent().unwrap() } else { dir }.into()
}

/// A program of this workspace, such as `belfry` or `examples/settlement`, built with the same profile as the caller.
pub fn binary(name: &str) -> PathBuf {
    let path = binaries().join(name);
    assert!(path.is_file(), "{} is missing: run `cargo build --bins --examples` first", path.display());
    path
}

/// A file of the checkout, such as `examples/quickstart.yaml`.
pub fn repository(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name).to_str().expect("the checkout's path is UTF-8").into()
}
