//! Waking the commit loop when a job is due.

use std::time::Duration;

/// Tokio's timer wakes up to 2 ms late, which would be a third of a run's lateness. Linux has an exact one.
pub struct Alarm {
    #[cfg(target_os = "linux")]
    exact: Option<exact::Timer>,
}

impl Alarm {
    /// For the system's clocks.
    pub fn exact() -> Self {
        Self {
            #[cfg(target_os = "linux")]
            exact: exact::Timer::new().ok(),
        }
    }

    /// For clocks that follow Tokio's, as a simulation's do.
    pub fn of_tokio() -> Self {
        Self {
            #[cfg(target_os = "linux")]
            exact: None,
        }
    }

    /// Waits until the wall clock shows `millis` more than it does now, in whole milliseconds.
    pub(super) async fn wait(&self, millis: Duration) {
        #[cfg(target_os = "linux")]
        if let Some(timer) = &self.exact
            && timer.wait(millis).await.is_ok()
        {
            return;
        }
        tokio::time::sleep(millis).await;
    }
}

#[cfg(target_os = "linux")]
mod exact {
    use std::{
        io,
        os::fd::{AsFd, OwnedFd},
        time::{Duration, UNIX_EPOCH},
    };

    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    use tokio::io::{Interest, unix::AsyncFd};

    pub struct Timer(TimerFd, AsyncFd<OwnedFd>);

    impl Timer {
        pub fn new() -> io::Result<Self> {
            let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
            let copy = timer.as_fd().try_clone_to_owned()?;
            // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
            let watched = unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?;
            Ok(Self(timer, watched))
        }

        pub async fn wait(&self, millis: Duration) -> io::Result<()> {
            let begun = UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos() % 1_000_000;
            // Zero would switch the timer off. Setting it forgets whether it rang before.
            let left = millis.saturating_sub(Duration::from_nanos(begun.into())).max(Duration::from_nanos(1));
            self.0.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
            self.1.async_io(Interest::READABLE, |fd| Ok(nix::unistd::read(fd, &mut [0; 8])?)).await.map(drop)
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn an_alarm_is_not_early_even_after_one_that_was_abandoned() {
        let alarm = Alarm::exact();
        _ = alarm.wait(Duration::from_millis(2)).now_or_never();
        tokio::time::sleep(Duration::from_millis(5)).await;
        let before = belfry_common::time::now();
        alarm.wait(Duration::from_millis(20)).await;
        assert!(belfry_common::time::now() >= before + 19);
    }
}
