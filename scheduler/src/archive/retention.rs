//! Deleting the oldest runs, in slices small enough to hold up no write.

use std::time::Duration;

use belfry_common::time::Millis;
use tracing::debug;

use super::{Archive, Cluster, History, Result, index::first_id};
use crate::{engine::Now, node::Node};

const SLICE_RUNS: usize = 2000;
const SLICE_BYTES: u64 = 32 << 20;
const INTERVAL: Duration = Duration::from_secs(5);
/// A step of the clock by more than this is believed only once it has lasted for `DOUBT`.
const STEP: Millis = 3_600_000;
const DOUBT: u64 = 86_400_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Retention {
    /// From a run's end.
    pub age: Duration,
    pub bytes: u64,
}

pub(super) async fn run(history: &History, node: &Node, cluster: Cluster) {
    let mut trusted = node.now();
    loop {
        let now = believe(&mut trusted, node.now());
        if let Err(error) = sweep(&*history.archive, cluster, history.retention, now).await {
            debug!(%error, "cannot delete old runs from the archive");
        }
        tokio::time::sleep(INTERVAL.min(history.retention.age)).await;
    }
}

/// The time to judge age by. A clock that leaps a year ahead for a while must not empty the archive.
fn believe(trusted: &mut Now, now: Now) -> Millis {
    let passed = now.mono.saturating_sub(trusted.mono);
    let expected = trusted.wall + passed as Millis;
    if now.wall > expected + STEP && passed < DOUBT {
        return expected;
    }
    *trusted = now;
    now.wall
}

pub(super) async fn sweep(archive: &dyn Archive, cluster: Cluster, retention: Retention, now: Millis) -> Result<()> {
    let cutoff = now - retention.age.as_millis() as Millis;
    let (mut excess, mut after) = (archive.ledger(cluster).await?.bytes.saturating_sub(retention.bytes), 0);
    loop {
        let (mut doomed, mut bytes) = (Vec::new(), 0);
        let oldest = archive.oldest(cluster, after, SLICE_RUNS).await?;
        for run in &oldest {
            if bytes >= SLICE_BYTES {
                break;
            }
            after = run.id;
            if excess > 0 || run.end < cutoff {
                (excess, bytes) = (excess.saturating_sub(run.bytes), bytes + run.bytes);
                doomed.push(run.id);
            }
        }
        // Runs that were created long ago and ended lately may fill a slice, with older ends behind them.
        if oldest.is_empty() || doomed.is_empty() && after >= first_id(cutoff) {
            return Ok(());
        }
        if !doomed.is_empty() {
            archive.remove(cluster, doomed).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leap_of_the_clock_is_believed_only_once_it_has_lasted() {
        const YEAR: Millis = 365 * 86_400_000;
        let mut trusted = Now { wall: 1000, mono: 0 };
        assert_eq!(believe(&mut trusted, Now { wall: 6500, mono: 5000 }), 6500);
        assert_eq!(believe(&mut trusted, Now { wall: YEAR, mono: 10_000 }), 11_500);
        assert_eq!(believe(&mut trusted, Now { wall: 2 * YEAR, mono: 5000 + DOUBT }), 2 * YEAR);
    }
}
