//! Belfry as the benchmark runs it: etcd, a scheduler, and an agent whose jobs write to the tally.

use std::time::Duration;

use belfry_common::time::{self, Millis};
use belfry_proto::v1::{self, RunTotals, job, schedule::Kind};
use tokio::net::TcpStream;
use tonic::Code;

use super::{Load, java, roles, tally};
use crate::{ADMIN_TOKEN, Cluster, Etcd, Port, Postgres, Process, Sandbox, Server, binary, wait_for, wait_until};

/// As in the Kubernetes and Compose files. By default etcd 3.4 holds 100,000 writes in memory.
pub const ETCD_FLAGS: [&str; 2] = ["--snapshot-count", "10000"];
/// For the agent's slots, and for the bare client that it is compared with.
pub const REQUESTS_AT_ONCE: usize = 512;
pub const HANDLER_SLOTS: &str = "10000";
const JOBS_PER_APPLY: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Handler,
    Spring,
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
    agents: Option<v1::AgentSelector>,
}

impl Rig {
    pub async fn start(setup: Setup) -> Self {
        let sandbox = Sandbox::new();
        let etcd = Etcd::start(&sandbox, setup.members, &ETCD_FLAGS).await;
        let postgres = if setup.archive { Some(Postgres::start(&sandbox, &[]).await) } else { None };
        let archive = postgres.as_ref().map(Postgres::url);
        let flags: Vec<_> = archive.iter().flat_map(|url| ["--archive", url]).collect();
        Self::around(Cluster::on_etcd_with(&sandbox, etcd, 1, &flags).await, setup.action, postgres).await
    }

    /// Adds the agent to a cluster.
    pub async fn around(cluster: Cluster, action: Action, postgres: Option<Postgres>) -> Self {
        let (sandbox, handler) = (&cluster.sandbox, job::Action::Handler(roles::HANDLER.into()));
        let (tally, mut server, mut agents) = (sandbox.path("tally"), None, None);
        let (agent, action) = match action {
            Action::Handler => (worker(sandbox, "a", &cluster.servers(), &[]), handler),
            Action::Spring => {
                agents = Some(v1::AgentSelector { service: java::SPRING_SERVICE.into(), ..Default::default() });
                (java::spring_service(&cluster, "a").await, handler)
            }
            Action::Http => {
                let url = server.insert(http_server(sandbox).await).url();
                let flags = ["--service-url", &url, "--slots", &REQUESTS_AT_ONCE.to_string()];
                (cluster.spawn_agent("a", &flags), http_action())
            }
            Action::Shell => {
                let action = v1::ShellAction { command: tally::shell_job(&tally), ..Default::default() };
                (cluster.spawn_agent("a", &[]), job::Action::Shell(action))
            }
        };
        cluster.api.wait_for_agent("a", v1::AgentState::Ready).await;
        Self { agent, cluster, _server: server, tally, postgres, action, agents }
    }

    /// Starts a second scheduler, which would take over from a leader that seemed lost.
    pub async fn add_standby(&self) -> Server {
        let standby = Server::scheduler(&self.cluster.sandbox, "s2", &["--etcd", &self.cluster.etcd().urls()]);
        standby.wait_ready().await;
        standby
    }

    pub fn scheduler(&self) -> &Server {
        &self.cluster.schedulers[0]
    }

    /// A job that sets nothing but its schedule, its action and, if it needs one, its service.
    pub fn job(&self, name: String, schedule: v1::Schedule) -> v1::Job {
        let (action, agents) = (Some(self.action.clone()), self.agents.clone());
        v1::Job { name, schedule: Some(schedule), action, agents, ..Default::default() }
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
            let apply = async || match self.cluster.api.jobs().apply_jobs(request.clone()).await {
                // The leader has changed, which the parts that mind it see for themselves.
                Err(status) if status.code() == Code::Unavailable => Err(status),
                answer => Ok(answer),
            };
            wait_for("a leader answers ApplyJobs", apply).await.expect("the jobs are applied");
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

pub fn http_action() -> job::Action {
    job::Action::Http(v1::HttpAction { url: "/job".into(), ..Default::default() })
}

/// A cron schedule for the second of the day at which `due` falls, and for so many hours after it.
pub fn daily(due: Millis, hours_later: &[Millis]) -> v1::Schedule {
    let hours: Vec<_> =
        [0].iter().chain(hours_later).map(|later| ((due / time::HOUR + later) % 24).to_string()).collect();
    let cron = format!("{} {} {} * * ?", due / 1000 % 60, due / 60_000 % 60, hours.join(","));
    v1::Schedule { kind: Some(Kind::Cron(cron)), ..Default::default() }
}

/// How every occurrence so far ended.
pub fn totals(status: &v1::ClusterStatus) -> RunTotals {
    status.activity.iter().filter_map(|hour| hour.totals).sum()
}

/// Starts a service with the benchmark's handler. `variables` are further settings of its agent.
pub fn worker(sandbox: &Sandbox, name: &str, servers: &str, variables: &[(&str, &str)]) -> Process {
    let mut command = sandbox.command(binary("belfry-bench"));
    command.args(["work", &sandbox.path("tally")]).env("BELFRY_NAME", name).env("BELFRY_SLOTS", HANDLER_SLOTS);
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
