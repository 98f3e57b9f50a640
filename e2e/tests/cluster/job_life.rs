//! A job from its creation to its deletion, while everything runs.

use belfry_common::time;
use belfry_e2e::{Cluster, Event, Process, is_alive, millis, wait_until};
use belfry_proto::v1::RunState;

/// A cluster with a job, `clock`, whose ticks show that the scheduler has got past a given time.
async fn ticking() -> Cluster {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &[]).await;
    cluster.cli.apply("{name: clock, schedule: {every: 250ms}, shell: witness clock}").await;
    cluster
}

/// Lets a second of the schedule go by, and returns the events of `label` that were scheduled from now on.
async fn in_the_next_second(cluster: &Cluster, label: &str) -> Vec<Event> {
    let now = time::now();
    cluster.witness.wait_for_event("clock", |tick| tick.scheduled > now + 1000).await;
    cluster.witness.events(label).into_iter().filter(|event| event.scheduled > now).collect()
}

#[tokio::test]
async fn a_change_takes_effect_and_the_same_file_again_changes_nothing() {
    let cluster = ticking().await;
    let created = cluster.cli.apply("{name: job, schedule: {every: 250ms}, shell: witness old}").await;
    assert!(created.stdout.contains("created"), "{created:#?}");
    cluster.witness.wait_for("old", 2).await;

    let new = "{name: job, schedule: {every: 700ms}, shell: witness new}";
    assert!(cluster.cli.apply(new).await.stdout.split_whitespace().any(|word| word == "changed"));
    let changed = time::now();
    assert_eq!(in_the_next_second(&cluster, "old").await, []);
    cluster.witness.wait_for_event("new", |event| event.scheduled > changed).await;
    assert!(cluster.witness.events("new").iter().all(|event| event.scheduled < changed || event.scheduled % 700 == 0));

    let etag = cluster.api.job("job").await.etag;
    assert!(cluster.cli.apply(new).await.stdout.contains("unchanged"));
    assert_eq!(cluster.api.job("job").await.etag, etag);
}

#[tokio::test]
async fn a_paused_job_runs_only_by_hand_and_is_not_caught_up() {
    let cluster = ticking().await;
    let job = "{name: job, schedule: {every: 250ms}, shell: witness ran}";
    cluster.cli.apply(job).await;
    cluster.witness.wait_for("ran", 1).await;

    cluster.settle("job", "ran").await;
    let paused = time::now();
    cluster.cli.apply(job).await;
    assert_eq!(in_the_next_second(&cluster, "ran").await, []);
    let by_hand = cluster.cli.json(&["job", "run", "job", "--wait"]).await;

    let resuming = time::now();
    cluster.cli.ok(&["job", "resume", "job"]).await;
    cluster.witness.wait_for_event("ran", |event| event.scheduled > resuming).await;
    let during = cluster.witness.events("ran").into_iter().filter(|ran| (paused..resuming).contains(&ran.scheduled));
    assert_eq!(during.map(|event| event.run).collect::<Vec<_>>(), [by_hand["id"].as_str().unwrap()]);
    cluster.api.wait_for_run("job", |run| run.state() == RunState::Skipped && run.reason.contains("paused")).await;
}

#[tokio::test]
async fn a_run_by_hand_is_told_its_parameters_and_leaves_a_record() {
    let cluster = ticking().await;
    let job = "
name: greet
group: sales
params: {who: world, how: politely}
exec: {argv: [sh, -c, 'witness greet \"$0\" $BELFRY_PARAM_HOW; echo out; echo err >&2', '{{params.who}}']}";
    cluster.cli.apply(job).await;

    let flags = ["--param", "who=Ada; true", "--scheduled-time", "2020-01-01T00:00:00Z", "--wait"];
    cluster.cli.ok(&[&["job", "run", "sales/greet"], &flags[..]].concat()).await;

    let [event] = cluster.witness.events("greet").try_into().unwrap();
    assert_eq!((&*event.job, &*event.note, &*event.agent), ("sales/greet", "Ada; true politely", "a"));
    assert_eq!((event.scheduled, event.shard, event.shard_count, event.attempt), (1_577_836_800_000, 0, 1, 1));
    let run = cluster.api.run(&event.run).await;
    assert!((millis(run.start_time)..=millis(run.end_time)).contains(&event.time), "{run:#?} {event:#?}");
    assert_eq!(cluster.cli.json(&["job", "get", "sales/greet"]).await["lastRun"]["id"], event.run);
    let logs = cluster.cli.run(&["run", "logs", &event.run]).await.expect_code(0);
    assert!(logs.stdout.contains("out\n") && (logs.stdout + &logs.stderr).contains("err\n"));
}

#[tokio::test]
async fn groups_keep_jobs_of_the_same_name_apart() {
    let cluster = ticking().await;
    let job = |group| format!("{{name: job, group: {group}, schedule: {{every: 250ms}}, shell: witness {group}}}");
    cluster.cli.apply(&[job("red"), job("blue")].join("\n---\n")).await;
    cluster.witness.wait_for("red", 1).await;

    cluster.cli.ok(&["job", "delete", "red/job"]).await;

    assert_eq!(in_the_next_second(&cluster, "red").await, []);
    assert!(cluster.witness.wait_for_more("blue", 1).await.iter().all(|event| event.job == "blue/job"));
    cluster.cli.run(&["job", "get", "red/job"]).await.expect_error(1, &["red/job"]);
    assert_eq!(cluster.cli.json(&["job", "list", "--group", "blue"]).await["jobs"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn cancel_delete_and_timeout_each_end_the_whole_process_tree() {
    let cluster = ticking().await;
    for (name, timeout, state) in [
        ("cancel", "1h", RunState::Cancelled),
        ("delete", "1h", RunState::Cancelled),
        ("wait", "3s", RunState::TimedOut),
    ] {
        let script = format!("(trap '' TERM; exec sleep 600) & sleep 600 | sh -c 'witness {name} $0 $$; cat' $!");
        let job = format!("{{name: {name}, timeout: {timeout}, kill_grace: 200ms, shell: \"{script}\"}}");
        cluster.cli.apply(&job).await;
        let id = cluster.api.start_run(name).await;
        let pids = cluster.witness.wait_for(name, 1).await.remove(0).note;

        match name {
            "cancel" => drop(cluster.cli.ok(&["run", "cancel", &id]).await),
            "delete" => drop(cluster.cli.ok(&["job", "delete", name]).await),
            _ => {}
        }

        assert!(!cluster.api.wait_for_end(&id, state).await.reason.is_empty());
        assert!(!pids.split(' ').any(|pid| is_alive(pid.parse().unwrap())), "{name} left one of {pids}");
    }
}

#[tokio::test]
async fn a_failed_script_is_retried_and_its_exit_code_reported() {
    let cluster = ticking().await;
    cluster.cli.apply("{name: bad, retries: {count: 1, backoff: 10ms}, shell: witness try; exit 7}").await;

    cluster.cli.run(&["job", "run", "bad", "--wait"]).await.expect_error(3, &["7"]);

    let [first, second] = cluster.witness.events("try").try_into().unwrap();
    assert_eq!((first.attempt, second.attempt, &first.idempotency_key), (1, 2, &second.idempotency_key));
    assert!(second.fencing_token > first.fencing_token);
    let failed = cluster.cli.json(&["run", "list", "--state", "failed"]).await;
    assert_eq!(failed["runs"][0]["id"], first.run);
}

#[tokio::test]
async fn heavy_output_on_both_streams_does_not_block() {
    let cluster = ticking().await;
    let script = "yes out | head -c 20000000 & yes err | head -c 20000000 >&2; wait; echo the end; witness end";
    cluster.cli.apply(&format!("{{name: loud, shell: '{script}'}}")).await;

    let id = cluster.api.start_run("loud").await;

    let run = cluster.api.wait_for_end(&id, RunState::Succeeded).await;
    assert_eq!((cluster.witness.count("end"), run.shards[0].attempts[0].output_bytes), (1, 40_000_008));
    assert!(cluster.cli.ok(&["run", "logs", &id]).await.ends_with("the end\n"));
}

#[tokio::test]
async fn output_can_be_followed_while_the_run_is_going() {
    let cluster = ticking().await;
    cluster.cli.apply("{name: talk, shell: echo first; gate go; echo second}").await;
    let id = cluster.api.start_run("talk").await;

    let follower = Process::spawn(&cluster.sandbox, "logs", cluster.cli.command(&["run", "logs", "-f", &id]));
    wait_until("the first line shows", async || follower.log().contains("first\n")).await;
    cluster.witness.open_gate("go");

    assert_eq!(follower.wait_for_exit().await, 0);
    assert!(follower.log().contains("first\nsecond\n"), "{}", follower.log());
}

#[tokio::test]
async fn the_list_of_failing_jobs_follows_results_edits_and_restarts() {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &[]).await;
    let listed = async |flags: &[&str]| -> Vec<String> {
        let list = cluster.cli.json(&[&["job", "list"], flags].concat()).await;
        list["jobs"].as_array().unwrap().iter().map(|job| job["name"].as_str().unwrap().into()).collect()
    };
    let run = async |job: &str, state| cluster.api.wait_for_end(&cluster.api.start_run(job).await, state).await;
    let jobs = "[{name: a, shell: 'false'}, {name: b, shell: 'false'}, {name: c, shell: 'false'}, {name: d, shell: x}]";
    cluster.cli.apply(jobs).await;
    for job in ["a", "b", "c"] {
        run(job, RunState::Failed).await;
    }
    assert_eq!(listed(&["--state", "failing"]).await, ["a", "b", "c"]);
    assert_eq!(listed(&["--state", "failing", "--limit", "2"]).await, ["a", "b"]);

    cluster.cli.apply("[{name: a, shell: 'true'}, {name: d, shell: x, alerts: {succeed_every: 1s}}]").await;
    run("a", RunState::Succeeded).await;
    cluster.cli.ok(&["job", "delete", "b"]).await;
    wait_until("d is overdue", async || listed(&["--state", "failing"]).await == ["c", "d"]).await;
    cluster.schedulers[0].restart();
    cluster.schedulers[0].wait_ready().await;
    assert_eq!(listed(&["--state", "failing"]).await, ["c", "d"]);
}
