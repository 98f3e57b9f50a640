//! The benchmark's contenders fire what they are given, and its tally sees every run. Nothing here is timed.

use belfry_e2e::bench::{Contender, Load, Patience, trial};

async fn check(contender: Contender) {
    // One round, because on a slow machine a second could be skipped for overlapping the first.
    let trial = trial(contender, Load::each_second(20, 1), Patience::UntilAllStart).await;
    assert_eq!(trial.started, 20, "{contender}");
}

#[tokio::test]
#[ignore = "needs etcd and PostgreSQL"]
async fn each_kind_of_belfry_job_is_tallied() {
    tokio::join!(check(Contender::ARCHIVE), check(Contender::HTTP), check(Contender::SHELL));
}

#[tokio::test]
#[ignore = "needs Java, Quartz and PostgreSQL"]
async fn both_kinds_of_quartz_are_tallied() {
    check(Contender::IN_MEMORY).await;
    check(Contender::CLUSTERED).await;
}
