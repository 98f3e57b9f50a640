//! One load on one contender, from a fresh start.

use std::time::Duration;

use belfry_common::time::{self, Millis};
use tokio::time::sleep;

use super::{
    Contender, Setup, gauges,
    java::Peer,
    mix::{self, Mix},
    report::{count, span},
    rig::Rig,
    tally::{FLUSH, LIMIT, Tally},
};
use crate::{Postgres, wait_until_time};

/// After this, what started on time has reached the tally even on a busy machine.
const KNOWN_AFTER: Millis = (LIMIT.as_millis() + 2 * FLUSH.as_millis()) as Millis;
/// An archive keeps up if it has every run this soon after the last was due.
const ARCHIVED_AFTER: Millis = 3000;
/// As many as Quartz in memory warms up with.
const WARM_UP_JOBS: u32 = 10_000;
const LONGEST_WAIT: Millis = 300_000;

/// Jobs that are all due at the same instants.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub jobs: u32,
    pub rounds: u32,
    pub period: Millis,
}

impl Load {
    pub fn each_second(jobs: u32, rounds: u32) -> Self {
        Self { jobs, rounds, period: 1000 }
    }

    pub fn due(self) -> u64 {
        u64::from(self.jobs) * u64::from(self.rounds)
    }

    /// Whether so many runs are 99.9% of those that are due.
    pub fn is_nearly_all(self, runs: u64) -> bool {
        runs * 1000 >= self.due() * 999
    }

    pub fn last(self, first: Millis) -> Millis {
        first + Millis::from(self.rounds - 1) * self.period
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// End the trial as soon as the load cannot count as sustained.
    WhileOnTime,
    UntilAllStart,
}

#[derive(Debug, Clone)]
pub struct Trial {
    pub load: Load,
    pub started: u64,
    pub median: Duration,
    pub p99: Duration,
    pub worst: Duration,
    /// False if the archive fell behind, or the trial was given up.
    kept_up: bool,
    /// Belfry's CPU time while the load lasted: the scheduler's, etcd's and the agents'.
    cpu: [Duration; 3],
}

impl Trial {
    pub fn is_sustained(&self) -> bool {
        self.kept_up && self.load.is_nearly_all(self.started) && self.p99 < LIMIT
    }

    pub fn cpu_for_one_run(&self) -> [String; 3] {
        self.cpu.map(|cpu| format!("{:.1} µs", cpu.as_secs_f64() * 1e6 / self.started as f64))
    }
}

pub async fn trial(contender: Contender, load: Load, patience: Patience) -> Trial {
    let mut lead = contender.lead(load.jobs);
    let trial = loop {
        let trial = match contender.setup() {
            Some(setup) => belfry(contender, setup, load, lead, patience).await,
            None => peer(contender, load, lead, patience).await,
        };
        match trial {
            Some(trial) => break trial,
            None => {
                eprintln!("{contender} was not ready for its first round, and gets more time");
                lead = 2 * lead + 2000;
            }
        }
    };
    let verdict = if trial.is_sustained() { "on time" } else { "behind" };
    let (jobs, rounds, started) = (count(load.jobs), load.rounds, count(trial.started));
    let [median, p99, worst] = [trial.median, trial.p99, trial.worst].map(span);
    eprintln!(
        "{contender}, {jobs} jobs × {rounds}: {verdict}; {started} started, p50 {median}, p99 {p99}, last {worst}"
    );
    if contender.setup().is_some() {
        let [scheduler, etcd, agents] = trial.cpu_for_one_run();
        eprintln!("  CPU for one run: scheduler {scheduler}, etcd {etcd}, agents {agents}");
    }
    trial
}

/// A whole second that is at least `lead` away.
pub fn first_round(lead: Millis) -> Millis {
    (time::now() + lead) / 1000 * 1000 + 1000
}

/// Waits until just before `first`. False if it is too late for that.
pub async fn be_ready_for(first: Millis) -> bool {
    let in_time = time::now() < first - 500;
    wait_until_time(first - 100).await;
    in_time
}

/// `None` if the jobs were not all in before their first round.
async fn peer(contender: Contender, load: Load, lead: Millis, patience: Patience) -> Option<Trial> {
    let peer = Peer::start(contender, load, lead).await;
    be_ready_for(peer.first).await.then_some(())?;
    Some(match contender {
        Contender::Jobrunr => {
            let queue = Load::each_second(load.due().try_into().expect("the queue is not that long"), 1);
            watch(&peer.tally, queue, peer.first, Patience::UntilAllStart).await
        }
        _ => watch(&peer.tally, load, peer.first, patience).await,
    })
}

async fn belfry(contender: Contender, setup: Setup, load: Load, lead: Millis, patience: Patience) -> Option<Trial> {
    let rig = Rig::start(setup).await;
    let mix = if contender == Contender::Mix { Some(Mix::start(&rig, load.jobs).await) } else { None };
    let apply = async |prefix, load, first| match mix {
        Some(_) => rig.apply(mix::jobs(prefix, load, first)).await,
        None => rig.apply(rig.jobs(prefix, load, first)).await,
    };
    // A JVM has code to compile, and the mix has retries to wait for.
    let (rounds, rest) = match contender {
        Contender::Spring => (15, 2000),
        Contender::Mix => (2, 2000),
        _ => (2, 1000),
    };
    let warm_up = Load::each_second(load.jobs.min(WARM_UP_JOBS), rounds);
    let warm_up_at = first_round(lead + contender.lead(warm_up.jobs));
    // Where it needed more time than was guessed, it may have been the warm-up that did.
    let first = warm_up.last(warm_up_at) + 1000 + rest + (lead - contender.lead(load.jobs)) / 2000 * 1000;
    apply("job", load, first).await;
    apply("warm-up", warm_up, warm_up_at).await;
    let warmed_up = (time::now() < warm_up_at).then_some(warm_up.due())?;
    wait_until_time(first - 1000).await;
    let earlier = rig.wait_for_answers(warmed_up).await;
    be_ready_for(first).await.then_some(())?;
    let cpu = || {
        let etcd = rig.cluster.etcd().members.iter().map(|member| gauges::cpu(member)).sum();
        let agents = mix.iter().flat_map(|mix| &mix.agents).chain([&rig.agent]).map(gauges::cpu).sum();
        [gauges::cpu(rig.scheduler()), etcd, agents]
    };
    let before = cpu();
    let mut trial = watch(&rig.tally, load, first, patience).await;
    if trial.is_sustained() {
        let succeeded = rig.wait_for_answers(earlier.all() + load.due()).await.succeeded - earlier.succeeded;
        trial.kept_up = load.is_nearly_all(succeeded);
    }
    let after = cpu();
    trial.cpu = [0, 1, 2].map(|at| after[at] - before[at]);
    if let Some(postgres) = rig.postgres.as_ref().filter(|_| trial.is_sustained()) {
        wait_until_time(load.last(first) + ARCHIVED_AFTER).await;
        trial.kept_up = archived_runs(postgres).await >= earlier.succeeded + trial.started;
    }
    Some(trial)
}

async fn archived_runs(postgres: &Postgres) -> u64 {
    let (client, connection) = tokio_postgres::connect(&postgres.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.query_one("SELECT count(*) FROM belfry_runs", &[]).await.unwrap().get::<_, i64>(0) as u64
}

/// Follows the tally until the load is over.
pub async fn watch(tally: &str, load: Load, first: Millis, patience: Patience) -> Trial {
    let (mut tally, last) = (Tally::open(tally), load.last(first));
    let kept_up = loop {
        sleep(Duration::from_millis(500)).await;
        let judged = time::now() - KNOWN_AFTER;
        if tally.read().started(first..=last) >= load.due() {
            break true;
        }
        let rounds = ((judged - first).div_euclid(load.period) + 1).clamp(0, load.rounds.into()) as u64;
        let late = (rounds * u64::from(load.jobs)).saturating_sub(tally.on_time(first..=judged.min(last)));
        match patience {
            Patience::WhileOnTime if late * 90 > load.due() => break false,
            Patience::WhileOnTime if judged > last + 1000 => break true,
            _ => assert!(judged < last + LONGEST_WAIT, "only {} runs of {load:?} started", tally.started(first..=last)),
        }
    };
    sleep(2 * FLUSH).await;
    let busiest = tally.read().busiest_round(first..=last);
    assert!(busiest <= load.jobs.into(), "{busiest} runs started in one round of {load:?}");
    let [median, p99, worst] = [0.5, 0.99, 1.0].map(|share| tally.lateness(first..=last, share));
    Trial { load, started: tally.started(first..=last), median, p99, worst, kept_up, cpu: Default::default() }
}
