//! Backups: made while jobs fire, and restored into either kind of store.

use std::os::unix::fs::PermissionsExt;

use belfry_e2e::{Cluster, millis, wait_until_time};
use belfry_proto::v1::RunState;

const JOBS: &str = "
kind: Calendar
name: always
---
name: tick
schedule: {every: 200ms, calendar: always}
overlap: allow
shell: witness tick
---
name: long
shell: witness long; sleep 600
";

/// Backs `old` up under load, stops it, and has `new` carry on from the file.
async fn move_over(old: Cluster, new: Cluster) {
    let many: String = (0..250).map(|n| format!("---\n{{name: idle-{n}, shell: 'true'}}\n")).collect();
    old.cli.apply(&format!("{JOBS}{many}")).await;
    let token = old.cli.ok(&["token", "create", "ci", "--role", "viewer"]).await;
    old.start_agent("a", &[]).await;
    let long = old.api.start_run("long").await;
    old.witness.wait_for("long", 1).await;
    old.witness.wait_for("tick", 3).await;
    let file = new.sandbox.path("belfry.backup");
    old.cli.ok(&["backup", &file]).await;
    let made = belfry_common::time::now();
    old.witness.assert_caught_up("tick", 200).await;
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let export = old.cli.ok(&["export"]).await;
    drop(old);
    wait_until_time(made + 1000).await;

    new.start_agent("b", &[]).await;
    new.cli.apply("{name: stale, shell: 'true'}").await;
    new.cli.run(&["restore", &file]).await.expect_error(1, &["not empty", "--force"]);
    let before = belfry_common::time::now();
    assert!(new.cli.ok(&["restore", &file, "--force"]).await.contains("Restored 252 jobs"));

    // The state must be whole in the store, and not only in the leader's memory.
    for scheduler in &new.schedulers {
        scheduler.stop().await;
        scheduler.restart();
        scheduler.wait_ready().await;
    }
    assert_eq!(new.cli.with_token(token.trim()).ok(&["export"]).await, export);
    assert!(new.api.wait_for_end(&long, RunState::Lost).await.reason.contains("restored from a backup"));
    new.witness.wait_for_more("tick", 3).await;
    let gap = new.api.wait_for_run("tick", |run| run.state() == RunState::Missed).await;
    let first = new.settle("tick", "tick").await[0].scheduled;
    assert!(gap.count >= 4 && first >= before, "the gap is not caught up");
    assert_eq!(millis(gap.last_scheduled_time) + 200, first);
    assert_eq!(new.witness.count("long"), 0);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_single_node_grows_into_a_cluster() {
    move_over(Cluster::embedded().await, Cluster::on_etcd(2).await).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_clusters_backup_restores_into_a_single_node() {
    move_over(Cluster::on_etcd(1).await, Cluster::embedded().await).await;
}

#[tokio::test]
async fn a_cut_off_damaged_or_foreign_file_changes_nothing() {
    let cluster = Cluster::embedded().await;
    cluster.cli.apply("{name: old, shell: 'true'}").await;
    let file = cluster.sandbox.path("belfry.backup");
    cluster.cli.ok(&["backup", &file]).await;
    cluster.cli.apply("{name: new, shell: 'true'}").await;
    let (whole, export) = (std::fs::read(&file).unwrap(), cluster.cli.ok(&["export"]).await);
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let bad = [
        (&whole[..whole.len() - 1], "cut off"),
        (&flipped, "damaged"),
        (export.as_bytes(), "not a Belfry backup"),
        (b"", "not a Belfry backup"),
    ];
    for (bytes, cause) in bad {
        let file = cluster.sandbox.write("bad.backup", bytes);
        cluster.cli.run(&["restore", &file, "--force"]).await.expect_error(1, &[cause, "nothing was changed"]);
    }
    assert_eq!(cluster.cli.ok(&["export"]).await, export);
    cluster.cli.ok(&["restore", &file, "--force"]).await;
    cluster.cli.run(&["job", "get", "new"]).await.expect_error(1, &["no job new"]);
}
