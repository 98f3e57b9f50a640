//! Whether the service beside the agent can take work.

use std::{sync::Arc, time::Duration};

use tokio::{
    net::TcpStream,
    sync::Notify,
    time::{sleep, timeout},
};
use url::Url;

use crate::{
    action::{
        Workshop,
        http::{Clients, address, root_cause},
    },
    driver::{Event, Events},
};

const PERIOD: Duration = Duration::from_millis(500);
const PERIOD_WHEN_DOWN: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(2);

pub enum Probe {
    /// Ready while this answers 2xx.
    Get(Url),
    /// Ready while this host and port accept connections.
    Connect(Url),
}

impl Probe {
    /// Why the service is not ready. Empty when it is.
    pub async fn check(&self, clients: &Clients) -> String {
        let (Self::Get(url) | Self::Connect(url)) = self;
        let address = address(url);
        let check = async {
            if let Self::Connect(_) = self {
                return TcpStream::connect(&address).await.map(drop).map_err(|error| root_cause(&error));
            }
            let response = clients.direct(url)?.get(url.clone()).send().await.map_err(|error| root_cause(&error))?;
            let status = response.status();
            if status.is_success() { Ok(()) } else { Err(format!("{} answered {status}", url.path())) }
        };
        match timeout(PATIENCE, check).await.unwrap_or_else(|_| Err("no answer in 2s".into())) {
            Ok(()) => String::new(),
            Err(why) => format!("the service at {address} is not ready: {why}"),
        }
    }
}

/// Probes for ever. `service_down` discards a probe that is under way, whose good news would be stale.
pub async fn watch(probe: Probe, workshop: Arc<Workshop>, service_down: Arc<Notify>, events: Events) {
    let mut period = PERIOD_WHEN_DOWN;
    loop {
        let next = async {
            sleep(period).await;
            probe.check(&workshop.clients).await
        };
        period = tokio::select! {
            biased;
            () = service_down.notified() => PERIOD_WHEN_DOWN,
            reason = next => {
                let period = if reason.is_empty() { PERIOD } else { PERIOD_WHEN_DOWN };
                let _ = events.send(Event::Probed(reason));
                period
            }
        };
    }
}
