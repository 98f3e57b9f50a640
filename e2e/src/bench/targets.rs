//! The figures that have a target, each beside its baseline.

use std::{fmt, path::Path, time::Duration};

use super::{
    Contender, Load, Patience, Setup, bare, gauges, plot,
    report::{Table, count, megabytes, span},
    rig::Rig,
    search::{Search, search},
    trial::{self, trial},
};
use crate::Cluster;

const BURST: u32 = 10_000;
/// Bursts of a contender that is quick. The middle one counts.
const BURSTS: usize = 5;
const LIGHT_LOAD: u32 = 100;

pub struct Targets {
    seconds: u32,
    given_rate: Option<u32>,
    searches: Vec<(Contender, Search)>,
    figures: Table,
    costs: Table,
    missed: bool,
}

/// What a figure is held against, in words, and whether it got there.
type Bar<'a> = (&'a str, bool);

impl Targets {
    pub fn new(seconds: u32, given_rate: Option<u32>) -> Self {
        let figures = Table::new("Targets", &["Measure", "Belfry", "Baselines", "Target", "Aim"]);
        let costs = Table::new("CPU time for one run", &["", "Runs a second", "Scheduler", "etcd", "Agent"]);
        Self { seconds, given_rate, searches: Vec::new(), figures, costs, missed: false }
    }

    pub fn all_reached(&self) -> bool {
        !self.missed
    }

    fn add(&mut self, measure: &str, figure: String, baselines: String, target: Bar, aim: Bar) {
        self.missed |= !target.1;
        let judged = |(bar, reached): Bar| format!("{bar}: {}", if reached { "reached" } else { "**missed**" });
        self.figures.add([measure.into(), figure, baselines, judged(target), judged(aim)]);
    }

    /// Each contender is searched once. `from` is a rate that it should find easy.
    async fn rate(&mut self, contender: Contender, from: u32) -> u32 {
        if let Some((_, known)) = self.searches.iter().find(|(known, _)| *known == contender) {
            return known.best.load.jobs;
        }
        let found = search(contender, from, self.seconds).await;
        let (rate, started) = (found.best.load.jobs, found.best.started as f64);
        // The others do much of their work in further processes.
        if [Contender::BELFRY, Contender::THREE_MEMBERS, Contender::HTTP].contains(&contender) {
            let each = found.best.cpu.map(|cpu| format!("{:.1} µs", cpu.as_secs_f64() * 1e6 / started));
            self.costs.add([contender.to_string(), count(rate)].into_iter().chain(each));
        }
        self.searches.push((contender, found));
        rate
    }

    pub async fn belfry_rate(&mut self) -> u32 {
        match self.given_rate {
            Some(rate) => rate,
            None => self.rate(Contender::BELFRY, LIGHT_LOAD).await,
        }
    }

    /// A sustained rate, and how many times clustered Quartz's it is.
    async fn against_clustered(&mut self, contender: Contender, from: u32) -> (u32, f64, String) {
        let rate = self.rate(contender, from).await;
        let clustered = self.rate(Contender::CLUSTERED, LIGHT_LOAD).await;
        let times = f64::from(rate) / f64::from(clustered);
        (rate, times, format!("{times:.0} × clustered Quartz's {}/s", count(clustered)))
    }

    pub async fn sustained(&mut self, plot: &Path) {
        let (rate, times, clustered) = self.against_clustered(Contender::BELFRY, LIGHT_LOAD).await;
        let in_memory = self.rate(Contender::IN_MEMORY, LIGHT_LOAD).await;
        let baselines = format!("{clustered}; in memory {}/s", count(in_memory));
        let (target, aim) = (("50 ×", times >= 50.0), ("above in memory", rate > in_memory));
        self.add("Sustained, handler", per_second(rate), baselines, target, aim);
        let shown = [Contender::BELFRY, Contender::IN_MEMORY, Contender::CLUSTERED];
        let curve = |shown| self.searches.iter().find(|(contender, _)| *contender == shown);
        let curves = shown.into_iter().filter_map(curve).map(|(name, search)| (name.to_string(), &search.curve[..]));
        std::fs::write(plot, plot::lateness(curves)).unwrap_or_else(|error| panic!("{}: {error}", plot.display()));
    }

    pub async fn three_members(&mut self) {
        let (rate, times, clustered) = self.against_clustered(Contender::THREE_MEMBERS, 30_000).await;
        let in_memory = self.rate(Contender::IN_MEMORY, LIGHT_LOAD).await;
        let (target, aim) = (("50 ×", times >= 50.0), ("above in memory", rate > in_memory));
        self.add("Sustained, handler, three etcd members", per_second(rate), clustered, target, aim);
    }

    pub async fn http(&mut self) {
        let (rate, times, clustered) = self.against_clustered(Contender::HTTP, 8000).await;
        let bare = bare::requests().await;
        let baselines = format!("{clustered}; {} of a bare client's {}/s", percent(rate, bare), count(bare));
        self.add("Sustained, `http`", per_second(rate), baselines, ("15 ×", times >= 15.0), ("50%", 2 * rate >= bare));
    }

    pub async fn shell(&mut self) {
        let rate = self.rate(Contender::SHELL, 1000).await;
        let bare = bare::spawns();
        let baselines = format!("{} of {}/s bare spawns", percent(rate, bare), count(bare));
        let (target, aim) = (("50%", 2 * rate >= bare), ("80%", 5 * rate >= 4 * bare));
        self.add("Sustained, `shell`", per_second(rate), baselines, target, aim);
    }

    pub async fn archive(&mut self) {
        let (rate, times, clustered) = self.against_clustered(Contender::ARCHIVE, 20_000).await;
        let (target, aim) = (("15 ×", times >= 15.0), ("50 ×", times >= 50.0));
        self.add("Sustained, PostgreSQL archive keeping up", per_second(rate), clustered, target, aim);
    }

    pub async fn burst(&mut self) {
        let burst = async |contender, times: usize| {
            let mut took = Vec::new();
            for _ in 0..times {
                took.push(trial(contender, Load::each_second(BURST, 1), Patience::UntilAllStart).await.worst);
            }
            took.sort();
            took[times / 2]
        };
        let (ours, in_memory) = (burst(Contender::BELFRY, BURSTS).await, burst(Contender::IN_MEMORY, BURSTS).await);
        let clustered = burst(Contender::CLUSTERED, 1).await;
        let baselines = format!("{}; in memory {}", fraction(ours, clustered), span(in_memory));
        let (target, aim) = (("1/100", ours * 100 <= clustered), ("below in memory", ours < in_memory));
        self.add("10,000 due together, until the last starts", span(ours), baselines, target, aim);
    }

    pub async fn lateness(&mut self) {
        let load = Load::each_second(LIGHT_LOAD, self.seconds.div_ceil(2));
        let ours = trial(Contender::BELFRY, load, Patience::UntilAllStart).await.p99;
        let clustered = trial(Contender::CLUSTERED, load, Patience::UntilAllStart).await.p99;
        let (target, aim) = (("1/10", ours * 10 <= clustered), ("5 ms", ours <= Duration::from_millis(5)));
        self.add("p99 lateness at 100 jobs a second", span(ours), fraction(ours, clustered), target, aim);
    }

    pub async fn memory(&mut self) {
        // Every job has run, history is full, and all were due at once.
        let (rig, load) = (Rig::start(Setup::HANDLER).await, Load { jobs: 100_000, rounds: 3, period: 5000 });
        let first = trial::first_round(Contender::BELFRY.lead(load.jobs));
        rig.apply(rig.jobs("job", load, first)).await;
        trial::watch(&rig.tally, load, first, Patience::UntilAllStart).await;
        let peak = gauges::peak_resident(rig.scheduler());
        let (target, aim) = (("300 MB", peak <= 300_000_000), ("150 MB", peak <= 150_000_000));
        self.add("Scheduler's peak memory with 100,000 jobs", megabytes(peak), String::new(), target, aim);
        drop(rig);

        let cluster = Cluster::on_etcd(1).await;
        let agent = cluster.start_agent("idle", &[]).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        let [resident, proportional] = gauges::family_memory(&agent);
        let figure = format!("{} ({} with shared pages counted once)", megabytes(resident), megabytes(proportional));
        let (target, aim) = (("20 MB", resident <= 20_000_000), ("10 MB", resident <= 10_000_000));
        self.add("Idle agent and its guardian", figure, String::new(), target, aim);
    }
}

impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [&self.figures, &self.costs]
            .iter()
            .filter(|table| !table.is_empty())
            .try_for_each(|table| writeln!(f, "{table}"))
    }
}

fn per_second(rate: u32) -> String {
    format!("{}/s", count(rate))
}

fn percent(part: u32, whole: u32) -> String {
    format!("{}%", u64::from(part) * 100 / u64::from(whole))
}

fn fraction(ours: Duration, clustered: Duration) -> String {
    format!("1/{:.0} of clustered Quartz's {}", clustered.div_duration_f64(ours), span(clustered))
}
