//! Which flow a run belongs to, and putting it there.

use belfry_common::time::Millis;
use belfry_proto::{
    store::{Flow, Step, StepRun},
    v1::{RunState, Trigger},
};

use super::{
    Flows, Running, edit, find, follower, is_unfinished,
    steps::{is_failure, listing, step, step_to_edit},
};
use crate::{
    context::Context,
    ids::{FlowId, JobId, RunId},
    run::{NewRun, Runs},
    state::{Job, Run},
};

/// Whether a run stands for no time in particular: it was delayed, or started by hand and given none.
fn is_by_hand(run: &Run) -> bool {
    match run.origin.trigger() {
        Trigger::Manual => run.origin.scheduled == run.origin.created,
        trigger => trigger == Trigger::Delayed,
    }
}

/// Whether it only records that an occurrence did not run, for a time that has a run: by hand, or from a wrong clock.
fn adds_nothing(run: &Run, step: Option<&Step>) -> bool {
    let is_good = |listed: &StepRun| matches!(listed.state(), RunState::Pending | RunState::Succeeded);
    run.origin.trigger() == Trigger::Schedule
        && matches!(run.state(), RunState::Skipped | RunState::Missed)
        && step.is_some_and(|step| step.runs.iter().any(is_good))
}

/// Whether the job's schedule or its backfill has yet to answer for this time, and is about to.
pub(super) fn is_about_to_start(job: &Job, time: Millis, now: Millis) -> bool {
    let is_due = time <= now && job.next.is_some_and(|next| next.scheduled <= time);
    let is_replayed = job.backfill().is_some_and(|replay| !replay.ended && replay.position < time && time <= replay.to);
    (is_due || is_replayed) && job.suspension().is_none() && has_occurrence(job, time)
}

pub(super) fn has_occurrence(job: &Job, time: Millis) -> bool {
    let schedule = job.definition.schedule.as_ref().filter(|schedule| schedule.delay().is_none());
    schedule.is_some_and(|schedule| schedule.next_after(time - 1) == Some(time))
}

impl Flows {
    /// Brings a run's flow up to date with the run's creation or its end, if its job is in a chain.
    pub fn note_run(&mut self, cx: &mut Context, runs: &mut Runs, id: RunId) {
        let run = &cx.state.runs[&id];
        if run.status.flow == 0 && cx.state.children.is_empty() {
            return;
        }
        let (flow, job) = (FlowId(run.status.flow), run.job());
        let place = find(&cx.state, flow).and_then(|_| step(&cx.state, flow, job)).and_then(|step| {
            let at = step.runs.iter().position(|listed| listed.id == id.0)?;
            Some((step.clone(), at))
        });
        if let Some((mut step, at)) = place {
            step.runs[at] = listing(&cx.state, run);
            return self.put_step(cx, step);
        }
        let was_called_off = run.origin.trigger() == Trigger::Delayed && run.state() == RunState::Cancelled;
        let is_in_chain = cx.state.job_of(run).is_some_and(|job| cx.state.is_in_chain(job));
        if (is_in_chain || find(&cx.state, flow).is_some()) && !was_called_off {
            self.enter(cx, runs, id);
        }
    }

    /// Takes over a run from a leader that knew no flows: a live one, or a success that it was passing on.
    pub fn take_over_run(&mut self, cx: &mut Context, runs: &mut Runs, id: RunId) {
        let Some(run) = cx.state.runs.get(&id) else { return };
        let Some(untold) = run.status.handoff else {
            if !run.has_ended() {
                self.note_run(cx, runs, id);
            }
            return;
        };
        let (stamp, job) = (run.status.ended, cx.state.job_of(run));
        let told: Vec<_> =
            job.into_iter().flat_map(|job| cx.state.children_of(job)).filter(|job| job.0 < untold).collect();
        runs.set_flow(cx, id, FlowId(0));
        self.note_run(cx, runs, id);
        let flow = FlowId(cx.state.runs[&id].status.flow);
        for follower in told {
            let mut step = step_to_edit(&cx.state, flow, follower);
            step.heard = stamp;
            self.put_step(cx, step);
        }
    }

    fn enter(&mut self, cx: &mut Context, runs: &mut Runs, id: RunId) {
        let run = &cx.state.runs[&id];
        let (job, trigger, link) = (run.job(), run.origin.trigger(), run.origin.link);
        // A stretch of occurrences that did not run has one flow, for the last of them.
        let time = run.origin.scheduled.max(run.status.last_scheduled);
        let known = match find(&cx.state, FlowId(run.status.flow)) {
            Some(flow) => Some(FlowId(flow.id)),
            None if is_by_hand(run) => None,
            None => self.flow_at(cx, job, time),
        };
        if let Some(flow) = known.filter(|&flow| adds_nothing(run, step(&cx.state, flow, job))) {
            return runs.set_flow(cx, id, flow);
        }
        let was_running = known.is_some_and(|flow| self.running.contains_key(&flow));
        let flow = known.unwrap_or_else(|| self.create(cx, id, time));
        self.reopen(cx, flow);
        if cx.state.runs[&id].status.flow != flow.0 {
            runs.set_flow(cx, id, flow);
        }
        if trigger == Trigger::Backfill {
            edit(cx, flow, |flow| _ = flow.backfills.insert(job.0, link));
        }
        if trigger != Trigger::After && cx.state.tables.flows[&flow.0].stop.is_some() {
            edit(cx, flow, |flow| flow.stop = None);
            self.review_all(cx, flow);
        }

        let mut step = step_to_edit(&cx.state, flow, job);
        let retries_a_listed_run = trigger == Trigger::Retry && step.runs.iter().any(|listed| listed.id == link);
        step.runs.retain(|listed| match trigger {
            Trigger::After => true,
            _ if retries_a_listed_run => listed.id != link,
            _ => !listed.state().is_final(),
        });
        step.runs.push(listing(&cx.state, &cx.state.runs[&id]));
        if matches!(trigger, Trigger::Schedule | Trigger::Backfill) {
            step.awaits_start = false;
        }
        self.put_step(cx, step);
        if !was_running {
            self.expect_starts(cx, flow, job);
        }
    }

    fn create(&mut self, cx: &mut Context, first: RunId, scheduled: Millis) -> FlowId {
        let is_free = first.0 >= cx.state.meta.first_flow && !cx.state.tables.flows.contains_key(&first.0);
        let id = FlowId(if is_free { first.0 } else { cx.next_id() });
        let run = &cx.state.runs[&first];
        let flow = Flow {
            id: id.0,
            group: run.group().into(),
            first_job: run.origin.job_uid,
            scheduled,
            by_hand: is_by_hand(run),
            state: RunState::Running.into(),
            created: cx.now().wall,
            ..Default::default()
        };
        cx.state.tables_mut().flows.put(flow);
        self.by_time.insert((scheduled, id));
        self.running.insert(id, Running::default());
        id
    }

    /// The flow that the job's chain has for a scheduled time.
    pub fn flow_at(&self, cx: &Context, job: JobId, time: Millis) -> Option<FlowId> {
        let of_member = |member: JobId| {
            let steps = self.by_job.range((member, time, FlowId(0))..=(member, time, FlowId(u64::MAX)));
            steps.map(|&(_, _, flow)| flow).rfind(|flow| !cx.state.tables.flows[&flow.0].by_hand)
        };
        let chain = cx.state.chain_of(cx.state.jobs.get(&job)?)?;
        of_member(job).or_else(|| chain.members.keys().filter_map(|&member| of_member(member)).max())
    }

    /// Makes a flow wait for the jobs of this one's chain that are about to start for its time. Returns whether that is new.
    pub(super) fn expect_starts(&mut self, cx: &mut Context, id: FlowId, job: JobId) -> bool {
        let (flow, now) = (&cx.state.tables.flows[&id.0], cx.now().wall);
        let Some(chain) = cx.state.jobs.get(&job).and_then(|job| cx.state.chain_of(job)) else { return false };
        if flow.by_hand {
            return false;
        }
        let is_new = |job: &JobId| {
            is_about_to_start(&cx.state.jobs[job], flow.scheduled, now)
                && step(&cx.state, id, *job).is_none_or(|step| !step.awaits_start)
        };
        let expected: Vec<_> = chain.scheduled.iter().copied().filter(is_new).collect();
        cx.spend(chain.members.len() / 8);
        for &job in &expected {
            let mut step = step_to_edit(&cx.state, id, job);
            step.awaits_start = true;
            self.put_step(cx, step);
            self.watched.insert((id, job));
        }
        !expected.is_empty()
    }

    /// Gives a run that somebody asked for its flow, and what its parents there have to pass on.
    pub fn place_by_hand(&self, cx: &Context, new: &mut NewRun, has_time: bool) {
        let job = &cx.state.jobs[&JobId(new.origin.job_uid)];
        if !cx.state.is_in_chain(job) {
            return;
        }
        new.flow = if has_time {
            self.flow_at(cx, job.id(), new.origin.scheduled)
        } else {
            self.newest_that_failed_at(cx, job.id(), !new.origin.params.is_empty())
        };
        if let Some(flow) = new.flow {
            new.origin.scheduled = cx.state.tables.flows[&flow.0].scheduled;
        }
        follower::inherit_by_hand(cx, new);
    }

    fn newest_that_failed_at(&self, cx: &Context, job: JobId, has_params: bool) -> Option<FlowId> {
        let failed = |listed: &StepRun| is_failure(listed.state()) || listed.state() == RunState::Cancelled;
        self.of_job(job).find(|&id| {
            let (flow, step) = (&cx.state.tables.flows[&id.0], step(&cx.state, id, job));
            // A program that starts a chain for each order does not mend one order with the next.
            let is_another_matter = has_params && flow.by_hand && flow.first_job == job.0;
            !is_another_matter && step.is_some_and(|step| !is_unfinished(step) && step.runs.iter().any(failed))
        })
    }
}
