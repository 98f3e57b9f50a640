//! The usual arrangements: a store, schedulers, a witness, and agents on request.

use std::sync::Mutex;

use belfry_proto::v1::{AgentState, Run};

use crate::{ADMIN_TOKEN, Api, Cli, Etcd, Event, Process, Sandbox, Server, Witness, spawn_agent, wait_for, wait_until};

pub struct Cluster {
    /// Named `s1`, `s2` and so on.
    pub schedulers: Vec<Server>,
    /// As the admin, to all schedulers.
    pub cli: Cli,
    /// As the admin, to all schedulers.
    pub api: Api,
    pub witness: Witness,
    pub sandbox: Sandbox,
    agents: Mutex<Vec<Process>>,
    etcd: Option<Etcd>,
}

impl Cluster {
    /// One scheduler with the embedded store. It needs no other program.
    pub async fn embedded() -> Self {
        Self::embedded_with(&Sandbox::new(), &[]).await
    }

    pub async fn embedded_with(sandbox: &Sandbox, flags: &[&str]) -> Self {
        let scheduler = Server::scheduler(sandbox, "s1", &[&["--data-dir", &sandbox.path("s1")], flags].concat());
        Self::of(None, vec![scheduler]).await
    }

    /// One etcd member, and schedulers that start together.
    pub async fn on_etcd(schedulers: usize) -> Self {
        let sandbox = Sandbox::new();
        Self::on_etcd_with(&sandbox, Etcd::start(&sandbox, 1, &[]).await, schedulers, &[]).await
    }

    pub async fn on_etcd_with(sandbox: &Sandbox, etcd: Etcd, schedulers: usize, flags: &[&str]) -> Self {
        let urls = etcd.urls();
        let start = |number| Server::scheduler(sandbox, &format!("s{number}"), &[&["--etcd", &urls], flags].concat());
        Self::of(Some(etcd), (1..=schedulers).map(start).collect()).await
    }

    /// Schedulers that the test started itself, say behind proxies. Waits until all are ready.
    pub async fn of(etcd: Option<Etcd>, schedulers: Vec<Server>) -> Self {
        for scheduler in &schedulers {
            scheduler.wait_ready().await;
        }
        let sandbox = schedulers[0].sandbox().clone();
        let addresses: Vec<_> = schedulers.iter().map(Server::address).collect();
        let (cli, api) = (Cli::new(&sandbox, &addresses.join(",")), Api::new(&addresses, ADMIN_TOKEN));
        Self { schedulers, cli, api, witness: Witness::new(&sandbox), sandbox, agents: Mutex::default(), etcd }
    }

    pub fn etcd(&self) -> &Etcd {
        self.etcd.as_ref().expect("this cluster has an etcd")
    }

    /// The value for `--server`.
    pub fn servers(&self) -> String {
        self.schedulers.iter().map(Server::address).collect::<Vec<_>>().join(",")
    }

    /// Starts an agent that lives as long as the cluster, and waits until it takes work.
    pub async fn start_agent(&self, name: &str, flags: &[&str]) -> Process {
        let agent = self.spawn_agent(name, flags);
        wait_for(&format!("agent {name} takes work"), async || {
            agent.assert_running();
            let all = self.api.agents().await;
            all.iter().any(|one| one.name == name && one.state() == AgentState::Ready).then_some(()).ok_or(all)
        })
        .await;
        agent
    }

    /// The same without the wait. `flags` may override `--server`, `--data-dir` and, by `--token-file`, the token.
    pub fn spawn_agent(&self, name: &str, flags: &[&str]) -> Process {
        let agent = spawn_agent(&self.sandbox, name, &self.servers(), flags);
        self.agents.lock().unwrap().push(agent.clone());
        agent
    }

    /// Pauses a scheduled job, waits until its runs have ended, and returns what they wrote under `label`, by scheduled
    /// time. Runs that overlap write in any order, so until then the witness may have gaps.
    pub async fn settle(&self, job: &str, label: &str) -> Vec<Event> {
        self.cli.ok(&["job", "pause", job]).await;
        wait_until(&format!("the runs of {job} end"), async || self.api.runs_of(job).await.iter().all(Run::has_ended))
            .await;
        let mut events = self.witness.events(label);
        events.sort_by_key(|event| event.scheduled);
        events
    }

    /// Waits until a scheduler leads.
    pub async fn leader(&self) -> Server {
        self.leader_among(|_| true).await
    }

    /// Waits until a scheduler other than `old` leads.
    pub async fn leader_other_than(&self, old: &Server) -> Server {
        self.leader_among(|scheduler| scheduler.name() != old.name()).await
    }

    /// The schedulers that run and do not lead.
    pub async fn standbys(&self) -> Vec<Server> {
        let leader = self.leader().await;
        self.schedulers.iter().filter(|other| other.name() != leader.name() && other.is_running()).cloned().collect()
    }

    async fn leader_among(&self, eligible: impl Fn(&Server) -> bool) -> Server {
        wait_for("the wanted scheduler leads", async || {
            let name = self.api.status().await.leader;
            let leads = |one: &&Server| one.name() == name && one.is_running() && eligible(one);
            self.schedulers.iter().find(leads).cloned().ok_or(name)
        })
        .await
    }
}
