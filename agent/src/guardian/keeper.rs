//! A keeper process: it runs one command after another, and never blocks while one runs.

use std::{
    io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    path::Path,
    process::ExitStatus,
    time::Duration,
};

use belfry_common::time;
use bytes::{Buf, Bytes, BytesMut};
use nix::{
    poll::{PollFd, PollFlags},
    sys::signal::Signal,
    unistd::Pid,
};

use super::{
    command,
    files::Files,
    signals::{self, ChildSignal},
    tree,
    wire::{self, Ended, News, Order, Report, Spec, Started},
};
use crate::{clock, session::Cause};

const READ_BYTES: usize = 64 * 1024;
/// The most that a pipe can hold, unless its limit was raised.
const PIPE_BYTES: usize = 1024 * 1024;
/// How long what a command leaves behind has to end by itself, as a `tee` on its output does.
const LINGER_MS: u64 = 500;
const KILL_PERIOD_MS: u64 = 20;
/// `poll` does not count a suspension of the machine, so a deadline is looked at this often.
const LONGEST_WAIT_MS: u64 = 250;
/// How often the progress file is read.
const PROGRESS_PERIOD_MS: u64 = 500;

fn now() -> u64 {
    wire::millis(clock::now())
}

/// Runs until the agent closes the socket or dies. Commands' files are made under `temporary`.
pub fn serve(socket: UnixStream, temporary: &Path) -> io::Result<()> {
    tree::adopt_orphans(c"belfry-keeper")?;
    let child_signal = ChildSignal::install()?;
    socket.set_nonblocking(true)?;
    let scratch = vec![0; READ_BYTES];
    let mut agent = Agent { socket, gone: false, incoming: BytesMut::new(), outgoing: BytesMut::new(), scratch };
    wire::put(&Report::default(), &mut agent.outgoing);
    let mut files = Files::new(temporary);
    while !agent.gone {
        match agent.next_order() {
            Some(Order { run: Some(spec), lease, .. }) => {
                // Another account must find nothing of an earlier command.
                if !spec.user.is_empty() {
                    files = Files::new(temporary);
                }
                let news = run(spec, lease.unwrap_or(0), &mut agent, &mut files, &child_signal);
                if !files.is_reusable() {
                    files = Files::new(temporary);
                }
                agent.report(news);
            }
            // It was meant for a command that has ended.
            Some(_) => {}
            None => {
                agent.flush();
                signals::wait(&mut [agent.poll_fd()], None);
                agent.read();
            }
        }
    }
    Ok(())
}

/// The socket to the agent, which may be frozen.
struct Agent {
    socket: UnixStream,
    gone: bool,
    incoming: BytesMut,
    outgoing: BytesMut,
    scratch: Vec<u8>,
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Agent {
    fn poll_fd(&self) -> PollFd<'_> {
        let write = if self.outgoing.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.socket.as_fd(), PollFlags::POLLIN | write)
    }

    fn read(&mut self) {
        match self.socket.read(&mut self.scratch) {
            Ok(0) => self.gone = true,
            Ok(bytes) => self.incoming.extend_from_slice(&self.scratch[..bytes]),
            Err(error) => self.gone |= !is_transient(&error),
        }
    }

    fn next_order(&mut self) -> Option<Order> {
        wire::take(&mut self.incoming).inspect_err(|_| self.gone = true).ok().flatten()
    }

    fn report(&mut self, news: News) {
        wire::put(&Report { news: Some(news) }, &mut self.outgoing);
    }

    fn flush(&mut self) {
        if !self.outgoing.is_empty() {
            match self.socket.write(&self.outgoing) {
                Ok(bytes) => self.outgoing.advance(bytes),
                Err(error) => self.gone |= !is_transient(&error),
            }
        }
    }

    /// Passes on one read from a pipe, and forgets the pipe at its end. False if there was nothing.
    fn forward(&mut self, pipe: &mut Option<PipeReader>, news: fn(Bytes) -> News) -> bool {
        match pipe.as_mut().map(|pipe| pipe.read(&mut self.scratch)) {
            Some(Ok(bytes @ 1..)) => {
                self.report(news(Bytes::copy_from_slice(&self.scratch[..bytes])));
                return true;
            }
            Some(Err(error)) if is_transient(&error) => {}
            _ => *pipe = None,
        }
        false
    }
}

/// When a command's processes are signalled, and why.
struct Deadlines {
    group: Pid,
    kill_grace: u64,
    timeout_at: Option<u64>,
    /// Set only if the lease binds the command.
    lease: Option<u64>,
    stop_after: u64,
    kill_after: u64,
    status: Option<ExitStatus>,
    linger_until: Option<u64>,
    kill_at: Option<u64>,
    cause: Option<Cause>,
    leftovers: bool,
}

impl Deadlines {
    /// Without a cause, it is what the command left behind that is stopped.
    fn stop(&mut self, cause: Option<Cause>, kill_at: u64) {
        if self.kill_at.is_none() {
            self.cause = cause.filter(|_| self.status.is_none());
            self.leftovers = self.status.is_some();
            if kill_at > now() {
                tree::signal_all(self.group, &[Signal::SIGTERM, Signal::SIGCONT]);
            }
        }
        self.kill_at = Some(self.kill_at.map_or(kill_at, |at| at.min(kill_at)));
    }

    /// Signals what is due, and says when to call again.
    fn enforce(&mut self) -> Option<Duration> {
        let now = now();
        let due = |at: &mut u64| *at <= now;
        if let Some(lease) = self.lease.take_if(|lease| *lease + self.stop_after <= now) {
            self.stop(Some(Cause::Lease), lease + self.kill_after);
        }
        if self.timeout_at.take_if(due).is_some() {
            self.stop(Some(Cause::Timeout), now + self.kill_grace);
        }
        if self.linger_until.take_if(due).is_some() {
            self.stop(None, now + self.kill_grace);
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            tree::signal_all(self.group, &[Signal::SIGKILL]);
            self.kill_at = Some(now + KILL_PERIOD_MS);
        }
        let expiry = self.lease.map(|lease| lease + self.stop_after);
        let next = [expiry, self.timeout_at, self.linger_until, self.kill_at].into_iter().flatten().min()?;
        Some(Duration::from_millis(next.saturating_sub(self::now()).min(LONGEST_WAIT_MS)))
    }

    fn obey(&mut self, order: Order) {
        // A renewal that comes after the lease ran out is too late.
        if let (Some(lease), Some(renewed)) = (&mut self.lease, order.lease)
            && now() < *lease + self.stop_after
        {
            *lease = renewed;
        }
        if let Some(stop) = order.stop {
            self.stop(Some(stop.cause()), stop.kill_at);
        }
    }
}

/// Tells the agent when the progress file's last line changes.
struct ProgressWatch {
    next_look: u64,
    line: String,
}

impl ProgressWatch {
    /// Says when to call again.
    fn look(&mut self, files: &Files, agent: &mut Agent) -> Duration {
        let now = now();
        if now >= self.next_look {
            self.next_look = now + PROGRESS_PERIOD_MS;
            // Lines must not pile up for an agent that is frozen.
            if agent.outgoing.len() < 2 * READ_BYTES
                && let Some(line) = files.progress()
                && line != self.line
            {
                self.line.clone_from(&line);
                agent.report(News::Progress(line));
            }
        }
        Duration::from_millis(self.next_look - now)
    }
}

fn run(spec: Spec, lease: u64, agent: &mut Agent, files: &mut Files, child_signal: &ChildSignal) -> News {
    let (began, time) = (now(), time::now());
    if began >= lease + spec.stop_after {
        return News::TooLate(true);
    }
    let spawned = match command::spawn(&spec, files) {
        Ok(spawned) => spawned,
        Err(reason) => return News::Failed(reason),
    };
    agent.report(News::Started(Started { pid: spawned.pid.as_raw(), time }));
    if let Some(notice) = spawned.dir.notice {
        agent.report(News::Notice(notice));
    }
    let mut progress = ProgressWatch { next_look: began + PROGRESS_PERIOD_MS, line: String::new() };
    let mut deadlines = Deadlines {
        group: spawned.pid,
        kill_grace: spec.kill_grace,
        timeout_at: spec.timeout.map(|timeout| began + timeout),
        lease: spec.rerun.then_some(lease),
        stop_after: spec.stop_after,
        kill_after: spec.kill_after,
        status: None,
        linger_until: None,
        kill_at: None,
        cause: None,
        leftovers: false,
    };
    let (mut stdin, mut input) = (spawned.stdin, spec.stdin.as_bytes());
    let mut outputs = [(Some(spawned.stdout), News::Stdout as fn(Bytes) -> News), (Some(spawned.stderr), News::Stderr)];
    while tree::reap(|pid, status| {
        if pid == spawned.pid && deadlines.status.is_none() {
            (deadlines.status, deadlines.linger_until) = (Some(status), Some(now() + LINGER_MS));
        }
    }) {
        while let Some(order) = agent.next_order() {
            deadlines.obey(order);
        }
        let next_look = progress.look(files, agent);
        agent.flush();
        if agent.gone && deadlines.kill_at.is_none_or(|at| at > now() + KILL_PERIOD_MS) {
            deadlines.stop(Some(Cause::Drain), 0);
        }
        let timeout = deadlines.enforce().map_or(next_look, |timeout| timeout.min(next_look));

        // Output waits in the pipes while the agent does not read, so that memory stays bounded.
        let has_room = agent.outgoing.len() < READ_BYTES;
        let mut fds = vec![PollFd::new(child_signal.as_fd(), PollFlags::POLLIN)];
        fds.extend((!agent.gone).then(|| agent.poll_fd()));
        fds.extend(stdin.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLOUT)));
        let pipes = outputs.iter().filter_map(|(pipe, _)| pipe.as_ref()).filter(|_| has_room);
        fds.extend(pipes.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)));
        signals::wait(&mut fds, Some(timeout));
        let agent_is_ready = !agent.gone && fds[1].any().unwrap_or(true);

        child_signal.clear();
        if agent_is_ready {
            agent.read();
        }
        feed(&mut stdin, &mut input);
        for (pipe, news) in outputs.iter_mut().filter(|_| has_room) {
            agent.forward(pipe, *news);
        }
    }
    // Without a subreaper, the process group is all that can be found of what was left behind.
    #[cfg(not(target_os = "linux"))]
    tree::signal_all(spawned.pid, &[Signal::SIGKILL]);
    for (pipe, news) in &mut outputs {
        // A process outside the tree may hold the pipe, so its end is not awaited.
        (0..PIPE_BYTES / READ_BYTES).all(|_| agent.forward(pipe, *news));
    }
    let mut ended = Ended {
        code: deadlines.status.and_then(|status| status.code()),
        signal: deadlines.status.and_then(|status| status.signal()),
        cause: deadlines.cause.map(Into::into),
        leftovers: deadlines.leftovers,
        time: time::now(),
        ..Ended::default()
    };
    match (files.result(), ended.code) {
        (Ok(result), Some(0)) => ended.result = result,
        (Err(error), Some(0)) => ended.fault = Some(format!("cannot read the result in $BELFRY_RESULT: {error}")),
        (_, Some(code)) => ended.fault = command::diagnose(&spec, &spawned.dir.path, code),
        (_, None) => {}
    }
    News::Ended(ended)
}

fn feed(stdin: &mut Option<PipeWriter>, input: &mut &[u8]) {
    match stdin.as_mut().map(|pipe| pipe.write(input)) {
        Some(Ok(bytes)) if bytes < input.len() => input.advance(bytes),
        Some(Err(error)) if is_transient(&error) => {}
        _ => *stdin = None,
    }
}
