//! The loop around [`Session`]: it feeds in what happens, and performs what the session decides.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use belfry_common::client::{Cluster, ConnectError, Connection};
use belfry_proto::agent::{AgentMessage, Start};
use futures::{Stream, StreamExt};
use rustc_hash::FxHashMap;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use crate::{
    action::{Executors, Work},
    clock,
    event::{Event, Events},
    grpc::{self, OutputSender},
    journal::Journal,
    readiness::{self, Probe},
    session::{Action, Ended, Session, Time},
};

/// An election is no cause for alarm, so passing trouble is logged only when it has lasted this long.
const PATIENCE: Duration = Duration::from_secs(5);
const EVENTS_AT_ONCE: usize = 1024;
/// Of a thousand quick attempts, each few end before the next begin, and so all use the same cached memory.
const BEGUN_AT_ONCE: usize = 48;

type Task = AbortOnDropHandle<()>;

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(tokio::spawn(task))
}

enum Dial {
    Going { task: u64, _handle: Task },
    Done(Connection),
}

struct OpenStream {
    task: u64,
    server: usize,
    messages: mpsc::Sender<AgentMessage>,
    output: OutputSender,
    _handle: Task,
}

pub struct Driver {
    session: Session,
    cluster: Cluster,
    executors: Arc<Executors>,
    journal: Option<Journal>,
    events: Events,
    inbox: mpsc::UnboundedReceiver<Event>,
    tasks_started: u64,
    dials: BTreeMap<usize, Dial>,
    looks: JoinSet<()>,
    stream: Option<OpenStream>,
    unbegun: VecDeque<Box<Start>>,
    attempts: FxHashMap<u64, (Arc<Work>, Task)>,
    service_down: Arc<Notify>,
    ready: bool,
    drained: bool,
    /// Since when passing trouble is logged, and what has been since the last session.
    complain_from: Time,
    complaints: BTreeSet<String>,
}

impl Driver {
    pub fn new(session: Session, cluster: Cluster, executors: Arc<Executors>, journal: Option<Journal>) -> Self {
        let (events, inbox) = mpsc::unbounded_channel();
        Self {
            session,
            cluster,
            executors,
            journal,
            events,
            inbox,
            tasks_started: 0,
            dials: BTreeMap::new(),
            looks: JoinSet::new(),
            stream: None,
            unbegun: VecDeque::new(),
            attempts: FxHashMap::default(),
            service_down: Arc::default(),
            ready: true,
            drained: false,
            complain_from: Time::ZERO,
            complaints: BTreeSet::new(),
        }
    }

    /// The first request to leave begins the drain, and any other stops the work.
    pub async fn run(mut self, probe: Option<Probe>, requests_to_leave: impl Stream<Item = ()>) {
        let mut requests_to_leave = pin!(requests_to_leave.enumerate().fuse());
        let executors = self.executors.clone();
        let _tender = spawn(async move {
            if let Some(pool) = &executors.processes.pool {
                pool.tend().await;
            }
        });
        let mut _prober = None;
        if let Some(probe) = probe {
            self.set_not_ready(probe.check().await);
            _prober = Some(spawn(readiness::watch(probe, self.service_down.clone(), self.events.clone())));
        }
        let mut events = Vec::new();
        while self.step() {
            let full = self.stream.as_ref().map(|stream| &stream.messages).filter(|messages| messages.capacity() == 0);
            let send_at = self.session.next_send().filter(|_| full.is_none() && self.can_send());
            let wake_at = send_at.into_iter().chain(self.session.next_tick()).min();
            tokio::select! {
                _ = self.inbox.recv_many(&mut events, EVENTS_AT_ONCE) => {}
                () = clock::sleep_until(wake_at) => {}
                () = tokio::task::yield_now(), if !self.unbegun.is_empty() => {}
                Some(()) = async { full?.reserve().await.ok().map(drop) } => {}
                Some((earlier, ())) = requests_to_leave.next() => match (earlier, self.session.running()) {
                    (0, running) => {
                        tracing::info!(running, "draining");
                        self.session.drain(clock::now());
                    }
                    (_, running) => {
                        tracing::warn!(running, "stopping all work at once");
                        self.session.abort(clock::now());
                    }
                },
            }
            for event in events.drain(..) {
                self.handle(event);
                // The next event must find the dials and the stream as the session believes them to be.
                self.perform_actions();
            }
        }
        if let Some(stream) = self.stream {
            stream.output.finish().await;
        }
        match (self.session.results().len(), &self.journal) {
            (0, _) => tracing::info!("drained"),
            (results, Some(_)) => tracing::warn!(results, "no leader took these results; they wait for the next start"),
            (results, None) => tracing::warn!(results, "no leader took these results, and there is no --data-dir"),
        }
    }

    fn can_send(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.messages.is_closed())
    }

    /// Does what is due. False when the agent is to exit.
    fn step(&mut self) -> bool {
        self.session.tick(clock::now());
        self.perform_actions();
        self.begin(BEGUN_AT_ONCE);
        if let Some(server) = self.session.take_look() {
            self.look(server);
        }
        if let Some(journal) = &mut self.journal {
            journal.flush(self.session.results());
            if !self.session.is_connected() && self.session.results().len() > 0 {
                journal.sync();
            }
        }
        while let Some(stream) = &self.stream
            && let Ok(permit) = stream.messages.try_reserve()
            && let Some(message) = self.session.next_message(clock::now())
        {
            permit.send(message);
        }
        !self.drained
    }

    fn perform_actions(&mut self) {
        while let Some(action) = self.session.next_action() {
            self.perform(action);
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Dial { server } => {
                self.tasks_started += 1;
                let (task, cluster, events) = (self.tasks_started, self.cluster.clone(), self.events.clone());
                let dial = async move {
                    let _ =
                        events.send(Event::Dialed { task, server, result: cluster.dial(server).await.map(Box::new) });
                };
                self.dials.insert(server, Dial::Going { task, _handle: spawn(dial) });
            }
            Action::HangUp { server } => drop(self.dials.remove(&server)),
            Action::Open { server } => self.open(server),
            Action::Close { why } => {
                if let Some(stream) = self.stream.take() {
                    self.complain(format!("left {}: {why}", self.cluster.servers()[stream.server]), false);
                }
            }
            Action::Start(start) => self.unbegun.push_back(start),
            Action::Stop { id, cause, kill_at } => {
                self.begin(usize::MAX);
                if let Some((work, _)) = self.attempts.get(&id) {
                    work.ask_to_stop(cause, kill_at);
                }
            }
            Action::Lease(from) => drop(self.executors.context.lease.send_replace(from)),
            Action::Persist(result) => {
                if let Some(journal) = &mut self.journal {
                    journal.persist(result);
                }
            }
            Action::Forget(id) => self.journal.iter_mut().for_each(|journal| journal.forget(id)),
            Action::Read(read) => {
                self.begin(usize::MAX);
                self.stream.iter_mut().for_each(|stream| stream.output.send(read));
            }
            Action::Exit => self.drained = true,
        }
    }

    fn begin(&mut self, most: usize) {
        for start in self.unbegun.drain(..most.min(self.unbegun.len())) {
            let work = Arc::new(Work::new(self.executors.context.clone(), start, self.events.clone()));
            let task = spawn(self.executors.clone().attempt(work.clone()));
            self.attempts.insert(work.id(), (work, task));
        }
    }

    fn look(&mut self, server: usize) {
        let (cluster, events) = (self.cluster.clone(), self.events.clone());
        while self.looks.try_join_next().is_some() {}
        self.looks.spawn(async move {
            if let Ok(connection) = cluster.dial(server).await {
                let _ = events.send(Event::Looked { server, connection: Box::new(connection) });
            }
        });
    }

    fn open(&mut self, server: usize) {
        let Some(Dial::Done(connection)) = self.dials.remove(&server) else {
            return self.session.stream_ended(Ended::Unavailable, clock::now());
        };
        self.tasks_started += 1;
        // With room for one message, reports gather in the session while the connection is busy.
        let (task, (messages, outgoing)) = (self.tasks_started, mpsc::channel(1));
        let _handle = spawn(grpc::converse(connection, outgoing, task, self.events.clone()));
        let output = OutputSender::new(self.cluster.clone(), server, self.executors.context.store.clone());
        self.stream = Some(OpenStream { task, server, messages, output, _handle });
    }

    fn handle(&mut self, event: Event) {
        let now = clock::now();
        match event {
            Event::Dialed { task, server, result } => match (self.dials.get(&server), result) {
                (Some(Dial::Going { task: current, .. }), Ok(connection)) if *current == task => {
                    self.dials.insert(server, Dial::Done(*connection));
                    self.session.reached(server, now);
                }
                (Some(Dial::Going { task: current, .. }), Err(error)) if *current == task => {
                    self.dials.remove(&server);
                    self.complain(error.to_string(), matches!(error, ConnectError::Options(_)));
                    self.session.dial_failed(server, now);
                }
                _ => {}
            },
            Event::Looked { server, connection } => {
                if connection.epoch().is_some_and(|epoch| self.session.looked(server, epoch, now)) {
                    self.dials.insert(server, Dial::Done(*connection));
                }
            }
            Event::Received { task, message } => {
                let Some(server) = self.server_of(task) else { return };
                let leader = message.welcome.as_ref().map(|welcome| welcome.leader.clone());
                self.session.receive(*message, now);
                if self.session.is_connected() {
                    self.complain_from = now + PATIENCE;
                    if let Some(leader) = leader {
                        tracing::info!(server = %self.cluster.servers()[server], %leader, "connected");
                        self.complaints.clear();
                    }
                }
            }
            Event::StreamEnded { task, status } => {
                let Some(server) = self.server_of(task) else { return };
                self.stream = None;
                let server = &self.cluster.servers()[server];
                let (how, advice) = judge(status.code());
                let verb = if how == Ended::Refused { "refuses this agent" } else { "ended the session" };
                self.complain(format!("{server} {verb}: {}{advice}", status.message()), how == Ended::Refused);
                self.session.stream_ended(how, now);
            }
            Event::Started { id, time } => self.session.started(id, time, now),
            Event::Progressed { id, progress } => self.session.progress(id, progress),
            Event::Finished { result, service_down } => {
                self.attempts.remove(&result.key.unwrap_or_default().id);
                if service_down {
                    self.set_not_ready(result.reason.clone());
                    self.service_down.notify_one();
                }
                self.session.finished(result, now);
            }
            Event::Probed(reason) => self.set_not_ready(reason),
        }
    }

    fn server_of(&self, task: u64) -> Option<usize> {
        self.stream.as_ref().filter(|stream| stream.task == task).map(|stream| stream.server)
    }

    fn set_not_ready(&mut self, reason: String) {
        match (std::mem::replace(&mut self.ready, reason.is_empty()), self.ready) {
            (true, false) => tracing::warn!("taking no work: {reason}"),
            (false, true) => tracing::info!("the service is ready"),
            _ => {}
        }
        self.session.set_not_ready(reason);
    }

    /// Logs trouble with the schedulers, each kind once until the next session.
    fn complain(&mut self, text: String, lasting: bool) {
        let due = lasting || clock::now() >= self.complain_from;
        if due && self.complaints.len() < 100 && self.complaints.insert(text.clone()) {
            tracing::warn!("{text}; still trying");
        } else {
            tracing::debug!("{text}");
        }
    }
}

fn judge(code: Code) -> (Ended, &'static str) {
    match code {
        Code::AlreadyExists => (Ended::Refused, " (give each agent its own --name)"),
        Code::Unauthenticated | Code::PermissionDenied => {
            (Ended::Refused, " (put an agent's token in BELFRY_TOKEN or --token-file)")
        }
        Code::InvalidArgument | Code::FailedPrecondition | Code::Unimplemented | Code::ResourceExhausted => {
            (Ended::Refused, "")
        }
        _ => (Ended::Unavailable, ""),
    }
}
