//! The engine: its parts, and the steps that drive them.

mod commands;
mod events;
mod recovery;

use std::time::Duration;

use belfry_common::time::Millis;

use crate::{
    admission::Admission,
    agents::Agents,
    alerts::Outbox,
    audit::Trail,
    command::Command,
    context::{Config, Context, Task},
    definitions::{Definitions, group_pauses, tokens},
    flows::{self, Flows},
    ids::{AgentId, JobId, RunId},
    locks::Locks,
    placement::{Decision, Placement},
    ready::Ready,
    refusal::Refusal,
    retention::{Activity, Retention},
    run::{Request, Runs},
    state::{FORMAT, State},
    time::{Mono, Now, duration},
    triggers::{DelayedRuns, RequestIds, schedule::Reach},
    view::View,
};

/// How often silent agents and old records are looked for.
const TICK: Duration = Duration::from_millis(250);
/// Jobs that one step brings up to date with a changed calendar.
const STALE_JOBS_AT_ONCE: usize = 1000;

/// One leader's decisions.
///
/// A step is [`begin`](Self::begin), any number of [`execute`](Self::execute) and [`view`](Self::view) calls,
/// [`advance`](Self::advance), and [`finish`](Self::finish).
pub struct Engine {
    pub(crate) cx: Context,
    pub(crate) definitions: Definitions,
    pub(crate) flows: Flows,
    pub(crate) delayed: DelayedRuns,
    pub(crate) request_ids: RequestIds,
    pub(crate) admission: Admission,
    pub(crate) runs: Runs,
    pub(crate) placement: Placement,
    pub(crate) agents: Agents,
    pub(crate) locks: Locks,
    pub(crate) outbox: Outbox,
    retention: Retention,
    activity: Activity,
    next_tick: Mono,
    audit: Trail,
}

impl Engine {
    /// Takes over from whoever led before.
    pub fn new(state: State, config: Config, now: Now, seed: u64) -> Self {
        let mut cx = Context::new(state, config, now, seed);
        if cx.state.meta.uid == 0 {
            cx.state.meta_mut().uid = cx.random.u64(1..);
            cx.state.meta_mut().format = FORMAT;
        }
        recovery::record_takeover(&mut cx);
        let last_leaders_clock = cx.state.meta.clock;
        if cx.clock.follow(last_leaders_clock) {
            recovery::clock_stepped(&mut cx);
        }
        tokens::publish(&mut cx);
        let mut agents = Agents::new(&cx);
        let (mut runs, mut admission, mut flows, mut delayed) = Default::default();
        // What an interrupted restore left is incomplete, and nothing of it may run.
        if !cx.state.meta.restoring {
            runs = Runs::adopt(&mut cx, &mut agents);
            admission = Admission::adopt(&cx);
            flows = Flows::adopt(&mut cx);
            delayed = DelayedRuns::adopt(&cx);
            let suspended = cx.state.suspended.values().map(|&job| Task::ReportSuspension(job));
            let specs = cx.state.tables.earlier_specs.keys().map(|&(job, _)| Task::DropUnusedSpecs(JobId(job)));
            for task in suspended.chain(specs).collect::<Vec<_>>() {
                cx.queue(task);
            }
            recovery::resume_closing_gaps(&mut cx);
        }
        Self {
            definitions: Definitions::new(&cx),
            request_ids: RequestIds::new(&cx),
            placement: Placement::new(cx.random.fork()),
            locks: Locks::adopt(&cx),
            outbox: Outbox::new(&cx),
            retention: Retention::default(),
            activity: Activity::default(),
            next_tick: now.mono,
            flows,
            delayed,
            audit: Trail::new(&cx),
            admission,
            runs,
            agents,
            cx,
        }
    }

    pub fn view(&self) -> View<'_> {
        View::new(self)
    }

    pub fn into_state(self) -> State {
        self.cx.state.into_state()
    }

    /// Starts a step.
    pub fn begin(&mut self, now: Now) {
        self.cx.begin_step();
        if self.cx.clock.set(now) {
            recovery::clock_stepped(&mut self.cx);
        }
        self.cx.state.raise_clock(now.wall);
        self.retention.trim(&mut self.cx);
    }

    /// Does the tasks that are queued, as far as the step has room. Returns whether it has room for more after them.
    pub fn run_tasks(&mut self) -> bool {
        while !self.cx.step_is_full() {
            let Some(task) = self.cx.next_task() else { return true };
            self.cx.spend(1);
            self.run_task(task);
            self.handle_events();
        }
        false
    }

    /// Carries out a command. After [`Refusal::StepFull`], give the same command to the next step: it goes on from
    /// where it stopped.
    pub fn execute<C: Command>(&mut self, command: &mut C) -> Result<C::Answer, Refusal> {
        if !C::IS_URGENT && !self.run_tasks() {
            return Err(Refusal::StepFull);
        }
        let answer = command.carry_out(self);
        self.handle_events();
        answer
    }

    /// Does what the time calls for, as far as the step has room.
    pub fn advance(&mut self) {
        let now = self.cx.now();
        if now.mono >= self.next_tick && self.run_tasks() {
            self.next_tick = now.mono + TICK;
            self.agents.find_silent(&mut self.cx);
            self.handle_events();
            self.agents.forget_departed(&mut self.cx);
            self.request_ids.expire(&mut self.cx);
            self.activity.expire(&mut self.cx);
            self.flows.tick(&self.cx);
            group_pauses::expire(&mut self.cx);
        }
        while self.run_tasks() && self.fire_timer() {
            self.cx.spend(1);
            self.handle_events();
        }
        // Runs that exist go before new ones, and each new one is placed in the batch that creates it.
        self.place_all();
        let mut has_fired = false;
        while self.run_tasks()
            && let Some((due, job)) = self.first_due()
            && due <= now.wall
        {
            self.outbox.raise_timed(&mut self.cx, job);
            self.fire(job, Reach::Due);
            self.place();
            has_fired = true;
        }
        if self.advance_flows_and_delayed_runs() || has_fired {
            self.place_all();
        }
        while !self.cx.step_is_full() && self.admission.review_unplaced(&mut self.cx, &mut self.runs, &self.agents) {
            self.handle_events();
        }
        for _ in 0..STALE_JOBS_AT_ONCE {
            if !self.cx.state.refresh_stale_job() {
                break;
            }
        }
    }

    /// The two take turns, so that neither starves the other. Returns whether it did anything.
    fn advance_flows_and_delayed_runs(&mut self) -> bool {
        let mut has_advanced = false;
        while self.run_tasks() {
            let is_delayed_due = self.first_delayed().is_some_and(|due| due <= self.cx.now().wall);
            if is_delayed_due {
                self.cx.spend(1);
                if let Some(mut run) = self.delayed.take_turn(&mut self.cx, &self.runs) {
                    flows::inherit_by_hand(&self.cx, &mut run);
                    self.submit(Some(Request::Run(run)));
                }
            }
            if !self.advance_flows() && !is_delayed_due {
                break;
            }
            has_advanced = true;
            self.place();
        }
        has_advanced
    }

    /// Gives one flow a turn. Returns whether one had anything to do.
    fn advance_flows(&mut self) -> bool {
        let has_work = self.flows.has_work(&self.cx);
        if has_work {
            let request = self.flows.take_turn(&mut self.cx, &self.admission, &self.runs);
            self.submit(request);
        }
        has_work
    }

    /// Ends a step.
    pub fn finish(&mut self) -> Ready {
        self.activity.flush(&mut self.cx);
        let mut ready = std::mem::take(&mut self.cx.ready);
        ready.was_full = self.cx.step_is_full();
        ready.changed_runs.extend(self.cx.state.changed_runs());
        ready.commit = self.cx.state.cut();
        ready.mark = self.cx.state.mark();
        ready.messages.values_mut().for_each(|message| message.head = ready.mark.head);
        ready
    }

    /// How long the engine can do without a step, if no command comes.
    pub fn idle_for(&self, now: Now) -> Duration {
        if self.cx.has_tasks()
            || self.placement.is_unfinished()
            || self.admission.has_unplaced()
            || self.cx.state.has_stale_jobs()
            || self.flows.has_work(&self.cx)
        {
            return Duration::ZERO;
        }
        let timers = [self.runs.next_timer(), self.admission.next_timer(), self.locks.next_timer()];
        let timer = timers.into_iter().flatten().fold(self.next_tick, Mono::min).since(now.mono);
        let due = self.first_due().map(|(due, _)| due).into_iter().chain(self.first_delayed()).min();
        due.map_or(timer, |due| timer.min(duration(due - now.wall)))
    }

    /// Panics unless the parts agree with the state and with each other. It looks at everything, so it is for tests.
    pub fn check_invariants(&self) {
        self.runs.check_invariants(&self.cx, &self.agents);
        self.admission.check_invariants(&self.cx, &self.runs);
        self.placement.check_invariants();
        self.flows.check_invariants(&self.cx);
        if self.cx.has_tasks() {
            return;
        }
        for run in self.cx.state.runs.among(..).filter(|run| self.admission.is_admitted(run.id)) {
            let (Some(job), Some(live)) = (self.cx.state.job_of(run), self.runs.live(run.id)) else { continue };
            let parallel = job.policy().parallel;
            let can_start = live.has_work_to_place(run)
                && (parallel == 0 || live.running() < parallel)
                && job.suspension().is_none();
            assert!(!can_start || self.placement.is_queued(run.id), "run {} could start, and is in no line", run.id);
        }
    }

    fn first_due(&self) -> Option<(Millis, JobId)> {
        if self.cx.store_is_nearly_full() || self.cx.state.meta.restoring {
            return None;
        }
        self.cx.state.agenda.first()
    }

    fn first_delayed(&self) -> Option<Millis> {
        if self.cx.store_is_nearly_full() { None } else { self.delayed.next_due() }
    }

    /// Acts on one timer that is due. Returns whether there was one.
    fn fire_timer(&mut self) -> bool {
        if let Some(run) = self.admission.pop_due(self.cx.now().mono) {
            self.review(run);
            return true;
        }
        self.runs.fire_timer(&mut self.cx, &self.agents) || self.locks.fire_timer(&mut self.cx)
    }

    /// Tries the lines that could place nothing before, too: slots may have come free.
    fn place_all(&mut self) {
        self.placement.retry_blocked();
        self.placement.wake_lines(&self.cx, &self.runs, &self.agents);
        while self.place() && self.placement.wake_lines(&self.cx, &self.runs, &self.agents) {}
    }

    /// Gives waiting shards to agents. Returns false if the step became full first.
    fn place(&mut self) -> bool {
        while self.run_tasks() {
            let Some(decision) = self.placement.take_turn(&self.cx, &self.runs, &self.agents) else { return true };
            self.cx.spend(self.placement.take_effort());
            match decision {
                Decision::Start { run, shard, agent } => self.start_attempt(run, shard, agent),
                Decision::Split { run, agents } => self.runs.split_broadcast(&mut self.cx, run, agents),
                Decision::PassOver { run, shards } => self.runs.pass_over_shards(run, shards),
                Decision::Nothing => {}
            }
        }
        false
    }

    fn start_attempt(&mut self, run: RunId, shard: u32, agent: AgentId) {
        let agent = self.agents.get_mut(agent).expect("it was just chosen");
        match self.runs.start_attempt(&mut self.cx, agent, run, shard) {
            Ok(()) => self.delayed.run_moved_on(&self.cx, run),
            Err(reason) => {
                self.runs.stop(&mut self.cx, &self.agents, run, reason);
                self.handle_events();
            }
        }
    }
}
