//! Waiting on a condition under a deadline.

use std::{fmt::Debug, time::Duration};

use belfry_common::time::{self, Millis};
use tokio::time::{Instant, sleep, timeout};

/// Long enough for a busy machine: only a test that fails ever waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `holds`. `what` completes "waited in vain until …".
pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || if holds().await { Ok(()) } else { Err(false) }).await;
}

/// Polls until `look` gives a value. Its last error is shown if it never does.
pub async fn wait_for<T, E: Debug>(what: &str, look: impl AsyncFnMut() -> Result<T, E>) -> T {
    wait_for_within(DEADLINE, what, look).await
}

pub async fn wait_for_within<T, E: Debug>(
    deadline: Duration,
    what: &str,
    mut look: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let (start, mut last) = (Instant::now(), None);
    let poll = async {
        loop {
            match look().await {
                Ok(value) => return value,
                Err(seen) => last = Some(seen),
            }
            sleep((start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(100))).await;
        }
    };
    let outcome = timeout(deadline, poll).await;
    outcome.unwrap_or_else(|_| panic!("waited {deadline:?} in vain until {what}; last seen: {last:#?}"))
}

/// Waits until the wall clock has passed `time`, for a test whose subject is a due time.
pub async fn wait_until_time(time: Millis) {
    while let Ok(left) = u64::try_from(time - time::now()) {
        sleep(Duration::from_millis(left + 1)).await;
    }
}
