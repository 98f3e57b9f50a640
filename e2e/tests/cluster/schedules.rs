//! Which occurrences run: calendars, backfills, and lateness after an outage.

use belfry_common::time::{self, Millis};
use belfry_e2e::{Cluster, Event, Process, assert_each_once, millis, wait_until_time};
use belfry_proto::v1::RunState;

#[tokio::test]
async fn a_backfill_replays_the_working_days_in_order_each_with_its_own_yesterday() {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &[]).await;
    let jobs = r#"
        - kind: Calendar
          name: workdays
          weekdays: [mon, tue, wed, thu, fri]
          exclude: [2024-10-01..2024-10-07]
          include: [2024-09-29]
        - name: j
          schedule: {cron: "30 0 * * *", zone: Asia/Shanghai, calendar: workdays, end: 2024-12-31}
          params: {day: '{{scheduled_time | shift("-1d") | date("%F")}}'}
          shell: witness start $BELFRY_PARAM_DAY; gate $BELFRY_PARAM_DAY; witness end; [ $BELFRY_PARAM_DAY != 2024-09-29 ]"#;
    cluster.cli.apply(jobs).await;
    let command = cluster.cli.command(&["job", "backfill", "j", "--from", "2024-09-27", "--to", "2024-10-08"]);
    let backfill = Process::spawn(&cluster.sandbox, "backfill", command);
    // Those before Friday, the Sunday that is worked, Monday, and the first day after the holidays.
    let days = ["2024-09-26", "2024-09-28", "2024-09-29", "2024-10-07"];
    cluster.witness.open_gate(days[0]);
    backfill.wait_for_log("1 of 4 succeeded").await;
    days.iter().for_each(|day| cluster.witness.open_gate(day));

    assert_eq!(backfill.wait_for_exit().await, 3);
    assert!(backfill.log().contains("4 of 4 done, 1 did not succeed"), "{}", backfill.log());
    let seen = cluster.witness.all();
    assert_eq!(seen.iter().map(|event| &*event.note).collect::<Vec<_>>(), days.map(|day| [day, ""]).concat());
    assert_eq!(time::rfc3339(seen[0].scheduled), "2024-09-26T16:30:00Z");
}

#[tokio::test]
async fn a_holiday_keeps_a_job_from_firing_until_the_calendar_changes() {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &[]).await;
    let day = |offset: Millis| time::rfc3339(time::now() + offset * 86_400_000)[..10].to_owned();
    let holidays = format!("kind: Calendar\nname: open\nexclude: [{}..{}]\n", day(-1), day(2));
    let jobs = "
        - {name: shop, schedule: {every: 200ms, calendar: open}, overlap: allow, shell: witness shop}
        - {name: clock, schedule: {every: 200ms}, shell: witness clock}";
    cluster.cli.apply(&format!("{holidays}---{jobs}")).await;
    cluster.witness.wait_for("clock", 3).await;

    let file = cluster.sandbox.write("open.yaml", format!("{holidays}include: [{}..{}]", day(-1), day(1)));
    let diff = cluster.cli.run(&["diff", "-f", &file]).await.expect_code(3).stdout;
    assert!(diff.contains("job shop (through its calendar)") && diff.contains("gains"), "{diff}");
    let changed = time::now();
    cluster.cli.ok(&["apply", "-f", &file]).await;
    assert!(cluster.witness.wait_for("shop", 2).await.iter().all(|event| event.scheduled >= changed));
}

#[tokio::test]
async fn after_an_outage_each_misfire_policy_is_followed_and_every_occurrence_has_an_answer() {
    const PERIOD: Millis = 500;
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &[]).await;
    for policy in ["once", "skip", "all"] {
        let rules = format!("misfire: {{policy: {policy}, threshold: 2s}}, overlap: queue");
        cluster
            .cli
            .apply(&format!("{{name: {policy}, schedule: {{every: 500ms}}, {rules}, shell: witness {policy}}}"))
            .await;
    }
    cluster.witness.wait_for("all", 1).await;
    cluster.schedulers[0].kill();
    let down = time::now();
    wait_until_time(down + 5000).await;
    cluster.schedulers[0].restart();
    cluster.schedulers[0].wait_ready().await;
    let up = time::now();

    for policy in ["once", "skip", "all"] {
        let end = cluster.witness.wait_for_event(policy, |event| event.scheduled > up).await.scheduled;
        let ran: Vec<Event> = cluster.witness.events(policy).into_iter().filter(|one| one.scheduled <= end).collect();
        assert!(ran.is_sorted_by_key(|event| event.scheduled), "{ran:#?}");
        let mut missed = cluster.api.runs_of(policy).await;
        missed.retain(|run| run.state() == RunState::Missed && millis(run.scheduled_time) < end);
        if policy == "all" {
            assert_each_once(&ran, PERIOD);
            assert_eq!(missed, []);
            continue;
        }
        let stretch = missed.iter().max_by_key(|run| run.count).expect("some were missed");
        assert!(stretch.count >= 4 && stretch.reason.contains(&format!("misfire policy is {policy}")), "{stretch:#?}");
        // The first that ran after the stretch was itself too late only under `once`.
        let next = millis(stretch.last_scheduled_time) + PERIOD;
        assert_eq!(millis(stretch.create_time) - next > 2000, policy == "once", "{stretch:#?}");

        let mut answered: Vec<_> = ran.iter().map(|event| event.scheduled).collect();
        for run in &missed {
            answered.extend((0..run.count as Millis).map(|nth| millis(run.scheduled_time) + nth * PERIOD));
        }
        answered.sort();
        assert_eq!(answered, (answered[0]..=end).step_by(PERIOD as usize).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn occurrences_that_cannot_start_are_missed_with_the_reason() {
    let cluster = Cluster::embedded().await;
    let job = "{name: j, schedule: {every: 200ms}, overlap: queue, max_pending: 1, start_deadline: 1s, shell: x}";
    cluster.cli.apply(job).await;
    for reason in ["as max_pending allows (1)", "could not start within 1s: no agent is connected"] {
        cluster.api.wait_for_run("j", |run| run.state() == RunState::Missed && run.reason.contains(reason)).await;
        assert!(cluster.cli.ok(&["run", "list", "--state", "missed", "-o", "json"]).await.contains(reason));
    }
}
