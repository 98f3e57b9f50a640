//! Telling the log and the metrics what a committed step did.

use belfry_common::name::RunId;
use belfry_proto::v1::RunState;
use tracing::{debug, info, warn};

use crate::{
    engine::{Engine, Event},
    metrics::Metrics,
};

pub(super) fn report(metrics: &Metrics, engine: &Engine, events: Vec<Event>) {
    let runs = &engine.state().runs;
    for event in events {
        match event {
            Event::Dispatched { lateness } => metrics.dispatched(lateness),
            Event::AttemptFailed { run, shard, attempt, reason } => {
                let job = runs.get(&run).map_or("", |run| &run.origin.job);
                debug!(job, run = %RunId(run), shard, attempt, reason, "attempt did not succeed");
            }
            Event::RunEnded { run, state, count } => {
                let Some(run) = runs.get(&run) else { continue };
                metrics.ended(run, count);
                let (job, reason) = (&run.origin.job, &run.status.reason);
                let attempt = || run.attempts().map(|attempt| attempt.number).max();
                match state {
                    RunState::Failed | RunState::TimedOut | RunState::Lost | RunState::Missed => {
                        let state = crate::metrics::outcome(state);
                        warn!(job, run = %RunId(run.id), attempt = attempt(), state, count, reason, "run did not succeed");
                    }
                    _ => debug!(job, run = %RunId(run.id), state = crate::metrics::outcome(state), "run ended"),
                }
            }
            Event::AgentJoined { name } => info!(agent = name, "agent connected"),
            Event::AgentLeft { name } => info!(agent = name, "agent disconnected"),
            Event::Warning(text) => warn!("{text}"),
        }
    }
    metrics.observe(engine);
}
