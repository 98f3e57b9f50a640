//! What the agent's lease allows an attempt.

use std::time::Duration;

use belfry_common::time::from_proto_duration;
use belfry_proto::agent::Start;

/// An attempt's time limits. `stop_after` and `kill_after` are ages of the lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    pub timeout: Option<Duration>,
    pub kill_grace: Duration,
    pub lost_after: Duration,
    /// Whether the lease binds the attempt once it has begun.
    pub rerun: bool,
    /// From this age the attempt does not begin, and with `rerun` it is asked to end.
    pub stop_after: Duration,
    /// At this age a `rerun` attempt is killed. What is left of `lost_after` is for dying, and for clocks that drift.
    pub kill_after: Duration,
}

impl Terms {
    pub fn of(start: &Start) -> Self {
        let kill_grace = start.kill_grace.as_ref().map_or(Duration::from_secs(10), from_proto_duration);
        let lost_after = start.lost_after.as_ref().map_or(Duration::from_secs(60), from_proto_duration);
        let sixth = lost_after / 6;
        let kill_after = lost_after - sixth.min(Duration::from_secs(5) + lost_after / 1000);
        Self {
            timeout: start.timeout.as_ref().map(from_proto_duration),
            kill_grace,
            lost_after,
            rerun: start.rerun,
            stop_after: kill_after - kill_grace.min(sixth),
            kill_after,
        }
    }
}
