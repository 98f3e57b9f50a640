//! Which waiting shard goes next, and to which agent. It only reads the state, and returns a [`Decision`].
//!
//! Each job's waiting runs are a queue, and the queues with the same need stand in one line. Lines take turns, and so do
//! the queues in a line, one shard at a time: a job with a thousand shards gets no more turns than a job with one.
//! A line whose agents have no room sleeps, and costs nothing until one of them has. So does one whose pool is full.

mod pools;
mod priority;
mod routing;
mod turn;

use std::{collections::VecDeque, sync::Arc};

use belfry_common::name::JobName;
use rustc_hash::FxHashMap;

pub(crate) use self::turn::Decision;
use self::{pools::PoolQueue, priority::Ranking};
use crate::{
    agents::{Agents, matches},
    context::Context,
    ids::{AgentId, IdMap, JobId, RunId},
    run::Runs,
    state::Need,
};

/// Queues that wait for one agent in particular which are tried again at one time.
const RETRIED_AT_ONCE: usize = 256;

/// The connected agents that match a need, by name.
type Members = Arc<[AgentId]>;

/// Names a job's runs that go by one spec.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct QueueKey {
    job: JobId,
    /// The version of the earlier spec that they go by; `None` for the job's present one.
    earlier: Option<u64>,
}

struct Queue {
    need: Arc<Need>,
    /// Those that may have a shard to place, oldest first.
    runs: VecDeque<RunId>,
    serial: u64,
}

/// A queue's place in a line. It is void once the queue is gone, even if there is a new one of its key.
#[derive(Clone, Copy)]
struct Ticket {
    key: QueueKey,
    serial: u64,
}

#[derive(Default)]
struct Line {
    tickets: VecDeque<Ticket>,
    /// `None` until it is worked out.
    members: Option<Members>,
    /// Where the search for an agent starts, so that equals take turns.
    cursor: usize,
    /// For random routing: the members that have not been drawn since the last shuffle.
    undrawn: Vec<usize>,
    /// Whether it is in `awake`, `asleep` or `pools`.
    is_waiting: bool,
    /// Since it last placed a shard: how often its pool has woken it, and how often it has given way.
    slot_misses: u32,
    overtaken: u32,
    /// Its place in its group's ranking.
    rank: Option<u64>,
}

pub(crate) struct Placement {
    queues: FxHashMap<QueueKey, Queue>,
    queue_of: IdMap<RunId, QueueKey>,
    lines: FxHashMap<Arc<Need>, Line>,
    /// The lines that may be able to place something, next turn first.
    awake: VecDeque<Arc<Need>>,
    /// The lines whose members had no room, by those members.
    asleep: FxHashMap<Members, VecDeque<Arc<Need>>>,
    pools: FxHashMap<JobName, PoolQueue>,
    rankings: FxHashMap<Box<str>, Ranking>,
    /// Queues that wait for one agent in particular, and so have left their lines to let the others pass.
    blocked: VecDeque<Ticket>,
    /// Whether a shard was placed since the last retry of blocked queues, which had to leave some out.
    retry_again: bool,
    left_out_blocked: bool,
    /// For each round-robin job, whom it used last.
    last_used: FxHashMap<JobId, usize>,
    last_serial: u64,
    void_tickets: usize,
    random: fastrand::Rng,
    /// Work that has yet to be counted against the step.
    effort: usize,
}

impl Placement {
    pub fn new(random: fastrand::Rng) -> Self {
        Self {
            queues: Default::default(),
            queue_of: Default::default(),
            lines: Default::default(),
            awake: Default::default(),
            asleep: Default::default(),
            pools: Default::default(),
            rankings: Default::default(),
            blocked: Default::default(),
            retry_again: false,
            left_out_blocked: false,
            last_used: Default::default(),
            last_serial: 0,
            void_tickets: 0,
            random,
            effort: 0,
        }
    }

    /// Puts a run that has been admitted in line, if it has something to place.
    pub fn enqueue(&mut self, cx: &Context, runs: &Runs, id: RunId) {
        let (Some(live), Some(run)) = (runs.live(id), cx.state.runs.get(&id)) else { return };
        let Some(job) = cx.state.job_of(run) else { return };
        if !live.has_work_to_place(run) || job.suspension().is_some() {
            return;
        }
        let key = QueueKey { job: job.id(), earlier: cx.state.earlier_spec(run).map(|earlier| earlier.version) };
        if self.queue_of.insert(id, key).is_some() {
            return;
        }
        if let Some(queue) = self.queues.get_mut(&key) {
            return queue.runs.insert(queue.runs.partition_point(|&other| other < id), id);
        }
        self.last_serial += 1;
        let (need, serial) = (cx.state.need_for(job, run), self.last_serial);
        self.waiting_line(&need).tickets.push_back(Ticket { key, serial });
        self.rank(&need);
        self.queues.insert(key, Queue { need, runs: VecDeque::from([id]), serial });
    }

    fn waiting_line(&mut self, need: &Arc<Need>) -> &mut Line {
        let line = self.lines.entry(need.clone()).or_default();
        if !line.is_waiting {
            line.is_waiting = true;
            self.awake.push_back(need.clone());
        }
        line
    }

    pub fn dequeue(&mut self, id: RunId) {
        if let Some(key) = self.queue_of.remove(&id) {
            self.queues.get_mut(&key).expect("a queued run has its queue").runs.retain(|&other| other != id);
        }
    }

    /// Takes a job's runs out of line, because it was changed or deleted. Reviewing them puts them in the right one.
    pub fn remove_job(&mut self, cx: &Context, job: JobId) {
        self.last_used.remove(&job);
        let earlier = cx.state.earlier_specs_of(job).map(|(_, version)| Some(version));
        for key in earlier.chain([None]).map(|earlier| QueueKey { job, earlier }) {
            let Some(queue) = self.queues.remove(&key) else { continue };
            queue.runs.iter().for_each(|id| _ = self.queue_of.remove(id));
            self.void_tickets += 1;
        }
        if self.void_tickets > self.queues.len().max(1000) {
            self.drop_void_tickets();
        }
    }

    /// A sleeping line would otherwise keep them for ever.
    fn drop_void_tickets(&mut self) {
        self.void_tickets = 0;
        let is_valid =
            |ticket: &Ticket| self.queues.get(&ticket.key).is_some_and(|queue| queue.serial == ticket.serial);
        self.lines.retain(|_, line| {
            line.tickets.retain(is_valid);
            !line.tickets.is_empty()
        });
        self.awake.retain(|need| self.lines.contains_key(need));
        let lists = self.asleep.values_mut().chain(self.pools.values_mut().map(|queue| &mut queue.lines));
        lists.for_each(|needs| needs.retain(|need| self.lines.contains_key(need)));
        self.unrank_dropped_lines();
    }

    fn unrank_dropped_lines(&mut self) {
        self.rankings.values_mut().for_each(|ranking| ranking.retain(|_, need| self.lines.contains_key(need)));
    }

    /// Call when an agent connects or leaves.
    pub fn agent_changed(&mut self, agents: &Agents, id: AgentId) {
        let agent = agents.get(id).expect("the agent is listed");
        self.effort += self.lines.len() / 16;
        for (members, needs) in &mut self.asleep {
            let was_member = members.contains(&id);
            needs.retain(|need| {
                let is_affected = matches(agent, need) != was_member;
                if is_affected {
                    self.awake.push_back(need.clone());
                }
                !is_affected
            });
        }
        self.lines.retain(|_, line| line.is_waiting);
        self.unrank_dropped_lines();
        for need in self.awake.iter().chain(self.pools.values().flat_map(|queue| &queue.lines)) {
            self.lines.get_mut(need).expect("a waiting line exists").members = None;
        }
    }

    /// Wakes as many sleeping lines as their members and their pools now have room for. Returns whether it woke any.
    pub fn wake_lines(&mut self, cx: &Context, runs: &Runs, agents: &Agents) -> bool {
        let (before, now) = (self.awake.len(), cx.now().mono);
        self.asleep.retain(|members, needs| {
            let mut room = 0;
            for id in members.iter() {
                if room >= needs.len() {
                    break;
                }
                room += agents.get(*id).map_or(0, |agent| agent.room(now));
            }
            needs.drain(..room.min(needs.len())).rev().for_each(|need| self.awake.push_front(need));
            !needs.is_empty()
        });
        self.wake_pools(cx, runs);
        self.awake.len() > before
    }

    /// Puts the blocked queues that have waited longest back at the front of their lines.
    pub fn retry_blocked(&mut self) {
        self.retry_again = false;
        self.left_out_blocked = self.blocked.len() > RETRIED_AT_ONCE;
        let count = self.blocked.len().min(RETRIED_AT_ONCE);
        for ticket in self.blocked.drain(..count).rev().collect::<Vec<_>>() {
            if let Some(need) = self.queue(ticket).map(|queue| queue.need.clone()) {
                self.waiting_line(&need).tickets.push_front(ticket);
                self.rank(&need);
            }
        }
    }

    fn queue(&self, ticket: Ticket) -> Option<&Queue> {
        self.queues.get(&ticket.key).filter(|queue| queue.serial == ticket.serial)
    }

    /// Whether another step would have something to try at once.
    pub fn is_unfinished(&self) -> bool {
        !self.awake.is_empty() || self.retry_again
    }

    /// The work done since the last call, in the units of [`Context::spend`].
    pub fn take_effort(&mut self) -> usize {
        std::mem::take(&mut self.effort)
    }

    /// Panics unless each queued run is in its queue, and each queue has one place.
    pub fn check_invariants(&self) {
        assert_eq!(self.queue_of.len(), self.queues.values().map(|queue| queue.runs.len()).sum::<usize>());
        assert!(self.queue_of.iter().all(|(id, key)| self.queues[key].runs.contains(id)));
        let for_slots = || self.pools.values().flat_map(|queue| &queue.lines);
        let waiting = || self.awake.iter().chain(self.asleep.values().flatten()).chain(for_slots());
        assert_eq!(waiting().count(), self.lines.values().filter(|line| line.is_waiting).count());
        let tickets = waiting().flat_map(|need| &self.lines[need].tickets).chain(&self.blocked);
        assert_eq!(tickets.filter(|ticket| self.queue(**ticket).is_some()).count(), self.queues.len());
    }

    pub fn is_queued(&self, id: RunId) -> bool {
        self.queue_of.contains_key(&id)
    }
}
