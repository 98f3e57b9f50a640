//! Turning the leader's changes into batches, and keeping the journal short.
//!
//! A checkpoint writes every record again, a slice with each batch. When it is through, the batches from before its
//! start say nothing that later ones do not, and are deleted.

use std::{collections::BTreeMap, mem::take, ops::Bound};

use belfry_common::name::JobName;
use belfry_proto::store::{Activity, Batch, Records, Removed};
use bytes::Bytes;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Key, Run, State, Uid, batch::Packer};
use crate::store::{COMMIT_DEFINITIONS, Commit};

/// A batch takes no new work past this size. One step adds at most about 350 KiB, and a checkpoint's slice 350 more.
const FULL_BYTES: usize = 512 * 1024;
const SLICE_BYTES: std::ops::RangeInclusive<usize> = 32 * 1024..=256 * 1024;
/// A checkpoint starts when twice the last one's size has been written since, or this much if that is more.
const MIN_INTERVAL_BYTES: usize = 1024 * 1024;
/// What a batch costs the store beside its own bytes.
const BATCH_OVERHEAD: usize = 400;

/// What has changed since the last batch, and how far the checkpoint has come.
#[derive(Default)]
pub struct Journal {
    definitions: BTreeMap<String, Option<Bytes>>,
    jobs: FxHashSet<Uid>,
    runs: FxHashMap<u64, RunChange>,
    meta: bool,
    /// An upper estimate of the size of all that.
    bytes: usize,
    checkpoint: Option<Checkpoint>,
    /// What may still be written before the next checkpoint starts. A new leader starts one at once.
    credit: usize,
    packer: Packer,
}

#[derive(Default)]
struct RunChange {
    new: bool,
    shards: Vec<u32>,
}

#[derive(Default)]
struct Checkpoint {
    first_batch: u64,
    /// Runs with higher ids were written whole since the first batch.
    last_run: u64,
    bytes: usize,
    stage: u8,
    job: Option<JobName>,
    /// The next run to write, and its next shard.
    run: (u64, u32),
    /// The last key written of the present table, by its type.
    name: Option<String>,
    id: Option<u64>,
    hour: Option<(i64, String)>,
}

impl Journal {
    /// Changes a definition in `state`, and notes it.
    pub fn define(&mut self, state: &mut State, key: &Key, value: Option<Vec<u8>>) {
        let key = key.to_string();
        state.define(&key, value.as_deref());
        self.note_definition(key, value.map(Bytes::from));
    }

    /// Notes a definition that `state` already has, or already lacks.
    pub fn note_definition(&mut self, key: String, value: Option<Bytes>) {
        self.bytes += key.len() + value.as_ref().map_or(0, Bytes::len) + 200;
        self.definitions.insert(key, value);
    }

    pub fn is_checkpointing(&self) -> bool {
        self.checkpoint.is_some()
    }

    pub fn note_meta(&mut self) {
        self.meta = true;
    }

    pub fn note_job(&mut self, state: &State, uid: Uid) {
        if self.jobs.insert(uid) {
            self.bytes +=
                200 + state.jobs.get(&uid).and_then(|job| job.progress.extras.as_ref()).map_or(0, Message::encoded_len);
        }
    }

    pub fn note_new_run(&mut self, run: &Run) {
        self.bytes += run.origin.encoded_len();
        self.note_run(run).new = true;
    }

    pub fn note_status(&mut self, run: &Run) {
        self.note_run(run);
    }

    pub fn note_shard(&mut self, run: &Run, index: u32) {
        self.bytes += run.shard(index).map_or(0, Message::encoded_len) + 4;
        self.note_run(run).shards.push(index);
    }

    pub fn note_removed_run(&mut self, id: u64) {
        self.bytes += 8;
        self.runs.entry(id).or_default();
    }

    /// Counts bytes that go to an agent and not to the store, so that a step's messages are bounded like its batch.
    pub fn note_sent(&mut self, bytes: usize) {
        self.bytes += bytes / 4;
    }

    fn note_run(&mut self, run: &Run) -> &mut RunChange {
        self.bytes += 48 + run.status.reason.len();
        self.runs.entry(run.id).or_default()
    }

    fn changed_bytes(&self, state: &State) -> usize {
        let State { agents, locks, changes, requests, alerts, activity, .. } = state;
        self.bytes
            + agents.changed_bytes()
            + locks.changed_bytes()
            + changes.changed_bytes()
            + requests.changed_bytes()
            + alerts.changed_bytes()
            + activity.changed_bytes()
    }

    pub fn is_full(&self, state: &State) -> bool {
        self.definitions.len() >= COMMIT_DEFINITIONS || self.changed_bytes(state) >= FULL_BYTES
    }

    /// The runs that the next batch holds.
    pub fn changed_runs(&self) -> impl Iterator<Item = u64> {
        self.runs.keys().copied()
    }

    /// The next commit, unless there is nothing to write.
    pub fn cut(&mut self, state: &mut State) -> Option<Commit> {
        let changed_bytes = self.changed_bytes(state);
        if changed_bytes == 0 && !self.meta && self.checkpoint.is_none() {
            return None;
        }
        state.head += 1;
        let (changed, removed) = self.take_changes(state);
        if self.credit == 0 && self.checkpoint.is_none() {
            self.checkpoint =
                Some(Checkpoint { first_batch: state.head, last_run: state.meta.last_id, ..Default::default() });
        }
        let (mut slice, mut trim_below) = (None, 0);
        if let Some(checkpoint) = &mut self.checkpoint {
            let room = changed_bytes.clamp(*SLICE_BYTES.start(), *SLICE_BYTES.end());
            if checkpoint.advance(state, slice.insert(Records::default()), room) {
                trim_below = checkpoint.first_batch;
                self.credit = (2 * checkpoint.bytes).max(MIN_INTERVAL_BYTES);
                self.checkpoint = None;
            }
        }
        let (meta, changed, removed) = (Some(state.meta), Some(changed), Some(removed));
        let (batch, size) = self.packer.encode(Batch { meta, changed, checkpoint: slice, removed, packed: Vec::new() });
        self.credit = self.credit.saturating_sub(size + BATCH_OVERHEAD);
        Some(Commit {
            number: state.head,
            batch,
            definitions: take(&mut self.definitions).into_iter().collect(),
            trim_below,
        })
    }

    pub(super) fn take_changes(&mut self, state: &mut State) -> (Records, Removed) {
        (self.bytes, self.meta) = (0, false);
        let (mut records, mut removed) = (Records::default(), Removed::default());
        records.jobs.extend(self.jobs.drain().filter_map(|uid| Some(state.jobs.get(&uid)?.progress.clone())));
        for (id, mut change) in self.runs.drain() {
            let Some(run) = state.runs.get(&id) else {
                removed.runs.push(id);
                continue;
            };
            change.shards.sort_unstable();
            change.shards.dedup();
            let shards = change.shards.iter().filter_map(|&index| run.shard(index).cloned());
            records.runs.push(run.record(change.new, shards.collect()));
        }
        (records.agents, removed.agents) = state.agents.take_changes();
        (records.locks, removed.locks) = state.locks.take_changes();
        (records.changes, removed.changes) = state.changes.take_changes();
        (records.requests, removed.requests) = state.requests.take_changes();
        (records.alerts, removed.alerts) = state.alerts.take_changes();
        let (activity, gone) = state.activity.take_changes();
        records.activity = activity;
        removed.activity.extend(gone.into_iter().map(|(hour, group)| Activity { group, hour, totals: None }));
        (records, removed)
    }
}

impl Checkpoint {
    /// Writes the next slice. Returns whether that was the last.
    fn advance(&mut self, state: &State, into: &mut Records, size: usize) -> bool {
        let room = &mut { size };
        let finished = loop {
            let through = match self.stage {
                0 => self.sweep_jobs(state, into, room),
                1 => self.sweep_runs(state, into, room),
                2 => state.agents.sweep(&mut self.name, &mut into.agents, room),
                3 => state.locks.sweep(&mut self.name, &mut into.locks, room),
                4 => state.changes.sweep(&mut self.id, &mut into.changes, room),
                5 => state.requests.sweep(&mut self.id, &mut into.requests, room),
                6 => state.alerts.sweep(&mut self.id, &mut into.alerts, room),
                7 => state.activity.sweep(&mut self.hour, &mut into.activity, room),
                _ => break true,
            };
            if !through {
                break false;
            }
            self.stage += 1;
        };
        self.bytes += size - *room;
        finished
    }

    fn sweep_jobs(&mut self, state: &State, into: &mut Records, room: &mut usize) -> bool {
        let from = self.job.take().map_or(Bound::Unbounded, Bound::Excluded);
        for (name, uid) in state.names.range((from, Bound::Unbounded)) {
            let progress = &state.jobs[uid].progress;
            into.jobs.push(progress.clone());
            *room = room.saturating_sub(progress.encoded_len() + 4);
            if *room == 0 {
                self.job = Some(name.clone());
                return false;
            }
        }
        true
    }

    fn sweep_runs(&mut self, state: &State, into: &mut Records, room: &mut usize) -> bool {
        for (&id, run) in state.runs.range(self.run.0..).take_while(|(id, _)| **id <= self.last_run) {
            let from = if id == self.run.0 { self.run.1 } else { 0 };
            let mut record = run.record(from == 0, Vec::new());
            *room = room.saturating_sub(record.encoded_len() + 4);
            let mut rest = run.shards.iter().filter(|shard| shard.index >= from).peekable();
            while let Some(shard) = rest.next_if(|_| *room > 0 || record.shards.is_empty()) {
                *room = room.saturating_sub(shard.encoded_len() + 4);
                record.shards.push(shard.clone());
            }
            into.runs.push(record);
            if *room == 0 {
                self.run = rest.next().map_or((id + 1, 0), |shard| (id, shard.index));
                return false;
            }
        }
        true
    }
}
