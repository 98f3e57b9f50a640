//! Leaving: take nothing new, finish, report, and exit.

use std::time::Duration;

use super::{Action, Session, Time};

/// How long results wait to be acknowledged once nothing runs.
const RESULTS_WAIT: Duration = Duration::from_secs(30);
/// How long to wait with nothing to report, or past the drain's timeout: enough for an election.
const FAREWELL_WAIT: Duration = Duration::from_secs(5);
const ABORT_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Drain {
    timeout_at: Option<Time>,
    stopped: bool,
    aborted: bool,
    idle_since: Option<Time>,
    exit_at: Option<Time>,
    exited: bool,
}

impl Drain {
    pub fn next_tick(&self) -> Option<Time> {
        let timeout = self.timeout_at.filter(|_| !self.stopped);
        timeout.into_iter().chain(self.exit_at).min().filter(|_| !self.exited)
    }
}

impl Session {
    /// Begins to drain. [`Action::Exit`] follows.
    pub fn drain(&mut self, now: Time) {
        self.availability.draining = true;
        let timeout_at = self.drain_timeout.map(|timeout| now.saturating_add(timeout));
        self.drain.get_or_insert(Drain { timeout_at, ..Drain::default() });
        self.advance_drain(now);
    }

    /// Drains, killing all work at once.
    pub fn abort(&mut self, now: Time) {
        self.availability.draining = true;
        let drain = self.drain.get_or_insert_default();
        (drain.stopped, drain.aborted) = (true, true);
        self.holdings.stop_all(false, now, &mut self.actions);
        self.advance_drain(now);
    }

    pub(super) fn advance_drain(&mut self, now: Time) {
        let Some(drain) = self.drain.as_mut().filter(|drain| !drain.exited) else { return };
        if !drain.stopped && drain.timeout_at.is_some_and(|at| now >= at) {
            drain.stopped = true;
            self.holdings.stop_all(true, now, &mut self.actions);
        }
        if self.holdings.running() > 0 {
            return;
        }
        let reported = self.holdings.results().len() == 0;
        // An agent that was never welcomed has nobody to take leave of.
        let known_gone = self.lease.is_none() || self.stream.as_ref().is_some_and(|stream| stream.farewell_answered);
        let wait = match () {
            () if reported && known_gone => Duration::ZERO,
            () if drain.aborted => ABORT_WAIT,
            () if reported || drain.stopped => FAREWELL_WAIT,
            () => RESULTS_WAIT,
        };
        let exit_at = *drain.idle_since.get_or_insert(now) + wait;
        drain.exit_at = Some(exit_at);
        if now >= exit_at {
            drain.exited = true;
            self.actions.push_back(Action::Exit);
        }
    }
}
