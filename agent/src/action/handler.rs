//! Handlers: functions of the program that embeds the agent.

use std::{
    collections::BTreeMap,
    error::Error,
    fmt::{self, Display},
    sync::Arc,
    time::SystemTime,
};

use belfry_common::time;
use belfry_proto::agent::Outcome;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::{Ending, Stops, Work, params};
use crate::{clock, session::Time};

/// What a handler may return. `?` works on any error; its text becomes the attempt's reason.
pub type HandlerResult = Result<(), Box<dyn Error + Send + Sync>>;

pub type Handler = Box<dyn Fn(Attempt) -> Result<BoxFuture<'static, HandlerResult>, String> + Send + Sync>;

/// What a handler knows of the attempt that it makes. It is cheap to clone.
#[derive(Clone)]
pub struct Attempt {
    work: Arc<Work>,
    cancellation: CancellationToken,
}

/// The part of a run that an attempt is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shard<'a> {
    /// From 0.
    pub index: u32,
    /// 1 when the job is not sharded.
    pub count: u32,
    /// This shard's entry of `shards.params`, or nothing.
    pub param: &'a str,
}

impl Attempt {
    /// The job, as `GROUP/NAME`.
    pub fn job(&self) -> &str {
        &self.work.start.job
    }

    pub fn run_id(&self) -> &str {
        &self.work.start.run_id
    }

    /// The time that the run stands for. It is the same on every retry.
    pub fn scheduled_time(&self) -> SystemTime {
        time::instant(self.work.scheduled_time()).try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn shard(&self) -> Shard<'_> {
        Shard { index: self.work.shard_index(), count: self.work.shard_count(), param: &self.work.start.shard_param }
    }

    /// Which try at the shard this is, from 1.
    pub fn number(&self) -> u32 {
        self.work.start.attempt
    }

    /// This agent's name.
    pub fn agent(&self) -> &str {
        &self.work.workshop.agent
    }

    /// The same for every attempt of one shard of one run.
    pub fn idempotency_key(&self) -> &str {
        &self.work.start.idempotency_key
    }

    /// Rises with every attempt. A store that refuses a lower token than it has seen is safe from a stale attempt.
    pub fn fencing_token(&self) -> u64 {
        self.work.id()
    }

    /// The run's parameters, as text.
    pub fn params(&self) -> &BTreeMap<String, String> {
        &self.work.start.params
    }

    /// A file of the agent's secrets directory. Its value is masked in the log and in the reason.
    pub fn secret(&self, name: &str) -> Result<String, String> {
        self.work.secret(name)
    }

    /// Adds a line to the attempt's output.
    pub fn log(&self, line: impl Display) {
        self.work.output.stdout(format!("{line}\n").as_bytes());
    }

    /// Fires when the handler is to stop. It then has the job's `kill_grace` to return, before its future is dropped.
    /// It also fires once the attempt has ended, for the sake of tasks that the handler spawned.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.cancellation
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").field("job", &self.job()).field("run_id", &self.run_id()).finish_non_exhaustive()
    }
}

pub fn erase<F, P, R, E>(handler: F) -> Handler
where
    F: Fn(Attempt, P) -> R + Send + Sync + 'static,
    P: DeserializeOwned,
    R: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<Box<dyn Error + Send + Sync>>,
{
    Box::new(move |attempt| {
        let params = params::read(attempt.params())?;
        let running = handler(attempt, params);
        Ok(Box::pin(async move { running.await.map_err(Into::into) }))
    })
}

pub(super) async fn call(work: &Arc<Work>, name: &str, mut stops: Stops) -> Result<Ending, String> {
    let handler = work.workshop.handlers.get(name).ok_or_else(|| format!("there is no handler {name:?}"))?;
    let cancellation = CancellationToken::new();
    let cancel = cancellation.clone().drop_guard();
    work.report_started(time::now());
    let mut running = handler(Attempt { work: work.clone(), cancellation })?;
    let stop = tokio::select! {
        biased;
        result = &mut running => return result.map(|()| Ending::new(Outcome::Succeeded, "")).map_err(explain),
        stop = work.next_stop(&mut stops) => stop,
    };
    drop(cancel);
    // Few handlers are ever stopped, and boxing this keeps the others' tasks small.
    Box::pin(wind_down(running, stop.kill_at, stops)).await;
    Ok(work.stopped(stop.cause))
}

/// Waits until the handler returns, or its time is up.
async fn wind_down(mut running: BoxFuture<'static, HandlerResult>, mut kill_at: Time, mut stops: Stops) {
    loop {
        tokio::select! {
            _ = &mut running => break,
            () = clock::sleep_until(Some(kill_at)) => break,
            Ok(()) = stops.changed() => kill_at = stops.borrow().map_or(kill_at, |later| later.kill_at.min(kill_at)),
        }
    }
}

/// The error with its causes, leaving out those that it already quotes.
fn explain(error: Box<dyn Error + Send + Sync>) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
