//! Telling the log and the metrics what a committed step did.

use belfry_common::name::RunId;
use belfry_proto::v1::RunState;
use rustc_hash::FxHashMap;
use tracing::{debug, info, warn};

use crate::{
    engine::{Engine, Event, Mono},
    metrics::{self, AlertOutcome, Metrics},
};

/// In each window, so many lines of one kind are logged, and so many about one subject. The rest are counted.
const WINDOW: Mono = 10_000;
const LINES: u32 = 50;
const LINES_EACH: u32 = 3;

/// Thousands of runs can fail in a second, and the log must stay readable and cheap.
#[derive(Default)]
pub(super) struct Reporter {
    runs: Ration,
    agents: Ration,
    warnings: Ration,
}

#[derive(Default)]
struct Ration {
    until: Mono,
    lines: u32,
    subjects: FxHashMap<String, u32>,
    held_back: u64,
}

impl Ration {
    fn allows(&mut self, subject: &str, now: Mono) -> bool {
        if self.lines == 0 {
            self.until = now + WINDOW;
        }
        if self.lines == LINES || self.subjects.get(subject) == Some(&LINES_EACH) {
            self.held_back += 1;
            return false;
        }
        self.lines += 1;
        *self.subjects.entry(subject.into()).or_default() += 1;
        true
    }

    /// Ends a window that is over, and gives the number of lines that it held back, if any.
    fn close(&mut self, now: Mono) -> Option<u64> {
        (now >= self.until).then(|| std::mem::take(self).held_back).filter(|&count| count > 0)
    }
}

impl Reporter {
    pub fn report(&mut self, metrics: &Metrics, engine: &Engine, events: Vec<Event>) {
        let (runs, now) = (&engine.state().runs, engine.now().mono);
        if let Some(count) = self.runs.close(now) {
            warn!(count, "more runs did not succeed than are logged; `belfry run list` has them");
        }
        if let Some(count) = self.agents.close(now) {
            info!(count, "more agents connected or disconnected than are logged");
        }
        if let Some(count) = self.warnings.close(now) {
            warn!(count, "there were more warnings than are logged");
        }
        for event in events {
            match event {
                Event::Dispatched { lateness } => metrics.dispatched(lateness),
                Event::AttemptFailed { run, shard, attempt, reason } => {
                    metrics.attempt_failed();
                    let job = runs.get(&run).map_or("", |run| &run.origin.job);
                    debug!(job, run = %RunId(run), shard, attempt, reason, "attempt did not succeed");
                }
                Event::RunEnded { run, state, count } => {
                    let Some(run) = runs.get(&run) else { continue };
                    metrics.ended(run, count);
                    let (job, reason) = (&run.origin.job, &run.status.reason);
                    let is_bad =
                        matches!(state, RunState::Failed | RunState::TimedOut | RunState::Lost | RunState::Missed);
                    let attempt = || run.attempts().map(|attempt| attempt.number).max();
                    let (run, state, count) = (RunId(run.id), metrics::outcome(state), (count > 1).then_some(count));
                    if is_bad && self.runs.allows(job, now) {
                        warn!(target: "belfry::runs", job, %run, attempt = attempt(), state, count, reason, "run did not succeed");
                    } else {
                        debug!(job, %run, attempt = attempt(), state, count, reason, "run ended");
                    }
                }
                Event::AgentJoined { name } if self.agents.allows(&name, now) => info!(agent = name, "agent connected"),
                Event::AgentJoined { name } => debug!(agent = name, "agent connected"),
                Event::AgentLeft { name } if self.agents.allows(&name, now) => {
                    info!(agent = name, "agent disconnected")
                }
                Event::AgentLeft { name } => debug!(agent = name, "agent disconnected"),
                Event::AlertDropped { job, channel } => {
                    metrics.alerts_ended(AlertOutcome::Dropped, 1);
                    if self.warnings.allows(&channel, now) {
                        warn!(job, channel, "too many alerts are waiting, so this channel's oldest was dropped");
                    }
                }
                Event::Warning(text) if self.warnings.allows(&text, now) => warn!("{text}"),
                Event::Warning(text) => debug!("{text}"),
            }
        }
        metrics.observe(engine);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_job_leaves_room_for_the_others() {
        let mut ration = Ration::default();
        assert_eq!((0..5000).filter(|_| ration.allows("noisy", 100)).count(), 3);
        assert!(ration.allows("quiet", 200));
        assert_eq!(ration.close(100 + WINDOW - 1), None);
        assert_eq!(ration.close(100 + WINDOW), Some(4997));
        assert!(ration.allows("noisy", 100 + WINDOW));
    }

    #[test]
    fn a_flood_from_many_jobs_is_counted() {
        let mut ration = Ration::default();
        assert_eq!((0..5000).filter(|job| ration.allows(&job.to_string(), 0)).count(), 50);
        assert_eq!(ration.close(WINDOW), Some(4950));
        assert_eq!(ration.close(2 * WINDOW), None);
    }
}
