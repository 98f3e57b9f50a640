//! A run in memory.

use belfry_common::time::Millis;
use belfry_proto::{
    store::{self, Attempt, Origin, Shard, Status},
    v1::{RunState, Trigger},
};
use prost::Message;

use crate::{
    ids::{JobId, RunId},
    reason::Reason,
    refusal::Refusal,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub origin: Origin,
    pub status: Status,
    /// By index. A shard that was never tried may be missing.
    pub shards: Vec<Shard>,
    /// The stamp and size under which history has it.
    pub(super) filed: Option<(u64, usize)>,
}

impl Run {
    pub fn new(id: RunId, origin: Origin, status: Status) -> Self {
        Self { id, origin, status, shards: Vec::new(), filed: None }
    }

    /// The run that a whole record describes.
    pub fn from_record(record: store::Run) -> Self {
        let run = Self::new(RunId(record.id), record.origin.unwrap_or_default(), record.status.unwrap_or_default());
        Self { shards: record.shards, ..run }
    }

    /// Takes in a later record of the run, which has its status and the shards that changed.
    pub(super) fn update(&mut self, record: store::Run) {
        self.status = record.status.unwrap_or_default();
        for shard in record.shards {
            let index = shard.index;
            *self.shard_mut(index) = shard;
        }
    }

    /// A record of the run with the given shards.
    pub fn record(&self, shards: Vec<Shard>) -> store::Run {
        store::Run { id: self.id.0, origin: Some(self.origin.clone()), status: Some(self.status.clone()), shards }
    }

    pub fn job(&self) -> JobId {
        JobId(self.origin.job_uid)
    }

    /// Why it ended or is stopping.
    pub fn reason(&self) -> Option<Reason> {
        Reason::stored(&self.status.reason, &self.status.coded_reason)
    }

    pub fn state(&self) -> RunState {
        self.status.state()
    }

    pub fn has_ended(&self) -> bool {
        self.state().is_final()
    }

    pub fn went_wrong(&self) -> bool {
        self.state().went_wrong()
    }

    /// What its idempotency keys are made from.
    pub fn root(&self) -> u64 {
        if self.origin.root == 0 { self.id.0 } else { self.origin.root }
    }

    /// What it returned, as JSON, if any shard returned something. With several shards that is a list by shard.
    pub fn result(&self) -> Option<String> {
        self.shards.iter().any(|shard| !shard.result.is_empty()).then(|| Self::joint_result(&[self]))
    }

    /// The result of a run, which comes first, and of those that it retries.
    pub(super) fn joint_result(tries: &[&Self]) -> String {
        let Self { origin, status, .. } = tries[0];
        let of_shard = |index| {
            let mut results = tries.iter().filter_map(|run| run.shard(index)).map(|shard| &*shard.result);
            results.find(|result| !result.is_empty()).unwrap_or("null")
        };
        if origin.fanned_out || status.shard_count > 1 || (origin.broadcast && status.shard_count > 0) {
            format!("[{}]", (0..status.shard_count).map(of_shard).collect::<Vec<_>>().join(","))
        } else {
            of_shard(0).into()
        }
    }

    pub fn group(&self) -> &str {
        belfry_common::name::group_of(&self.origin.job)
    }

    /// The first and the last time at which a search by time finds it. That is its creation, and for a record of
    /// occurrences that did not run, all of their scheduled times too.
    pub fn span(&self) -> (Millis, Millis) {
        let Origin { scheduled, created, .. } = self.origin;
        match self.state() {
            RunState::Skipped | RunState::Missed => (scheduled.min(created), self.status.last_scheduled.max(created)),
            _ => (created, created),
        }
    }

    /// The shards that this run is to do: all of them, unless it is a retry.
    pub fn indexes(&self) -> impl Iterator<Item = u32> + '_ {
        let all = if self.origin.only_shards.is_empty() { self.status.shard_count } else { 0 };
        (0..all).chain(self.origin.only_shards.iter().copied())
    }

    /// How many shards it is to do.
    pub fn size(&self) -> usize {
        if self.origin.only_shards.is_empty() {
            self.status.shard_count as usize
        } else {
            self.origin.only_shards.len()
        }
    }

    /// The first shard that ended in `state` and has the end of its output, or else the first in that state.
    pub fn example_shard(&self, state: RunState) -> Option<&Shard> {
        let mut shards = self.shards.iter().filter(|shard| shard.state() == state);
        let has_tail = |shard: &&Shard| shard.attempts.last().is_some_and(|attempt| !attempt.output_tail.is_empty());
        shards.clone().find(has_tail).or_else(|| shards.next())
    }

    /// Fails if it has ended in another way than by a cancel.
    pub fn check_cancel(&self) -> Result<(), Refusal> {
        let ended_as = match self.state() {
            RunState::Pending | RunState::Running | RunState::Cancelled | RunState::Unspecified => return Ok(()),
            RunState::Succeeded => "succeeded",
            RunState::Failed => "failed",
            RunState::TimedOut => "timed out",
            RunState::Lost => "was lost",
            RunState::Skipped => "was skipped",
            RunState::Missed => "was missed",
        };
        Err(Refusal::Precondition(format!("run {} has already ended: it {ended_as}", self.id)))
    }

    /// Whether it takes turns with its job's occurrences: it is a backfill's or was delayed, or follows such a run.
    pub fn is_replay(&self) -> bool {
        self.origin.in_order && self.origin.trigger() != Trigger::Schedule
    }

    pub fn shard(&self, index: u32) -> Option<&Shard> {
        self.shards.binary_search_by_key(&index, |shard| shard.index).ok().map(|at| &self.shards[at])
    }

    pub fn shard_mut(&mut self, index: u32) -> &mut Shard {
        let at = self.shards.binary_search_by_key(&index, |shard| shard.index).unwrap_or_else(|at| {
            // Most runs have one shard, and there are many runs.
            if self.shards.is_empty() {
                self.shards.reserve_exact(1);
            }
            self.shards.insert(at, Shard { index, state: RunState::Pending.into(), ..Default::default() });
            at
        });
        &mut self.shards[at]
    }

    pub fn shard_param(&self, index: u32) -> &str {
        self.origin.shard_params.get(index as usize).map_or("", String::as_str)
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.shards.iter().flat_map(|shard| &shard.attempts)
    }

    /// Bytes of output that its attempts hold.
    pub fn tail_bytes(&self) -> usize {
        self.attempts().flat_map(|attempt| &attempt.output_tail).map(|chunk| chunk.data.len()).sum()
    }

    /// The encoded size of a run that has ended in the store.
    pub fn filed_bytes(&self) -> usize {
        self.filed.map_or(0, |(_, bytes)| bytes)
    }

    pub(super) fn encoded_len(&self) -> usize {
        self.origin.encoded_len()
            + self.status.encoded_len()
            + self.shards.iter().map(Shard::encoded_len).sum::<usize>()
    }
}
