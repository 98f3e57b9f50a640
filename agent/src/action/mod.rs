//! Making one attempt: what is common to processes, requests and handlers.

pub mod handler;
pub mod http;
mod params;
mod process;
mod request;

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use belfry_common::{
    template::Values,
    time::{self, Millis, format_duration},
};
use belfry_proto::agent::{Finished, Outcome, Start, start};
use futures::FutureExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use tokio::sync::watch;

use crate::{
    clock,
    driver::{Event, Events},
    guardian::pool::Pool,
    output::{Output, Shelf},
    secrets::Secrets,
    session::{Cause, Terms, Time},
};

/// What is percent-encoded in a value that lands in a URL.
pub const URL_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What all attempts share.
pub struct Workshop {
    pub agent: String,
    pub pool: Option<Pool>,
    pub clients: http::Clients,
    pub handlers: BTreeMap<String, handler::Handler>,
    pub secrets: Secrets,
    pub shelf: Arc<Shelf>,
    /// When the agent's lease runs from.
    pub lease: watch::Sender<Time>,
}

#[derive(Debug, Clone, Copy)]
pub struct Stop {
    pub cause: Cause,
    pub kill_at: Time,
}

type Stops = watch::Receiver<Option<Stop>>;

/// One attempt's facts and output.
pub struct Work {
    workshop: Arc<Workshop>,
    start: Box<Start>,
    terms: Terms,
    began: Time,
    output: Output,
    events: Events,
}

/// How an action ended.
#[derive(Default)]
struct Ending {
    result: Finished,
    /// The service beside the agent took no connection.
    service_down: bool,
}

impl Ending {
    fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        let result = Finished { outcome: outcome.into(), reason: reason.into(), ..Finished::default() };
        Self { result, service_down: false }
    }

    fn failed(reason: String) -> Self {
        Self::new(Outcome::Failed, reason)
    }
}

/// Makes an attempt from beginning to end. Whatever happens, it reports one result.
pub fn attempt(workshop: Arc<Workshop>, start: Box<Start>, stops: Stops, events: Events) -> impl Future<Output = ()> {
    // This part does not wait for the task, so that a read in the Start's own message finds the output.
    let output = Output::new(workshop.shelf.clone(), start.key.unwrap_or_default().id, workshop.secrets.mask());
    let work = Arc::new(Work { terms: Terms::of(&start), began: clock::now(), workshop, start, output, events });
    async move {
        let start_time = time::now();
        let ending = AssertUnwindSafe(perform(&work, stops)).catch_unwind().await;
        let Ending { mut result, service_down } = ending.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Ending::failed(format!("panicked: {}", text.unwrap_or("with no message")))
        });
        result.key = work.start.key;
        result.start_time.get_or_insert(time::to_timestamp(start_time));
        result.end_time.get_or_insert_with(|| time::to_timestamp(time::now()));
        work.output.finish(&mut result);
        let (job, run, attempt, reason) = (&work.start.job, &work.start.run_id, work.start.attempt, &result.reason);
        match result.outcome() {
            Outcome::Succeeded => tracing::debug!(%job, %run, attempt, "succeeded"),
            _ => tracing::info!(%job, %run, attempt, %reason, "an attempt did not succeed"),
        }
        let _ = work.events.send(Event::Finished { result, service_down });
    }
}

async fn perform(work: &Arc<Work>, stops: Stops) -> Ending {
    if let Some(stop) = *stops.borrow() {
        return work.stopped(stop.cause);
    }
    // Boxing the large futures keeps a handler's task small.
    let ending = match &work.start.action {
        Some(start::Action::Shell(shell)) => Box::pin(process::shell(work, shell, stops)).await,
        Some(start::Action::Exec(exec)) => Box::pin(process::exec(work, exec, stops)).await,
        Some(start::Action::Http(action)) => Box::pin(http::call(work, action, stops)).await,
        Some(start::Action::Handler(name)) => handler::call(work, name, stops).await,
        None => Err("there is no action".into()),
    };
    ending.unwrap_or_else(Ending::failed)
}

impl Work {
    fn id(&self) -> u64 {
        self.start.key.unwrap_or_default().id
    }

    fn shard_index(&self) -> u32 {
        self.start.key.unwrap_or_default().shard
    }

    fn shard_count(&self) -> u32 {
        self.start.shard_count.max(1)
    }

    fn scheduled_time(&self) -> Millis {
        self.start.scheduled_time.as_ref().map_or(0, time::from_timestamp)
    }

    fn report_started(&self, at: Millis) {
        let _ = self.events.send(Event::Started { id: self.id(), time: time::to_timestamp(at) });
    }

    /// What an attempt is told: each fact's variable, header and value.
    fn facts(&self) -> [(&'static str, &'static str, String); 10] {
        [
            ("BELFRY_JOB", "belfry-job", self.start.job.clone()),
            ("BELFRY_RUN_ID", "belfry-run-id", self.start.run_id.clone()),
            ("BELFRY_SCHEDULED_TIME", "belfry-scheduled-time", time::rfc3339(self.scheduled_time())),
            ("BELFRY_SHARD_INDEX", "belfry-shard-index", self.shard_index().to_string()),
            ("BELFRY_SHARD_COUNT", "belfry-shard-count", self.shard_count().to_string()),
            ("BELFRY_SHARD_PARAM", "belfry-shard-param", self.start.shard_param.clone()),
            ("BELFRY_ATTEMPT", "belfry-attempt", self.start.attempt.to_string()),
            ("BELFRY_AGENT", "belfry-agent", self.workshop.agent.clone()),
            ("BELFRY_IDEMPOTENCY_KEY", "idempotency-key", self.start.idempotency_key.clone()),
            ("BELFRY_FENCING_TOKEN", "belfry-fencing-token", self.id().to_string()),
        ]
    }

    fn secret(&self, name: &str) -> Result<String, String> {
        belfry_common::name::check(name).map_err(|error| error.to_string())?;
        self.workshop.secrets.read(name).inspect(|secret| self.output.hide(secret))
    }

    fn with_values<T>(&self, render: impl FnOnce(&Values) -> T) -> T {
        render(&Values {
            params: &self.start.params,
            secret: &|name| self.secret(name),
            shard_index: self.shard_index(),
            shard_count: self.shard_count(),
            shard_param: &self.start.shard_param,
            run_id: &self.start.run_id,
            scheduled_time: self.scheduled_time(),
            zone: &self.start.zone,
        })
    }

    /// Waits until work inside this process is to stop: at its timeout, or when the session says so.
    async fn next_stop(&self, stops: &mut Stops) -> Stop {
        let timeout_at = self.terms.timeout.map(|timeout| self.began + timeout);
        tokio::select! {
            Some(stop) = async { *stops.wait_for(Option::is_some).await.ok()? } => stop,
            () = clock::sleep_until(timeout_at) => {
                Stop { cause: Cause::Timeout, kill_at: clock::now() + self.terms.kill_grace }
            }
        }
    }

    fn stopped(&self, cause: Cause) -> Ending {
        let agent = &self.workshop.agent;
        let reason = match cause {
            Cause::Cancel => "cancelled".into(),
            Cause::Timeout => format!("timed out after {}", format_duration(self.terms.timeout.unwrap_or_default())),
            Cause::Lease => format!(
                "agent {agent} stopped it, having heard from no leader for nearly lost_after ({})",
                format_duration(self.terms.lost_after)
            ),
            Cause::Drain => format!("agent {agent} stopped it in order to exit"),
        };
        Ending::new(cause.outcome(), reason)
    }
}
