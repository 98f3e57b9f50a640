//! The command that `once` runs, in a process group of its own.

use std::{
    cell::RefCell,
    env,
    ffi::{OsStr, OsString},
    future::poll_fn,
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command, ExitStatus},
    task::Poll,
    time::Duration,
};

use nix::{
    libc,
    sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal, killpg},
    unistd::{self, AccessFlags, Pid},
};
use tokio::{
    signal::unix::{self as listen, SignalKind},
    time::{Instant, sleep},
};

use super::watchdog::{Deadlines, Watchdog};
use crate::failure::{Failure, Outcome};

const FORWARDED: [Signal; 6] =
    [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2];

/// The signals that are passed on to the command, and the one that says it has ended.
pub struct Signals(Vec<(Signal, listen::Signal)>);

impl Signals {
    /// One that is ignored, as under `nohup`, stays so for the command too.
    pub fn catch() -> Outcome<Self> {
        let caught = FORWARDED.into_iter().filter(|&signal| !is_ignored(signal)).chain([Signal::SIGCHLD]);
        let streams = caught.map(|signal| Ok((signal, listen::signal(SignalKind::from_raw(signal as i32))?)));
        let streams: io::Result<_> = streams.collect();
        streams.map(Self).map_err(|error| Failure::new(format!("cannot catch signals: {error}")))
    }

    async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let came =
                self.0.iter_mut().find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            came.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub struct Child {
    process: RefCell<process::Child>,
    group: Pid,
    watchdog: Watchdog,
    has_terminal: bool,
}

impl Child {
    pub fn spawn(argv: &[OsString], fencing_token: u64, deadlines: Deadlines) -> Outcome<Self> {
        let unwatched = |error| Failure::new(format!("cannot start the process that watches the command: {error}"));
        let watchdog = Watchdog::start(deadlines).map_err(unwatched)?;
        let enrol = watchdog.enrolment().map_err(unwatched)?;
        // SAFETY: neither call takes a pointer.
        let has_terminal = unsafe { libc::tcgetpgrp(libc::STDIN_FILENO) == libc::getpgrp() };

        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).process_group(0);
        for (name, _) in env::vars_os().filter(|(name, _)| is_credential(name)) {
            command.env_remove(name);
        }
        command.env("BELFRY_FENCING_TOKEN", fencing_token.to_string());
        let prepare = move || {
            enrol()?;
            if has_terminal {
                take_terminal();
                // Ctrl-Z would leave the lock held and the terminal with nobody to answer it.
                // SAFETY: ignoring a signal installs no handler.
                unsafe { signal::signal(Signal::SIGTSTP, SigHandler::SigIgn) }?;
            }
            Ok(())
        };
        // SAFETY: `prepare` makes only async-signal-safe calls.
        let process = unsafe { command.pre_exec(prepare) }.spawn().map_err(|error| {
            if has_terminal {
                take_terminal();
            }
            cannot_run(&argv[0], &error)
        })?;
        Ok(Self { group: Pid::from_raw(process.id() as i32), process: process.into(), watchdog, has_terminal })
    }

    pub fn extend(&self, deadlines: Deadlines) {
        self.watchdog.extend(deadlines);
    }

    /// Whether the command was stopped for want of a renewal.
    pub fn was_stopped(&self) -> bool {
        self.watchdog.has_acted()
    }

    /// Passes signals on until the command ends.
    pub async fn wait(&self, signals: &mut Signals) -> Outcome<ExitStatus> {
        loop {
            let status = self.process.borrow_mut().try_wait();
            if let Some(status) =
                status.map_err(|error| Failure::new(format!("cannot wait for the command: {error}")))?
            {
                return Ok(status);
            }
            let signal = match signals.next().await {
                // Nothing would stop the command in time without the watchdog.
                Signal::SIGCHLD if self.watchdog.is_gone() => Signal::SIGKILL,
                Signal::SIGCHLD => continue,
                signal => signal,
            };
            let _ = killpg(self.group, signal);
        }
    }

    /// Ends what is left of the process group, which must not work on without the lock. It has `grace` to end by
    /// itself, as a `tee` does that is still writing.
    pub async fn finish(&self, grace: Duration) {
        let start = Instant::now();
        while start.elapsed() < grace && killpg(self.group, None).is_ok() {
            sleep(Duration::from_millis(10)).await;
        }
        let _ = killpg(self.group, Signal::SIGKILL);
        if self.has_terminal {
            take_terminal();
        }
    }
}

/// Makes the caller's process group the one that reads the terminal. It is async-signal-safe.
fn take_terminal() {
    // Asking from the background would otherwise stop the caller.
    if let Ok(mask) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK) {
        // SAFETY: neither call takes a pointer.
        unsafe { libc::tcsetpgrp(libc::STDIN_FILENO, libc::getpgrp()) };
        let _ = mask.thread_set_mask();
    }
}

/// Whether the variable holds, or leads to, a secret of Belfry's.
fn is_credential(name: &OsStr) -> bool {
    let Some(name) = name.to_str().and_then(|name| name.strip_prefix("BELFRY_")) else { return false };
    let marks = ["TOKEN", "PASSWORD", "SECRET", "TLS_KEY", "ARCHIVE", "ETCD", "SMTP"];
    !name.starts_with("PARAM_") && marks.iter().any(|mark| name.contains(mark))
}

/// Fails as a shell would if there is no such program to run.
pub fn check_program(program: &OsStr) -> Outcome {
    let runnable = |path: &Path| match unistd::access(path, AccessFlags::X_OK) {
        Ok(()) if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        access => access.map_err(io::Error::from),
    };
    let found = match env::var_os("PATH") {
        _ if program.as_encoded_bytes().contains(&b'/') => runnable(program.as_ref()),
        Some(path) if !env::split_paths(&path).any(|dir| runnable(&dir.join(program)).is_ok()) => {
            Err(io::Error::new(io::ErrorKind::NotFound, "there is no such program on PATH"))
        }
        _ => Ok(()),
    };
    found.map_err(|error| cannot_run(program, &error))
}

fn cannot_run(program: &OsStr, error: &io::Error) -> Failure {
    let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    Failure::new(format!("cannot run {}: {error}", program.display())).with_exit_code(code)
}
