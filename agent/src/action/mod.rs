//! Making one attempt: choosing the executor for its action, and reporting one result.

mod executor;
pub mod handler;
mod http;
mod params;
mod process;
mod result;
mod script;
mod templates;
mod work;

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use belfry_common::{action::HTTP, time};
use belfry_proto::agent::{Outcome, start};
use futures::FutureExt;
use url::Url;

pub use self::work::{Context, Work};
use self::{
    executor::Executor,
    handler::{Handler, HandlerExecutor},
    http::HttpExecutor,
    process::ProcessExecutor,
    work::Ending,
};
use crate::{event::Event, guardian::pool::Pool};

/// What runs each kind of action.
pub struct Executors {
    pub context: Arc<Context>,
    pub processes: ProcessExecutor,
    http: HttpExecutor,
    handlers: HandlerExecutor,
}

impl Executors {
    /// `allowed` holds the capabilities that the agent offers, and `service` is the URL of the service beside it.
    pub fn new(
        context: Context,
        allowed: &[&str],
        pool: Option<Pool>,
        service: Option<Url>,
        handlers: BTreeMap<String, Handler>,
    ) -> Self {
        Self {
            context: Arc::new(context),
            processes: ProcessExecutor { pool },
            http: HttpExecutor::new(service, allowed.contains(&HTTP)),
            handlers: HandlerExecutor(handlers),
        }
    }

    /// Makes an attempt from beginning to end. Whatever happens, it reports one result.
    pub async fn attempt(self: Arc<Self>, work: Arc<Work>) {
        let start_time = time::now();
        let ending = tokio::select! {
            biased;
            ending = AssertUnwindSafe(self.perform(&work)).catch_unwind() => ending,
            never = work.show_while_running() => match never {},
        };
        let ending = ending.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Ending::failed(format!("panicked: {}", text.unwrap_or("with no message")))
        });
        report(&work, ending, start_time);
    }

    async fn perform(&self, work: &Arc<Work>) -> Ending {
        if let Some(stop) = work.asked_stop() {
            return work.stopped(stop.cause);
        }
        // Boxing the large futures keeps a handler's task small.
        let ending = match &work.start.action {
            Some(start::Action::Shell(shell)) => Box::pin(self.processes.run(work, &**shell)).await,
            Some(start::Action::Exec(exec)) => Box::pin(self.processes.run(work, &**exec)).await,
            Some(start::Action::Http(http)) => Box::pin(self.http.run(work, http)).await,
            Some(start::Action::Handler(name)) => self.handlers.run(work, name).await,
            None => Err("there is no action".into()),
        };
        ending.unwrap_or_else(Ending::failed)
    }
}

fn report(work: &Work, ending: Ending, start_time: time::Millis) {
    let Ending { mut result, service_down } = ending;
    if !result.result.is_empty() {
        let returned = std::mem::take(&mut result.result);
        match result::check(&returned, &work.output) {
            Ok(json) => result.result = json,
            Err(reason) => {
                result.set_outcome(Outcome::Failed);
                result.reason = reason;
            }
        }
    }
    result.key = work.start.key;
    result.start_time.get_or_insert(time::to_timestamp(start_time));
    result.end_time.get_or_insert_with(|| time::to_timestamp(time::now()));
    work.output.finish(&mut result, work.shard_count());
    let (job, run, attempt, reason) = (&work.start.job, &work.start.run_id, work.start.attempt, &result.reason);
    match result.outcome() {
        Outcome::Succeeded => tracing::debug!(%job, %run, attempt, "succeeded"),
        _ => tracing::info!(%job, %run, attempt, %reason, "an attempt did not succeed"),
    }
    let _ = work.events.send(Event::Finished { result, service_down });
}
