//! `belfry dev`, which the other tests use as their cluster.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::{Ran, command, finish, wait_for};

/// A process that does not outlive its test.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        wait_for("a process to exit", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Dev {
    pub process: Process,
    address: String,
    dir: TempDir,
}

impl Dev {
    pub fn start(jobs: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("jobs.yaml"), jobs).unwrap();
        Self::start_in(dir)
    }

    fn start_in(dir: TempDir) -> Self {
        let file = |name| File::create(dir.path().join(name)).unwrap();
        let mut dev = command(&["dev", "-f", "jobs.yaml", "--listen", "127.0.0.1:0"]);
        dev.current_dir(&dir).env("HOME", dir.path()).stdout(file("dev.out")).stderr(file("dev.err"));
        let mut dev = Self { process: Process(dev.spawn().unwrap()), address: String::new(), dir };
        let welcome = wait_for("the welcome", || {
            assert_eq!(dev.process.0.try_wait().unwrap(), None, "{}", dev.read("dev.err"));
            Some(dev.read("dev.err")).filter(|said| said.contains("Ctrl-C"))
        });
        dev.address = welcome.split("running on ").nth(1).unwrap().split(',').next().unwrap().into();
        dev
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A file in the folder that everything runs in. Empty if it is not there.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = command(args);
        command.current_dir(&self.dir).env("HOME", self.dir.path()).env("BELFRY_SERVER", &self.address);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        finish(self.command(args), "")
    }

    pub fn token(&self) -> String {
        self.read("dev.err").split("#token=").nth(1).unwrap().lines().next().unwrap().into()
    }
}

#[test]
fn the_quick_start_fires_and_its_suggestions_work_as_pasted() {
    let dev = Dev::start(include_str!("../../../examples/quickstart.yaml"));
    let welcome = dev.read("dev.err");
    let suggestions: Vec<_> =
        welcome.lines().filter(|line| line.contains("belfry ") && line.starts_with("  ")).collect();
    assert_eq!(suggestions.len(), 3, "{welcome}");
    for line in suggestions {
        let output = Command::new("/bin/sh").args(["-c", line]).env_clear().env("HOME", dev.path("")).output().unwrap();
        assert!(output.status.success() && !output.stdout.is_empty(), "{line}: {output:?}");
    }
    for job in ["hello", "settle", "report", "greet"] {
        wait_for(job, || {
            dev.read("dev.out").lines().find(|line| line.contains(job) && line.contains("succeeded")).map(drop)
        });
    }
}

#[test]
fn ctrl_c_stops_running_work_and_a_restart_keeps_the_runs_and_the_token() {
    let mut dev = Dev::start("{name: long, shell: 'touch started; sleep 600'}");
    let (token, id) = (dev.token(), dev.run(&["job", "run", "long"]).stdout);
    wait_for("the run to start", || dev.path("started").exists().then_some(()));
    dev.process.signal(Signal::SIGINT);
    assert_eq!(dev.process.exit_code(), Some(0));

    let dev = Dev::start_in(dev.dir);
    assert_eq!(dev.token(), token);
    assert!(dev.run(&["run", "get", id.trim(), "-o", "json"]).json()["endTime"].is_string());
}

#[test]
fn the_token_is_private_and_goes_only_to_its_own_running_dev() {
    let (dev, other) = (Dev::start(""), Dev::start(""));
    let file = |dev: &Dev| format!(".local/state/belfry/dev-{}.token", dev.address.replace(':', "-"));
    assert_eq!(fs::metadata(dev.path(&file(&dev))).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(dev.run(&["status"]).code, 0);
    dev.run(&["status", "--server", &format!("{},{}", dev.address, other.address)]).assert_fails(1, "token");

    // As if a `dev` had once listened there. The token would be accepted, so success would show that it was sent.
    fs::write(dev.path(&file(&other)), other.token()).unwrap();
    dev.run(&["status", "--server", &other.address]).assert_fails(1, "token");
}
