//! Turning the leader's changes into batches.

use std::{collections::BTreeMap, mem::take};

use belfry_proto::store::Removed;
use bytes::Bytes;
use prost::Message;

use super::{Key, Run, State, batch::Writer, checkpoint::Checkpoint, wire};
use crate::{
    commit::{COMMIT_DEFINITIONS, Commit},
    ids::{JobId, RunId},
};

/// A batch takes no new work past this size. One piece of work adds at most about 450 KiB.
const FULL_BYTES: usize = 512 * 1024;
/// A batch that is larger than this carries no slice of a checkpoint, which can add 700 KiB.
const NO_SLICE_BYTES: usize = 640 * 1024;
const SLICE_BYTES: std::ops::RangeInclusive<usize> = 32 * 1024..=256 * 1024;
/// What a batch costs the store beside its own bytes.
const BATCH_OVERHEAD: usize = 400;

/// What has changed since the last batch, and how far the checkpoint has come.
#[derive(Default)]
pub struct Journal {
    definitions: BTreeMap<String, Option<Bytes>>,
    jobs: Vec<JobId>,
    /// In any order, and with repeats.
    runs: Vec<(RunId, RunChange)>,
    removed_runs: Vec<u64>,
    meta: bool,
    /// An upper estimate of the size of all that.
    bytes: usize,
    /// With `None`, the next batch begins one that does not rest.
    checkpoint: Option<Checkpoint>,
    writer: Writer,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RunChange {
    New,
    Status,
    Shard(u32),
}

impl Journal {
    /// Changes a definition in `state`, and notes it. Stored fields that this release does not know are kept.
    pub(super) fn define<M: Message + Default>(&mut self, state: &mut State, key: &Key, record: &M) {
        let value = match state.with_unknown_fields.get(key) {
            Some(stored) => wire::rewrite(stored, record),
            None => record.encode_to_vec(),
        };
        let key = key.to_string();
        state.define(&key, Some(&value));
        self.note_definition(key, Some(value.into()));
    }

    /// Removes a definition from `state`, and notes it.
    pub(super) fn undefine(&mut self, state: &mut State, key: &Key) {
        let key = key.to_string();
        state.define(&key, None);
        self.note_definition(key, None);
    }

    /// Notes a definition that `state` already has, or already lacks.
    pub fn note_definition(&mut self, key: String, value: Option<Bytes>) {
        self.bytes += key.len() + value.as_ref().map_or(0, Bytes::len) + 200;
        self.definitions.insert(key, value);
    }

    pub fn is_checkpointing(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(Checkpoint::is_sweeping)
    }

    /// Cuts the journal down to one copy of the state, without waiting for a checkpoint's rest to end.
    pub(super) fn shorten(&mut self) {
        self.checkpoint.take_if(|checkpoint| !checkpoint.is_sweeping());
        self.note_meta();
    }

    pub fn note_meta(&mut self) {
        self.meta = true;
    }

    pub(super) fn note_job(&mut self, state: &mut State, uid: JobId) {
        let batch = state.head + 1;
        if let Some(job) = state.jobs.get_mut(&uid).filter(|job| job.written != batch) {
            job.written = batch;
            self.jobs.push(uid);
            self.bytes += 200 + job.progress.extras.as_ref().map_or(0, Message::encoded_len);
        }
    }

    pub(super) fn note_new_run(&mut self, run: &Run) {
        self.bytes += run.origin.encoded_len();
        self.note_run(run, RunChange::New);
    }

    pub(super) fn note_status(&mut self, run: &Run) {
        self.note_run(run, RunChange::Status);
    }

    pub(super) fn note_shard(&mut self, run: &Run, index: u32) {
        self.bytes += run.shard(index).map_or(0, Message::encoded_len) + 4;
        self.note_run(run, RunChange::Shard(index));
    }

    pub(super) fn note_removed_run(&mut self, id: RunId) {
        self.bytes += 8;
        self.removed_runs.push(id.0);
    }

    /// Counts bytes that go to an agent and not to the store, so that a step's messages are bounded like its batch.
    pub(super) fn note_sent(&mut self, bytes: usize) {
        self.bytes += bytes / 4;
    }

    fn note_run(&mut self, run: &Run, change: RunChange) {
        // Its coded form is about as long again.
        self.bytes += 48 + 2 * run.status.reason.len();
        // A run's status goes with each of its changes.
        let is_noted =
            |&(id, last): &(RunId, RunChange)| id == run.id && (last == change || change == RunChange::Status);
        if !self.runs.last().is_some_and(is_noted) {
            self.runs.push((run.id, change));
        }
    }

    fn changed_bytes(&self, state: &State) -> usize {
        self.bytes + state.tables.changed_bytes()
    }

    pub fn is_full(&self, state: &State) -> bool {
        self.definitions.len() >= COMMIT_DEFINITIONS || self.changed_bytes(state) >= FULL_BYTES
    }

    /// The runs that the next batch holds, in any order and with repeats.
    pub(super) fn changed_runs(&self) -> impl Iterator<Item = RunId> {
        self.runs.iter().map(|&(id, _)| id)
    }

    /// The next commit, unless there is nothing to write.
    pub fn cut(&mut self, state: &mut State) -> Option<Commit> {
        let changed_bytes = self.changed_bytes(state);
        if changed_bytes == 0 && !self.meta && !self.is_checkpointing() {
            return None;
        }
        state.head += 1;
        self.write_changes(state);
        let (checkpoint, mut through) = (self.checkpoint.get_or_insert_with(|| Checkpoint::at_once(state)), false);
        if checkpoint.is_sweeping() && changed_bytes < NO_SLICE_BYTES {
            let size = changed_bytes.clamp(*SLICE_BYTES.start(), *SLICE_BYTES.end());
            self.writer.checkpoint(|writer| through = checkpoint.sweep(state, writer, size));
        }
        checkpoint.note_written(self.writer.len() + BATCH_OVERHEAD);
        let trim_below = if through { std::mem::replace(checkpoint, checkpoint.next(state)).first_batch } else { 0 };
        let definitions = take(&mut self.definitions).into_iter().collect();
        Some(Commit { number: state.head, batch: self.writer.finish(state.meta), definitions, trim_below })
    }

    fn write_changes(&mut self, state: &mut State) {
        (self.bytes, self.meta) = (0, false);
        let (small, removed) = state.tables.take_changes();
        self.runs.sort();
        self.runs.dedup();
        self.writer.changed(|writer| {
            self.jobs.drain(..).filter_map(|uid| state.jobs.get(&uid)).for_each(|job| writer.job(&job.progress));
            for changes in self.runs.chunk_by(|a, b| a.0 == b.0) {
                let Some(run) = state.runs.get(&changes[0].0) else { continue };
                let shards = changes.iter().filter_map(|&(_, change)| match change {
                    RunChange::Shard(index) => run.shard(index),
                    RunChange::New | RunChange::Status => None,
                });
                writer.run(run, changes[0].1 == RunChange::New, |writer| shards.for_each(|shard| writer.shard(shard)));
            }
            writer.other_records(&small);
        });
        self.runs.clear();
        self.writer.removed(&Removed { runs: take(&mut self.removed_runs), ..removed });
    }
}
