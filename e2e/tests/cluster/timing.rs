//! When jobs fire. A busy machine may make a run late, so these judge scheduled times, and that nothing is early.

use belfry_common::time;
use belfry_e2e::{Cluster, assert_each_once, millis};
use belfry_proto::v1::RunState;

async fn with_an_agent() -> Cluster {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &[]).await;
    cluster
}

#[tokio::test]
async fn a_quartz_expression_with_a_trailing_space_fires_each_minute() {
    let (cluster, before) = (Cluster::embedded().await, time::now());
    cluster.cli.apply("name: close-orders\nschedule: '0 0/1 * * * ? '\nshell: 'true'").await;

    let next = cluster.cli.json(&["job", "get", "close-orders"]).await["nextRunTime"].clone();

    let next = next.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    assert!(next % 60_000 == 0 && before < next && next <= time::now() + 60_000, "{}", time::rfc3339(next));
}

#[tokio::test]
async fn everyday_forms_of_each_dialect_are_accepted() {
    let cluster = Cluster::embedded().await;
    for (name, cron) in [("unix", "30 2 1 1 *"), ("spring", "0 30 2 1 JAN *"), ("quartz", "0 30 2 1 1 ? *")] {
        cluster.cli.apply(&format!("{{name: {name}, schedule: '{cron}', shell: 'true'}}")).await;
        let job = cluster.cli.json(&["job", "get", name]).await;
        assert!(job["nextRunTime"].as_str().unwrap().contains("-01-01T02:30:00"), "{job}");
    }
}

#[tokio::test]
async fn a_delay_counts_from_the_end_of_the_last_run() {
    let cluster = with_an_agent().await;
    cluster.cli.apply("{name: poll, schedule: {delay: 5s}, shell: witness start; sleep 1; witness end}").await;

    let starts = cluster.witness.wait_for("start", 2).await;

    let first = cluster.api.run(&starts[0].run).await;
    assert_eq!(starts[1].scheduled, millis(first.end_time) + 5000);
    assert!(starts[1].time >= cluster.witness.events("end")[0].time + 5000);
}

#[tokio::test]
async fn a_fixed_rate_does_not_drift() {
    let cluster = with_an_agent().await;
    cluster.cli.apply("{name: tick, schedule: {every: 200ms}, overlap: allow, shell: witness tick}").await;
    cluster.witness.wait_for("tick", 25).await;

    // Drift only ever adds up, whereas a busy machine catches up in the end.
    let after = time::now();
    cluster.witness.wait_for_event("tick", |tick| tick.scheduled > after && tick.time - tick.scheduled < 200).await;

    let ticks = cluster.settle("tick", "tick").await;
    assert_each_once(&ticks, 200);
    assert_eq!(ticks[0].scheduled % 200, 0);
}

#[tokio::test]
async fn a_one_off_runs_once_at_its_time() {
    let cluster = with_an_agent().await;
    let at = time::now() + 5000;
    let job = format!("{{name: once, schedule: {{at: '{}'}}, shell: witness once}}", time::rfc3339(at));
    cluster.cli.apply(&job).await;

    let event = cluster.witness.wait_for("once", 1).await.remove(0);
    cluster.api.wait_for_end(&event.run, RunState::Succeeded).await;
    assert!(event.scheduled == at && event.time >= at, "{event:#?}");

    cluster.schedulers[0].restart();
    cluster.schedulers[0].wait_ready().await;
    assert!(cluster.cli.apply(&job).await.stdout.contains("unchanged"));
    assert!(cluster.cli.json(&["job", "get", "once"]).await["nextRunTime"].is_null());
    assert_eq!((cluster.api.runs_of("once").await.len(), cluster.witness.count("once")), (1, 1));
}

#[tokio::test]
async fn an_occurrence_is_skipped_while_the_last_run_is_going() {
    let cluster = with_an_agent().await;
    cluster.cli.apply("{name: slow, schedule: {every: 200ms}, shell: witness start; gate go; witness end}").await;
    let first = cluster.witness.wait_for("start", 1).await.remove(0);

    let skipped = cluster.api.wait_for_run("slow", |run| run.state() == RunState::Skipped).await;
    assert!(skipped.reason.contains(&first.run), "{}", skipped.reason);
    assert_eq!(cluster.witness.count("start"), 1);

    cluster.witness.open_gate("go");
    cluster.witness.wait_for("end", 3).await;
    let labels: Vec<_> = cluster.witness.all().into_iter().map(|event| event.label).collect();
    assert!(labels.chunks_exact(2).all(|pair| pair == ["start", "end"]), "{labels:?}");
}

#[tokio::test]
async fn runs_overlap_when_the_job_allows_it() {
    let cluster = with_an_agent().await;
    let job = "{name: slow, schedule: {every: 500ms}, overlap: allow, shell: witness start; gate go; witness end}";
    cluster.cli.apply(job).await;

    cluster.witness.wait_for("start", 3).await;
    assert_eq!(cluster.witness.count("end"), 0);

    cluster.witness.open_gate("go");
    assert_each_once(&cluster.settle("slow", "end").await, 500);
}
