//! Prints each run as it ends.

use std::{sync::mpsc, thread, time::Duration};

use belfry_common::{name, time};
use belfry_proto::v1::{Run, WatchRunsRequest};
use tonic::Streaming;
use unicode_width::UnicodeWidthStr;

use crate::{
    api::Api,
    failure::Outcome,
    output::{self, Cell, Style, harmless, words},
};

/// Runs that may wait for a terminal that is slow or stopped. Further ones are only counted.
const BACKLOG: usize = 1000;

pub async fn open(api: &Api) -> Outcome<Streaming<Run>> {
    api.call(async |link| link.runs().watch_runs(WatchRunsRequest::default()).await).await
}

/// Never ends: the scheduler and the agent go on whatever happens to the watch.
pub async fn follow(api: &Api, mut runs: Streaming<Run>) -> Outcome {
    // A write that blocks must not hold up the scheduler and the agent, which share this task.
    let (printer, queue) = mpsc::sync_channel(BACKLOG);
    thread::spawn(move || print(queue));
    let mut unseen = 0;
    loop {
        while let Ok(Some(run)) = api.next(&mut runs).await {
            if run.has_ended() {
                unseen = if printer.try_send((run, unseen)).is_ok() { 0 } else { unseen + 1 };
            }
        }
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            if let Ok(again) = open(api).await {
                break runs = again;
            }
        }
    }
}

fn print(queue: mpsc::Receiver<(Run, u64)>) {
    let (zone, mut job_width) = (words::local_zone(), 12);
    for (run, unseen) in queue {
        if unseen > 0 {
            output::line(format!("… and {}; see `belfry run list`", words::count(unseen, "more run")));
        }
        let ended = time::instant(run.end_time.as_ref().map_or_else(time::now, time::from_timestamp));
        let job = name::short(&run.job);
        job_width = job_width.max(job.width());
        let line = format!(
            "{}  {}  {}  {}  {:>6}  {}",
            Style::Dim.out(ended.to_zoned_datetime(zone.clone()).strftime("%H:%M:%S")),
            run.id,
            Cell::from(job).padded(job_width),
            words::run_state(&run).padded(9),
            words::took(run.start_time, run.end_time),
            harmless(&run.reason),
        );
        output::line(line.trim_end());
    }
}
