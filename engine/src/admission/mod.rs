//! Whether a run may start, as far as other runs and the limits go; and how long one may wait.

mod overlap;
mod waiting;

use std::collections::BTreeSet;

use belfry_common::{name::JobName, time::Millis};
use belfry_proto::v1::{RunState, Trigger};
use rustc_hash::FxHashMap;

pub(crate) use self::{overlap::Verdict, waiting::why_backing_off};
use crate::{
    agents::Agents,
    context::{Context, Event, Task},
    ids::{IdMap, JobId, RunId},
    reason::Reason,
    run::Runs,
    state::{Job, Run},
    time::{Mono, Timers},
};

/// Where a live run stands.
#[derive(Default)]
struct Turn {
    /// Whether it may start.
    admitted: bool,
    /// Whether it waits for room in the store.
    postponed: bool,
    /// When that wait ended. Its start deadline counts from no earlier.
    released: Millis,
    /// Since when it has had ready shards and none running.
    idle_since: Option<Mono>,
    /// Whether its start had to wait for an agent, and not just for Belfry.
    lacked_agent: bool,
    alerted_unassigned: bool,
    /// When it is next reviewed.
    timer: Option<Mono>,
}

#[derive(Default)]
pub(crate) struct Admission {
    turns: IdMap<RunId, Box<Turn>>,
    /// The live runs that go in order even if their jobs allow overlap. Such a job may have thousands of others.
    in_order: BTreeSet<(JobId, RunId)>,
    /// The live runs whose jobs are gone, by the jobs' names.
    of_deleted_jobs: FxHashMap<String, BTreeSet<RunId>>,
    /// Runs to set a timer for if this step's placement leaves them waiting.
    unplaced: Vec<RunId>,
    timers: Timers<RunId>,
}

impl Admission {
    /// Picks up the runs that the previous leader left.
    pub fn adopt(cx: &Context) -> Self {
        let mut admission = Self::default();
        for run in cx.state.runs.among(..).filter(|run| !run.has_ended()) {
            admission.add_turn(run);
            if cx.state.job_of(run).is_none() {
                admission.of_deleted_jobs.entry(run.origin.job.clone()).or_default().insert(run.id);
            }
        }
        admission
    }

    fn add_turn(&mut self, run: &Run) {
        self.turns.insert(run.id, Box::new(Turn { admitted: run.state() == RunState::Running, ..Default::default() }));
        self.in_order.extend(run.origin.in_order.then_some((run.job(), run.id)));
    }

    pub fn is_admitted(&self, id: RunId) -> bool {
        self.turns.get(&id).is_some_and(|turn| turn.admitted)
    }

    /// Whether the job may have another waiting run; if not, why.
    pub fn check_room(&self, cx: &Context, runs: &Runs, job: &Job) -> Result<(), Reason> {
        let limit = job.policy().max_pending as usize;
        if job.live.len() >= limit && overlap::runs_that_stay_waiting(cx, job).count() >= limit {
            return Err(Reason::too_many_pending(limit));
        }
        if !runs.has_room_for(job.name().group()) {
            return Err(Reason::group_at_limit(job.name().group()));
        }
        Ok(())
    }

    pub fn run_created(&mut self, cx: &mut Context, id: RunId) {
        self.add_turn(&cx.state.runs[&id]);
        self.unplaced.push(id);
        for old in overlap::runs_replaced_by(cx, id) {
            cx.queue(Task::Stop(old, Reason::replaced(id)));
        }
        self.admit_in_turn(cx, id);
    }

    pub fn run_ended(&mut self, cx: &mut Context, id: RunId, job: JobId) {
        if !self.turns.contains_key(&id) {
            return;
        }
        self.note_busy(cx, id);
        self.set_timer(id, None);
        self.turns.remove(&id);
        self.in_order.remove(&(job, id));
        self.admit_next(cx, job);
        if self.of_deleted_jobs.is_empty() {
            return;
        }
        // If its job was deleted, a new job of that name may have been waiting for it.
        let name = &cx.state.runs[&id].origin.job;
        if self.of_deleted_jobs.get_mut(name).is_some_and(|runs| runs.remove(&id) && runs.is_empty()) {
            self.of_deleted_jobs.remove(name);
            if let Some(namesake) = cx.state.job(name) {
                self.admit_next(cx, namesake.id());
            }
        }
    }

    pub fn job_deleted(&mut self, name: &JobName, live_runs: &[RunId]) {
        if !live_runs.is_empty() {
            self.of_deleted_jobs.entry(name.to_string()).or_default().extend(live_runs);
        }
    }

    /// The live runs of deleted jobs that had this name.
    pub fn runs_of_deleted(&self, name: &JobName) -> impl Iterator<Item = RunId> {
        self.of_deleted_jobs.get(name.as_str()).into_iter().flatten().copied()
    }

    /// Draws the consequences of how its job stands for a live run that is not stopping.
    pub fn review(&mut self, cx: &mut Context, runs: &mut Runs, agents: &Agents, id: RunId) {
        let run = &cx.state.runs[&id];
        // A job whose record is damaged has no uid, and the run may well be its own.
        let damaged = || cx.state.job(&run.origin.job).filter(|job| job.definition.is_damaged());
        let Some(job) = cx.state.job_of(run).or_else(damaged) else {
            return runs.stop(cx, agents, id, Reason::job_deleted());
        };
        let group_paused = if run.is_replay() { None } else { cx.state.why_group_paused(job) };
        if let Some(reason) = job.why_switched_off().or(group_paused)
            && run.state() == RunState::Pending
            && matches!(run.origin.trigger(), Trigger::Schedule | Trigger::After)
        {
            return runs.end(cx, id, RunState::Skipped, Some(reason));
        }
        if job.suspension().is_some() {
            return self.set_timer(id, None);
        }
        if !self.is_admitted(id) {
            self.admit_in_turn(cx, id);
        }
        self.review_waiting(cx, runs, agents, id);
    }

    /// Lets a run start if it need wait for no other, and otherwise the one whose turn it is.
    fn admit_in_turn(&mut self, cx: &mut Context, id: RunId) {
        let run = &cx.state.runs[&id];
        if overlap::waits_for_others(&cx.state.jobs[&run.job()], run) {
            self.admit_next(cx, run.job());
        } else {
            self.admit(cx, id);
        }
    }

    fn admit_next(&mut self, cx: &mut Context, job: JobId) {
        if let Some(id) = cx.state.jobs.get(&job).and_then(|job| self.first_in_line(cx, job)) {
            self.admit(cx, id);
        }
    }

    fn admit(&mut self, cx: &mut Context, id: RunId) {
        let run = &cx.state.runs[&id];
        let job = &cx.state.jobs[&run.job()];
        let must_wait = waiting::jitter_until(cx, run).is_some()
            || self.stopping_namesake(job).is_some()
            || waiting::pause_that_holds(cx, job, run).is_some();
        // A run whose creation has yet to be heard of is admitted then.
        let Some(turn) = self.turns.get_mut(&id) else { return };
        if must_wait || turn.admitted {
            return;
        }
        // A backfill makes its next run when this one ends, and would so go on filling the store.
        if cx.store_is_nearly_full() && run.origin.trigger() == Trigger::Backfill {
            if !turn.postponed {
                turn.postponed = true;
                cx.postpone(Task::Review(id));
            }
            return;
        }
        if turn.postponed {
            turn.postponed = false;
            turn.released = cx.now().wall;
        }
        turn.admitted = true;
        cx.emit(Event::RunAdmitted(id));
    }

    pub fn next_timer(&self) -> Option<Mono> {
        self.timers.next()
    }

    /// A run that is due for a review.
    pub fn pop_due(&mut self, now: Mono) -> Option<RunId> {
        self.timers.pop_due(now)
    }

    fn set_timer(&mut self, id: RunId, at: Option<Mono>) {
        let turn = self.turns.get_mut(&id).expect("the run is live");
        if let Some(old) = std::mem::replace(&mut turn.timer, at) {
            self.timers.cancel(old, id);
        }
        if let Some(at) = at {
            self.timers.set(at, id);
        }
    }

    /// Panics unless it knows just the live runs, and has admitted each that has started.
    pub fn check_invariants(&self, cx: &Context, runs: &Runs) {
        if cx.state.meta.restoring {
            return;
        }
        assert!(self.turns.len() == runs.live_count() && self.turns.keys().all(|&id| runs.live(id).is_some()));
        for (id, turn) in &self.turns {
            assert!(turn.admitted || cx.state.runs[id].state() == RunState::Pending, "run {id} began out of turn");
        }
        let in_order = self.turns.keys().map(|id| &cx.state.runs[id]).filter(|run| run.origin.in_order);
        assert_eq!(in_order.map(|run| (run.job(), run.id)).collect::<BTreeSet<_>>(), self.in_order);
    }
}
