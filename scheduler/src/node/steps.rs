//! Feeding the engine a step's inputs, and passing on its output once that is committed.

use std::{collections::VecDeque, time::Duration};

use belfry_engine::{
    Engine, Ready, Refusal, StreamId,
    access::Caller,
    command::{Command, FromAgent, SetSchedulers, SetStoreUsage, StreamEnded},
    state::State,
};
use belfry_proto::store::Member;
use rustc_hash::FxHashMap;
use tokio::sync::{oneshot, watch};

use super::{
    Alarm, EngineHandle, Node, Restore,
    handle::{Call, Inbox, Reply, Request, StreamEvent, ToAgent},
    report::Reporter,
    watch::{Entry, Publisher, channel},
};

/// Agents' messages that one step takes.
const MESSAGES_PER_STEP: usize = 4096;
/// Calls that one step takes, and the time after which it takes no more: a flood must not make jobs late.
const CALLS_PER_STEP: usize = 256;
const CALL_TIME: Duration = Duration::from_millis(20);
/// The least time between a step and one that only answers heartbeats. Each costs the store a transaction.
const HEARTBEATS_APART: Duration = Duration::from_millis(25);
/// A state with more jobs than this takes long enough to free to hold up a handover.
const MANY_JOBS: usize = 10_000;

pub(super) type RestoreReply = oneshot::Sender<Result<(), Refusal>>;

/// All that one step has to say. None of it refers to the engine.
pub(super) struct Output {
    pub ready: Ready,
    pub format: u32,
    pub jobs: usize,
    replies: Vec<Reply>,
    changes: Vec<Entry>,
}

impl Output {
    pub fn answers_somebody(&self) -> bool {
        !self.replies.is_empty() || !self.ready.messages.is_empty()
    }
}

pub(super) struct Steps {
    /// `None` only once it has been given up.
    engine: Option<Engine>,
    inbox: Inbox,
    alarm: Alarm,
    schedulers: watch::Receiver<Vec<Member>>,
    /// What came during the wait. All but the last are bare heartbeats.
    messages: VecDeque<StreamEvent>,
    calls: VecDeque<Call>,
    replies: Vec<Reply>,
    sessions: FxHashMap<StreamId, (Caller, ToAgent)>,
    publisher: Publisher,
    restore: Option<(Box<Restore>, RestoreReply)>,
    turn: u8,
    reporter: Reporter,
}

impl Drop for Steps {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.take().filter(|engine| engine.view().state().jobs.len() > MANY_JOBS) {
            _ = std::thread::Builder::new().spawn(|| drop(engine));
        }
    }
}

impl Steps {
    pub fn new(node: &Node, engine: Engine) -> (Self, EngineHandle) {
        let (publisher, watches) = channel();
        let (handle, inbox) = EngineHandle::new(node.0.blocked.subscribe(), watches);
        let mut schedulers = node.0.schedulers.subscribe();
        schedulers.mark_changed();
        let steps = Self {
            engine: Some(engine),
            inbox,
            alarm: (node.0.config.alarm)(),
            schedulers,
            messages: VecDeque::new(),
            calls: VecDeque::new(),
            replies: Vec::new(),
            sessions: FxHashMap::default(),
            publisher,
            restore: None,
            turn: 0,
            reporter: Reporter::default(),
        };
        (steps, handle)
    }

    fn engine(&mut self) -> &mut Engine {
        self.engine.as_mut().expect("no step follows a restore")
    }

    /// Tells the engine of something that it always takes, and that no caller waits for.
    fn tell(&mut self, mut command: impl Command<Answer = ()>) {
        self.engine().execute(&mut command).expect("it is taken whenever the step has room");
    }

    /// A restore that has been asked for, with the state that it is to replace. No step can follow.
    pub fn take_restore(&mut self) -> Option<(State, Box<Restore>, RestoreReply)> {
        let (restore, reply) = self.restore.take()?;
        Some((self.engine.take()?.into_state(), restore, reply))
    }

    /// Whether a step that gave this output has left work for the next.
    pub fn has_more(&self, output: &Output) -> bool {
        output.ready.was_full && self.restore.is_none()
    }

    /// Returns when another step is called for.
    pub async fn wait(&mut self, node: &Node) {
        while self.calls.is_empty() && self.restore.is_none() && self.messages.len() < MESSAGES_PER_STEP {
            let now = node.now();
            let mut idle = self.engine().idle_for(now);
            match self.messages.back().map(StreamEvent::is_bare_heartbeat) {
                None => {}
                Some(true) => idle = idle.min((self.engine().view().now().mono + HEARTBEATS_APART).since(now.mono)),
                Some(false) => return,
            }
            if idle.is_zero() {
                return;
            }
            tokio::select! {
                biased;
                Some(message) = self.inbox.agents.recv() => self.messages.push_back(message),
                Some(request) = self.inbox.requests.recv() => self.accept(request),
                () = self.alarm.wait(idle) => return,
            }
        }
    }

    fn accept(&mut self, request: Request) {
        match request {
            Request::Call(call) => self.calls.push_back(call),
            Request::Restore(restore, reply) => match self.engine().view().check_restore(restore.force) {
                Ok(()) => self.restore = Some((restore, reply)),
                Err(refusal) => _ = reply.send(Err(refusal)),
            },
        }
    }

    pub fn step(&mut self, node: &Node) -> Output {
        self.engine().begin(node.now());
        let usage = node.usage();
        self.tell(SetStoreUsage { quota_bytes: usage.quota_bytes, nearly_full: usage.nearly_full });
        self.take_schedulers();
        // Results, calls and firing take turns to go first, so that under overload none of them starves the others.
        // Firing never goes before results that have arrived: it must know which runs have ended.
        self.turn = (self.turn + 1) % 3;
        if self.turn == 0 {
            self.take_calls(node);
        }
        self.take_messages();
        if self.turn == 1 && !(self.calls.is_empty() && self.inbox.requests.is_empty()) {
            self.engine().advance();
        }
        if self.turn != 0 {
            self.take_calls(node);
        }
        let engine = self.engine.as_mut().expect("no step follows a restore");
        engine.advance();

        let mut ready = engine.finish();
        if node.0.config.check_invariants {
            engine.check_invariants();
        }
        let view = engine.view();
        node.0.metrics.observe(view);
        let changes = self.publisher.collect(view, std::mem::take(&mut ready.changed_runs));
        let replies = std::mem::take(&mut self.replies);
        Output { ready, format: view.state().meta.format, jobs: view.state().jobs.len(), replies, changes }
    }

    fn take_schedulers(&mut self) {
        if self.schedulers.has_changed().unwrap_or(false) {
            let schedulers = self.schedulers.borrow_and_update().clone();
            self.tell(SetSchedulers(schedulers));
        }
    }

    fn take_messages(&mut self) {
        for _ in 0..MESSAGES_PER_STEP {
            if !self.engine().run_tasks() {
                return;
            }
            match self.messages.pop_front().or_else(|| self.inbox.agents.try_recv().ok()) {
                None => return,
                Some(StreamEvent::Opened(stream, caller, to_agent)) => {
                    drop(self.sessions.insert(stream, (caller, to_agent)))
                }
                Some(StreamEvent::Message(stream, message)) => {
                    if let Some((caller, _)) = self.sessions.get(&stream) {
                        self.tell(FromAgent { stream, caller: caller.clone(), message });
                    }
                }
                Some(StreamEvent::Closed(stream)) => {
                    self.sessions.remove(&stream);
                    self.tell(StreamEnded(stream));
                }
            }
        }
    }

    fn take_calls(&mut self, node: &Node) {
        while self.calls.len() < CALLS_PER_STEP
            && let Ok(request) = self.inbox.requests.try_recv()
        {
            self.accept(request);
        }
        // A call may have looked them up just before it came.
        self.take_schedulers();
        let until = node.now().mono + CALL_TIME;
        for _ in 0..self.calls.len() {
            if !self.engine().run_tasks() || node.now().mono > until {
                return;
            }
            let Some(mut call) = self.calls.pop_front() else { return };
            match call(self.engine()) {
                Some(reply) => self.replies.push(reply),
                None => self.calls.push_back(call),
            }
        }
    }

    /// Passes on the output of a step that is committed.
    pub fn release(&mut self, node: &Node, Output { ready, replies, changes, .. }: Output) {
        if let Some(tokens) = &ready.tokens {
            node.publish_tokens(tokens.iter());
        }
        for (stream, message) in ready.messages {
            // An agent that does not read loses its session. What it missed is squared when it opens the next.
            if self.sessions.get(&stream).is_some_and(|(_, to_agent)| to_agent.try_send(Ok(message)).is_err()) {
                self.sessions.remove(&stream);
                self.messages.push_back(StreamEvent::Closed(stream));
            }
        }
        for (stream, refusal) in ready.closes {
            if let Some((_, to_agent)) = self.sessions.remove(&stream) {
                _ = to_agent.try_send(Err(refusal));
            }
        }
        replies.into_iter().for_each(|reply| reply());
        self.publisher.publish(changes);
        if ready.alerts_raised {
            node.0.alerts_raised.notify_one();
        }
        node.0.metrics.leading();
        self.reporter.report(node, ready.notices);
    }
}
