//! The attempts that an agent holds, running or ended, and what the leader has yet to hear of them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use belfry_proto::{
    agent::{AgentMessage, AttemptKey, Finished, HeldAttempt, Started},
    wkt::Timestamp,
};
use prost::Message;

use super::{Action, Cause, Terms, Time};

const MESSAGE_BYTES: usize = 1024 * 1024;
/// Room for what else a message carries, and for each entry's tag and length.
const ENVELOPE_BYTES: usize = 4096;
const ENTRY_BYTES: usize = 4;
/// A Started waits this long for company, so that a short attempt costs one report and not two.
const STARTED_DELAY: Duration = Duration::from_millis(20);

struct Running {
    key: AttemptKey,
    terms: Terms,
    start_time: Option<Timestamp>,
    kill_at: Option<Time>,
}

#[derive(Default)]
pub struct Holdings {
    running: BTreeMap<u64, Running>,
    results: BTreeMap<u64, Finished>,
    by_lost_after: BTreeSet<(Duration, u64)>,
    /// The `rerun` attempts that the lease has not stopped yet.
    by_stop_after: BTreeSet<(Duration, u64)>,
    unsent_starts: VecDeque<(Time, u64)>,
    unsent_results: VecDeque<u64>,
}

impl Holdings {
    pub fn new(recovered: Vec<Finished>) -> Self {
        let mut holdings = Self::default();
        recovered.into_iter().for_each(|result| holdings.keep(result));
        holdings
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn results(&self) -> impl ExactSizeIterator<Item = &Finished> {
        self.results.values()
    }

    pub fn contains(&self, id: u64) -> bool {
        self.running.contains_key(&id) || self.results.contains_key(&id)
    }

    pub fn list(&self) -> Vec<HeldAttempt> {
        let running = self.running.values().map(|attempt| HeldAttempt { key: Some(attempt.key), ended: false });
        running.chain(self.results.values().map(|result| HeldAttempt { key: result.key, ended: true })).collect()
    }

    pub fn shortest_lost_after(&self) -> Option<Duration> {
        self.by_lost_after.first().map(|&(lost_after, _)| lost_after)
    }

    pub fn take(&mut self, key: AttemptKey, terms: Terms) {
        self.by_lost_after.insert((terms.lost_after, key.id));
        if terms.rerun {
            self.by_stop_after.insert((terms.stop_after, key.id));
        }
        self.running.insert(key.id, Running { key, terms, start_time: None, kill_at: None });
    }

    pub fn started(&mut self, id: u64, start_time: Timestamp, now: Time) {
        if let Some(attempt) = self.running.get_mut(&id) {
            attempt.start_time = Some(start_time);
            self.unsent_starts.push_back((now + STARTED_DELAY, id));
        }
    }

    /// Frees a running attempt's slot. False if it was not running.
    pub fn release(&mut self, id: u64) -> bool {
        let Some(attempt) = self.running.remove(&id) else { return false };
        self.by_lost_after.remove(&(attempt.terms.lost_after, id));
        self.by_stop_after.remove(&(attempt.terms.stop_after, id));
        true
    }

    pub fn keep(&mut self, result: Finished) {
        let id = result.key.unwrap_or_default().id;
        self.results.insert(id, result);
        self.unsent_results.push_back(id);
    }

    pub fn forget(&mut self, id: u64) -> bool {
        self.results.remove(&id).is_some()
    }

    pub fn stop(&mut self, id: u64, cause: Cause, now: Time) -> Option<Action> {
        let kill_at = now + self.running.get(&id)?.terms.kill_grace;
        self.stop_by(id, cause, kill_at)
    }

    fn stop_by(&mut self, id: u64, cause: Cause, kill_at: Time) -> Option<Action> {
        let attempt = self.running.get_mut(&id).filter(|attempt| attempt.kill_at.is_none_or(|at| kill_at < at))?;
        attempt.kill_at = Some(kill_at);
        Some(Action::Stop { id, cause, kill_at })
    }

    pub fn stop_all(&mut self, with_grace: bool, now: Time, actions: &mut VecDeque<Action>) {
        for id in self.running.keys().copied().collect::<Vec<_>>() {
            let stop = if with_grace { self.stop(id, Cause::Drain, now) } else { self.stop_by(id, Cause::Drain, now) };
            actions.extend(stop);
        }
    }

    pub fn next_expiry(&self, lease: Time) -> Option<Time> {
        self.by_stop_after.first().map(|&(stop_after, _)| lease + stop_after)
    }

    pub fn expire(&mut self, lease: Time, now: Time, actions: &mut VecDeque<Action>) {
        while self.next_expiry(lease).is_some_and(|expiry| expiry <= now)
            && let Some((_, id)) = self.by_stop_after.pop_first()
            && let Some(attempt) = self.running.get(&id)
        {
            actions.extend(self.stop_by(id, Cause::Lease, lease + attempt.terms.kill_after));
        }
    }

    /// A new leader may have heard nothing.
    pub fn send_all_again(&mut self, now: Time) {
        self.unsent_starts = self.running.keys().map(|&id| (now, id)).collect();
        self.unsent_results = self.results.keys().copied().collect();
    }

    pub fn next_send(&self) -> Option<Time> {
        if self.unsent_results.is_empty() { self.unsent_starts.front().map(|&(due, _)| due) } else { Some(Time::ZERO) }
    }

    /// Moves as many unsent reports into `message` as fit.
    pub fn fill(&mut self, message: &mut AgentMessage) {
        let mut room = MESSAGE_BYTES - ENVELOPE_BYTES;
        let mut fits = |bytes: usize| room.checked_sub(bytes + ENTRY_BYTES).map(|left| room = left).is_some();
        while let Some(id) = self.unsent_results.front() {
            if let Some(result) = self.results.get(id) {
                if !fits(result.encoded_len()) && !message.finished.is_empty() {
                    return;
                }
                message.finished.push(result.clone());
            }
            self.unsent_results.pop_front();
        }
        while let Some((_, id)) = self.unsent_starts.front() {
            if let Some(attempt) = self.running.get(id).filter(|attempt| attempt.start_time.is_some()) {
                let started = Started { key: Some(attempt.key), start_time: attempt.start_time };
                if !fits(started.encoded_len()) {
                    return;
                }
                message.started.push(started);
            }
            self.unsent_starts.pop_front();
        }
    }
}
