//! Quartz as the benchmark runs it. `e2e/quartz/Baseline.java` has its settings.

use std::time::Duration;

use belfry_common::time::Millis;

use super::Load;
use crate::{Postgres, Process, Sandbox, repository, wait_for_within};

/// The collector that is meant for throughput, and a heap that neither grows nor meets a page fault under load.
const JVM_FLAGS: [&str; 4] = ["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-XX:+AlwaysPreTouch"];

pub struct Quartz {
    process: Process,
    pub tally: String,
    _postgres: Option<Postgres>,
}

impl Quartz {
    /// Returns once the jobs are scheduled.
    pub async fn start(clustered: bool, load: Load, first: Millis) -> Self {
        assert_eq!(load.period, 1000, "Quartz's jobs fire once a second");
        let sandbox = Sandbox::new();
        let postgres = if clustered { Some(Postgres::start(&sandbox, &[]).await) } else { None };
        let (tally, mut command) = (sandbox.path("tally"), sandbox.command("quartz-java"));
        command.args(JVM_FLAGS).args([&repository("e2e/quartz/Baseline.java"), &tally]);
        command.args([load.jobs.to_string(), first.to_string(), load.rounds.to_string()]);
        command.args(postgres.iter().map(|postgres| {
            format!("jdbc:postgresql://{}/postgres?user=belfry&password={}", postgres.address(), Postgres::PASSWORD)
        }));
        let quartz = Self { process: Process::spawn(&sandbox, "quartz", command), tally, _postgres: postgres };
        wait_for_within(Duration::from_secs(600), "Quartz has scheduled its jobs", async || {
            quartz.process.assert_running();
            quartz.process.log().contains("the jobs are scheduled").then_some(()).ok_or("it has not")
        })
        .await;
        quartz
    }
}
