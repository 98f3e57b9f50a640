//! Signals in the guardian and its keepers.

use std::{
    ffi::c_int,
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::atomic::{AtomicI32, Ordering},
    time::Duration,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollTimeout, poll},
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};

static WAKE_FD: AtomicI32 = AtomicI32::new(-1);

extern "C" fn on_signal(signal: c_int) {
    if signal == Signal::SIGCHLD as c_int {
        let errno = Errno::last_raw();
        // SAFETY: `write` may be called in a signal handler, and the buffer is one valid byte.
        unsafe { nix::libc::write(WAKE_FD.load(Ordering::Relaxed), [0u8].as_ptr().cast(), 1) };
        Errno::set_raw(errno);
    }
}

/// Becomes readable when a child ends. One to a process.
pub struct ChildSignal {
    read: UnixStream,
    _write: UnixStream,
}

impl ChildSignal {
    /// Also makes the process survive the signals that a supervisor sends to a whole service: only the agent decides
    /// when work stops. They are caught and not ignored, because commands would inherit the ignoring.
    pub fn install() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        read.set_nonblocking(true)?;
        write.set_nonblocking(true)?;
        WAKE_FD.store(write.as_raw_fd(), Ordering::Relaxed);
        let flags = SaFlags::SA_RESTART | SaFlags::SA_NOCLDSTOP;
        let action = SigAction::new(SigHandler::Handler(on_signal), flags, SigSet::empty());
        for signal in [Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT] {
            // SAFETY: the handler only writes to a socket.
            unsafe { sigaction(signal, &action) }?;
        }
        SigSet::empty().thread_set_mask()?;
        Ok(Self { read, _write: write })
    }

    pub fn clear(&self) {
        let _ = (&self.read).read(&mut [0; 256]);
    }
}

impl AsFd for ChildSignal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.read.as_fd()
    }
}

impl Drop for ChildSignal {
    fn drop(&mut self) {
        WAKE_FD.store(-1, Ordering::Relaxed);
    }
}

/// Waits for one of `fds`, a signal or the timeout.
pub fn wait(fds: &mut [PollFd], timeout: Option<Duration>) {
    let timeout = timeout.map(|timeout| u16::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(u16::MAX));
    // Every caller looks at its state again, so an interruption needs no handling.
    let _ = poll(fds, PollTimeout::from(timeout));
}
