//! Belfry's servers as child processes.

use std::{ops::Deref, time::Duration};

use crate::{Api, Cli, Port, Process, Sandbox, binary, wait_for};

/// The admin token of every scheduler that is started here.
pub const ADMIN_TOKEN: &str = "the-admin-token-of-a-test";

/// A process with a port, which stays its own across restarts.
#[derive(Clone)]
pub struct Server {
    process: Process,
    port: Port,
}

impl Server {
    pub fn new(process: Process, port: Port) -> Self {
        Self { process, port }
    }

    /// Starts a scheduler, without waiting for it. `flags` name its store: `--etcd` or `--data-dir`.
    pub fn scheduler(sandbox: &Sandbox, name: &str, flags: &[&str]) -> Self {
        Self::scheduler_on(Port::reserve(), sandbox, name, flags)
    }

    /// The same on a port that is known beforehand, as when `--advertise` names a proxy in front of it.
    pub fn scheduler_on(port: Port, sandbox: &Sandbox, name: &str, flags: &[&str]) -> Self {
        let mut command = sandbox.belfry(&["scheduler", "start", "--name", name, "--listen", &port.address()]);
        command.args(flags).env("BELFRY_ADMIN_TOKEN", ADMIN_TOKEN);
        Self::new(Process::spawn(sandbox, name, command), port)
    }

    /// Starts `belfry dev` and waits until it is ready. It makes its own token, which [`Cli::without_token`] finds.
    pub async fn dev(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let port = Port::reserve();
        let mut command = sandbox.belfry(&["dev", "--listen", &port.address()]);
        command.args(flags);
        let dev = Self::new(Process::spawn(sandbox, "dev", command), port);
        dev.wait_ready().await;
        dev
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// `http://127.0.0.1:PORT`
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// The API of this scheduler alone, as the admin.
    pub fn api(&self) -> Api {
        Api::new(&[self.address()], ADMIN_TOKEN)
    }

    /// The CLI pointed at this scheduler alone, as the admin.
    pub fn cli(&self) -> Cli {
        Cli::new(self.process.sandbox(), &self.address())
    }

    /// Whether `/readyz` says so, and if not, why.
    pub async fn readiness(&self) -> Result<(), String> {
        http_get(&format!("{}/readyz", self.url())).await.map(drop)
    }

    pub async fn wait_ready(&self) {
        wait_for(&format!("{} is ready", self.name()), async || {
            self.assert_running();
            self.readiness().await
        })
        .await;
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Starts `belfry-agent` with a data directory named after it, without waiting for it. `servers` is a comma list.
pub fn spawn_agent(sandbox: &Sandbox, name: &str, servers: &str, flags: &[&str]) -> Process {
    let mut command = sandbox.command(binary("belfry-agent"));
    // As variables, so that `flags` can override them, the token by --token-file.
    command.env("BELFRY_SERVER", servers).env("BELFRY_TOKEN", ADMIN_TOKEN);
    command.env("BELFRY_DATA_DIR", sandbox.path(&format!("agent-{name}"))).args(["--name", name]).args(flags);
    Process::spawn(sandbox, name, command)
}

/// The body of a 2xx answer to a plain GET.
pub(crate) async fn http_get(url: &str) -> Result<String, String> {
    let request = http_client().get(url).timeout(Duration::from_secs(5));
    let response = request.send().await.map_err(|error| format!("{error:?}"))?;
    let (status, body) = (response.status(), response.text().await.map_err(|error| error.to_string())?);
    if status.is_success() { Ok(body) } else { Err(format!("{status}: {body}")) }
}

/// A client for plain HTTP on loopback. It uses no proxy, follows no redirect and keeps no connection.
pub fn http_client() -> reqwest::Client {
    http_client_builder().pool_max_idle_per_host(0).build().unwrap()
}

pub(crate) fn http_client_builder() -> reqwest::ClientBuilder {
    let tls = rustls::ClientConfig::builder_with_provider(belfry_common::tls::provider());
    let tls = tls.with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().redirect(reqwest::redirect::Policy::none())
}
