//! `belfry status`.

use belfry_proto::v1::{Agent, AgentState, ClusterStatus, GetStatusRequest, ListAgentsRequest};

use crate::{
    api::Remote,
    failure::Outcome,
    output::{self, Cell, Fields, Style, Table, words},
};

/// More agents than this are only counted.
const AGENTS_SHOWN: usize = 20;

/// Show the schedulers, the leader, the agents and the store's health
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  belfry status
  belfry status --server belfry-0:7420,belfry-1:7420 -o json")]
pub struct Status {
    #[command(flatten)]
    remote: Remote,
}

impl Status {
    pub async fn run(self) -> Outcome {
        let api = self.remote.api()?;
        let status = api.call(async |link| link.cluster().get_status(GetStatusRequest {}).await).await?;
        if self.remote.json() {
            return output::json(&status);
        }
        let agents = api.agents(ListAgentsRequest::default()).await?;
        overview(&status, &agents).print();
        output::line("");
        let schedulers = status.schedulers.iter().map(|scheduler| {
            let role = if scheduler.leader { Cell::styled(Style::Good, "leader") } else { "standby".into() };
            [scheduler.name.as_str().into(), role, scheduler.address.as_str().into(), scheduler.version.as_str().into()]
        });
        Table::new(["SCHEDULER", "ROLE", "ADDRESS", "VERSION"], schedulers).print();
        output::line("");
        match agents.len() {
            ..=AGENTS_SHOWN => super::agent::print(&agents),
            many => output::note(format!("`belfry agent list` shows the {many} agents.")),
        }
        status.warnings.iter().for_each(output::warn);
        Ok(())
    }
}

fn overview(status: &ClusterStatus, agents: &[Agent]) -> Fields {
    let health = |healthy, text: String| match healthy {
        true => Cell::from(text),
        false => Cell::styled(Style::Bad, text),
    };
    let word = |healthy| if healthy { "healthy" } else { "NOT HEALTHY" };
    let mut fields = Fields::default();
    let elected = status.leader_since.map(|since| format!(", elected {}", words::from_now(Some(since))));
    fields.add("Leader", format!("{}{}", status.leader, elected.unwrap_or_default()));
    if let Some(store) = &status.store {
        let quota = if store.quota_bytes > 0 { format!(" of {}", words::bytes(store.quota_bytes)) } else { "".into() };
        let text = format!("{}, {}, {}{quota}", store.kind, word(store.healthy), words::bytes(store.size_bytes));
        fields.add("Store", health(store.healthy, text));
    }
    let archive = status.archive.as_ref().map(|archive| {
        let mut text = format!("{}, {}", archive.kind, word(archive.healthy));
        for (runs, what) in [(archive.backlog, "behind"), (archive.dropped_runs, "dropped")] {
            if runs > 0 {
                text += &format!(", {} {what}", words::count(runs, "run"));
            }
        }
        health(archive.healthy, text)
    });
    fields.add("Archive", archive.unwrap_or_else(|| "none, so only recent runs are kept".into()));
    let ready = agents.iter().filter(|agent| agent.state() == AgentState::Ready).count();
    fields.add("Agents", format!("{} connected, {ready} ready", status.agent_count));
    fields.add("Jobs", status.job_count.to_string());
    fields.add("Runs", format!("{} running, {} pending", status.running_runs, status.pending_runs));
    fields
}
