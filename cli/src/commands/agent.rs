//! `belfry agent`.

use belfry_common::logging::{self, LogOptions};
use belfry_proto::v1::{Agent, AgentState, DrainAgentRequest, GetAgentRequest, ListAgentsRequest, UndrainAgentRequest};
use tonic::Code;

use crate::{
    api::{Api, Remote},
    args,
    failure::{Failure, Outcome},
    output::{self, Cell, Progress, Style, Table, words},
};

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant)]
pub enum Command {
    Start(Start),
    /// List agents, with their state and load
    #[command(alias = "ls", after_help = "Example:\n  belfry agent list -o json")]
    List(Remote),
    /// Give an agent no new work, even if it restarts, until it is undrained
    #[command(after_help = "\
Example:
  belfry agent drain worker-1 --wait && deploy-to worker-1 && belfry agent undrain worker-1")]
    Drain {
        #[command(flatten)]
        target: Target,
        /// Wait until it has finished what it has
        #[arg(short, long)]
        wait: bool,
    },
    /// Give a drained agent work again
    #[command(after_help = "Example:\n  belfry agent undrain worker-1")]
    Undrain(Target),
}

/// Start an agent, which runs jobs on this machine
///
/// On TERM it takes nothing new, finishes and reports what it has, and exits.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  BELFRY_TOKEN=… belfry agent start --server belfry-0,belfry-1,belfry-2 --label zone=a
  belfry agent start --token-file agent.token --service billing --service-url http://127.0.0.1:8080")]
pub struct Start {
    #[command(flatten)]
    options: belfry_agent::Options,
    #[command(flatten)]
    log: LogOptions,
}

#[derive(clap::Args)]
pub struct Target {
    /// The agent's name
    #[arg(value_parser = args::name)]
    name: String,
    #[command(flatten)]
    remote: Remote,
}

impl Command {
    pub async fn run(self) -> Outcome {
        let outcome = match self {
            Self::Start(command) => command.run().await,
            Self::List(remote) => list(remote).await,
            Self::Drain { target, wait } => drain(target, wait).await,
            Self::Undrain(target) => undrain(target).await,
        };
        outcome.map_err(|failure| failure.hint_on(Code::NotFound, "`belfry agent list` shows the agents."))
    }
}

impl Start {
    async fn run(mut self) -> Outcome {
        logging::init(&self.log);
        crate::dev_token::supply(&mut self.options.client);
        belfry_agent::Agent::new(self.options).run().await.map_err(Failure::new)
    }
}

async fn list(remote: Remote) -> Outcome {
    let agents = remote.api()?.agents(ListAgentsRequest::default()).await?;
    if remote.json() {
        return output::json_list("agents", &agents);
    }
    print(&agents);
    Ok(())
}

pub fn print(agents: &[Agent]) {
    let rows = agents.iter().map(|agent| {
        let style = match agent.state() {
            AgentState::Ready => Style::Good,
            AgentState::Disconnected => Style::Bad,
            _ => Style::Warn,
        };
        let connected = agent.connect_time.filter(|_| agent.state() != AgentState::Disconnected);
        [
            agent.name.as_str().into(),
            Cell::styled(style, words::variant(agent.state().as_str_name(), "AGENT_STATE_")),
            format!("{}/{}", agent.running, agent.slots).into(),
            agent.service.as_str().into(),
            Cell::from(words::pairs(&agent.labels)).clipped(60),
            Cell::from(agent.handlers.join(", ")).clipped(40),
            agent.groups.join(", ").into(),
            words::from_now(connected).into(),
            agent.version.as_str().into(),
            agent.reason.as_str().into(),
        ]
    });
    let heading =
        ["AGENT", "STATE", "SLOTS", "SERVICE", "LABELS", "HANDLERS", "GROUPS", "CONNECTED", "VERSION", "REASON"];
    Table::new(heading, rows).print_or("No agents, so nothing can run. Start one with `belfry agent start`.");
}

async fn drain(Target { name, remote }: Target, wait: bool) -> Outcome {
    let api = remote.api()?;
    let request = DrainAgentRequest { name: name.clone() };
    let mut agent = api.call(async |link| link.cluster().drain_agent(request.clone()).await).await?;
    if wait && agent.running > 0 {
        agent = wait_until_idle(&api, agent).await?;
    }
    if remote.json() {
        return output::json(&agent);
    }
    match agent.running {
        0 => output::line(format!("agent {name} drained")),
        running => output::line(format!("agent {name} is draining: {} left", words::count(running, "attempt"))),
    }
    Ok(())
}

async fn wait_until_idle(api: &Api, agent: Agent) -> Outcome<Agent> {
    let (request, mut line) = (GetAgentRequest { name: agent.name.clone() }, Progress::default());
    line.show(format!("Waiting for {}", words::count(agent.running, "attempt")));
    let is_done = |agent: &Agent| {
        if agent.running > 0 {
            line.show(format!("Waiting for {}", words::count(agent.running, "attempt")));
        }
        agent.running == 0 || !agent.drained
    };
    match api.poll(async |link| link.cluster().get_agent(request.clone()).await, is_done).await {
        Ok(agent) if !agent.drained => Err(Failure::new(format!("somebody undrained agent {}", agent.name))),
        // The cluster forgets only an agent that has left and holds nothing.
        Err(failure) if failure.code == Some(Code::NotFound) => {
            Ok(Agent { running: 0, state: AgentState::Disconnected.into(), ..agent })
        }
        outcome => outcome,
    }
}

async fn undrain(Target { name, remote }: Target) -> Outcome {
    let request = UndrainAgentRequest { name: name.clone() };
    let agent = remote.api()?.call(async |link| link.cluster().undrain_agent(request.clone()).await).await?;
    if remote.json() { output::json(&agent) } else { output::done(remote.output, format!("agent {name} undrained")) }
}
