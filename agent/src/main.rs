//! `belfry-agent`: the agent alone, small enough for a sidecar. It equals `belfry agent start`.

use std::process::ExitCode;

use belfry_agent::{Agent, Error, Options};
use belfry_common::logging::{self, LogOptions};
use clap::Parser;

const EXAMPLES: &str = "\
Examples:
  Run scripts, programs and HTTP requests on this machine:
    BELFRY_TOKEN=… belfry-agent --server s1,s2,s3 --data-dir /var/lib/belfry-agent

  Sit beside a service, and call only its paths:
    BELFRY_TOKEN=… belfry-agent --server s1,s2,s3 --service billing --service-url http://127.0.0.1:8080";

/// Runs the jobs that a Belfry cluster gives it. On TERM it finishes what it has, and exits
#[derive(Parser)]
#[command(name = "belfry-agent", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(flatten)]
    agent: Options,
    #[command(flatten)]
    log: LogOptions,
}

fn main() -> ExitCode {
    belfry_agent::guardian_entry();
    let arguments = Arguments::parse();
    logging::init(&arguments.log);
    let Err(error) = run(arguments.agent) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::from(if matches!(error, Error::Options(_) | Error::Connection(_)) { 2 } else { 1 })
}

fn run(options: Options) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::System { what: "start", error })?;
    let result = runtime.block_on(Agent::new(options).run());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
