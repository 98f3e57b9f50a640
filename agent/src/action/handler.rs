//! Handlers: functions of the program that embeds the agent.

use std::{
    collections::BTreeMap,
    error::Error,
    fmt::{self, Display},
    sync::Arc,
    time::SystemTime,
};

use belfry_common::time;
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use super::{
    executor::Executor,
    params,
    work::{Ending, Work},
};

/// What a handler may return. `?` works on any error; its text becomes the attempt's reason.
///
/// `T` is for [`Agent::handler_with_result`](crate::Agent::handler_with_result).
pub type HandlerResult<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// Its future gives the result as JSON, which is empty for none.
pub type Handler = Box<dyn Fn(Attempt) -> Result<BoxFuture<'static, HandlerResult<String>>, String> + Send + Sync>;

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
    /// This shard's entry of `shards.params`, its element of the list of `shards.from`, or nothing.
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
        &self.work.context.agent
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

    /// The result of the job's parent `parent`. That of a sharded parent is a list by shard.
    ///
    /// Ask for an `Option` if the parent may have returned nothing.
    pub fn input<T: DeserializeOwned>(&self, parent: &str) -> Result<T, String> {
        let json = self.work.inputs().of(parent)?;
        serde_json::from_str(json).map_err(|error| match json {
            "null" => format!("{parent} returned no result"),
            _ => format!("the result of {parent} does not suit the handler: {error}"),
        })
    }

    /// A JSON object with each parent's name and result. It is `{}` for a job without parents.
    pub fn inputs_json(&self) -> &str {
        self.work.inputs().json()
    }

    /// A file of the agent's secrets directory. Its value is masked in the log and in the reason.
    pub fn secret(&self, name: &str) -> Result<String, String> {
        self.work.secret(name)
    }

    /// Adds a line to the attempt's output.
    pub fn log(&self, line: impl Display) {
        self.work.output.stdout(format!("{line}\n").as_bytes());
    }

    /// Says how far the attempt has come: a `percent` from 0 to 100 or `None`, and a `text` of which 200 bytes are kept.
    ///
    /// Call it as often as you like. The latest is sent on a few times a second.
    pub fn progress(&self, percent: impl Into<Option<f64>>, text: impl Display) {
        self.work.set_progress(percent.into(), text.to_string());
    }

    /// The attempt's W3C `traceparent`, if it has one.
    pub fn traceparent(&self) -> Option<&str> {
        Some(self.work.start.traceparent.as_str()).filter(|text| !text.is_empty())
    }

    /// The `tracestate` that came with [`Attempt::traceparent`].
    pub fn tracestate(&self) -> Option<&str> {
        Some(self.work.start.tracestate.as_str()).filter(|text| !text.is_empty())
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

pub fn erase<F, P, R, T, E>(handler: F) -> Handler
where
    F: Fn(Attempt, P) -> R + Send + Sync + 'static,
    P: DeserializeOwned,
    R: Future<Output = Result<T, E>> + Send + 'static,
    T: Serialize,
    E: Into<Box<dyn Error + Send + Sync>>,
{
    Box::new(move |attempt| {
        let params = params::read(attempt.params())?;
        let running = handler(attempt, params);
        Ok(Box::pin(async move { to_json(&running.await.map_err(Into::into)?) }))
    })
}

fn to_json(value: &impl Serialize) -> HandlerResult<String> {
    let json =
        serde_json::to_string(value).map_err(|error| format!("the result cannot be written as JSON: {error}"))?;
    Ok(if json == "null" { String::new() } else { json })
}

/// The program's handlers, by name.
pub struct HandlerExecutor(pub BTreeMap<String, Handler>);

impl Executor<str> for HandlerExecutor {
    async fn run(&self, work: &Arc<Work>, name: &str) -> Result<Ending, String> {
        let handler = self.0.get(name).ok_or_else(|| format!("there is no handler {name:?}"))?;
        let cancellation = CancellationToken::new();
        let cancel = cancellation.clone().drop_guard();
        work.report_started(time::now());
        let mut running = handler(Attempt { work: work.clone(), cancellation })?;
        // Many handlers never wait, and few are ever stopped. Boxing the waits keeps the others' tasks small.
        let stop = tokio::select! {
            biased;
            result = &mut running => return result.map(Ending::succeeded).map_err(explain),
            stop = async { Box::pin(work.next_stop()).await } => stop,
        };
        drop(cancel);
        Box::pin(work.within_grace(running, stop.kill_at)).await;
        Ok(work.stopped(stop.cause))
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
