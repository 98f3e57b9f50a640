//! Schedulers and etcd come and go; jobs fire once.

use belfry_e2e::{Cluster, assert_each_once};
use belfry_proto::v1::RunState;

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
        let elected = belfry_common::time::now();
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
    cluster.api.wait_for_agent("a", belfry_proto::v1::AgentState::Ready).await;
    assert_eq!(cluster.api.run(&id).await.state(), RunState::Running);
    cluster.witness.open_gate("go");

    let run = cluster.api.wait_for_end(&id, RunState::Succeeded).await;
    let seen: Vec<_> = cluster.witness.all().into_iter().map(|event| (event.label, event.note)).collect();
    assert_eq!(seen, [("start".into(), start.note.clone()), ("end".into(), start.note)], "one process did it all");
    assert_eq!(run.shards[0].attempts.iter().map(|attempt| attempt.exit_code).collect::<Vec<_>>(), [Some(0)]);
    assert_eq!(cluster.cli.ok(&["run", "logs", &id]).await, "before\nafter\n");
}
