//! A flow's conditions, its one state, and how it is cancelled and mended.

use belfry_proto::{agent::Outcome, v1::RunState::*};

use super::bench::*;
use crate::command::{CancelBackfill, CancelFlow, RetryFlow, RunJob};

const NIGHT: &str = "
- {kind: Calendar, name: fifth, days: [5]}
- {name: list, schedule: {cron: '0 2 * * *', zone: Asia/Shanghai}, params: {day: '{{scheduled_time | date(\"%d\")}}'}, shell: x}
- {name: slow, after: list, params: {day: ''}, shell: x}
- {name: report, after: slow, params: {day: ''}, shell: x}
- {name: invoice, after: report, only_on: fifth, shell: x}
- {name: page, after: [{job: slow, on: failure}], shell: x}
- {name: clean, after: [{job: report, on: always}], shell: x}";
/// 02:00 on 5 January in Shanghai.
const FIRST: i64 = 18 * HOUR;

fn night(failing: &'static [&'static str]) -> Bench {
    let mut bench = Bench::new(NIGHT);
    bench.let_fail(failing);
    bench
}

#[test]
fn followers_go_by_their_conditions_and_each_that_does_not_run_says_why() {
    let mut bench = night(&[]);
    bench.visit(FIRST);
    bench.visit(FIRST + DAY);
    assert_eq!(bench.fired("invoice"), [FIRST]);
    assert_eq!(bench.last_reason("invoice"), "it runs only on the days of calendar fifth");
    assert_eq!(bench.last_reason("page"), "it runs only if slow fails, but that job ended as succeeded");

    bench.let_fail(&["slow"]);
    bench.visit(FIRST + 2 * DAY);
    assert_eq!(bench.last_reason("report"), "it runs only if slow succeeds, but that job ended as failed");
    assert_eq!((bench.fired("page").len(), bench.fired("clean").len()), (1, 3));
    assert_eq!(bench.flow_states(), [(FIRST, Succeeded), (FIRST + DAY, Succeeded), (FIRST + 2 * DAY, Failed)]);
    let steps: Vec<_> = bench.flows()[2].steps.iter().map(|step| format!("{} {:?}", step.job, step.state())).collect();
    let expected =
        ["list Succeeded", "slow Failed", "page Succeeded", "report Skipped", "clean Succeeded", "invoice Skipped"];
    assert_eq!(steps, expected.map(|step| format!("default/{step}")));
}

#[test]
fn an_occurrence_that_is_skipped_takes_nothing_from_a_success_for_its_time() {
    let mut bench = night(&[]);
    bench.run_job_for("list", FIRST);
    bench.pass(5 * SECOND);
    bench.set_paused("list", true).unwrap();
    bench.visit(FIRST);
    assert_eq!(bench.answers("list"), [(Succeeded, 1), (Skipped, 1)]);
    assert_eq!(bench.answers("slow"), [(Succeeded, 1)]);
    assert_eq!(bench.flow_states(), [(FIRST, Succeeded)]);
}

#[test]
fn a_failed_day_stays_failed_until_a_retry_a_run_by_hand_or_a_run_for_its_time_mends_it() {
    let mends: [fn(&mut Bench); 4] = [
        |bench| bench.retry_flow(0).unwrap(),
        |bench| {
            let failed = bench.state().runs.among(..).find(|run| run.went_wrong()).unwrap().clone();
            bench.retry(&failed, "").unwrap();
        },
        |bench| _ = bench.run_job("slow"),
        |bench| _ = bench.run_job_for("slow", FIRST),
    ];
    for mend in mends {
        let mut bench = night(&["slow"]);
        bench.visit(FIRST);
        bench.let_fail(&[]);
        bench.visit(FIRST + DAY);
        assert_eq!(bench.flow_states(), [(FIRST, Failed), (FIRST + DAY, Succeeded)]);
        let before = bench.begun.len();
        mend(&mut bench);
        assert_eq!(bench.flows()[0].state(), Running);
        bench.fail_over(SECOND);
        bench.pass(MINUTE);
        let mut since = bench.order().split_off(before);
        since[2..].sort_unstable();
        assert_eq!(since, ["slow", "report", "clean", "invoice"]);
        assert!(bench.begun[before..].iter().all(|begun| begun.scheduled() == FIRST));
        assert_eq!(bench.starts("report")[1].params["day"], "05");
        assert_eq!(bench.flow_states(), [(FIRST, Succeeded), (FIRST + DAY, Succeeded)]);
        let keys: Vec<_> = bench.starts("clean").iter().map(|start| &start.idempotency_key).collect();
        assert_ne!(keys[0], keys[2]);
        assert!(bench.retry_flow(0).unwrap_err().to_string().contains("nothing in it failed"));
    }
}

#[test]
fn a_cancelled_flow_starts_nothing_more_and_a_retry_goes_on_from_there_once() {
    let mut bench = night(&[]);
    bench.elapse(FIRST);
    bench.pass(5 * SECOND);
    assert!(bench.retry_flow(0).unwrap_err().to_string().contains("it has not ended"));
    for _ in 0..2 {
        bench.execute(CancelFlow { actor: "ann".into(), flow: bench.flow_id(0) }).unwrap();
        bench.fail_over(SECOND);
        bench.pass(MINUTE);
    }
    assert_eq!((bench.order(), bench.flows()[0].state()), (vec!["list", "slow"], Cancelled));
    assert_eq!(
        (bench.answers("clean"), &*bench.last_reason("clean")),
        (vec![(Skipped, 1)], "its flow was cancelled by ann")
    );

    for _ in 0..2 {
        bench.execute(RetryFlow { actor: "ann".into(), flow: bench.flow_id(0), request_id: "1".into() }).unwrap();
        bench.pass(MINUTE);
    }
    assert_eq!(
        (&bench.order()[2..4], bench.begun.len(), bench.flows()[0].state()),
        (&["slow", "report"][..], 6, Succeeded)
    );
}

#[test]
fn a_backfill_counts_a_day_whose_follower_failed_and_its_cancel_ends_the_present_flow() {
    let mut bench = night(&["report"]);
    bench.backfill("list", T0 - 7 * DAY, T0, "").unwrap();
    bench.pass(30 * SECOND);
    bench.execute(CancelBackfill { actor: "ann".into(), job: name("list") }).unwrap();
    bench.pass(MINUTE);
    let backfill = bench.job("list").status.unwrap().backfill.unwrap();
    assert_eq!((backfill.done, backfill.unsuccessful, backfill.ended), (3, 3, true));
    assert_eq!(bench.flows().iter().map(|flow| flow.state()).collect::<Vec<_>>(), [Failed, Failed, Cancelled]);
}

#[test]
fn old_flows_go_but_a_failed_one_keeps_its_runs_and_can_be_retried() {
    let mut bench = Bench::new("[{name: p, schedule: {every: 1s}, shell: x}, {name: c, after: p, shell: x}]");
    bench.each_attempt_takes(10, Outcome::Failed);
    bench.pass(1500);
    bench.each_attempt_takes(10, Outcome::Succeeded);
    bench.pass(600 * SECOND);
    assert_eq!((bench.flows().len(), bench.state().tables.steps.len()), (501, 1002));
    bench.retry_flow(0).unwrap();
    bench.pass(100);
    assert_eq!(bench.fired("c").last(), Some(&SECOND));
}

#[test]
fn a_run_with_other_parameters_does_not_stand_in_for_one_that_began_a_flow_by_hand() {
    let mut bench = Bench::new("[{name: p, params: {order: ''}, shell: x}, {name: c, after: p, shell: x}]");
    for (order, failing) in [("1", &["p"][..]), ("2", &[])] {
        bench.let_fail(failing);
        bench
            .execute(RunJob { params: [("order".into(), order.into())].into(), ..RunJob::new("shop", name("p")) })
            .unwrap();
        bench.pass(MINUTE);
    }
    assert_eq!(bench.flow_states(), [(0, Failed), (MINUTE, Succeeded)]);
}
