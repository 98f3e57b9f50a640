//! The clock of leases and timeouts.

use nix::time::{ClockId, clock_gettime};

use crate::session::Time;

/// Time that every process of this machine agrees on. On Linux it goes on while the machine is suspended.
pub fn now() -> Time {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).expect("the system has a monotonic clock").into()
}

/// Waits until `time`, or with `None` for ever.
pub async fn sleep_until(time: Option<Time>) {
    match time.map(|time| time.saturating_sub(now())) {
        Some(left) if left.is_zero() => {}
        Some(left) => tokio::time::sleep(left).await,
        None => std::future::pending().await,
    }
}
