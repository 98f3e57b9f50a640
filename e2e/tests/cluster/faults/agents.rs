//! Agents that are cut off, frozen or killed while they work.

use belfry_e2e::{Cluster, Direction, Process, Proxy, is_alive, wait_for, wait_until};
use belfry_proto::v1::{AgentState, RunState};

use super::{STUBBORN, attempts};

/// Agent `first`, behind a proxy, is at work on a run, and agent `second` is idle.
struct Working {
    cluster: Cluster,
    link: Proxy,
    first: Process,
    run: String,
}

#[derive(Clone, Copy)]
enum Silence {
    Cut,
    Frozen,
}

impl Working {
    async fn on(settings: &str) -> Self {
        let cluster = Cluster::embedded().await;
        let link = Proxy::before(&cluster.servers()).await;
        let first = cluster.start_agent("first", &["--server", &link.address()]).await;
        cluster.cli.apply(&format!("{{name: long, {settings}, shell: '{STUBBORN}'}}")).await;
        let run = cluster.api.start_run("long").await;
        cluster.witness.wait_for("start", 1).await;
        cluster.start_agent("second", &[]).await;
        Self { cluster, link, first, run }
    }

    fn silence(&self, how: Silence) {
        match how {
            Silence::Cut => self.link.blackhole(Direction::Both),
            Silence::Frozen => self.first.freeze(),
        }
    }

    async fn heal(&self) {
        self.link.heal();
        self.first.thaw();
        self.cluster.api.wait_for_agent("first", AgentState::Ready).await;
    }
}

async fn reruns_after(silence: Silence) {
    let working = Working::on("on_lost: rerun, lost_after: 6s, kill_grace: 1h").await;
    let Working { cluster, run, .. } = &working;
    working.silence(silence);
    let rerun = cluster.witness.wait_for("start", 2).await.remove(1);
    assert_eq!((rerun.agent.as_str(), rerun.attempt, rerun.note.contains("beside")), ("second", 2, false));

    working.heal().await;
    cluster.witness.open_gate("go");
    cluster.api.wait_for_end(run, RunState::Succeeded).await;
    assert_eq!((cluster.witness.count("start"), cluster.witness.count("end")), (2, 1));
}

async fn is_lost_after(silence: Silence) {
    let working = Working::on("on_lost: fail, lost_after: 6s, retries: 3").await;
    let Working { cluster, run, .. } = &working;
    working.silence(silence);
    let lost = cluster.api.wait_for_end(run, RunState::Lost).await;
    assert!(lost.reason.contains("agent first was not heard from"), "{lost:?}");
    cluster.witness.open_gate("go");
    assert_eq!(cluster.witness.wait_for("end", 1).await[0].agent, "first", "the work was left to finish");

    working.heal().await;
    let late = wait_for("the late result is attached", async || {
        let run = cluster.api.wait_for_end(run, RunState::Lost).await;
        attempts(&run)[0].late_result.as_ref().map(|late| late.state()).ok_or(Box::new(run))
    });
    assert_eq!((late.await, cluster.witness.count("start")), (RunState::Succeeded, 1));
}

#[tokio::test]
async fn under_rerun_a_cut_off_agents_process_ends_before_its_replacement_starts() {
    reruns_after(Silence::Cut).await;
}

#[tokio::test]
async fn under_rerun_a_frozen_agents_process_ends_before_its_replacement_starts() {
    reruns_after(Silence::Frozen).await;
}

#[tokio::test]
async fn under_fail_a_cut_off_agents_work_finishes_and_never_starts_again() {
    is_lost_after(Silence::Cut).await;
}

#[tokio::test]
async fn under_fail_a_frozen_agents_work_finishes_and_never_starts_again() {
    is_lost_after(Silence::Frozen).await;
}

#[tokio::test]
async fn a_result_is_stored_once_whether_it_or_its_acknowledgement_is_lost() {
    for direction in [Direction::Requests, Direction::Replies] {
        let Working { cluster, link, first, run } = Working::on("on_lost: rerun").await;
        cluster
            .cli
            .apply("{name: next, after: [long], overlap: allow, agents: {name: first}, shell: witness next}")
            .await;
        link.blackhole(direction);
        cluster.witness.open_gate("go");
        cluster.witness.wait_for("end", 1).await;
        if direction == Direction::Replies {
            cluster.api.wait_for_end(&run, RunState::Succeeded).await;
        } else {
            cluster.api.wait_for_agent("first", AgentState::Disconnected).await;
            assert_eq!(cluster.api.run(&run).await.state(), RunState::Running);
        }
        link.cut();
        link.heal();

        let ended = cluster.api.wait_for_end(&run, RunState::Succeeded).await;
        cluster.witness.wait_for("next", 1).await;
        // An agent leaves only once every result is acknowledged, so the copy has arrived by then.
        assert_eq!(first.stop().await, 0);
        assert_eq!((cluster.api.run(&run).await, attempts(&ended).len()), (ended.clone(), 1));
        assert_eq!(cluster.api.job("long").await.status.unwrap().totals.unwrap().succeeded, 1);
        assert_eq!((cluster.api.runs_of("next").await.len(), cluster.witness.count("start")), (1, 1));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn cancel_timeout_and_a_killed_agent_leave_no_pipeline_stubborn_child_or_daemon() {
    let cluster = Cluster::embedded().await;
    let agent = cluster.start_agent("a", &[]).await;
    cluster.sandbox.install("idle", "#!/bin/sh\nwitness \"$BELFRY_JOB\" $$\nexec sleep 600\n");
    let tree = "(trap '' TERM; exec idle) & (setsid idle &); idle | idle";
    let job = |name, timeout| serde_json::json!({"name": name, "shell": tree, "timeout": timeout, "kill_grace": "1s"});
    let jobs = serde_json::json!([job("cancelled", "1h"), job("slow", "5s"), job("orphaned", "1h")]);
    cluster.cli.apply(&jobs.to_string()).await;
    let start = async |job| {
        let run = cluster.api.start_run(job).await;
        let children = cluster.witness.wait_for(&format!("default/{job}"), 4).await;
        (run, children.iter().map(|child| child.note.parse().unwrap()).collect::<Vec<u32>>())
    };
    let living = |pids: &[u32]| pids.iter().filter(|&&pid| is_alive(pid)).count();
    let (cancelled, orphaned, slow) = (start("cancelled").await, start("orphaned").await, start("slow").await);

    cluster.cli.ok(&["run", "cancel", &cancelled.0]).await;
    for ((run, pids), state) in [(cancelled, RunState::Cancelled), (slow, RunState::TimedOut)] {
        cluster.api.wait_for_end(&run, state).await;
        assert_eq!(living(&pids), 0, "{state:?}");
    }
    assert_eq!(living(&orphaned.1), 4);
    agent.kill();
    wait_until("the killed agent's work is gone", async || living(&orphaned.1) == 0).await;
}
