//! What happens when a job is due while it is still going, with a leader change in the middle.

use belfry_e2e::{Cluster, Event, assert_each_once, millis};
use belfry_proto::v1::RunState;

/// Each `start` is followed by the `end` of the same run, before anything else.
#[track_caller]
fn assert_one_at_a_time(events: &[Event]) {
    for pair in events.chunks(2) {
        let ends = |end: &Event| end.label == "end" && end.run == pair[0].run;
        assert!(pair[0].label == "start" && pair.get(1).is_none_or(ends), "two were alive together: {pair:#?}");
    }
}

async fn two_agents_with(job: &str) -> Cluster {
    let cluster = Cluster::on_etcd(2).await;
    cluster.start_agent("a", &[]).await;
    cluster.start_agent("b", &[]).await;
    cluster.cli.apply(job).await;
    cluster
}

/// Returns when the new leader was seen.
async fn kill_the_leader(cluster: &Cluster) -> i64 {
    let leader = cluster.leader().await;
    leader.kill();
    cluster.leader_other_than(&leader).await;
    belfry_common::time::now()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_long_job_due_every_second_is_never_alive_twice_and_its_skips_are_recorded() {
    let cluster = two_agents_with("{name: j, schedule: {every: 1s}, shell: witness start; gate go; witness end}").await;
    let long = cluster.witness.wait_for("start", 1).await.remove(0);
    let elected = kill_the_leader(&cluster).await;
    let skipped = |run: &belfry_proto::v1::Run| run.state() == RunState::Skipped;
    let last = |run: &belfry_proto::v1::Run| millis(run.last_scheduled_time.or(run.scheduled_time));
    let skip = cluster.api.wait_for_run("j", |run| skipped(run) && last(run) > elected).await;
    assert_eq!((skip.reason, cluster.witness.count("start")), (format!("run {} was still going", long.run), 1));
    cluster.witness.open_gate("go");
    let starts = cluster.witness.wait_for("start", 3).await;

    assert_one_at_a_time(&cluster.witness.all());
    let mut answered: Vec<_> = starts.iter().map(|start| start.scheduled).collect();
    let end = starts.last().unwrap().scheduled;
    for skip in cluster.api.runs_of("j").await.iter().filter(|run| skipped(run) && last(run) < end) {
        answered.extend((millis(skip.scheduled_time)..=last(skip)).step_by(1000));
    }
    answered.sort();
    assert_eq!(answered, (long.scheduled..=end).step_by(1000).collect::<Vec<_>>(), "each second has one answer");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn queued_runs_keep_their_order_and_their_turns_through_a_leader_change() {
    let job = "{name: j, schedule: {every: 1s}, overlap: queue, shell: witness start; gate go; witness end}";
    let cluster = two_agents_with(job).await;
    let first = cluster.witness.wait_for("start", 1).await.remove(0);
    cluster.api.wait_for_run("j", |run| run.reason == format!("waiting for run {} to end", first.run)).await;
    let elected = kill_the_leader(&cluster).await;
    cluster.api.wait_for_run("j", |run| millis(run.scheduled_time) > elected).await;
    assert_eq!(cluster.witness.count("start"), 1);
    cluster.witness.open_gate("go");
    cluster.witness.wait_for_event("end", |end| end.scheduled > elected).await;

    let starts = cluster.witness.events("start");
    assert!(starts.is_sorted_by_key(|start| start.scheduled), "{starts:#?}");
    assert_each_once(&starts, 1000);
    assert_one_at_a_time(&cluster.witness.all());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_replacement_waits_for_the_old_run_to_stop_even_under_a_new_leader() {
    let job = "
        name: j
        overlap: replace
        kill_grace: 5m
        shell: trap 'witness told; gate stop; witness end; exit' TERM; witness start; gate never & wait";
    let cluster = two_agents_with(job).await;
    let old = cluster.api.start_run("j").await;
    cluster.witness.wait_for("start", 1).await;
    let new = cluster.api.start_run("j").await;
    cluster.witness.wait_for("told", 1).await;
    kill_the_leader(&cluster).await;
    for agent in ["a", "b"] {
        cluster.api.wait_for_agent(agent, belfry_proto::v1::AgentState::Ready).await;
    }
    assert!(cluster.api.run(&old).await.stopping);
    assert_eq!(cluster.api.run(&new).await.reason, format!("waiting for run {old} to end"));
    cluster.witness.open_gate("stop");
    cluster.witness.wait_for("start", 2).await;
    assert_eq!(cluster.api.wait_for_end(&old, RunState::Cancelled).await.reason, format!("replaced by run {new}"));

    // The new leader also replaces a run that the old one created.
    cluster.api.start_run("j").await;
    cluster.witness.wait_for("start", 3).await;
    cluster.api.wait_for_end(&new, RunState::Cancelled).await;
    assert_one_at_a_time(&cluster.witness.all().into_iter().filter(|one| one.label != "told").collect::<Vec<_>>());
}

#[tokio::test]
async fn allowed_runs_are_alive_together() {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &[]).await;
    cluster.cli.apply("{name: j, schedule: {every: 500ms}, overlap: allow, shell: witness start; gate never}").await;
    cluster.witness.wait_for("start", 1).await;
    cluster.witness.assert_caught_up("start", 500).await;
}
