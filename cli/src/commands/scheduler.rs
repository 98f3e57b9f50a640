//! `belfry scheduler`.

use belfry_common::logging::{self, LogOptions};

use crate::{
    failure::{Failure, Outcome},
    stop::Stop,
};

#[derive(clap::Subcommand)]
pub enum Command {
    Start(Start),
}

/// Start a scheduler: one of several on etcd, or a single one on a data directory
///
/// On TERM or INT a leader resigns, so that a standby takes over at once.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  BELFRY_ADMIN_TOKEN=… belfry scheduler start --data-dir /var/lib/belfry
  BELFRY_ADMIN_TOKEN=… belfry scheduler start --etcd http://127.0.0.1:2379 --name a")]
pub struct Start {
    #[command(flatten)]
    options: belfry_scheduler::Options,
    #[command(flatten)]
    log: LogOptions,
}

impl Command {
    pub async fn run(self) -> Outcome {
        let Self::Start(Start { options, log }) = self;
        logging::init(&log);
        // Half-used huge pages add tens of megabytes to a scheduler's memory. Children inherit this setting, so it is
        // not for a process that runs jobs.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_thp_disable(true);
        let stop = Stop::listen()?;
        let running = tokio::select! {
            started = belfry_scheduler::start(options) => started.map_err(Failure::new)?,
            () = stop.asked() => return Ok(()),
        };
        running.run_until(stop.asked()).await.map_err(Failure::new)
    }
}
