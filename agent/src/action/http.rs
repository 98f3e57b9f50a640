//! `http`: sending the request, and telling "never sent" from "nobody knows".

use std::{
    error::Error,
    sync::{Arc, OnceLock},
    time::Duration,
};

use belfry_common::{time, tls};
use belfry_proto::{agent::Outcome, v1::HttpAction};
use reqwest::{Client, Request, StatusCode, redirect};
use url::Url;

use super::{Ending, Stops, Work, request};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A request that meets a server closing an idle connection has an unknown outcome. No server closes one this soon.
const IDLE_TIMEOUT: Duration = Duration::from_millis(200);

/// Clients are built on first use, and read the system's certificates only for https: an idle agent stays small.
pub struct Clients {
    service: Option<Url>,
    /// By whether they may use a proxy, then by whether they are for https.
    built: [[OnceLock<Client>; 2]; 2],
}

impl Clients {
    pub fn new(service: Option<Url>) -> Self {
        Self { service, built: Default::default() }
    }

    /// A client that uses no proxy.
    pub fn direct(&self, url: &Url) -> Result<&Client, String> {
        self.get(url, false)
    }

    fn get(&self, url: &Url, proxy: bool) -> Result<&Client, String> {
        let secure = url.scheme() == "https";
        let cell = &self.built[usize::from(proxy)][usize::from(secure)];
        if let Some(client) = cell.get() {
            return Ok(client);
        }
        // A program that has chosen a provider keeps it.
        let _ = Arc::unwrap_or_clone(tls::provider()).install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("belfry-agent/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_title_case_headers();
        if !proxy {
            builder = builder.no_proxy();
        }
        if !secure {
            // Only HTTP/2 has refusals that are safe to retry, and being ready for one costs a copy of each request.
            builder = builder.tls_certs_only([]).retry(reqwest::retry::never().max_retries_per_request(0));
        }
        let client =
            builder.build().map_err(|error| format!("cannot set up an HTTP client: {}", root_cause(&error)))?;
        Ok(cell.get_or_init(|| client))
    }
}

pub(super) async fn call(work: &Work, action: &HttpAction, mut stops: Stops) -> Result<Ending, String> {
    let clients = &work.workshop.clients;
    let facts = work.facts().into_iter().map(|(_, header, value)| (header, value));
    let request = work.with_values(|values| request::build(action, clients.service.as_ref(), facts, values))?;
    let to_service = clients.service.as_ref().is_some_and(|service| service.origin() == request.url().origin());
    let client = clients.get(request.url(), !to_service && !is_loopback(request.url()))?;
    // A URL's host is lower-cased, so a secret in it would slip past the mask.
    let peer = match action.url.split('/').nth(2) {
        Some(host) if !to_service && host.contains("secrets.") => "the server".into(),
        _ => address(request.url()),
    };
    work.report_started(time::now());
    let mut status = None;
    let mut ending = tokio::select! {
        ending = exchange(work, client, request, &action.expect, &peer, &mut status) => ending,
        stop = work.next_stop(&mut stops) => work.stopped(stop.cause),
    };
    ending.result.http_status = status.map(|status| status.as_u16().into());
    ending.service_down = to_service && ending.result.outcome() == Outcome::Unreachable;
    Ok(ending)
}

async fn exchange(
    work: &Work,
    client: &Client,
    request: Request,
    expect: &[String],
    peer: &str,
    status: &mut Option<StatusCode>,
) -> Ending {
    let broke = |error: reqwest::Error| {
        let cause = root_cause(&error.without_url());
        Ending::new(Outcome::Unknown, format!("the connection to {peer} broke after the request was sent: {cause}"))
    };
    let mut response = match client.execute(request).await {
        Ok(response) => response,
        Err(error) if error.is_builder() => return Ending::failed(root_cause(&error.without_url())),
        Err(error) if error.is_connect() => {
            let cause = root_cause(&error.without_url());
            return Ending::new(Outcome::Unreachable, format!("cannot connect to {peer}: {cause}"));
        }
        Err(error) => return broke(error),
    };
    let status = *status.insert(response.status());
    let body = async {
        while let Some(chunk) = response.chunk().await? {
            work.output.stdout(&chunk);
        }
        Ok(())
    };
    match body.await {
        _ if !is_expected(status, expect) => {
            let note = if status.is_redirection() { "; redirects are not followed" } else { "" };
            Ending::failed(format!("{peer} answered {status}{note}"))
        }
        Ok(()) => Ending::new(Outcome::Succeeded, ""),
        Err(error) => broke(error),
    }
}

fn is_expected(status: StatusCode, expect: &[String]) -> bool {
    let matches = |pattern: &String| {
        let mut digits = pattern.bytes().zip(status.as_str().bytes());
        pattern.len() == 3 && digits.all(|(wanted, got)| wanted == got || wanted.eq_ignore_ascii_case(&b'x'))
    };
    if expect.is_empty() { status.is_success() } else { expect.iter().any(matches) }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(ip)) => ip.is_loopback(),
        Some(url::Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    }
}

/// `HOST:PORT`.
pub fn address(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

/// The innermost error's text, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let text = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string();
    text.split(" (os error").next().unwrap_or_default().into()
}
