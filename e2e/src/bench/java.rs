//! The contenders that run in a JVM. `e2e/java` has their code and their settings.

use std::{fs, process::Command, time::Duration};

use belfry_common::time::Millis;
use belfry_proto::v1;

use super::{Contender, Load, rig::HANDLER_SLOTS};
use crate::{Cluster, Postgres, Process, Sandbox, repository, wait_for_within};

/// The collector that is meant for throughput, and a heap that neither grows nor meets a page fault under load.
const JVM_FLAGS: [&str; 4] = ["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-XX:+AlwaysPreTouch"];
pub const SPRING_SERVICE: &str = "spring";

fn java(sandbox: &Sandbox, main: &str) -> Command {
    let built = repository("e2e/java/contenders/target");
    let libraries = fs::read_to_string(format!("{built}/classpath"))
        .unwrap_or_else(|error| panic!("{built}/classpath: {error}; ./scripts/bench builds it"));
    let mut command = sandbox.command("java");
    command.args(JVM_FLAGS).args(["-cp", &format!("{built}/classes:{libraries}")]);
    command.arg(format!("dev.belfry.bench.{main}"));
    command
}

/// Starts the Spring Boot application, with a token of its own service.
pub async fn spring_service(cluster: &Cluster, name: &str) -> Process {
    let token = v1::Token {
        name: SPRING_SERVICE.into(),
        role: v1::Role::Service.into(),
        groups: vec!["default".into()],
        service: SPRING_SERVICE.into(),
        ..Default::default()
    };
    let created = cluster.api.tokens().create_token(v1::CreateTokenRequest { token: Some(token), ttl: None }).await;
    let mut command = java(&cluster.sandbox, "SpringService");
    command.arg(cluster.sandbox.path("tally")).env("BELFRY_NAME", name).env("BELFRY_SLOTS", HANDLER_SLOTS);
    command.env("BELFRY_SERVER", cluster.servers());
    command.env("BELFRY_TOKEN", created.expect("the token is made").into_inner().secret);
    Process::spawn(&cluster.sandbox, name, command)
}

/// Another scheduler, with its jobs in its own process.
pub struct Peer {
    _process: Process,
    _postgres: Option<Postgres>,
    pub tally: String,
    /// When the first round is due.
    pub first: Millis,
}

impl Peer {
    /// Returns once it is warm and has stored the jobs, for which it allows itself `lead`.
    pub async fn start(peer: Contender, load: Load, lead: Millis) -> Self {
        assert_eq!(load.period, 1000, "a peer's jobs fire once a second");
        let sandbox = Sandbox::new();
        let postgres = match peer {
            Contender::QuartzInMemory => None,
            _ => Some(Postgres::start(&sandbox, &[]).await),
        };
        let (tally, mut command) = (sandbox.path("tally"), java(&sandbox, "PeerMain"));
        command.args([peer.key(), tally.clone(), load.jobs.to_string(), load.rounds.to_string(), lead.to_string()]);
        command.args(postgres.iter().map(|postgres| {
            format!("jdbc:postgresql://{}/postgres?user=belfry&password={}", postgres.address(), Postgres::PASSWORD)
        }));
        let process = Process::spawn(&sandbox, "peer", command);
        let first = wait_for_within(Duration::from_secs(600), &format!("{peer} has stored its jobs"), async || {
            process.assert_running();
            let log = process.log();
            let announced = log.split_once("the first round is at ").and_then(|(_, rest)| rest.split_once('\n'));
            announced.map(|(time, _)| time.parse().unwrap()).ok_or("it has not")
        })
        .await;
        Self { _process: process, _postgres: postgres, tally, first }
    }
}
