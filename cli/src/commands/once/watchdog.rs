//! A second process that stops `once`'s command when the lock is about to run out, or when `once` dies.
//!
//! `once` could not do that itself if it were killed or frozen. It writes deadlines to the watchdog's standard input,
//! and the command writes its own process id there before it starts, so that it is never unwatched.

use std::{
    io::{self, PipeWriter, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    process::{self, Command, Stdio},
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::signal::{SigSet, Signal, killpg},
    time::{ClockId, clock_gettime},
    unistd::{self, Pid},
};

const MARK: &str = "--once-watchdog";
/// What the watchdog writes to its standard output before it stops the command for want of a renewal.
const STOPPED: &[u8] = b"!";

/// Times on [`clock`].
#[derive(Clone, Copy)]
pub struct Deadlines {
    pub term: Duration,
    pub kill: Duration,
}

/// A clock that all processes share, and that goes on while the machine sleeps.
pub fn clock() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
    clock_gettime(CLOCK).map_or(Duration::ZERO, Duration::from)
}

/// Two numbers: the deadlines in milliseconds, or 0 and a process group. A write this small is never split.
fn message(first: u64, second: u64) -> [u8; 16] {
    (u128::from(first) << 64 | u128::from(second)).to_ne_bytes()
}

/// `once`'s end of the watchdog.
pub struct Watchdog {
    orders: PipeWriter,
    reports: io::PipeReader,
    process: process::Child,
}

impl Watchdog {
    pub fn start(deadlines: Deadlines) -> io::Result<Self> {
        let ((input, orders), (reports, output)) = (io::pipe()?, io::pipe()?);
        // This link still works when an upgrade has replaced the file.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.arg0("belfry").arg(MARK).stdin(input).stdout(output).stderr(Stdio::null()).process_group(0);
        // SAFETY: setting the signal mask is async-signal-safe.
        unsafe { command.pre_exec(|| Ok(SigSet::all().thread_block()?)) };
        let watchdog = Self { orders, reports, process: command.spawn()? };
        watchdog.extend(deadlines);
        Ok(watchdog)
    }

    /// If the watchdog is gone this does nothing, and [`Self::has_acted`] tells.
    pub fn extend(&self, deadlines: Deadlines) {
        let _ =
            (&self.orders).write_all(&message(deadlines.term.as_millis() as u64, deadlines.kill.as_millis() as u64));
    }

    /// What the command runs between fork and exec. It is async-signal-safe.
    pub fn enrolment(&self) -> io::Result<impl Fn() -> io::Result<()> + use<>> {
        let orders = self.orders.try_clone()?;
        Ok(move || (&orders).write_all(&message(0, process::id().into())))
    }

    /// Whether it has begun to stop the command, or has died.
    pub fn has_acted(&self) -> bool {
        is_readable(&self.reports, 0)
    }

    pub fn is_gone(&self) -> bool {
        let mut reports = [PollFd::new(self.reports.as_fd(), PollFlags::POLLIN)];
        poll(&mut reports, 0u16).is_ok() && reports[0].revents().is_some_and(|seen| seen.contains(PollFlags::POLLHUP))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn is_readable(pipe: &impl AsFd, within_millis: u16) -> bool {
    poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], within_millis).is_ok_and(|ready| ready > 0)
}

/// Becomes the watchdog, and never returns, if this process was started as one.
pub fn entry() {
    if std::env::args_os().nth(1).is_some_and(|first| first == MARK) {
        watch();
        process::exit(0);
    }
}

fn watch() {
    let (orders, mut group, mut deadlines, mut stopping) = (io::stdin(), None, None, false);
    loop {
        // The wait is short because its timer, unlike the clock, stands still while the machine sleeps.
        if is_readable(&orders, 20) {
            let mut bytes = [0; 16];
            if unistd::read(&orders, &mut bytes) != Ok(bytes.len()) {
                break;
            }
            let numbers = u128::from_ne_bytes(bytes);
            match ((numbers >> 64) as u64, numbers as u64) {
                (0, id) => group = Some(Pid::from_raw(id as i32)),
                _ if stopping => {}
                (term, kill) => deadlines = Some((Duration::from_millis(term), Duration::from_millis(kill))),
            }
            continue;
        }
        let (Some(group), Some((term, kill))) = (group, deadlines) else { continue };
        if clock() >= term && !std::mem::replace(&mut stopping, true) {
            let _ = unistd::write(io::stdout(), STOPPED);
            let _ = killpg(group, Signal::SIGTERM);
        }
        if clock() >= kill {
            break;
        }
    }
    if let Some(group) = group {
        let _ = killpg(group, Signal::SIGKILL);
    }
}
