//! Every decision of the agent protocol, as a plain state machine: no I/O, no clock and no randomness.
//!
//! Whoever drives it repeats three steps: report what happened (or call [`Session::tick`] at [`Session::next_tick`]),
//! perform each [`Session::next_action`] and [`Session::take_look`], and send each [`Session::next_message`].

mod allowed;
mod dialer;
mod drain;
mod holdings;
mod lease;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use belfry_proto::{
    agent::{AgentMessage, Availability, Finished, Hello, LeaderMessage, Outcome, ReadOutput, Seen, Start, Welcome},
    v1::AttemptProgress,
    wkt::Timestamp,
};

pub use self::lease::Terms;
use self::{
    allowed::forbidden,
    dialer::Dialer,
    drain::Drain,
    holdings::{Holdings, LeaderReads},
};

/// Monotonic time, from any origin.
pub type Time = Duration;

/// How long a session or a dial may go unanswered.
pub const SILENCE: Duration = Duration::from_millis(2500);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a heartbeat goes unanswered before the agent looks for a newer leader, and the time between its looks.
const OVERDUE: Duration = Duration::from_millis(250);
const LOOKS_APART: Duration = Duration::from_millis(200);

pub struct Config {
    /// Who the agent is. `session`, `held` and `seen` are filled in for each session.
    pub hello: Hello,
    /// How many servers there are to dial: at least one.
    pub servers: usize,
    pub drain_timeout: Option<Duration>,
    /// Results that an earlier incarnation left unacknowledged.
    pub recovered: Vec<Finished>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Connect to this server and see that it answers; then call `reached` or `dial_failed`. Dials may overlap.
    Dial { server: usize },
    /// Abandon this server's dial, or its unused connection.
    HangUp { server: usize },
    /// Open a stream on the connection that `reached` reported. It carries every `next_message` from now on.
    Open { server: usize },
    /// Drop the stream. Nothing more from it may be reported.
    Close { why: &'static str },
    /// Begin an attempt, and later call `started` and `finished`.
    Start(Box<Start>),
    /// Ask an attempt to end, and force it at `kill_at`. A later `Stop` may bring that forward; the first cause stands.
    Stop { id: u64, cause: Cause, kill_at: Time },
    /// The lease now runs from this time. See [`Terms`] for what it allows.
    Lease(Time),
    /// Keep this result across a restart.
    Persist(Finished),
    /// This attempt's result need not be kept any more.
    Forget(u64),
    /// Send output, through the server of the open stream.
    Read(ReadOutput),
    /// The drain is over.
    Exit,
}

/// Why an attempt is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum Cause {
    Cancel = 0,
    Timeout = 1,
    Lease = 2,
    Drain = 3,
}

impl Cause {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Cancel => Outcome::Cancelled,
            Self::Timeout => Outcome::TimedOut,
            Self::Lease | Self::Drain => Outcome::Unknown,
        }
    }
}

/// How a server ended a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    /// It broke, or there is no leader: another try may work at once.
    Unavailable,
    /// The name is in use, or the token is no good: trying again soon is useless.
    Refused,
}

pub struct Session {
    hello: Hello,
    availability: Availability,
    dialer: Dialer,
    stream: Option<Stream>,
    /// The highest epoch seen of each cluster.
    epochs: BTreeMap<String, u64>,
    /// When the last answered heartbeat was sent.
    lease: Option<Time>,
    heartbeat: u64,
    holdings: Holdings,
    drain_timeout: Option<Duration>,
    drain: Option<Drain>,
    actions: VecDeque<Action>,
}

#[derive(Default)]
struct Stream {
    /// When the Hello, and then the latest heartbeat, was sent.
    last_beat: Option<Time>,
    welcomed: bool,
    last_answer: Time,
    unanswered: VecDeque<(u64, Time)>,
    /// The earliest time for the next look for a newer leader.
    look_from: Time,
    look_is_due: bool,
    highest_id: u64,
    told: Availability,
    /// The first heartbeat that follows the news of the drain. Its answer comes after every Start sent in ignorance.
    farewell: Option<u64>,
    farewell_answered: bool,
}

impl Stream {
    /// A frozen leader cannot close its streams, so its agents must ask others whether it has been replaced.
    fn next_look(&self) -> Option<Time> {
        self.unanswered.front().map(|&(_, sent)| self.look_from.max(sent + OVERDUE))
    }
}

impl Session {
    pub fn new(config: Config, now: Time) -> Self {
        Self {
            dialer: Dialer::new(config.servers, config.hello.incarnation, now),
            hello: config.hello,
            availability: Availability::default(),
            stream: None,
            epochs: BTreeMap::new(),
            lease: None,
            heartbeat: 0,
            holdings: Holdings::new(config.recovered),
            drain_timeout: config.drain_timeout,
            drain: None,
            actions: VecDeque::new(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.welcomed)
    }

    pub fn running(&self) -> usize {
        self.holdings.running()
    }

    /// The results that have not been acknowledged.
    pub fn results(&self) -> impl ExactSizeIterator<Item = &Finished> {
        self.holdings.results()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// A server to ask, on a new connection, for the highest epoch that it knows. If it says, call `looked`.
    pub fn take_look(&mut self) -> Option<usize> {
        std::mem::take(&mut self.stream.as_mut()?.look_is_due).then(|| self.dialer.next_to_ask())
    }

    /// When `tick` next has something to do. It may be in the past.
    pub fn next_tick(&self) -> Option<Time> {
        let silence = self.stream.as_ref().map(|stream| stream.last_answer + SILENCE);
        let expiry = self.lease.and_then(|lease| self.holdings.next_expiry(lease));
        let drain = self.drain.as_ref().and_then(Drain::next_tick);
        let look = self.stream.as_ref().and_then(Stream::next_look);
        [silence, look, expiry, drain, self.dialer.next_tick()].into_iter().flatten().min()
    }

    pub fn tick(&mut self, now: Time) {
        self.expire(now);
        if self.stream.as_ref().is_some_and(|stream| now >= stream.last_answer + SILENCE) {
            self.close("no answer for 2.5s", now);
        }
        if let Some(stream) = self.stream.as_mut().filter(|stream| stream.next_look().is_some_and(|at| now >= at)) {
            (stream.look_from, stream.look_is_due) = (now + LOOKS_APART, true);
        }
        if self.dialer.tick(now, &mut self.actions) {
            self.stream = Some(Stream { last_answer: now, ..Stream::default() });
        }
        self.advance_drain(now);
    }

    pub fn reached(&mut self, server: usize, now: Time) {
        self.dialer.reached(server);
        self.tick(now);
    }

    pub fn dial_failed(&mut self, server: usize, now: Time) {
        self.dialer.dial_failed(server, now);
        self.tick(now);
    }

    /// Returns whether the next stream is opened on the look's connection. Behind a load balancer, another might lead
    /// back to the frozen leader.
    pub fn looked(&mut self, server: usize, epoch: u64, now: Time) -> bool {
        let is_replaced = self.is_connected() && self.hello.seen.as_ref().is_some_and(|seen| epoch > seen.epoch);
        if is_replaced {
            self.close("its leader has been replaced", now);
            self.dialer.adopt(server);
        }
        self.tick(now);
        is_replaced
    }

    pub fn stream_ended(&mut self, how: Ended, now: Time) {
        if self.stream.take().is_some() {
            self.dialer.stream_ended(how, now);
        }
        self.tick(now);
    }

    fn close(&mut self, why: &'static str, now: Time) {
        self.stream = None;
        self.actions.push_back(Action::Close { why });
        self.dialer.stream_ended(Ended::Unavailable, now);
    }

    /// Says why the service is not ready, or with an empty reason that it is.
    pub fn set_not_ready(&mut self, reason: String) {
        self.availability.not_ready = reason;
    }

    pub fn started(&mut self, id: u64, start_time: Timestamp, now: Time) {
        self.holdings.started(id, start_time, now);
    }

    /// Replaces a running attempt's progress. It is sent at once, so the caller keeps the rate low.
    pub fn progress(&mut self, id: u64, progress: AttemptProgress) {
        self.holdings.progress(id, progress);
    }

    /// Reports that nothing of an attempt is left running.
    pub fn finished(&mut self, result: Finished, now: Time) {
        if self.holdings.release(result.key.unwrap_or_default().id) {
            self.keep(result);
            self.advance_drain(now);
        }
    }

    fn keep(&mut self, result: Finished) {
        self.actions.push_back(Action::Persist(result.clone()));
        self.holdings.keep(result);
    }

    pub fn receive(&mut self, message: LeaderMessage, now: Time) {
        // A lease that ran out while the agent was frozen is not revived by what arrives afterwards.
        self.expire(now);
        if let Some(welcome) = message.welcome {
            self.welcome(welcome, now);
        }
        if self.is_connected() {
            if let Some(seen) = &mut self.hello.seen {
                seen.head = seen.head.max(message.head);
            }
            self.answered(message.heartbeat, now);
            for id in message.acknowledged {
                if self.holdings.forget(id) {
                    self.actions.push_back(Action::Forget(id));
                }
            }
            for start in message.starts {
                self.start(start, now);
            }
            for stop in message.stops {
                self.actions.extend(self.holdings.stop(stop.id, Cause::Cancel, now));
            }
            self.actions.extend(message.reads.into_iter().map(Action::Read));
        }
        self.tick(now);
    }

    fn welcome(&mut self, welcome: Welcome, now: Time) {
        let Some(stream) = self.stream.as_mut().filter(|stream| !stream.welcomed) else { return };
        let Some(hello_sent) = stream.last_beat else { return };
        let highest = self.epochs.entry(welcome.cluster.clone()).or_default();
        if welcome.epoch < *highest {
            return self.close("its leader has been replaced", now);
        }
        *highest = welcome.epoch;
        (stream.welcomed, stream.last_answer) = (true, now);
        self.dialer.welcomed(&mut self.actions);
        let reads = |wanted: &str| welcome.capabilities.iter().any(|capability| capability == wanted);
        self.holdings.send_all_again(LeaderReads { results: reads("result"), progress: reads("progress") }, now);
        if self.hello.seen.as_ref().is_none_or(|seen| seen.cluster != welcome.cluster || seen.epoch != welcome.epoch) {
            self.hello.seen = Some(Seen { cluster: welcome.cluster, epoch: welcome.epoch, head: 0 });
        }
        self.renew(hello_sent);
    }

    fn answered(&mut self, heartbeat: u64, now: Time) {
        let Some(stream) = &mut self.stream else { return };
        let Some(at) = stream.unanswered.iter().position(|&(number, _)| number == heartbeat) else { return };
        let sent = stream.unanswered[at].1;
        stream.unanswered.drain(..=at);
        stream.last_answer = now;
        stream.farewell_answered = stream.farewell.is_some_and(|farewell| heartbeat >= farewell);
        self.renew(sent);
    }

    fn renew(&mut self, from: Time) {
        self.lease = Some(from);
        self.actions.push_back(Action::Lease(from));
    }

    fn expire(&mut self, now: Time) {
        if let Some(lease) = self.lease {
            self.holdings.expire(lease, now, &mut self.actions);
        }
    }

    fn start(&mut self, start: Start, now: Time) {
        let (Some(stream), Some(key)) = (&mut self.stream, start.key) else { return };
        if start.incarnation != self.hello.incarnation || key.id <= stream.highest_id {
            return;
        }
        stream.highest_id = key.id;
        if self.holdings.contains(key.id) {
            return;
        }
        let terms = Terms::of(&start);
        let refusal = (forbidden(&self.hello, &start).map(|reason| (Outcome::Failed, reason)))
            .or_else(|| self.unavailable(&terms, now).map(|reason| (Outcome::Declined, reason)));
        match refusal {
            Some((outcome, reason)) => {
                self.keep(Finished { key: Some(key), outcome: outcome.into(), reason, ..Finished::default() });
            }
            None => {
                self.holdings.take(key, terms);
                self.actions.push_back(Action::Start(Box::new(start)));
            }
        }
    }

    fn unavailable(&self, terms: &Terms, now: Time) -> Option<String> {
        if self.availability.draining {
            Some("the agent is draining".into())
        } else if !self.availability.not_ready.is_empty() {
            Some(self.availability.not_ready.clone())
        } else if self.holdings.running() >= self.hello.slots as usize {
            Some("the agent has no free slot".into())
        } else if self.lease.is_none_or(|lease| now >= lease + terms.stop_after) {
            Some("the agent's lease is not live".into())
        } else {
            None
        }
    }

    fn heartbeat_due(&self, stream: &Stream) -> Time {
        let period = self.holdings.shortest_lost_after().map_or(HEARTBEAT, |shortest| HEARTBEAT.min(shortest / 6));
        match stream.last_beat {
            Some(_) if self.availability.draining && stream.farewell.is_none() => Time::ZERO,
            Some(last) => last + period,
            None => Time::ZERO,
        }
    }

    /// When `next_message` next has something to give. It may be in the past.
    pub fn next_send(&self) -> Option<Time> {
        let stream = self.stream.as_ref()?;
        if !stream.welcomed {
            return stream.last_beat.is_none().then_some(Time::ZERO);
        }
        let changed = (stream.told != self.availability).then_some(Time::ZERO);
        [changed, Some(self.heartbeat_due(stream)), self.holdings.next_send()].into_iter().flatten().min()
    }

    /// Everything that is due, in one message. Call it only when the stream can take one: the lease runs from `now`.
    pub fn next_message(&mut self, now: Time) -> Option<AgentMessage> {
        self.next_send().filter(|&due| due <= now)?;
        let beat = self.heartbeat_due(self.stream.as_ref()?) <= now;
        let stream = self.stream.as_mut()?;
        let mut message = AgentMessage::default();
        if !stream.welcomed || stream.told != self.availability {
            stream.told = self.availability.clone();
            message.availability = Some(self.availability.clone());
        }
        if !stream.welcomed {
            stream.last_beat = Some(now);
            self.hello.session += 1;
            message.hello = Some(Box::new(Hello { held: self.holdings.list(), ..self.hello.clone() }));
            return Some(message);
        }
        if beat {
            self.heartbeat += 1;
            message.heartbeat = self.heartbeat;
            stream.last_beat = Some(now);
            stream.unanswered.push_back((self.heartbeat, now));
            if self.availability.draining {
                stream.farewell.get_or_insert(self.heartbeat);
            }
        }
        self.holdings.fill(&mut message, now);
        (message != AgentMessage::default()).then_some(message)
    }
}
