//! Emptying each channel's queue: in order, and apart from the others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use belfry_common::{
    name::{JobName, RunId},
    time::Millis,
};
use belfry_proto::{
    store::Alert,
    v1::{WebhookFormat, channel::Target},
};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};
use tracing::{debug, warn};

use super::{Alerts, Destination, Failure, Retry, chat, notice::Notice};
use crate::{engine::Engine, metrics::AlertOutcome, node::Desk};

/// An alert this old is given up when it next fails.
const PATIENCE: Millis = 24 * 3_600_000;
/// Tries at a message that the receiver objects to.
const BRIEF_TRIES: u32 = 3;
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// People get one message for a backlog of this many alerts or more, up to the second figure.
const DIGEST: (usize, usize) = (10, 200);
/// The wait after the engine could not be reached.
const PAUSE: Duration = Duration::from_millis(250);

impl Alerts {
    /// Sends alerts whenever this node leads.
    pub async fn run(self: Arc<Self>) {
        loop {
            let desk = self.node.await_desk().await;
            tokio::select! {
                () = desk.closed() => {}
                () = self.dispatch(&desk) => {}
            }
            self.failing().clear();
            sleep(PAUSE).await;
        }
    }

    /// Keeps one task going for each channel that has alerts waiting.
    async fn dispatch(self: &Arc<Self>, desk: &Desk) {
        let (mut tasks, mut busy) = (JoinSet::new(), BTreeMap::<JobName, AbortHandle>::new());
        loop {
            while tasks.try_join_next().is_some() {}
            busy.retain(|_, task| !task.is_finished());
            let Ok(channels) = desk.call(|engine| Ok(engine.alerted_channels().cloned().collect::<Vec<_>>())).await
            else {
                sleep(PAUSE).await;
                continue;
            };
            for name in channels {
                busy.entry(name.clone()).or_insert_with(|| tasks.spawn(self.clone().drain(desk.clone(), name)));
            }
            tokio::select! {
                () = self.node.alerts_raised() => {}
                Some(_) = tasks.join_next() => {}
            }
        }
    }

    /// The channel is read afresh for each try, so mending it takes effect on what waits.
    async fn drain(self: Arc<Self>, desk: Desk, name: JobName) {
        let (mut finished, mut failures, mut rest) = (Vec::new(), 0, Duration::ZERO);
        loop {
            let (done, channel) = (finished.clone(), name.clone());
            let Ok((to, mut alerts)) = desk.call(move |engine| Ok(next(engine, &channel, &done))).await else {
                sleep(PAUSE).await;
                continue;
            };
            finished.clear();
            // Resting comes after the commit, so that a new leader does not repeat what was sent.
            if !rest.is_zero() {
                sleep(std::mem::take(&mut rest)).await;
                continue;
            }
            if alerts.is_empty() {
                return;
            }
            let Some(to) = to else {
                self.failing().remove(&name);
                finished = self.give_up(&name, &alerts, "the channel was deleted");
                continue;
            };
            let notice = Notice::of(&alerts, to.cluster, &self.console);
            let permit = self.sending.acquire().await;
            let sent = self.send(&to, &notice, Duration::MAX).await;
            drop(permit);
            rest = pace(&to);
            let Err(Failure { why, retry }) = sent else {
                debug!(channel = name.as_str(), job = alerts[0].job, alerts = alerts.len(), "alert sent");
                self.node.metrics().alerts_ended(AlertOutcome::Sent, alerts.len());
                self.note_success(&name);
                (finished, failures) = (alerts.iter().map(|alert| alert.id).collect(), 0);
                continue;
            };
            self.note_failure(&name, &why);
            failures += 1;
            let now = self.node.now().wall;
            alerts.retain(|alert| is_hopeless(retry, failures, now - alert.time));
            match alerts.is_empty() {
                true => rest = rest.max(backoff(retry, failures)),
                false => (finished, failures) = (self.give_up(&name, &alerts, &why), 0),
            }
        }
    }

    fn give_up(&self, name: &JobName, alerts: &[Alert], reason: &str) -> Vec<u64> {
        let (job, run) = (&alerts[0].job, (alerts[0].run != 0).then(|| RunId(alerts[0].run).to_string()));
        warn!(channel = name.as_str(), job, run, count = alerts.len(), reason, "alert given up");
        self.node.metrics().alerts_ended(AlertOutcome::GivenUp, alerts.len());
        alerts.iter().map(|alert| alert.id).collect()
    }
}

/// Removes what is `done`, and gives the alerts of the channel's next message.
fn next(engine: &mut Engine, name: &JobName, done: &[u64]) -> (Option<Destination>, Vec<Alert>) {
    done.iter().for_each(|&id| engine.finish_alert(id));
    let to = Destination::of(engine, name);
    let for_program = to.as_ref().and_then(format) == Some(WebhookFormat::Json);
    let count = if for_program || (to.is_some() && engine.alerts_for(name).count() < DIGEST.0) { 1 } else { DIGEST.1 };
    (to, engine.alerts_for(name).take(count).cloned().collect())
}

fn format(to: &Destination) -> Option<WebhookFormat> {
    match &to.channel.target {
        Some(Target::Webhook(webhook)) if webhook.format() == WebhookFormat::Unspecified => Some(WebhookFormat::Json),
        Some(Target::Webhook(webhook)) => Some(webhook.format()),
        _ => None,
    }
}

fn pace(to: &Destination) -> Duration {
    format(to).map_or(Duration::ZERO, chat::pace)
}

pub(super) fn is_hopeless(retry: Retry, failures: u32, age: Millis) -> bool {
    match retry {
        Retry::Patiently(_) => age > PATIENCE,
        Retry::Briefly => failures >= BRIEF_TRIES,
        Retry::Never => true,
    }
}

pub(super) fn backoff(retry: Retry, failures: u32) -> Duration {
    let own = Duration::from_secs(1 << (failures - 1).min(16)).min(MAX_BACKOFF);
    match retry {
        Retry::Patiently(asked) => own.max(asked.min(MAX_RETRY_AFTER)),
        Retry::Briefly | Retry::Never => own,
    }
}
