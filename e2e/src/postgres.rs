//! A real PostgreSQL.

use std::{
    env, fs,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use nix::{sys::signal::Signal, unistd::geteuid};
use tempfile::TempDir;

use crate::{Output, Port, Process, Sandbox, Server, wait_for};

/// Its user `belfry` logs in with [`Postgres::PASSWORD`].
pub struct Postgres {
    server: Server,
    /// Not in the sandbox, which another account may be unable to enter.
    dir: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "the-archive-password-of-a-test";

    /// Starts a server with further `settings` such as `fsync=off`, and waits until it takes connections.
    pub async fn start(sandbox: &Sandbox, settings: &[&str]) -> Self {
        let (dir, port) = (TempDir::with_prefix("belfry-postgres-").unwrap(), Port::reserve());
        // PostgreSQL refuses to run as root, so root runs it as "nobody".
        let account = geteuid().is_root().then_some(65534);
        fs::write(dir.path().join("password"), Self::PASSWORD).unwrap();
        for path in [dir.path(), &dir.path().join("password")] {
            chown(path, account, account).unwrap();
        }
        let command = |program| -> Command {
            let mut command = sandbox.command(find(program));
            command.current_dir(&dir).args(["-D", "data"]);
            if let Some(id) = account {
                command.uid(id).gid(id);
            }
            command
        };
        let (mut initdb, mut postgres) = (command("initdb"), command("postgres"));
        initdb.args(["-U", "belfry", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"]);
        Output::of(initdb, "").await.expect_code(0);
        postgres.args(["-h", "127.0.0.1", "-p", &port.number().to_string(), "-k", ""]);
        postgres.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let postgres = Self { server: Server::new(Process::spawn(sandbox, "postgres", postgres), port), dir };
        postgres.wait_ready().await;
        postgres
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.server.address()
    }

    /// The value for `--archive`.
    pub fn url(&self) -> String {
        Self::url_at(&self.address())
    }

    /// The same by way of a proxy.
    pub fn url_at(address: &str) -> String {
        format!("postgres://belfry:{}@{address}/postgres", Self::PASSWORD)
    }

    /// Ends its connections and shuts it down.
    pub async fn stop(&self) {
        self.server.interrupt();
        self.server.wait_for_exit().await;
    }

    /// Starts it again, on the same port and data.
    pub async fn restart(&self) {
        self.stop().await;
        self.server.restart();
        self.wait_ready().await;
    }

    async fn wait_ready(&self) {
        wait_for("PostgreSQL is ready", async || {
            self.server.assert_running();
            let status = fs::read_to_string(self.dir.path().join("data/postmaster.pid")).unwrap_or_default();
            status.lines().any(|line| line.trim() == "ready").then_some(()).ok_or(status)
        })
        .await;
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike KILL, this ends its children and frees its shared memory.
        self.server.signal(Signal::SIGQUIT);
        let start = Instant::now();
        while self.server.is_running() && start.elapsed() < Duration::from_secs(10) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// Debian keeps the server's programs off the PATH.
fn find(program: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|it| it.path().join("bin"));
    let mut places = env::split_paths(&path).chain(debian).map(|dir| dir.join(program));
    places.find(|place| place.is_file()).unwrap_or_else(|| program.into())
}
