//! What every kind of action is given, and what it gives back.

use std::sync::{Arc, Mutex, PoisonError};

use belfry_common::{
    limits::shorten,
    template::{Inputs, Values},
    time::{self, Millis, format_duration},
};
use belfry_proto::{
    agent::{Finished, Outcome, Start},
    v1::AttemptProgress,
};
use tokio::sync::{Notify, watch};

use super::templates::Renderer;
use crate::{
    clock,
    event::{Event, Events},
    output::{Output, OutputStore},
    secrets::Secrets,
    session::{Cause, Terms, Time},
};

const QUICK: std::time::Duration = std::time::Duration::from_millis(100);
const PROGRESS_PERIOD: std::time::Duration = std::time::Duration::from_millis(300);
const PROGRESS_TEXT_BYTES: usize = 200;

/// What all attempts of one agent share.
pub struct Context {
    pub agent: String,
    pub secrets: Secrets,
    pub store: Arc<OutputStore>,
    /// When the agent's lease runs from.
    pub lease: watch::Sender<Time>,
}

#[derive(Debug, Clone, Copy)]
pub struct Stop {
    pub cause: Cause,
    pub kill_at: Time,
}

/// How an action ended.
#[derive(Default)]
pub struct Ending {
    pub result: Finished,
    /// The service beside the agent took no connection.
    pub service_down: bool,
}

impl Ending {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        let result = Finished { outcome: outcome.into(), reason: reason.into(), ..Finished::default() };
        Self { result, service_down: false }
    }

    pub fn failed(reason: String) -> Self {
        Self::new(Outcome::Failed, reason)
    }

    /// A success that returns `json`, or nothing if that is empty.
    pub fn succeeded(json: String) -> Self {
        let mut ending = Self::new(Outcome::Succeeded, "");
        ending.result.result = json;
        ending
    }
}

/// One attempt's facts and output.
pub struct Work {
    pub context: Arc<Context>,
    pub start: Box<Start>,
    pub terms: Terms,
    pub output: Output,
    pub events: Events,
    began: Time,
    /// The latest progress, until it is passed on.
    progress: Mutex<Option<AttemptProgress>>,
    progressed: Notify,
    stop: Mutex<Option<Stop>>,
    stop_changed: Notify,
}

impl Work {
    pub fn new(context: Arc<Context>, start: Box<Start>, events: Events) -> Self {
        let id = start.key.unwrap_or_default().id;
        Self {
            output: Output::new(context.store.clone(), id, &start.job, context.secrets.mask()),
            terms: Terms::of(&start),
            began: clock::now(),
            progress: Mutex::default(),
            progressed: Notify::new(),
            stop: Mutex::default(),
            stop_changed: Notify::new(),
            context,
            start,
            events,
        }
    }

    pub fn id(&self) -> u64 {
        self.start.key.unwrap_or_default().id
    }

    pub fn shard_index(&self) -> u32 {
        self.start.key.unwrap_or_default().shard
    }

    pub fn shard_count(&self) -> u32 {
        self.start.shard_count.max(1)
    }

    pub fn scheduled_time(&self) -> Millis {
        self.start.scheduled_time.as_ref().map_or(0, time::from_timestamp)
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs::new(&self.start.inputs)
    }

    pub fn report_started(&self, at: Millis) {
        let _ = self.events.send(Event::Started { id: self.id(), time: time::to_timestamp(at) });
    }

    /// Replaces the attempt's progress. It may be called at any rate.
    pub fn set_progress(&self, percent: Option<f64>, text: String) {
        let percent = percent.filter(|percent| !percent.is_nan()).map(|percent| percent.clamp(0.0, 100.0));
        *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = Some(AttemptProgress { percent, text });
        self.progressed.notify_one();
    }

    /// Once the attempt has proved not to be a quick one, lets readers have its output, and passes the latest progress on
    /// a few times a second. It never returns.
    pub async fn show_while_running(&self) -> std::convert::Infallible {
        // Boxing the timers keeps the many tasks that never wait small.
        Box::pin(tokio::time::sleep(QUICK)).await;
        self.output.release();
        loop {
            self.progressed.notified().await;
            let latest = self.progress.lock().unwrap_or_else(PoisonError::into_inner).take();
            if let Some(mut progress) = latest {
                progress.text = shorten(self.output.masked(progress.text), PROGRESS_TEXT_BYTES);
                let _ = self.events.send(Event::Progressed { id: self.id(), progress });
                Box::pin(tokio::time::sleep(PROGRESS_PERIOD)).await;
            }
        }
    }

    /// What an attempt is told: each fact's variable, header and value.
    pub fn facts(&self) -> Vec<(&'static str, &'static str, String)> {
        let start = &self.start;
        let mut facts = vec![
            ("BELFRY_JOB", "belfry-job", start.job.clone()),
            ("BELFRY_RUN_ID", "belfry-run-id", start.run_id.clone()),
            ("BELFRY_SCHEDULED_TIME", "belfry-scheduled-time", time::rfc3339(self.scheduled_time())),
            ("BELFRY_SHARD_INDEX", "belfry-shard-index", self.shard_index().to_string()),
            ("BELFRY_SHARD_COUNT", "belfry-shard-count", self.shard_count().to_string()),
            ("BELFRY_SHARD_PARAM", "belfry-shard-param", start.shard_param.clone()),
            ("BELFRY_ATTEMPT", "belfry-attempt", start.attempt.to_string()),
            ("BELFRY_AGENT", "belfry-agent", self.context.agent.clone()),
            ("BELFRY_IDEMPOTENCY_KEY", "idempotency-key", start.idempotency_key.clone()),
            ("BELFRY_FENCING_TOKEN", "belfry-fencing-token", self.id().to_string()),
        ];
        if !start.traceparent.is_empty() {
            facts.push(("TRACEPARENT", "traceparent", start.traceparent.clone()));
        }
        if !start.tracestate.is_empty() {
            facts.push(("TRACESTATE", "tracestate", start.tracestate.clone()));
        }
        facts
    }

    pub fn secret(&self, name: &str) -> Result<String, String> {
        belfry_common::name::check(name).map_err(|error| error.to_string())?;
        self.context.secrets.read(name).inspect(|secret| self.output.hide(secret))
    }

    /// Fill in all of an action's templates within one call, so that they share the limit.
    pub fn with_renderer<T>(&self, render: impl FnOnce(&Renderer) -> T) -> T {
        let values = Values {
            params: &self.start.params,
            secret: &|name| self.secret(name),
            shard_index: self.shard_index(),
            shard_count: self.shard_count(),
            shard_param: &self.start.shard_param,
            run_id: &self.start.run_id,
            scheduled_time: self.scheduled_time(),
            zone: &self.start.zone,
        };
        render(&Renderer::new(values, self.inputs()))
    }

    /// Asks the attempt to end. The first cause stands.
    pub fn ask_to_stop(&self, cause: Cause, kill_at: Time) {
        let mut stop = self.stop.lock().unwrap_or_else(PoisonError::into_inner);
        *stop = Some(Stop { cause: stop.map_or(cause, |stop| stop.cause), kill_at });
        self.stop_changed.notify_one();
    }

    pub fn asked_stop(&self) -> Option<Stop> {
        *self.stop.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the attempt is asked to stop, or asked again. Only one may wait at a time.
    pub async fn stop_changed(&self) -> Option<Stop> {
        self.stop_changed.notified().await;
        self.asked_stop()
    }

    /// Waits until work inside this process is to stop: at its timeout, or when the session says so.
    pub async fn next_stop(&self) -> Stop {
        let timeout_at = self.terms.timeout.map(|timeout| self.began + timeout);
        tokio::select! {
            Some(stop) = self.stop_changed() => stop,
            () = clock::sleep_until(timeout_at) => {
                Stop { cause: Cause::Timeout, kill_at: clock::now() + self.terms.kill_grace }
            }
        }
    }

    /// Waits for `ending` until `kill_at`, which a later stop may bring forward. `None` if the time ran out.
    pub async fn within_grace<T>(&self, ending: impl Future<Output = T>, mut kill_at: Time) -> Option<T> {
        let mut ending = std::pin::pin!(ending);
        loop {
            tokio::select! {
                value = &mut ending => return Some(value),
                () = clock::sleep_until(Some(kill_at)) => return None,
                Some(later) = self.stop_changed() => kill_at = later.kill_at.min(kill_at),
            }
        }
    }

    pub fn stopped(&self, cause: Cause) -> Ending {
        let agent = &self.context.agent;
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
