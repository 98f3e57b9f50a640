//! Which server to dial, and when.
//!
//! A frozen server accepts connections and then says nothing. So a stream is opened only on a server that has just
//! answered, and a slow dial is left running while the next server is tried.

use std::{collections::VecDeque, time::Duration};

use super::{Action, Ended, SILENCE, Time};

/// How long one dial has before the next begins beside it.
const HEAD_START: Duration = Duration::from_millis(50);
/// An election fits in this time, during which the pause between rounds stays short.
const EAGER: Duration = Duration::from_secs(5);
const SHORT_PAUSE: Duration = Duration::from_millis(100);
const LONG_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Server {
    Idle,
    Dialing { since: Time },
    Reached,
    InUse,
}

pub struct Dialer {
    servers: Vec<Server>,
    next: usize,
    /// Servers passed since the last pause.
    tried: usize,
    dial_at: Time,
    /// Whether `dial_at` ends a pause, which a failure does not shorten.
    pausing: bool,
    /// Since when there has been no session.
    alone_since: Option<Time>,
    welcomed_stream_ended: Option<Time>,
    jitter: fastrand::Rng,
}

impl Dialer {
    /// The seed spreads agents over the servers, and their retries over time.
    pub fn new(servers: usize, seed: u64, now: Time) -> Self {
        let servers = servers.max(1);
        Self {
            servers: vec![Server::Idle; servers],
            next: (seed % servers as u64) as usize,
            tried: 0,
            dial_at: now,
            pausing: false,
            alone_since: Some(now),
            welcomed_stream_ended: None,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    fn may_dial(&self) -> bool {
        !self.servers.contains(&Server::InUse) && self.servers.contains(&Server::Idle)
    }

    pub fn next_tick(&self) -> Option<Time> {
        let give_up = self.servers.iter().filter_map(|server| match server {
            Server::Dialing { since } => Some(*since + SILENCE),
            _ => None,
        });
        give_up.chain(self.may_dial().then_some(self.dial_at)).min()
    }

    /// True if a stream is to be opened.
    pub fn tick(&mut self, now: Time, actions: &mut VecDeque<Action>) -> bool {
        for (server, state) in self.servers.iter_mut().enumerate() {
            if matches!(*state, Server::Dialing { since } if now >= since + SILENCE) {
                *state = Server::Idle;
                actions.push_back(Action::HangUp { server });
            }
        }
        if !self.servers.contains(&Server::InUse)
            && let Some(server) = self.servers.iter().position(|&state| state == Server::Reached)
        {
            self.servers[server] = Server::InUse;
            actions.push_back(Action::Open { server });
            return true;
        }
        while self.may_dial() && now >= self.dial_at {
            if self.tried == self.servers.len() {
                let alone = now.saturating_sub(self.alone_since.unwrap_or(now));
                let longest = (SHORT_PAUSE + alone.saturating_sub(EAGER) / 4).min(LONG_PAUSE);
                let pause = longest.mul_f64(0.5 + self.jitter.f64() / 2.0);
                self.pause(now + pause);
                break;
            }
            let server = self.next;
            (self.next, self.tried) = ((server + 1) % self.servers.len(), self.tried + 1);
            if self.servers[server] == Server::Idle {
                self.servers[server] = Server::Dialing { since: now };
                (self.dial_at, self.pausing) = (now + HEAD_START, false);
                actions.push_back(Action::Dial { server });
            }
        }
        false
    }

    fn pause(&mut self, until: Time) {
        (self.dial_at, self.pausing, self.tried) = (until, true, 0);
    }

    /// Each server in turn but the one in use, unless that is the only one: it may be a load balancer.
    pub fn next_to_ask(&mut self) -> usize {
        if self.servers[self.next] == Server::InUse {
            self.next = (self.next + 1) % self.servers.len();
        }
        let server = self.next;
        self.next = (server + 1) % self.servers.len();
        server
    }

    /// Takes a connection to `server` that was made for another purpose.
    pub fn adopt(&mut self, server: usize) {
        self.servers[server] = Server::Reached;
    }

    pub fn reached(&mut self, server: usize) {
        if let Some(state @ Server::Dialing { .. }) = self.servers.get_mut(server) {
            *state = Server::Reached;
        }
    }

    pub fn dial_failed(&mut self, server: usize, now: Time) {
        if let Some(state @ Server::Dialing { .. }) = self.servers.get_mut(server) {
            *state = Server::Idle;
            if !self.pausing {
                self.dial_at = now;
            }
        }
    }

    pub fn welcomed(&mut self, actions: &mut VecDeque<Action>) {
        (self.alone_since, self.tried, self.pausing) = (None, 0, false);
        for (server, state) in self.servers.iter_mut().enumerate() {
            match state {
                Server::InUse | Server::Idle => {}
                Server::Dialing { .. } | Server::Reached => {
                    *state = Server::Idle;
                    actions.push_back(Action::HangUp { server });
                }
            }
        }
    }

    pub fn stream_ended(&mut self, how: Ended, now: Time) {
        let Some(server) = self.servers.iter().position(|&state| state == Server::InUse) else { return };
        self.servers[server] = Server::Idle;
        let mut flapping = false;
        if self.alone_since.is_none() {
            self.alone_since = Some(now);
            self.next = (server + 1) % self.servers.len();
            flapping = self.welcomed_stream_ended.replace(now).is_some_and(|last| now < last + SHORT_PAUSE);
        }
        match how {
            Ended::Refused => self.pause(now + LONG_PAUSE),
            // A leader that welcomes and then hangs up must not be dialled in a tight loop.
            Ended::Unavailable if flapping => self.pause(now + SHORT_PAUSE / 2),
            Ended::Unavailable if self.pausing => {}
            Ended::Unavailable => self.dial_at = now,
        }
    }
}
