//! The benchmark. `./scripts/bench` builds and starts it.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use belfry_common::time::parse_duration;
use belfry_e2e::bench::{
    self, Contender, Load, Part, Patience, Plan, failover::Fault, neighbours::Case, roles, steady::Trouble,
};
use clap::{CommandFactory, Parser, Subcommand, ValueEnum, error::ErrorKind, value_parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

const MOST_JOBS: u32 = 1_000_000;

/// Measures Belfry and its peers on this machine, and prints tables in Markdown. It exits with 1 if a target is missed.
#[derive(Parser)]
#[command(name = "belfry-bench", args_conflicts_with_subcommands = true)]
struct Args {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// Find these contenders' sustained rates, with no peer and no target
    #[arg(long = "search", value_name = "WHO", value_delimiter = ',')]
    searches: Vec<Contender>,
    /// How long a rate must hold to count as sustained; `lateness` takes half of it [default: 60]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(5..=3600))]
    seconds: Option<u32>,
    /// Begin a contender's search at a guess, and do not climb to one. JobRunr's queue is this many runs for each second
    #[arg(long = "from", value_name = "WHO=N", value_delimiter = ',', value_parser = parse_rate)]
    guesses: Vec<(Contender, u32)>,
    /// Go by a sustained rate that was measured before. A bare N is the handler's
    #[arg(long = "rate", value_name = "WHO=N", value_delimiter = ',', value_parser = parse_rate)]
    rates: Vec<(Contender, u32)>,
    /// Where to plot lateness against load, from the searches of `sustained` and `spring` that climb [default:
    /// target/lateness.svg]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Jobs to store for `failover` [default: 100000] and `growth` [default: 10000,100000,1000000]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MOST_JOBS.into()))]
    stored: Option<Vec<u32>>,
    /// Only these faults of `failover`, which it implies [default: all]
    #[arg(long = "fault", value_name = "FAULT", value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Samples of each fault [default: 30]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..=1000))]
    samples: Option<u32>,
    /// Only these troubles of `steady`, which it implies [default: all]
    #[arg(long = "trouble", value_name = "TROUBLE", value_delimiter = ',')]
    troubles: Vec<Trouble>,
    /// How long each trouble lasts [default: 20]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=3600))]
    trouble_seconds: Option<u32>,
    /// How long the soak lasts, from 1m to 12h [default: 20m]
    #[arg(long, value_name = "DURATION", value_parser = parse_soak)]
    soak: Option<Duration>,
    /// Only these cases of `neighbours`, which it implies [default: all]
    #[arg(long = "case", value_name = "CASE", value_delimiter = ',')]
    cases: Vec<Case>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Put one load on one contender, say to take a profile
    Trial {
        who: Contender,
        /// Jobs that are due each second
        #[arg(value_parser = value_parser!(u32).range(1..=MOST_JOBS.into()))]
        jobs: u32,
        #[arg(value_parser = value_parser!(u32).range(1..=3600))]
        seconds: u32,
    },
    #[command(hide = true)]
    Work { tally: String },
    #[command(hide = true)]
    Serve { address: String, tally: String },
}

fn parse_soak(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text)?;
    (60..=12 * 3600).contains(&length.as_secs()).then_some(length).ok_or_else(|| "it must be from 1m to 12h".into())
}

fn parse_rate(text: &str) -> Result<(Contender, u32), String> {
    let (who, rate) = text.split_once('=').unwrap_or(("handler", text));
    let who = Contender::from_str(who, false).map_err(|_| format!("{who:?} is no contender: --help lists them"))?;
    let rate = rate.parse().ok().filter(|rate| (2..=MOST_JOBS).contains(rate));
    Ok((who, rate.ok_or("write it as WHO=N, such as handler=80000, with a rate from 2 to 1000000")?))
}

fn or_all<T: ValueEnum>(chosen: Vec<T>) -> Vec<T> {
    if chosen.is_empty() { T::value_variants().into() } else { chosen }
}

impl Args {
    fn into_plan(mut self) -> Result<Plan, String> {
        for (part, is_implied) in [
            (Part::Failover, !self.faults.is_empty()),
            (Part::Steady, !self.troubles.is_empty()),
            (Part::Neighbours, !self.cases.is_empty()),
        ] {
            if is_implied && !self.parts.contains(&part) {
                self.parts.push(part);
            }
        }
        if self.searches.is_empty() {
            self.parts = or_all(self.parts);
        }
        self.check_that_every_flag_counts()?;
        Ok(Plan {
            parts: self.parts,
            searches: self.searches,
            seconds: self.seconds.unwrap_or(60),
            rates: self.rates.into_iter().collect(),
            guesses: self.guesses.into_iter().collect(),
            plot: self.plot.unwrap_or_else(|| "target/lateness.svg".into()),
            stored: self.stored,
            faults: or_all(self.faults),
            samples: self.samples.unwrap_or(30),
            troubles: or_all(self.troubles),
            trouble_seconds: self.trouble_seconds.unwrap_or(20),
            soak: self.soak.unwrap_or(Duration::from_secs(20 * 60)),
            cases: or_all(self.cases),
        })
    }

    fn check_that_every_flag_counts(&self) -> Result<(), String> {
        let has = |part| self.parts.contains(&part);
        let names = |list: &[(Contender, u32)], who| list.iter().any(|&(named, _)| named == who);
        let needed: Vec<_> = self.parts.iter().flat_map(|part| part.rates()).collect();
        let searched: Vec<_> = needed.iter().chain(&self.searches).filter(|&&who| !names(&self.rates, who)).collect();
        let climbs = searched.iter().any(|&&who| Contender::PLOTTED.contains(&who) && !names(&self.guesses, who));
        if let Some((who, _)) = self.rates.iter().find(|(who, _)| !needed.contains(who) || self.searches.contains(who))
        {
            return Err(format!("nothing that was asked for goes by --rate {}", who.key()));
        }
        if let Some((who, _)) = self.guesses.iter().find(|(who, _)| !searched.contains(&who)) {
            return Err(format!("nothing that was asked for goes by --from {}", who.key()));
        }
        let flags = [
            ("--seconds", self.seconds.is_some(), !searched.is_empty() || has(Part::Lateness)),
            ("--plot", self.plot.is_some(), climbs),
            ("--stored", self.stored.is_some(), has(Part::Failover) || has(Part::Growth)),
            ("--samples", self.samples.is_some(), has(Part::Failover)),
            ("--trouble-seconds", self.trouble_seconds.is_some(), has(Part::Steady)),
            ("--soak", self.soak.is_some(), has(Part::Soak)),
        ];
        match flags.into_iter().find(|&(_, is_given, counts)| is_given && !counts) {
            Some((flag, ..)) => Err(format!("nothing that was asked for goes by {flag}")),
            None => Ok(()),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let mut args = Args::parse();
    // Each of a thousand agents takes a few.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    match args.role.take() {
        Some(Role::Work { tally }) => roles::work(&tally).await?,
        Some(Role::Serve { address, tally }) => roles::serve(&address, &tally).await?,
        Some(Role::Trial { who, jobs, seconds }) => {
            bench::trial(who, Load::each_second(jobs, seconds), Patience::WhileOnTime).await;
        }
        None => {
            let plan =
                args.into_plan().unwrap_or_else(|why| Args::command().error(ErrorKind::ArgumentConflict, why).exit());
            if !bench::run(plan).await {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
