//! `belfry import`.

use std::path::PathBuf;

use belfry_common::crontab;

use crate::{
    args,
    failure::Outcome,
    files,
    output::{self, FileFormat, words},
};

#[derive(clap::Subcommand)]
pub enum Command {
    Crontab(Crontab),
}

/// Print a crontab's lines as jobs that behave as they did under cron; needs no server
///
/// A line that cannot be carried over is reported, the rest are printed, and the exit code is 1.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("where").required(true), after_help = "\
Examples:
  crontab -l | belfry import crontab - --zone Europe/Berlin --agent web-1 > web-1.yaml
  belfry import crontab /etc/cron.d/backup --system --zone UTC --any-agent --paused")]
pub struct Crontab {
    /// The crontab, or - for standard input
    file: PathBuf,
    /// The IANA zone of the machine that it ran on
    #[arg(short, long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    zone: String,
    /// Run the jobs on this agent, as cron ran them on one machine
    #[arg(long, value_name = "NAME", group = "where", value_parser = args::name)]
    agent: Option<String>,
    /// Run the jobs on any agent
    #[arg(long, group = "where")]
    any_agent: bool,
    /// A user follows each schedule, as in /etc/crontab and /etc/cron.d
    #[arg(long)]
    system: bool,
    /// Put the jobs in this group
    #[arg(short, long, value_parser = args::name)]
    group: Option<String>,
    /// Make the jobs paused, so that nothing runs twice while cron still has them
    #[arg(long)]
    paused: bool,
    /// Print a job file, or the API's messages as JSON
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: FileFormat,
}

impl Command {
    pub fn run(self) -> Outcome {
        let Self::Crontab(Crontab { file, zone, agent, any_agent: _, system, group, paused, output }) = self;
        let (name, bytes) = files::read(&file)?;
        let import = crontab::import(&name, &bytes, &crontab::Options { zone, agent, system, group, paused });
        super::export::print(&import.definitions, output)?;
        import.warnings.iter().for_each(output::warn);
        let summary = files::summary(&import.definitions);
        if !import.errors.is_empty() {
            let left_out = words::count(import.errors.len(), "error");
            return Err(files::refuse(&import.errors).hint(format!("Converted {summary}, with {left_out}.")));
        }
        if import.definitions.jobs.is_empty() {
            output::warn(format!("{name} holds no jobs"));
        } else {
            output::note(format!(
                "Converted {summary}. Save them, run `belfry apply -f FILE`, and take them out of cron."
            ));
        }
        Ok(())
    }
}
