//! All that a job's `overlap` decides.

use belfry_common::time::{Millis, format_duration};
use belfry_proto::v1::{Overlap, RunState, Trigger};

use super::Admission;
use crate::{
    context::Context,
    ids::RunId,
    reason::Reason,
    state::{Job, Occurrence, Run},
};

/// The longest that an occurrence is held before it is judged again.
const HOLD: Millis = 1000;

/// Why an occurrence does not become a run now.
pub(crate) enum Verdict {
    /// It does not run, and nor do those after it that were due by `until`.
    Pass { state: RunState, until: Millis, reason: Reason },
    /// It is not known yet. Ask again at this time, or when a run of the job ends.
    Hold(Millis),
}

/// Whether a run goes only when those before it have ended.
pub(super) fn waits_for_others(job: &Job, run: &Run) -> bool {
    job.policy().overlap != Overlap::Allow || run.origin.in_order
}

/// The runs that a new one cancels.
pub(super) fn runs_replaced_by(cx: &Context, id: RunId) -> Vec<RunId> {
    let new = &cx.state.runs[&id];
    let job = &cx.state.jobs[&new.job()];
    if job.policy().overlap != Overlap::Replace || new.origin.in_order {
        return Vec::new();
    }
    job.live.iter().copied().filter(|old| *old < id && !cx.state.runs[old].origin.in_order).collect()
}

/// The pending runs that a new one would not replace.
pub(super) fn runs_that_stay_waiting<'a>(cx: &'a Context, job: &'a Job) -> impl Iterator<Item = &'a Run> {
    let pending = job.live.iter().map(|id| &cx.state.runs[id]).filter(|run| run.state() == RunState::Pending);
    pending.filter(|run| job.policy().overlap != Overlap::Replace || run.origin.in_order)
}

impl Admission {
    /// Of a job's live runs that wait for others, the one whose turn it is.
    pub(super) fn first_in_line(&self, cx: &Context, job: &Job) -> Option<RunId> {
        if job.policy().overlap != Overlap::Allow {
            return self.first_of(cx, job.live.iter().copied());
        }
        self.first_of(cx, self.in_order.range((job.id(), RunId(0))..=(job.id(), RunId(u64::MAX))).map(|&(_, id)| id))
    }

    fn first_of(&self, cx: &Context, mut line: impl Iterator<Item = RunId>) -> Option<RunId> {
        let first = line.next()?;
        // A delayed run has its id from when it was made, and so comes in at the front, ahead of one that may be going.
        let is_delayed = cx.state.runs[&first].origin.trigger() == Trigger::Delayed;
        let going = if is_delayed { line.find(|&id| self.is_admitted(id)) } else { None };
        Some(going.unwrap_or(first))
    }

    /// A run of a deleted job of the same name that has yet to stop, unless this job's runs may overlap.
    pub(super) fn stopping_namesake(&self, job: &Job) -> Option<RunId> {
        if self.of_deleted_jobs.is_empty() || job.policy().overlap == Overlap::Allow {
            return None;
        }
        self.runs_of_deleted(job.name()).next()
    }

    /// Under `overlap: skip`, an occurrence is skipped if a run was going when it was due, unless that is only because
    /// Belfry was late. Occurrences that were due by `cutoff` are past the job's misfire threshold.
    pub fn judge_occurrence(&self, cx: &Context, job: &Job, next: Occurrence, cutoff: Millis) -> Option<Verdict> {
        if job.policy().overlap != Overlap::Skip {
            return None;
        }
        let (now, progress) = (cx.now(), &job.progress);
        let skipped = |until, reason| Some(Verdict::Pass { state: RunState::Skipped, until, reason });
        if (progress.busy_from..progress.busy_until).contains(&next.due) {
            return skipped(progress.busy_until - 1, Reason::still_going(RunId(progress.busy_run)));
        }
        if let Some(stopping) = self.stopping_namesake(job)
            && !cx.clock.awaits_agents()
        {
            return skipped(now.wall, Reason::still_stopping(stopping));
        }
        // A backfill's run skips nothing: an occurrence waits behind it, and so the two take turns.
        let blocker = job.live.iter().map(|id| &cx.state.runs[id]).find(|run| !run.is_replay())?;
        if cx.clock.awaits_agents() {
            // It may have ended long ago, with the result still on its way.
            return Some(Verdict::Hold(now.wall_at(cx.clock.agents_back_at())));
        }
        let (began, allowance) = self.occupancy(job, blocker);
        let pending = blocker.state() == RunState::Pending;
        let is_behind_replay = job.live.front() != Some(&blocker.id);
        let skips_from = if began > next.due {
            Millis::MAX
        } else if is_behind_replay {
            began
        } else if pending && allowance > 0 {
            Millis::MAX
        } else {
            began + allowance
        };
        if skips_from <= now.wall {
            let reason = if pending { Reason::still_waiting(blocker.id) } else { Reason::still_going(blocker.id) };
            return skipped(now.wall, reason);
        }
        if next.due > cutoff {
            let too_late = now.wall + (next.due - cutoff);
            return Some(Verdict::Hold(too_late.min(skips_from).min(now.wall + HOLD)));
        }
        if blocker.origin.trigger() != Trigger::Schedule {
            return None;
        }
        let reason = Reason::delayed_too_long(format_duration(job.policy().misfire_threshold));
        Some(Verdict::Pass { state: RunState::Missed, until: cutoff, reason })
    }

    /// When a run began to occupy its job, and how long it may last without skipping anything.
    ///
    /// A scheduled run that is shorter than its period would overlap nothing had it started on time. So it makes the
    /// next occurrence wait, and never skip: that is how a job catches up after a failover.
    fn occupancy(&self, job: &Job, run: &Run) -> (Millis, Millis) {
        let waited = run.origin.not_before != 0 || self.turns.get(&run.id).is_some_and(|turn| turn.lacked_agent);
        if run.origin.trigger() != Trigger::Schedule || waited {
            return (run.origin.created, 0);
        }
        let gap = job.definition.schedule.as_ref().and_then(|schedule| {
            let due = |scheduled| schedule.due(job.name().as_str(), scheduled);
            Some(due(schedule.next_after(run.origin.scheduled)?) - due(run.origin.scheduled))
        });
        let began = if run.status.start == 0 { run.origin.created } else { run.status.start };
        (began, gap.map_or(0, |gap| gap.max(0)))
    }

    /// Remembers when a run that has just ended was going, for occurrences from that time that have no answer yet.
    pub(super) fn note_busy(&self, cx: &mut Context, id: RunId) {
        let run = &cx.state.runs[&id];
        let Some(job) = cx.state.job_of(run) else { return };
        let (Some(next), end) = (job.next, run.status.end) else { return };
        if job.policy().overlap != Overlap::Skip || next.due >= end || run.status.start == 0 || run.is_replay() {
            return;
        }
        let (began, allowance) = self.occupancy(job, run);
        if end - began < allowance {
            return;
        }
        let job = job.id();
        cx.state.edit_progress(job, |progress| {
            if progress.busy_until <= next.due {
                progress.busy_from = began;
            }
            progress.busy_until = end;
            progress.busy_run = id.0;
        });
    }
}
