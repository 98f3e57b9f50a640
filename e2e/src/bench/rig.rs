//! Belfry as the benchmark runs it: etcd, a scheduler, and an agent whose jobs write to the tally.

use std::time::Duration;

use belfry_common::time::{self, Millis};
use belfry_proto::v1::{self, RunTotals, job, schedule::Kind};
use tokio::net::TcpStream;

use super::{Load, roles, tally};
use crate::{ADMIN_TOKEN, Cluster, Etcd, Port, Postgres, Process, Sandbox, Server, binary, wait_for, wait_until};

/// As in the Kubernetes and Compose files. By default etcd 3.4 holds 100,000 writes in memory.
const ETCD_FLAGS: [&str; 2] = ["--snapshot-count", "10000"];
/// For the agent's slots, and for the bare client that it is compared with.
pub const REQUESTS_AT_ONCE: usize = 256;
const JOBS_PER_APPLY: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Handler,
    Http,
    Shell,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Setup {
    pub action: Action,
    pub members: usize,
    pub archive: bool,
}

impl Setup {
    pub const HANDLER: Self = Self { action: Action::Handler, members: 1, archive: false };
}

pub struct Rig {
    pub agent: Process,
    pub cluster: Cluster,
    _server: Option<Server>,
    pub tally: String,
    pub postgres: Option<Postgres>,
    action: job::Action,
}

impl Rig {
    pub async fn start(setup: Setup) -> Self {
        let sandbox = Sandbox::new();
        let (tally, etcd) = (sandbox.path("tally"), Etcd::start(&sandbox, setup.members, &ETCD_FLAGS).await);
        let postgres = if setup.archive { Some(Postgres::start(&sandbox, &[]).await) } else { None };
        let archive = postgres.as_ref().map(Postgres::url);
        let flags: Vec<_> = archive.iter().flat_map(|url| ["--archive", url]).collect();
        let cluster = Cluster::on_etcd_with(&sandbox, etcd, 1, &flags).await;
        let mut server = None;
        let (agent, action) = match setup.action {
            Action::Handler => {
                (worker(&sandbox, "a", &cluster.servers(), &[]), job::Action::Handler(roles::HANDLER.into()))
            }
            Action::Http => {
                let url = server.insert(http_server(&sandbox).await).url();
                let action = v1::HttpAction { url: "/job".into(), ..Default::default() };
                let flags = ["--service-url", &url, "--slots", &REQUESTS_AT_ONCE.to_string()];
                (cluster.spawn_agent("a", &flags), job::Action::Http(action))
            }
            Action::Shell => {
                let action = v1::ShellAction { command: tally::shell_job(&tally), ..Default::default() };
                (cluster.spawn_agent("a", &[]), job::Action::Shell(action))
            }
        };
        cluster.api.wait_for_agent("a", v1::AgentState::Ready).await;
        Self { agent, cluster, _server: server, tally, postgres, action }
    }

    pub fn scheduler(&self) -> &Server {
        &self.cluster.schedulers[0]
    }

    /// A job that sets nothing but its schedule and its action.
    pub fn job(&self, name: String, schedule: v1::Schedule) -> v1::Job {
        v1::Job { name, schedule: Some(schedule), action: Some(self.action.clone()), ..Default::default() }
    }

    /// The jobs of a load whose first round is at `first`, named `PREFIX-NUMBER`.
    pub fn jobs(&self, prefix: &str, load: Load, first: Millis) -> impl Iterator<Item = v1::Job> {
        let schedule = v1::Schedule {
            kind: Some(Kind::Every(time::to_proto_duration(Duration::from_millis(load.period as u64)))),
            start: Some(time::to_timestamp(first)),
            end: Some(time::to_timestamp(load.last(first))),
            ..Default::default()
        };
        (0..load.jobs).map(move |number| self.job(format!("{prefix}-{number}"), schedule.clone()))
    }

    pub async fn apply(&self, jobs: impl Iterator<Item = v1::Job>) {
        let mut jobs = jobs.peekable();
        while jobs.peek().is_some() {
            let request =
                v1::ApplyJobsRequest { jobs: jobs.by_ref().take(JOBS_PER_APPLY).collect(), ..Default::default() };
            self.cluster.api.jobs().apply_jobs(request).await.expect("the jobs are applied");
        }
    }

    /// Waits until Belfry has an answer for this many occurrences, and gives its totals.
    pub async fn wait_for_answers(&self, due: u64) -> RunTotals {
        wait_for(&format!("{due} occurrences have their answers"), async || {
            let totals = totals(&self.cluster.api.status().await);
            if totals.all() >= due { Ok(totals) } else { Err(totals) }
        })
        .await
    }
}

/// How every occurrence so far ended.
pub fn totals(status: &v1::ClusterStatus) -> RunTotals {
    status.activity.iter().filter_map(|hour| hour.totals).sum()
}

/// Starts a service with the benchmark's handler. `variables` are further settings of its agent.
pub fn worker(sandbox: &Sandbox, name: &str, servers: &str, variables: &[(&str, &str)]) -> Process {
    let mut command = sandbox.command(binary("belfry-bench"));
    command.args(["work", &sandbox.path("tally")]).env("BELFRY_NAME", name).env("BELFRY_SLOTS", "10000");
    command.env("BELFRY_SERVER", servers).env("BELFRY_TOKEN", ADMIN_TOKEN);
    command.env("BELFRY_DATA_DIR", sandbox.path(&format!("agent-{name}"))).envs(variables.iter().copied());
    Process::spawn(sandbox, name, command)
}

pub async fn http_server(sandbox: &Sandbox) -> Server {
    let (port, mut command) = (Port::reserve(), sandbox.command(binary("belfry-bench")));
    command.args(["serve", &port.address(), &sandbox.path("tally")]);
    let server = Server::new(Process::spawn(sandbox, "server", command), port);
    wait_until("the HTTP server listens", async || TcpStream::connect(server.address()).await.is_ok()).await;
    server
}
