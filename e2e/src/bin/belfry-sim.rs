//! Runs seeds of the simulation, and says which break a promise.

use std::{
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use belfry_e2e::sim::{Tally, simulate};
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates a cluster under faults, one seed at a time.
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// How many seeds at once [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// Run only this seed, and print all that happens in it
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "seeds", "threads"])]
    replay: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (from, seeds) = options.replay.map_or((options.from, options.seeds), |seed| (seed, 1));
    let threads = options.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let (began, next, broken, total) =
        (Instant::now(), AtomicU64::new(0), AtomicU64::new(0), Mutex::new(Tally::default()));
    let work = || {
        for step in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&step| step < seeds) {
            let seed = from.wrapping_add(step);
            let outcome = simulate(seed, options.replay.is_some());
            *total.lock().expect("no thread panics with it") += outcome.tally;
            if let Some(breach) = outcome.breaches.first() {
                broken.fetch_add(1, Ordering::Relaxed);
                println!("seed {seed}: {breach}");
            }
            if (step + 1) % 10_000 == 0 {
                eprintln!("{} seeds in {:.0?}", step + 1, began.elapsed());
            }
        }
    };
    std::thread::scope(|scope| (0..threads.max(1)).for_each(|_| drop(scope.spawn(work))));
    let Tally {
        faults,
        leaders,
        upheld_challenges,
        answered_challenges,
        commits,
        occurrences,
        attempts,
        lost_attempts,
        locks,
        replays,
        retries,
        damaged_jobs,
        rewinds,
        joins,
        delayed,
    } = *total.lock().expect("the threads have ended");
    println!(
        "{seeds} seeds from {from} in {:.0?}: {} broke a promise",
        began.elapsed(),
        broken.load(Ordering::Relaxed)
    );
    println!("{faults} faults, {leaders} leaderships, {commits} commits, {occurrences} occurrences");
    println!("{upheld_challenges} challenges deposed a leader, and {answered_challenges} were answered");
    println!("{attempts} attempts, {lost_attempts} of them with an unknown outcome; {locks} holdings of a lock");
    println!("{replays} runs of backfills, {retries} retried runs, {damaged_jobs} damaged jobs, {rewinds} rewinds");
    println!("{joins} runs of joins, {delayed} delayed runs");
    ExitCode::from(u8::from(broken.into_inner() > 0))
}
