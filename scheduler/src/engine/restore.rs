//! Bringing a backup's state up to the present.

use belfry_common::time::{Millis, rfc3339};
use belfry_proto::v1::RunState;

use super::{Config, Engine, Now, firing::PAUSED};
use crate::{refusal::Refusal, state::State};

impl Engine {
    pub fn check_restore(&self, force: bool) -> Result<(), Refusal> {
        match self.state.definition_keys().next().filter(|_| !force && !self.state.meta.restoring) {
            None => Ok(()),
            Some(key) => Err(Refusal::Precondition(format!(
                "the cluster is not empty (it has {key}, for one), and a restore replaces all that it has: pass --force to do that"
            ))),
        }
    }

    /// Nobody knows what ran after the backup was made at `made`, so nothing is caught up: live runs end lost, and the
    /// occurrences since then are missed. Returns the state and the number of lost runs.
    pub fn close_gap(mut state: State, made: Millis, config: Config, now: Now) -> (State, usize) {
        // With no channel to tell, the gap raises no alert for every job at once.
        let channels = std::mem::take(&mut state.channels);
        for backfill in state.jobs.values_mut().filter_map(|job| job.progress.extras.as_mut()?.backfill.as_mut()) {
            backfill.ended = true;
        }
        let mut engine = Self::new(state, config, now, 0);
        let restored = format!("the cluster was restored from a backup made at {}", rfc3339(made));
        let live: Vec<_> = engine.live.keys().copied().collect();
        for &id in &live {
            let Some(run) = engine.state.runs.get_mut(&id) else { continue };
            for shard in run.shards.iter_mut().filter(|shard| shard.state() == RunState::Running) {
                shard.set_state(RunState::Lost);
                if let Some(attempt) = shard.attempts.last_mut() {
                    (attempt.state, attempt.end, attempt.reason) = (RunState::Lost.into(), now.wall, restored.clone());
                }
            }
            engine.end(id, RunState::Lost, restored.clone());
        }
        let behind = engine.state.jobs.values().filter(|job| job.next.is_some_and(|next| next.due <= now.wall));
        for (uid, paused) in behind.map(|job| (job.uid(), job.is_paused())).collect::<Vec<_>>() {
            let (state, reason) =
                if paused { (RunState::Skipped, PAUSED.into()) } else { (RunState::Missed, restored.clone()) };
            engine.pass_over(uid, now.wall, state, reason);
        }
        engine.flush_activity();

        let mut state = engine.take_state();
        let passing_on = state.runs.among(..).filter(|run| run.status.handoff.is_some());
        for id in passing_on.map(|run| run.id).collect::<Vec<_>>() {
            if let Some(run) = state.runs.get_mut(&id) {
                run.status.handoff = None;
            }
            state.index_run(id);
        }
        // This cluster's archive may be another one, which has none of these runs.
        (state.channels, state.alerts, state.meta.archived) = (channels, Default::default(), 0);
        (state, live.len())
    }
}
