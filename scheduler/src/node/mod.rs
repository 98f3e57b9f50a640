//! A scheduler's life: follow the store, win an election, lead.
//!
//! All of it but challenges, decoding a snapshot and sending a large commit is one future, which reaches the world only through a
//! [`Store`], a [`Clock`] and channels. So a hung engine renews no lease, and a simulation can freeze or kill a node
//! by not polling it.

mod alarm;
mod challenge;
mod election;
mod filter;
mod handle;
mod lead;
mod replica;
mod report;
mod restore;
mod steps;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use belfry_engine::{Mono, Now, Refusal, View, command::Command};
use belfry_proto::store::{Mark, Member, TokenDefinition};
use tokio::sync::{
    Notify,
    watch::{Receiver, Sender},
};

pub use self::{
    alarm::Alarm,
    challenge::{Lifeline, Trouble},
    filter::RunFilter,
    handle::{EngineHandle, Session},
    restore::Restore,
    watch::Watcher,
};
use crate::{
    access::Tokens,
    metrics::Metrics,
    server::Leadership,
    store::{Store, StoreError, Term, Usage},
    traces::SpanQueue,
};

pub type Clock = Arc<dyn Fn() -> Now + Send + Sync>;

/// The system's clocks.
pub fn system_clock() -> Clock {
    let start = tokio::time::Instant::now();
    Arc::new(move || Now { wall: belfry_common::time::now(), mono: Mono(start.elapsed().as_millis() as u64) })
}

pub struct Config {
    pub member: Member,
    /// The length of the store's leases.
    pub lease: Duration,
    pub engine: belfry_engine::Config,
    /// Tokens that work without being stored.
    pub tokens: Tokens,
    pub clock: Clock,
    pub alarm: fn() -> Alarm,
    pub seed: u64,
    /// Whether to assert the engine's invariants after every step, which is slow.
    pub check_invariants: bool,
}

/// A handle to a scheduler. [`Node::run`] does its work.
#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    config: Config,
    store: Arc<dyn Store>,
    leadership: Sender<Leadership>,
    /// The latest term that this node has won. It may be over.
    term: Sender<Option<Term>>,
    handle: Sender<Option<EngineHandle>>,
    tokens: Sender<Arc<Tokens>>,
    usage: Sender<Usage>,
    /// The schedulers that were up when this node last looked, as leader.
    schedulers: Sender<Vec<Member>>,
    /// Whether this node leads a cluster that is below the newest format level.
    level_can_rise: AtomicBool,
    seen: Sender<Option<Mark>>,
    /// Whether it has followed or made a commit since it started, and not only loaded the store.
    has_seen_commit: AtomicBool,
    /// Why the leader's present write is not going in.
    blocked: Sender<Option<Refusal>>,
    /// When [`Node::run`] was last polled.
    pulse: AtomicU64,
    alerts_raised: Notify,
    metrics: Metrics,
    spans: SpanQueue,
}

impl Node {
    pub fn new(store: Arc<dyn Store>, config: Config) -> Self {
        Self(Arc::new(Shared {
            store,
            leadership: Sender::new(Leadership::None("this scheduler is starting".into())),
            term: Sender::new(None),
            handle: Sender::new(None),
            tokens: Sender::new(Arc::new(config.tokens.clone())),
            usage: Sender::default(),
            schedulers: Sender::default(),
            level_can_rise: AtomicBool::new(false),
            seen: Sender::default(),
            has_seen_commit: AtomicBool::new(false),
            blocked: Sender::new(None),
            pulse: AtomicU64::new((config.clock)().mono.0),
            alerts_raised: Notify::new(),
            metrics: Metrics::default(),
            spans: SpanQueue::default(),
            config,
        }))
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(crate) fn spans(&self) -> &SpanQueue {
        &self.0.spans
    }

    pub fn now(&self) -> Now {
        (self.0.config.clock)()
    }

    pub fn leadership(&self) -> Receiver<Leadership> {
        self.0.leadership.subscribe()
    }

    /// The latest batch that this node has seen committed.
    pub fn seen(&self) -> Receiver<Option<Mark>> {
        self.0.seen.subscribe()
    }

    /// The valid tokens. A standby's may be a moment behind.
    pub fn tokens(&self) -> Receiver<Arc<Tokens>> {
        self.0.tokens.subscribe()
    }

    /// How full the store was when this node last looked, as leader.
    pub fn usage(&self) -> Usage {
        *self.0.usage.borrow()
    }

    /// Completes when an alert has been stored since the last call.
    pub async fn alerts_raised(&self) {
        self.0.alerts_raised.notified().await;
    }

    /// Whether calls to this node can be answered; if not, why.
    pub fn readiness(&self) -> Result<(), String> {
        let still = self.now().mono.since(Mono(self.0.pulse.load(Ordering::Relaxed)));
        match &*self.0.leadership.borrow() {
            _ if still > self.0.config.lease => Err("this scheduler's engine has hung".into()),
            Leadership::None(why) => Err(why.clone()),
            Leadership::Here | Leadership::There(_) => Ok(()),
        }
    }

    /// The way to this node's engine, for as long as its present leadership lasts.
    pub fn engine(&self) -> Result<EngineHandle, Refusal> {
        self.0
            .handle
            .borrow()
            .clone()
            .ok_or_else(|| Refusal::Unavailable("the leader has just changed: try again".into()))
    }

    /// Waits until this node leads.
    pub async fn await_engine(&self) -> EngineHandle {
        let mut handles = self.0.handle.subscribe();
        loop {
            if let Some(handle) = handles.borrow_and_update().clone() {
                return handle;
            }
            // The sender lives as long as `self`.
            _ = handles.changed().await;
        }
    }

    /// See [`EngineHandle::read`].
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(View) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.engine()?.read(read).await
    }

    pub async fn execute<C: Command>(&self, command: C) -> Result<C::Answer, Refusal> {
        self.engine()?.execute(command).await
    }

    /// Call before a write that may raise the format level, so that it goes by the schedulers that are up now.
    pub async fn prepare_level(&self) -> Result<(), Refusal> {
        if self.0.level_can_rise.load(Ordering::Relaxed) {
            self.look_for_schedulers().await.map_err(|error| Refusal::Unavailable(error.to_string()))?;
        }
        Ok(())
    }

    async fn look_for_schedulers(&self) -> Result<(), StoreError> {
        let members = self.0.store.members().await?;
        self.0.schedulers.send_if_modified(|old| std::mem::replace(old, members) != *old);
        Ok(())
    }

    fn note_commit(&self, mark: Mark) {
        self.0.has_seen_commit.store(true, Ordering::Relaxed);
        self.note_seen(mark);
    }

    fn note_seen(&self, mark: Mark) {
        if mark.head != 0 {
            self.0.seen.send_replace(Some(mark));
        }
    }

    fn publish_tokens<'a>(&self, stored: impl Iterator<Item = &'a TokenDefinition>) {
        self.0.tokens.send_replace(Arc::new(self.0.config.tokens.with(stored)));
    }

    fn publish(&self, leadership: Leadership) {
        self.0.leadership.send_if_modified(|old| std::mem::replace(old, leadership) != *old);
    }
}
