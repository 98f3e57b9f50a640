//! The state machine of runs, shards and attempts. Nothing else changes a run.
//!
//! A run is pending until its first attempt is placed, and running until each shard has a final state. A shard is
//! pending, running during an attempt, and pending again if the attempt's outcome and the job call for another.

mod attempts;
pub(crate) mod conditions;
mod create;
mod durations;
mod ending;
mod outcomes;
mod pools;
mod ready_shards;
mod tails;

use std::{collections::BTreeMap, time::Duration};

use belfry_common::{job::Policy, name::JobName, time::Millis};
use belfry_proto::v1::{AttemptProgress, RunState};
use prost::Message;

pub(crate) use self::create::{NewRun, NotRun, Request, draft, follower_root, occurrence_root};
use self::{pools::PoolUse, ready_shards::ReadyShards};
use crate::{
    agents::Agents,
    context::{Context, Event, Task},
    ids::{IdMap, RunId},
    shares::{Amount, Shares},
    state::Run,
    time::{Mono, Timers, duration},
};

/// Runs that have not ended, and the memory that they take. One group can have four fifths of it.
const LIMIT: Amount = Amount { count: 625_000, bytes: 100 << 20 };

/// What the leader knows of a run that has not ended, beyond what is stored.
pub(crate) struct Live {
    job: JobName,
    has_started: bool,
    ready: ReadyShards,
    /// Shards with an attempt going.
    running: u32,
    /// Shards that are not in a final state.
    unfinished: u32,
    /// When it was due, until its first attempt is placed.
    due: Option<Millis>,
    /// While it is stopping: when it was told to, and when the leader next looks whether to wait any longer.
    stopping: Option<(Mono, Option<Mono>)>,
    /// When it will have lasted longer than its job's `slower_than`.
    slow_at: Option<Mono>,
    /// Bytes of output that its attempts hold in the store.
    tail_bytes: usize,
    /// Bytes of its shards' results.
    result_bytes: usize,
    /// What it counts for against its group's share.
    bytes: usize,
    /// How far its running attempts have come, by shard.
    progress: BTreeMap<u32, AttemptProgress>,
}

impl Live {
    fn new(job: JobName, run: &Run) -> Self {
        /// What a short text takes in memory, beside its bytes.
        const TEXT_OVERHEAD: usize = 40;
        let texts = run.origin.shard_params.len() + 2 * run.origin.params.len();
        let shard_bytes: usize = run.shards.iter().map(Message::encoded_len).sum();
        Self {
            job,
            has_started: run.state() == RunState::Running,
            ready: ReadyShards::default(),
            running: 0,
            unfinished: run.size() as u32,
            due: None,
            stopping: None,
            slow_at: None,
            tail_bytes: run.tail_bytes(),
            result_bytes: run.shards.iter().map(|shard| shard.result.len()).sum(),
            bytes: run.origin.encoded_len() + texts * TEXT_OVERHEAD + shard_bytes,
            progress: BTreeMap::new(),
        }
    }

    pub fn ready(&self) -> &ReadyShards {
        &self.ready
    }

    pub fn running(&self) -> u32 {
        self.running
    }

    pub fn progress(&self) -> &BTreeMap<u32, AttemptProgress> {
        &self.progress
    }

    /// A broadcast has no shards until it meets its agents.
    pub fn has_work_to_place(&self, run: &Run) -> bool {
        !run.status.stopping && (!self.ready.is_empty() || run.status.shard_count == 0)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A shard's backoff is over.
    Backoff(RunId, u32),
    /// A stopping run has waited long enough for its agents.
    Unconfirmed(RunId),
    /// A run has lasted too long.
    Slow(RunId),
}

#[derive(Default)]
pub(crate) struct Runs {
    /// Boxed, or growing to hold half a million would stall a step.
    live: IdMap<RunId, Box<Live>>,
    shares: Shares,
    pools: PoolUse,
    timers: Timers<Timer>,
}

impl Runs {
    /// Picks up the runs that the previous leader left, and queues a review of each.
    pub fn adopt(cx: &mut Context, agents: &mut Agents) -> Self {
        let (mut runs, mut tasks) = (Self::default(), Vec::new());
        for run in cx.state.runs.among(..) {
            if !run.has_ended() {
                runs.adopt_run(cx, agents, run);
                tasks.push(Task::Review(run.id));
            }
        }
        tasks.into_iter().for_each(|task| cx.queue(task));
        runs
    }

    fn adopt_run(&mut self, cx: &Context, agents: &mut Agents, run: &Run) {
        let (job, now) = (cx.state.job_of(run), cx.now());
        let name = match job {
            Some(job) => job.name().clone(),
            None => run.origin.job.parse().expect("a run holds its job's name"),
        };
        let mut live = Live::new(name, run);
        if run.shards.is_empty() && run.origin.only_shards.is_empty() {
            live.ready = ReadyShards::all(run.status.shard_count);
            return self.insert(run.id, live);
        }
        for index in run.indexes() {
            let Some(shard) = run.shard(index) else {
                live.ready.push(index);
                continue;
            };
            match (shard.state(), shard.attempts.last()) {
                (RunState::Running, Some(attempt)) => {
                    live.running += 1;
                    self.pools.take(&live.job, &attempt.pool, run.id);
                    let agent = agents.enter(&attempt.agent, now.mono);
                    agents.get_mut(agent).expect("it was just entered").add_attempt(run.id, index, attempt);
                }
                (state, _) if state.is_final() => live.unfinished -= 1,
                (_, last) => {
                    // The last leader's clock may have been ahead, so the wait is no longer than it can have been set.
                    let longest =
                        job.zip(last).map_or(Duration::ZERO, |(job, last)| backoff(job.policy(), last.number - 1));
                    match duration(shard.not_before - now.wall).min(longest) {
                        Duration::ZERO => live.ready.push(index),
                        wait => self.timers.set(now.mono + wait, Timer::Backoff(run.id, index)),
                    }
                }
            }
        }
        self.insert(run.id, live);
    }

    fn insert(&mut self, id: RunId, live: Live) {
        self.shares.add(live.job.group(), Amount { count: 1, bytes: live.bytes });
        self.live.insert(id, Box::new(live));
    }

    pub fn live(&self, id: RunId) -> Option<&Live> {
        self.live.get(&id).map(|live| &**live)
    }

    fn live_mut(&mut self, id: RunId) -> &mut Live {
        self.live.get_mut(&id).expect("the run has not ended")
    }

    pub fn pools(&self) -> &PoolUse {
        &self.pools
    }

    pub fn live_count(&self) -> usize {
        self.shares.total().count
    }

    /// How many runs have not started yet and how many are going, in the groups that `visible` lets through.
    pub fn counts(&self, visible: impl Fn(&str) -> bool) -> (u64, u64) {
        let (mut pending, mut running) = (0, 0);
        for live in self.live.values().filter(|live| visible(live.job.group())) {
            if live.has_started {
                running += 1;
            } else {
                pending += 1;
            }
        }
        (pending, running)
    }

    pub fn has_room_for(&self, group: &str) -> bool {
        self.shares.has_room(group, LIMIT)
    }

    /// The groups that get no further run.
    pub fn full_groups(&self) -> Vec<&str> {
        self.shares.full_groups(LIMIT)
    }

    pub fn next_timer(&self) -> Option<Mono> {
        self.timers.next()
    }

    /// Acts on one timer that is due. Returns whether there was one.
    pub fn fire_timer(&mut self, cx: &mut Context, agents: &Agents) -> bool {
        match self.timers.pop_due(cx.now().mono) {
            Some(Timer::Backoff(id, index)) => self.make_ready(cx, id, index),
            Some(Timer::Unconfirmed(id)) => self.give_up_unconfirmed(cx, agents, id),
            Some(Timer::Slow(id)) => self.watch_duration(cx, id),
            None => return false,
        }
        true
    }

    fn make_ready(&mut self, cx: &mut Context, id: RunId, index: u32) {
        if let Some(live) = self.live.get_mut(&id) {
            live.ready.push(index);
            cx.emit(Event::ShardReady(id));
        }
    }

    /// Sends a run's first `count` ready shards to the back, because the agents that they need have no room.
    pub fn pass_over_shards(&mut self, id: RunId, count: usize) {
        self.live_mut(id).ready.rotate(count);
    }

    /// Panics unless what it knows of each live run agrees with the run's record and with the agents.
    pub fn check_invariants(&self, cx: &Context, agents: &Agents) {
        let unended = cx.state.runs.among(..).filter(|run| !run.has_ended());
        assert!(cx.state.meta.restoring || unended.count() == self.live.len(), "a run is live only in its record");
        assert_eq!(self.live_count(), self.live.len());
        for (id, live) in &self.live {
            let run = &cx.state.runs[id];
            let in_state =
                |wanted: fn(RunState) -> bool| run.shards.iter().filter(|shard| wanted(shard.state())).count();
            assert_eq!(live.running as usize, in_state(|state| state == RunState::Running), "run {id}");
            assert_eq!(live.unfinished as usize, run.size() - in_state(RunState::is_final), "run {id}");
            assert_eq!(
                (live.has_started, live.tail_bytes),
                (run.state() == RunState::Running, run.tail_bytes()),
                "run {id}"
            );
            let is_pending = |index| run.shard(index).is_none_or(|shard| shard.state() == RunState::Pending);
            assert!(live.ready.iter().all(is_pending), "run {id} has a ready shard that is not pending");
        }
        let (mut open_attempts, mut pools) = (0, PoolUse::default());
        for (attempt, open) in agents.all().flat_map(|(_, agent)| agent.attempts()) {
            let last = cx.state.runs[&open.run].shard(open.shard).and_then(|shard| shard.attempts.last());
            assert!(last.is_some_and(|last| last.id == attempt.0 && last.state() == RunState::Running), "{attempt:?}");
            open_attempts += 1;
            pools.take(&self.live[&open.run].job, last.map_or("", |last| &last.pool), open.run);
        }
        assert_eq!(pools, self.pools);
        assert_eq!(open_attempts, self.live.values().map(|live| live.running).sum::<u32>());
    }
}

fn backoff(policy: &Policy, doublings: u32) -> Duration {
    policy.backoff.saturating_mul(1 << doublings.min(31)).min(policy.max_backoff)
}
