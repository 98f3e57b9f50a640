//! Taking the store's batches into a [`State`].

use belfry_proto::store::{self, Batch, Records, Removed};

use super::{FORMAT, Run, State, decode_batch, wire};
use crate::{
    commit::Commit,
    ids::{JobId, RunId},
};

/// The store holds something that this scheduler must not work from.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ReplayError {
    #[error("the store is at format level {0} and this Belfry reads up to level {FORMAT}: run a newer release")]
    TooNew(u32),
    #[error("batch {0} of the store's journal is damaged ({1}): restore a backup")]
    Damaged(u64, String),
}

impl State {
    /// Takes in the commit that follows the head. Its checkpoint says nothing new.
    pub fn follow(&mut self, mut commit: Commit) -> Result<(), ReplayError> {
        let batch = decode_batch(commit.number, &commit.batch)?;
        for (key, value) in &commit.definitions {
            if let Some(moved) = value.as_deref().and_then(|value| self.job_moved_to(key, value)) {
                self.release_name(moved);
            }
        }
        // Calendars sort before the jobs that need them.
        commit.definitions.sort_by(|a, b| a.0.cmp(&b.0));
        for (key, value) in &commit.definitions {
            self.define(key, value.as_deref());
        }
        self.replay(commit.number, batch);
        Ok(())
    }

    /// The job that a definition renames, if it does.
    fn job_moved_to(&self, key: &str, value: &[u8]) -> Option<JobId> {
        /// The numbers of `spec` and `declaration`.
        const LONG_FIELDS: [u32; 2] = [2, 9];
        let name = key.strip_prefix("job/")?;
        let record: store::JobDefinition = wire::decode_without(value, &LONG_FIELDS).ok()?;
        let job = self.jobs.get(&JobId(record.uid))?;
        (job.name().as_str() != name && !record.former_names.is_empty()).then(|| job.id())
    }

    pub(super) fn replay(&mut self, number: u64, batch: Batch) {
        while self.refresh_stale_job() {}
        self.head = number;
        self.meta = batch.meta.unwrap_or_default();
        self.replay_records(batch.changed.unwrap_or_default(), batch.removed.unwrap_or_default());
    }

    pub(super) fn replay_records(&mut self, mut records: Records, removed: Removed) {
        let keeps_unclaimed = self.has_damaged_job();
        for progress in std::mem::take(&mut records.jobs) {
            if let Some(job) = self.jobs.get_mut(&JobId(progress.job)) {
                job.progress = progress;
                let uid = job.id();
                self.reschedule(uid);
            } else if keeps_unclaimed {
                self.unclaimed.insert(progress);
            }
        }
        std::mem::take(&mut records.runs).into_iter().for_each(|run| self.replay_run(run));
        removed.runs.iter().for_each(|&id| self.remove_run(RunId(id)));
        self.tables.replay(records, removed);
    }

    fn replay_run(&mut self, record: store::Run) {
        let id = RunId(record.id);
        match self.runs.get_mut(&id) {
            Some(run) => {
                run.update(record);
                self.index_run(id);
            }
            None if record.origin.is_some() => self.insert_run(Run::from_record(record)),
            None => return,
        }
        // A `delay` schedule waits while a run is live.
        self.reschedule(self.runs[&id].job());
    }
}
