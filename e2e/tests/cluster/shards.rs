//! Runs that are split over agents, and which agent gets what.

use std::collections::{BTreeMap, BTreeSet};

use belfry_e2e::{Cluster, Event, is_alive};
use belfry_proto::v1::{AgentState, RunState};

fn shards(events: &[Event]) -> Vec<u32> {
    let mut shards: Vec<_> = events.iter().map(|event| event.shard).collect();
    shards.sort();
    shards
}

fn by_agent<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<(&'a str, usize)> {
    let mut counts = BTreeMap::new();
    events.into_iter().for_each(|event| *counts.entry(&*event.agent).or_default() += 1);
    counts.into_iter().collect()
}

fn of_run(events: Vec<Event>, run: &str) -> Vec<Event> {
    events.into_iter().filter(|event| event.run == run).collect()
}

#[tokio::test]
async fn twelve_shards_each_succeed_though_one_agent_dies_before_the_run_and_one_during_it() {
    let cluster = Cluster::embedded().await;
    let (a, b) = (cluster.start_agent("a", &[]).await, cluster.start_agent("b", &[]).await);
    cluster.start_agent("c", &[]).await;
    let job = "{name: j, shards: 12, on_lost: rerun, lost_after: 5s, shell: 'witness start $$; gate go; witness end'}";
    cluster.cli.apply(job).await;

    a.kill();
    cluster.api.wait_for_agent("a", AgentState::Disconnected).await;
    let id = cluster.api.start_run("j").await;
    let first = cluster.witness.wait_for("start", 12).await;
    assert_eq!(by_agent(&first), [("b", 6), ("c", 6)]);
    b.kill();
    let all = cluster.witness.wait_for("start", 18).await;
    for (old, new) in first.iter().flat_map(|old| all[12..].iter().map(move |new| (old, new))) {
        if old.shard == new.shard {
            assert!(old.agent == "b" && !is_alive(old.note.parse().unwrap()), "{old:#?}");
            assert!(new.idempotency_key == old.idempotency_key && new.fencing_token > old.fencing_token, "{new:#?}");
        }
    }
    cluster.witness.open_gate("go");

    let run = cluster.api.wait_for_end(&id, RunState::Succeeded).await;
    let ends = cluster.witness.events("end");
    assert_eq!((shards(&ends), by_agent(&ends)), ((0..12).collect(), vec![("c", 12)]));
    assert!(run.shard_count == 12 && cluster.witness.all().iter().all(|event| event.shard_count == 12));
}

#[tokio::test]
async fn a_dead_agents_shards_are_lost_by_default_and_a_retry_repeats_only_what_did_not_succeed() {
    let cluster = Cluster::embedded().await;
    let a = cluster.start_agent("a", &[]).await;
    cluster.start_agent("b", &[]).await;
    let job = r#"
        name: j
        shards: {params: [north, east, south, west]}
        params: {day: monday}
        lost_after: 3s
        shell: witness start; gate go; echo $BELFRY_SHARD_PARAM; witness end $BELFRY_PARAM_DAY"#;
    cluster.cli.apply(job).await;
    let id = cluster.cli.ok(&["job", "run", "j", "--param", "day=friday"]).await.trim().to_owned();
    let on_a: Vec<_> = cluster.witness.wait_for("start", 4).await.into_iter().filter(|one| one.agent == "a").collect();
    a.kill();
    belfry_e2e::wait_until("a's shards are lost", async || {
        cluster.api.run(&id).await.shards.iter().filter(|shard| shard.state() == RunState::Lost).count() == 2
    })
    .await;
    cluster.witness.open_gate("go");
    let lost = cluster.api.wait_for_end(&id, RunState::Lost).await;
    assert!(lost.reason.starts_with("2 of 4 shards did not succeed") && cluster.witness.count("start") == 4);

    let retry = cluster.cli.ok(&["run", "retry", &id, "--wait"]).await.trim().to_owned();
    let again = of_run(cluster.witness.events("end"), &retry);
    assert_eq!((shards(&again), shards(&cluster.witness.events("end"))), (shards(&on_a), vec![0, 1, 2, 3]));
    for new in &again {
        let old = on_a.iter().find(|old| old.shard == new.shard).unwrap();
        assert_eq!((&new.idempotency_key, new.scheduled, new.shard_count), (&old.idempotency_key, old.scheduled, 4));
        assert_eq!(new.note, "friday");
        let output = cluster.cli.ok(&["run", "logs", &retry, "--shard", &new.shard.to_string()]).await;
        assert_eq!(output.trim(), ["north", "east", "south", "west"][new.shard as usize]);
    }
    let shown = cluster.cli.ok(&["run", "get", &retry]).await;
    assert!(shown.contains(&format!("retry of run {id}")) && shown.contains("2 of 2 succeeded"), "{shown}");
    cluster.cli.run(&["run", "retry", &retry]).await.expect_error(1, &["every shard of it succeeded"]);
    // The first run stays lost, but its shards are done, and another retry would do them twice.
    cluster.cli.run(&["run", "retry", &id]).await.expect_error(1, &[&retry]);
}

#[tokio::test]
async fn a_thousand_shards_each_run_once_and_let_another_job_through() {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &["--slots", "4"]).await;
    cluster.start_agent("b", &["--slots", "4"]).await;
    let big = "{name: big, shards: 1000, shell: 'echo $BELFRY_SHARD_INDEX | tee -a done; [ -e gates/go ] || gate go'}";
    cluster.cli.apply(&format!("[{big}, {{name: small, shell: witness small $(wc -l <done)}}]")).await;
    let id = cluster.api.start_run("big").await;
    let small = cluster.api.start_run("small").await;
    assert_eq!(cluster.api.run(&small).await.reason, "no matching agent has a free slot");
    cluster.witness.open_gate("go");

    let run = cluster.api.wait_for_end(&id, RunState::Succeeded).await;
    let done = std::fs::read_to_string(cluster.sandbox.path("done")).unwrap();
    let mut done: Vec<u32> = done.lines().map(|line| line.parse().unwrap()).collect();
    done.sort();
    assert_eq!((done, run.succeeded_shards), ((0..1000).collect(), 1000));
    assert_eq!(run.agents.iter().map(|name| &**name).collect::<BTreeSet<_>>(), ["a", "b"].into());
    let ahead: u32 = cluster.witness.wait_for("small", 1).await[0].note.parse().unwrap();
    assert!(ahead < 500, "the small job waited for {ahead} shards");
    assert_eq!(cluster.cli.ok(&["run", "logs", &id]).await.lines().count(), 1000);
}

#[tokio::test]
async fn parallel_caps_a_run_and_an_agent_that_joins_takes_waiting_shards() {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &["--slots", "2"]).await;
    cluster.cli.apply("{name: j, shards: {count: 6, parallel: 3}, shell: witness start; gate go; witness end}").await;
    let id = cluster.api.start_run("j").await;
    cluster.witness.wait_for("start", 2).await;
    cluster.start_agent("b", &[]).await;
    assert_eq!(by_agent(&cluster.witness.wait_for("start", 3).await), [("a", 2), ("b", 1)]);
    cluster.witness.open_gate("go");

    cluster.api.wait_for_end(&id, RunState::Succeeded).await;
    let mut alive = 0;
    for event in cluster.witness.all() {
        alive += if event.label == "start" { 1 } else { -1 };
        assert!(alive <= 3, "{event:#?}");
    }
    assert_eq!(shards(&cluster.witness.events("end")), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_broadcast_runs_once_on_each_matching_agent_and_is_retried_where_it_failed() {
    let cluster = Cluster::embedded().await;
    for (name, label) in [("a", "cache=yes"), ("b", "cache=yes"), ("c", "cache=no")] {
        cluster.start_agent(name, &["--label", label]).await;
    }
    let job = "
        name: flush
        shards: broadcast
        agents: {labels: {cache: yes}}
        shell: witness flush; [ $BELFRY_AGENT = a ] || [ -e gates/mended ]";
    cluster.cli.apply(job).await;
    let id = cluster.api.start_run("flush").await;
    cluster.api.wait_for_end(&id, RunState::Failed).await;
    let first = cluster.witness.events("flush");
    assert_eq!((shards(&first), by_agent(&first)), (vec![0, 1], vec![("a", 1), ("b", 1)]));

    cluster.witness.open_gate("mended");
    cluster.cli.ok(&["run", "retry", &id, "--wait"]).await;
    assert_eq!(by_agent(&cluster.witness.events("flush")), [("a", 1), ("b", 2)]);
}

#[tokio::test]
async fn each_routing_does_what_it_is_for() {
    let cluster = Cluster::embedded().await;
    let mut agents = BTreeMap::new();
    for (name, slots) in [("a", "8"), ("b", "16")] {
        agents.insert(name, cluster.start_agent(name, &["--slots", slots]).await);
    }
    for routing in ["least-loaded", "round-robin", "hash", "sticky"] {
        let job = format!("name: {routing}\nshards: 6\nagents: {{routing: {routing}}}\nshell: witness ran; gate go");
        cluster.cli.apply(&job).await;
    }
    let run = async |job| {
        let id = cluster.api.start_run(job).await;
        cluster.api.wait_for_end(&id, RunState::Succeeded).await;
        of_run(cluster.witness.events("ran"), &id)
    };
    let (loaded, ()) = tokio::join!(run("least-loaded"), async {
        cluster.witness.wait_for("ran", 6).await;
        cluster.witness.open_gate("go");
    });
    assert_eq!(by_agent(&loaded), [("a", 2), ("b", 4)]);
    assert_eq!(by_agent(&run("round-robin").await), [("a", 3), ("b", 3)]);

    let places = |events: Vec<Event>| events.into_iter().map(|one| (one.shard, one.agent)).collect::<BTreeSet<_>>();
    assert_eq!(places(run("hash").await), places(run("hash").await));

    let home = run("sticky").await.remove(0).agent;
    assert_eq!(by_agent(&run("sticky").await), [(&*home, 6)]);
    agents[&*home].stop().await;
    assert!(run("sticky").await.iter().all(|event| event.agent != home));
}
