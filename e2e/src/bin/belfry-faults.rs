//! The fault run. `./scripts/faults` builds and starts it.

use std::{process::ExitCode, time::Duration};

use belfry_e2e::faults;
use clap::{Parser, Subcommand};

/// Breaks a cluster of real processes at random, and checks that no occurrence is doubled, lost or overlapped.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    /// How many faults to cause. Each takes about two seconds
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    faults: u32,
    /// Chooses the faults, their victims and their lengths [default: random]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Keep the logs and data even if all is well
    #[arg(long)]
    keep: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// What the run's jobs do.
    #[command(hide = true)]
    Work { witness: String, millis: u64 },
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    if let Some(Role::Work { witness, millis }) = args.role {
        faults::work(&witness, Duration::from_millis(millis))?;
        return Ok(ExitCode::SUCCESS);
    }
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = runtime.block_on(faults::run(args.faults as usize, seed, args.keep));
    print!("{report}");
    Ok(if report.verdict.breaches.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
