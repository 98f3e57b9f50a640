//! A service that settles accounts as a Belfry job, through a handler named `settle`.
//!
//! `jobs.yaml`, beside this file, has the job and the commands that run both.

use std::time::Duration;

use belfry_agent::{Agent, Attempt, HandlerResult, Options};

#[derive(serde::Deserialize)]
struct Params {
    /// The day to settle.
    day: String,
    /// How many accounts there are, over all shards. Default: 100.
    accounts: Option<u32>,
}

async fn settle(attempt: Attempt, params: Params) -> HandlerResult {
    let shard = attempt.shard();
    let mut settled = 0;
    for _account in (shard.index..params.accounts.unwrap_or(100)).step_by(shard.count as usize) {
        if attempt.cancellation().is_cancelled() {
            return Err("stopped between two accounts".into());
        }
        // A real service writes to its database here, with `attempt.idempotency_key()` and `attempt.fencing_token()`.
        tokio::time::sleep(Duration::from_millis(1)).await;
        settled += 1;
    }
    attempt.log(format!("settled {settled} accounts for {} in shard {} of {}", params.day, shard.index, shard.count));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), belfry_agent::Error> {
    // The agent logs through `tracing`. A real service has its own subscriber.
    belfry_common::logging::init(&Default::default());
    Agent::new(Options::from_env()?).handler("settle", settle).run().await
}
