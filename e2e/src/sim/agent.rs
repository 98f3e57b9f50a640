//! Agents: the production session logic, over simulated processes and a simulated guardian.

use std::{collections::BTreeMap, time::Duration};

use belfry_agent::session::{Action, Config, Session, Terms};
use belfry_common::time::to_timestamp;
use belfry_proto::agent::{AgentMessage, AttemptKey, Finished, Hello, Outcome, Start};
use tokio::{
    sync::mpsc,
    task::AbortHandle,
    time::{sleep, timeout_at},
};

use super::{
    network::{self, Arrival, Mailbox},
    scheduler::freezable,
    world::{AGENTS, Host, SCHEDULERS, Time, World},
};

#[derive(Default)]
pub struct Slot {
    task: Option<AbortHandle>,
    pub told_to_drain: bool,
    /// The data directory: results that are not acknowledged, and the incarnations that have had it.
    results: BTreeMap<u64, Finished>,
    incarnations: Vec<u64>,
    /// The guardian's: they live and die by their deadlines whether or not the agent is running.
    processes: BTreeMap<u64, Process>,
    lease: Time,
}

struct Process {
    key: AttemptKey,
    terms: Terms,
    /// What the leader said, whatever the agent made of it.
    reruns: bool,
    began: Time,
    /// When and how it ends, unless the lease ends it first.
    end: (Time, Outcome),
    /// Its number with the witness.
    sighting: usize,
}

impl Process {
    fn end(&self, lease: Time) -> (Time, Outcome) {
        let killed = (lease + self.terms.kill_after).max(self.began);
        if self.terms.rerun && killed < self.end.0 { (killed, Outcome::Unknown) } else { self.end }
    }
}

/// The agent with the work that has longest to go, of those that must stop it if they are cut off.
pub fn most_exposed(world: &World) -> Option<usize> {
    let ends =
        |slot: &Slot| slot.processes.values().filter(|process| process.reruns).map(|process| process.end.0).max();
    let agents = &world.lock().agents;
    (0..AGENTS).filter_map(|index| Some((ends(&agents[index])?, index))).max().map(|(_, index)| index)
}

pub fn start(world: &World, index: usize) {
    // Now and then the last agent is started under the first one's name.
    let twin = world.weather.agent_faults && index == AGENTS - 1 && world.one_in(4);
    let (name, slots) = (format!("a{}", if twin { 0 } else { index }), 2 + world.pick(4) as u32);
    let (keeps_data, incarnation) = (!world.one_in(3), world.lock().random.u64(1..));
    let slot = &mut world.lock().agents[index];
    if !keeps_data {
        (slot.results, slot.incarnations) = Default::default();
    }
    let dead_incarnations = slot.incarnations.clone();
    slot.incarnations.push(incarnation);
    let hello =
        Hello { name, incarnation, slots, capabilities: vec!["shell".into()], dead_incarnations, ..Default::default() };
    let recovered = slot.results.values().cloned().collect();
    let session = Session::new(Config { hello, servers: SCHEDULERS, drain_timeout: None, recovered }, world.now());
    let (mailbox, arrivals) = mpsc::unbounded_channel();
    let agent = Agent { world: world.clone(), index, session, mailbox, dials: [0; SCHEDULERS], stream: None, count: 0 };
    let world = world.clone();
    let task = tokio::spawn(async move { freezable(&world, Host::Agent(index), agent.run(arrivals)).await });
    (slot.task, slot.told_to_drain) = (Some(task.abort_handle()), false);
}

/// The agent dies, its guardian kills its processes, and a little later it is started again.
pub fn crash(world: &World, index: usize) {
    let (pause, now) = (world.millis(0..=4000), world.now());
    let inner = &mut *world.lock();
    let slot = &mut inner.agents[index];
    let Some(task) = slot.task.take() else { return };
    task.abort();
    for process in std::mem::take(&mut slot.processes).into_values() {
        let (end, outcome) = process.end(slot.lease);
        inner.witness.ended(process.sighting, end.min(now), if end <= now { outcome } else { Outcome::Unknown });
    }
    let world = world.clone();
    tokio::spawn(async move {
        sleep(pause).await;
        start(&world, index);
    });
}

struct Agent {
    world: World,
    index: usize,
    session: Session,
    mailbox: Mailbox,
    /// The number of each server's present dial, and of the open stream.
    dials: [u64; SCHEDULERS],
    stream: Option<(u64, mpsc::UnboundedSender<AgentMessage>)>,
    count: u64,
}

impl Agent {
    async fn run(mut self, mut arrivals: mpsc::UnboundedReceiver<Arrival>) {
        let mut arrival = None;
        loop {
            let now = self.world.now();
            self.reap(now);
            if std::mem::take(&mut self.world.lock().agents[self.index].told_to_drain) {
                self.session.drain(now);
            }
            self.take(arrival.take(), now);
            while let Some(action) = self.session.next_action() {
                self.perform(action, now);
            }
            if let Some(server) = self.session.take_look() {
                network::look(&self.world, self.index, server, &self.mailbox);
            }
            while let Some(((_, stream), message)) = self.stream.as_ref().zip(self.session.next_message(now)) {
                _ = stream.send(message);
            }
            let exit = {
                let slot = &self.world.lock().agents[self.index];
                slot.processes.values().map(|process| process.end(slot.lease).0).min()
            };
            let wake = [exit, self.session.next_tick(), self.session.next_send()].into_iter().flatten().min();
            let wake = wake.unwrap_or(now + Duration::from_secs(1)).max(now + Duration::from_millis(1));
            arrival = timeout_at(self.world.instant(wake), arrivals.recv()).await.ok().flatten();
        }
    }

    fn take(&mut self, arrival: Option<Arrival>, now: Time) {
        let open = self.stream.as_ref().map(|(number, _)| *number);
        match arrival {
            Some(Arrival::Dialled { server, dial, reached }) if self.dials[server] == dial => match reached {
                true => self.session.reached(server, now),
                false => self.session.dial_failed(server, now),
            },
            Some(Arrival::Looked { server, epoch }) => _ = self.session.looked(server, epoch, now),
            Some(Arrival::Message { stream, message }) if open == Some(stream) => self.session.receive(message, now),
            Some(Arrival::Ended { stream, how }) if open == Some(stream) => {
                self.stream = None;
                self.session.stream_ended(how, now);
            }
            _ => self.session.tick(now),
        }
    }

    fn perform(&mut self, action: Action, now: Time) {
        let (world, index) = (self.world.clone(), self.index);
        self.count += 1;
        match action {
            Action::Dial { server } => {
                self.dials[server] = self.count;
                network::dial(&world, index, server, self.count, &self.mailbox);
            }
            Action::HangUp { server } => self.dials[server] = 0,
            Action::Open { server } => {
                self.stream = Some((self.count, network::open(&world, index, server, self.count, &self.mailbox)))
            }
            Action::Close { .. } => self.stream = None,
            Action::Start(start) => self.spawn(&start, now),
            Action::Stop { id, cause, kill_at } => {
                // Half of all processes ignore TERM.
                let end = if world.one_in(2) { now } else { kill_at.max(now) };
                if let Some(process) =
                    world.lock().agents[index].processes.get_mut(&id).filter(|process| end < process.end.0)
                {
                    process.end = (end, cause.outcome());
                }
            }
            Action::Lease(from) => world.lock().agents[index].lease = from,
            Action::Persist(result) => {
                drop(world.lock().agents[index].results.insert(result.key.unwrap_or_default().id, result))
            }
            Action::Forget(id) => drop(world.lock().agents[index].results.remove(&id)),
            Action::Read(_) => {}
            Action::Exit => crash(&world, index),
        }
    }

    fn spawn(&mut self, start: &Start, now: Time) {
        let (world, key) = (&self.world, start.key.unwrap_or_default());
        let length = if world.one_in(7) { world.millis(2000..=12_000) } else { world.millis(0..=300) };
        let outcome = if world.one_in(10) { Outcome::Failed } else { Outcome::Succeeded };
        world.note(|| format!("agent {} starts {} {key:?} for {length:?}", self.index, start.job));
        self.session.started(key.id, to_timestamp(world.clock(Host::Agent(self.index))), now);
        let inner = &mut *world.lock();
        let sighting = inner.witness.started(start, now, &inner.ledger);
        let process = Process {
            key,
            terms: Terms::of(start),
            reruns: start.rerun,
            began: now,
            end: (now + length, outcome),
            sighting,
        };
        inner.agents[self.index].processes.insert(key.id, process);
    }

    /// Reports the processes that have ended, some of them while the agent was frozen.
    fn reap(&mut self, now: Time) {
        let clock = self.world.clock(Host::Agent(self.index));
        let wall = |time: Time| Some(to_timestamp(clock - (now - time).as_millis() as i64));
        let inner = &mut *self.world.lock();
        let slot = &mut inner.agents[self.index];
        for (_, process) in slot.processes.extract_if(.., |_, process| process.end(slot.lease).0 <= now) {
            let (end, outcome) = process.end(slot.lease);
            inner.witness.ended(process.sighting, end, outcome);
            let (key, outcome, reason) = (Some(process.key), outcome.into(), outcome.as_str_name().into());
            self.session.finished(
                Finished {
                    key,
                    outcome,
                    reason,
                    start_time: wall(process.began),
                    end_time: wall(end),
                    ..Default::default()
                },
                now,
            );
        }
    }
}
