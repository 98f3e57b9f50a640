//! One agent as the leader knows it, with the attempts that it holds.

use std::time::Duration;

use belfry_common::time::Millis;
use belfry_proto::{
    agent::{Availability, Hello},
    store::Attempt,
};
use rustc_hash::FxHashSet;

use crate::{
    ids::{AttemptId, IdMap, RunId, StreamId},
    time::Mono,
};

/// An agent that has not been heard for this long is given nothing: it may be frozen.
const QUIET: Duration = Duration::from_secs(2);
/// How long an agent that declined an attempt is left alone.
const REST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Agent {
    pub name: String,
    /// What it said in its latest session with this leader, less the list of attempts.
    pub hello: Hello,
    /// The groups that its token is limited to.
    pub groups: Vec<String>,
    pub availability: Availability,
    pub drained: bool,
    pub connected: Millis,
    pub(super) stream: Option<StreamId>,
    pub(super) heard: Mono,
    pub(super) resting_until: Mono,
    /// Its attempts that have not ended.
    pub(super) attempts: IdMap<AttemptId, OpenAttempt>,
    /// How many of those were sent to an earlier process of its name.
    pub(super) orphans: usize,
    /// Attempts that were given up, and may still be running there. Each takes a slot.
    pub(super) given_up: FxHashSet<AttemptId>,
}

/// An attempt that was sent to an agent and has not ended.
#[derive(Clone, Copy)]
pub(crate) struct OpenAttempt {
    pub run: RunId,
    pub shard: u32,
    pub(super) incarnation: u64,
    pub(super) session: u64,
    pub(super) lost_after: Duration,
    /// When its process was last heard, if another has the agent's name now.
    pub(super) orphaned: Option<Mono>,
}

impl Agent {
    pub fn is_connected(&self) -> bool {
        self.stream.is_some()
    }

    pub fn is_draining(&self) -> bool {
        self.drained || self.availability.draining
    }

    /// Attempts that take its slots.
    pub fn load(&self) -> usize {
        self.attempts.len() - self.orphans + self.given_up.len()
    }

    pub(crate) fn stream(&self) -> Option<StreamId> {
        self.stream
    }

    pub(crate) fn can(&self, capability: &str) -> bool {
        self.hello.capabilities.iter().any(|own| own == capability)
    }

    pub(crate) fn has_handler(&self, handler: &str) -> bool {
        self.hello.handlers.iter().any(|own| own == handler)
    }

    pub(crate) fn takes_work(&self) -> bool {
        self.is_connected() && !self.is_draining() && self.availability.not_ready.is_empty()
    }

    pub(crate) fn is_quiet(&self, now: Mono) -> bool {
        now > self.heard + QUIET
    }

    /// How many attempts it can be given now.
    pub(crate) fn room(&self, now: Mono) -> usize {
        if !self.takes_work() || self.is_quiet(now) || now < self.resting_until {
            return 0;
        }
        (self.hello.slots as usize).saturating_sub(self.load())
    }

    pub(crate) fn has_room(&self, now: Mono) -> bool {
        self.room(now) > 0
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> Option<OpenAttempt> {
        self.attempts.get(&id).copied()
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = (AttemptId, OpenAttempt)> {
        self.attempts.iter().map(|(id, open)| (*id, *open))
    }

    pub(crate) fn add_attempt(&mut self, run: RunId, shard: u32, attempt: &Attempt) {
        let Attempt { id, incarnation, session, lost_after, .. } = *attempt;
        let lost_after = Duration::from_millis(lost_after);
        self.attempts
            .insert(AttemptId(id), OpenAttempt { run, shard, incarnation, session, lost_after, orphaned: None });
    }

    /// The agent no longer has the attempt. Returns it, unless it had been given up.
    pub(crate) fn remove_attempt(&mut self, id: AttemptId) -> Option<OpenAttempt> {
        self.given_up.remove(&id);
        let open = self.attempts.remove(&id)?;
        self.orphans -= usize::from(open.orphaned.is_some());
        Some(open)
    }

    /// Stops waiting for an attempt. If it may still be running here, it keeps its slot.
    pub(crate) fn give_up_attempt(&mut self, id: AttemptId) -> Option<OpenAttempt> {
        self.attempt(id)?;
        let open = self.remove_attempt(id)?;
        if open.orphaned.is_none() && self.is_connected() {
            self.given_up.insert(id);
        }
        Some(open)
    }

    /// It declined an attempt, and gets none for a moment.
    pub(crate) fn rest(&mut self, now: Mono) {
        self.resting_until = now + REST;
    }
}
