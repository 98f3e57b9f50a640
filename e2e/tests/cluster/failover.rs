//! Schedulers and etcd come and go; jobs fire once.

use std::time::Duration;

use belfry_common::time;
use belfry_e2e::{Cluster, Etcd, Sandbox, assert_each_once, wait_until};
use belfry_proto::v1::{AgentState, PauseJobRequest, RunState};
use tonic::Code;

#[tokio::test]
#[ignore = "needs etcd"]
async fn each_seconds_mail_goes_out_once_though_two_leaders_are_killed() {
    let cluster = Cluster::on_etcd(3).await;
    cluster.start_agent("a1", &[]).await;
    cluster.start_agent("a2", &[]).await;
    cluster.cli.apply("{name: send-mail, schedule: '0/1 * * * * ?', shell: witness mail}").await;
    cluster.witness.wait_for("mail", 3).await;

    for _ in 0..2 {
        let leader = cluster.leader().await;
        leader.kill();
        cluster.leader_other_than(&leader).await;
        let elected = time::now();
        cluster.witness.wait_for_event("mail", |mail| mail.scheduled > elected + 2000).await;
    }

    assert_each_once(&cluster.witness.events("mail"), 1000);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_long_script_runs_through_a_leader_change_untouched() {
    let cluster = Cluster::on_etcd(2).await;
    cluster.start_agent("a", &[]).await;
    let script = "witness start $$; echo before; gate go; echo after; witness end $$";
    cluster.cli.apply(&format!("{{name: long, shell: '{script}'}}")).await;
    let id = cluster.api.start_run("long").await;
    let start = cluster.witness.wait_for("start", 1).await.remove(0);

    let leader = cluster.leader().await;
    leader.kill();
    cluster.leader_other_than(&leader).await;
    cluster.api.wait_for_agent("a", AgentState::Ready).await;
    assert_eq!(cluster.api.run(&id).await.state(), RunState::Running);
    cluster.witness.open_gate("go");

    let run = cluster.api.wait_for_end(&id, RunState::Succeeded).await;
    let seen: Vec<_> = cluster.witness.all().into_iter().map(|event| (event.label, event.note)).collect();
    assert_eq!(seen, [("start".into(), start.note.clone()), ("end".into(), start.note)], "one process did it all");
    assert_eq!(run.shards[0].attempts.iter().map(|attempt| attempt.exit_code).collect::<Vec<_>>(), [Some(0)]);
    assert_eq!(cluster.cli.ok(&["run", "logs", &id]).await, "before\nafter\n");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn any_scheduler_answers_any_call() {
    let cluster = Cluster::on_etcd(3).await;
    cluster.start_agent("a", &["--server", &cluster.standbys().await[0].address()]).await;
    let leader = cluster.leader().await;

    for (index, scheduler) in cluster.schedulers.iter().enumerate() {
        let (cli, next, name) = (scheduler.cli(), cluster.schedulers[(index + 1) % 3].cli(), scheduler.name());
        cli.apply(&format!("{{name: {name}, shell: witness {name}; echo done}}")).await;
        assert_eq!(next.json(&["job", "get", name]).await["name"], name, "a change shows everywhere at once");
        let run = cli.json(&["job", "run", name, "--wait"]).await;
        assert_eq!(next.ok(&["run", "logs", run["id"].as_str().unwrap()]).await, "done\n");
        assert_eq!(cluster.witness.count(name), 1);

        let status = cli.json(&["status"]).await;
        assert_eq!(status["leader"], leader.name());
        assert_eq!(status["schedulers"].as_array().unwrap().len(), 3);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_leader_that_is_stopped_hands_over_without_waiting_for_its_lease() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::on_etcd_with(&sandbox, Etcd::start(&sandbox, 3, &[]).await, 2, &["--lease", "10m"]).await;
    cluster.start_agent("a", &[]).await;
    cluster.cli.apply("{name: tick, schedule: {every: 500ms}, shell: witness tick, overlap: allow}").await;
    cluster.witness.wait_for("tick", 2).await;

    for _ in 0..2 {
        let leader = cluster.leader().await;
        assert_eq!(leader.stop().await, 0);
        cluster.leader_other_than(&leader).await;
        leader.restart();
        leader.wait_ready().await;
        cluster.witness.wait_for_more("tick", 2).await;
    }

    assert_each_once(&cluster.settle("tick", "tick").await, 500);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn with_etcd_down_calls_fail_clearly_and_the_cluster_recovers_by_itself() {
    let cluster = Cluster::on_etcd(2).await;
    cluster.start_agent("a", &[]).await;
    let job = "{name: tick, schedule: {every: 1s}, shell: witness tick, overlap: queue, misfire: {threshold: 10m}}";
    cluster.cli.apply(job).await;
    cluster.witness.wait_for("tick", 2).await;

    let etcd = &cluster.etcd().members[0];
    etcd.kill();
    // The first call meets a leader that has yet to notice, and the later ones a cluster with no leader.
    cluster.cli.try_apply("{name: early, shell: 'true'}").await.expect_error(1, &["etcd"]);
    for scheduler in &cluster.schedulers {
        wait_until("it is no longer ready", async || scheduler.readiness().await.is_err()).await;
        let mut request = tonic::Request::new(PauseJobRequest { name: "tick".into() });
        request.set_timeout(Duration::from_secs(15));
        let refusal = scheduler.api().jobs().pause_job(request).await.unwrap_err();
        assert!(refusal.code() == Code::Unavailable && refusal.message().contains("etcd"), "{refusal}");
    }
    cluster.cli.run(&["status"]).await.expect_error(1, &["etcd"]);

    etcd.restart();
    let back = time::now();
    cluster.witness.wait_for_event("tick", |tick| tick.scheduled > back + 1000).await;
    for scheduler in &cluster.schedulers {
        scheduler.wait_ready().await;
        scheduler.cli().apply("{name: late, shell: 'true'}").await;
    }
    assert_each_once(&cluster.witness.events("tick"), 1000);
}
