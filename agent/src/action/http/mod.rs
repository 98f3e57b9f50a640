//! `http`: sending the request, and telling "never sent" from "nobody knows".

mod answer;
mod json;
mod network;
mod poll;
mod request;

use std::{pin::pin, sync::Arc, time::Duration};

use belfry_common::time::{self, from_proto_duration};
use belfry_proto::{agent::Outcome, v1::HttpAction};
use reqwest::{Response, StatusCode};
use url::Url;

use self::{
    network::Network,
    poll::{Poller, Target},
};
use super::{
    executor::Executor,
    work::{Ending, Stop, Work},
};
use crate::{
    clock,
    http_client::{Clients, KeepAlive, address, root_cause},
    session::Cause,
};

/// The time for a DELETE to go out, even where `kill_grace` leaves none.
const LEAST_GRACE: Duration = Duration::from_secs(1);

pub struct HttpExecutor {
    network: Network,
    keep_alive: KeepAlive,
}

impl HttpExecutor {
    /// Without `any_url`, requests go only to the service.
    pub fn new(service: Option<Url>, any_url: bool) -> Self {
        Self { network: Network { clients: Clients::default(), service, any_url }, keep_alive: KeepAlive::default() }
    }
}

impl Executor<HttpAction> for HttpExecutor {
    async fn run(&self, work: &Arc<Work>, action: &HttpAction) -> Result<Ending, String> {
        let facts = work.facts().into_iter().map(|(_, header, value)| (header, value));
        let service = self.network.service.as_ref();
        let request = work.with_renderer(|renderer| request::build(action, service, facts, renderer, &work.output))?;
        let to_service = self.network.is_service(request.url());
        // A URL's host is lower-cased, so a secret in it would slip past the mask.
        let peer = match action.url.split('/').nth(2) {
            Some(host) if !to_service && host.contains("secrets.") => "the server".into(),
            _ => address(request.url()),
        };
        let polling = action.poll.as_ref().map(|period| (from_proto_duration(period), Target::of(&request, &peer)));
        let mut permit = self.keep_alive.permit(request.url());
        let client = self.network.client(request.url(), permit.reuse)?;
        work.report_started(time::now());

        let mut sending = pin!(client.execute(request));
        let sent = tokio::select! {
            sent = &mut sending => sent,
            stop = work.next_stop() => {
                let Some((period, target)) = polling else { return Ok(work.stopped(stop.cause)) };
                // The answer may yet be a 202, whose work must be stopped too.
                let stopping = async {
                    match sending.await {
                        Ok(response) if response.status() == StatusCode::ACCEPTED => {
                            let poller = Poller::new(&self.network, work, action, period, target, &response);
                            let Ok(mut poller) = poller else { return false };
                            poller.cancel().await;
                            true
                        }
                        Ok(_) => true,
                        Err(error) => error.is_connect(),
                    }
                };
                return Ok(stop_remote_work(work, stop, Box::pin(stopping)).await);
            }
        };
        let response = match sent {
            Ok(response) => response,
            Err(error) => {
                permit.broke();
                let mut ending = unanswered(error, &peer);
                ending.service_down = to_service && ending.result.outcome() == Outcome::Unreachable;
                return Ok(ending);
            }
        };
        permit.answered(&response);
        let status = response.status();
        let mut ending = match polling {
            Some((period, target)) if status == StatusCode::ACCEPTED => {
                let poller = Poller::new(&self.network, work, action, period, target, &response);
                drop((response, permit));
                match poller {
                    Ok(poller) => Box::pin(follow(work, poller)).await,
                    Err(reason) => Ending::failed(reason),
                }
            }
            _ => read(work, action, response, &peer).await,
        };
        ending.result.http_status.get_or_insert(status.as_u16().into());
        Ok(ending)
    }
}

async fn read(work: &Work, action: &HttpAction, response: Response, peer: &str) -> Ending {
    tokio::select! {
        judged = answer::judge(response, action, peer, &work.output) => {
            judged.unwrap_or_else(|error| broke(error, peer))
        }
        stop = work.next_stop() => work.stopped(stop.cause),
    }
}

/// Follows accepted work to its end.
async fn follow(work: &Work, mut poller: Poller<'_>) -> Ending {
    let stop = tokio::select! {
        ending = poller.wait() => return ending,
        stop = work.next_stop() => stop,
    };
    let stopping = async {
        poller.cancel().await;
        true
    };
    stop_remote_work(work, stop, stopping).await
}

/// Gives `stopping` the attempt's grace. It tells whether the service's work is known to have ended.
async fn stop_remote_work(work: &Work, stop: Stop, stopping: impl Future<Output = bool>) -> Ending {
    let kill_at = match stop.cause {
        Cause::Lease => stop.kill_at,
        _ => stop.kill_at.max(clock::now() + LEAST_GRACE),
    };
    let mut ending = work.stopped(stop.cause);
    if work.within_grace(stopping, kill_at).await != Some(true) {
        ending.result.reason += "; the service did not say within kill_grace that the work has ended, so it may go on";
    }
    ending
}

fn unanswered(error: reqwest::Error, peer: &str) -> Ending {
    if error.is_builder() {
        Ending::failed(root_cause(&error.without_url()))
    } else if error.is_connect() {
        Ending::new(Outcome::Unreachable, format!("cannot connect to {peer}: {}", root_cause(&error.without_url())))
    } else {
        broke(error, peer)
    }
}

fn broke(error: reqwest::Error, peer: &str) -> Ending {
    let cause = root_cause(&error.without_url());
    Ending::new(Outcome::Unknown, format!("the connection to {peer} broke after the request was sent: {cause}"))
}
