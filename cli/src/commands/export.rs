//! `belfry export`.

use belfry_common::{
    client::ClientOptions,
    jobfile::{self, Definitions},
};
use belfry_proto::v1::{Channel, Job, channel::Target};

use crate::{
    address::Addressed,
    api::Api,
    args,
    failure::Outcome,
    output::{self, FileFormat, to_json},
};

/// Print the jobs, calendars and channels as a file that apply takes back unchanged
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  belfry export > jobs.yaml
  belfry export --group billing | belfry apply --server staging:7420 -f -")]
pub struct Export {
    /// Only this group
    #[arg(short, long, value_parser = args::name)]
    group: Option<String>,
    /// Print a job file, or the API's messages as JSON
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: FileFormat,
    #[command(flatten)]
    client: ClientOptions,
}

impl Export {
    pub async fn run(self) -> Outcome {
        let stored = Api::new(self.client)?.definitions(&self.group.unwrap_or_default()).await?;
        let (hidden, channels): (Vec<_>, Vec<_>) = stored.channels.into_iter().partition(is_hidden);
        for channel in hidden {
            output::warn(format!("channel {} is left out: only editors may see its URL", channel.short_address()));
        }
        let jobs = stored.jobs.into_iter().map(definition).collect();
        let definitions = Definitions { jobs, calendars: stored.calendars, channels, warnings: Vec::new() };
        if definitions == Definitions::default() && self.output == FileFormat::Yaml {
            output::note("Nothing to export. `belfry apply -f FILE` adds jobs.");
        }
        print(&definitions, self.output)
    }
}

pub fn print(definitions: &Definitions, format: FileFormat) -> Outcome {
    if format == FileFormat::Yaml {
        output::write(jobfile::write(definitions).as_bytes());
        return Ok(());
    }
    output::json_lists([
        ("jobs", to_json(&definitions.jobs)?),
        ("calendars", to_json(&definitions.calendars)?),
        ("channels", to_json(&definitions.channels)?),
    ])
}

/// Whether the scheduler kept the channel's credentials from this caller.
pub fn is_hidden(channel: &Channel) -> bool {
    matches!(&channel.target, Some(Target::Webhook(webhook)) if webhook.url == belfry_common::job::HIDDEN)
}

/// The job as its author would write it. Saying `paused: false` would make a later apply undo an operator's pause.
pub fn definition(job: Job) -> Job {
    Job { paused: job.paused.filter(|&paused| paused), ..belfry_common::job::without_output(job) }
}
