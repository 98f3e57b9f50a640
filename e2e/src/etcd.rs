//! Real etcd members.

use crate::{Output, Port, Process, Sandbox, Server, servers::http_get, wait_for};

pub struct Etcd {
    /// Each one's address is that of its client port.
    pub members: Vec<Server>,
    sandbox: Sandbox,
    _peer_ports: Vec<Port>,
}

impl Etcd {
    /// Starts `count` members with the extra `flags`, and waits until all are healthy.
    pub async fn start(sandbox: &Sandbox, count: usize, flags: &[&str]) -> Self {
        let peers: Vec<_> = (0..count).map(|_| Port::reserve()).collect();
        let urls: Vec<_> = peers.iter().map(Port::url).collect();
        Self::start_behind(sandbox, peers, &urls, flags).await
    }

    /// The same for members that listen for each other on `peers`, and reach each other at `urls`.
    pub async fn start_behind(sandbox: &Sandbox, peers: Vec<Port>, urls: &[String], flags: &[&str]) -> Self {
        let names: Vec<_> = peers.iter().map(|peer| format!("etcd-{}", peer.number())).collect();
        let cluster: Vec<_> = names.iter().zip(urls).map(|(name, url)| format!("{name}={url}")).collect();
        let member = |((name, peer), url): ((&String, &Port), &String)| {
            let (port, mut command) = (Port::reserve(), sandbox.command("etcd"));
            command.args(["--name", name, "--data-dir", name, "--initial-cluster", &cluster.join(",")]);
            command.args(["--listen-client-urls", &port.url(), "--advertise-client-urls", &port.url()]);
            command.args(["--listen-peer-urls", &peer.url(), "--initial-advertise-peer-urls", url]);
            command.args(flags);
            // etcd 3.4 refuses to start on ARM without this.
            command.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
            Server::new(Process::spawn(sandbox, name, command), port)
        };
        let members = names.iter().zip(&peers).zip(urls).map(member).collect();
        let etcd = Self { members, sandbox: sandbox.clone(), _peer_ports: peers };
        etcd.wait_healthy().await;
        etcd
    }

    /// The value for `--etcd`.
    pub fn urls(&self) -> String {
        self.members.iter().map(Server::url).collect::<Vec<_>>().join(",")
    }

    pub async fn wait_healthy(&self) {
        for member in &self.members {
            wait_for(&format!("{} is healthy", member.name()), async || {
                member.assert_running();
                http_get(&format!("{}/health", member.url())).await
            })
            .await;
        }
    }

    /// Runs `etcdctl` against the members, and insists that it succeeds.
    pub async fn ctl(&self, args: &[&str]) -> Output {
        let mut command = self.sandbox.command("etcdctl");
        command.args(["--endpoints", &self.urls(), "--command-timeout", "30s"]).args(args);
        Output::of(command, "").await.expect_code(0)
    }
}
