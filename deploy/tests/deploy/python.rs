//! examples/python, with stubs that are generated as docs/clients.md says.

use std::{fs, process::Command};

use belfry_e2e::{Cluster, Output, Process, Sandbox, repository, wait_for};
use belfry_proto::v1::{AgentState, RunState};

use crate::patience::succeed;

/// A sandbox with the stubs in `gen/python`, whose `python3` has grpcio-tools.
async fn with_stubs() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.install("python3", "#!/bin/sh\nexec grpc-python -B \"$@\"");
    std::os::unix::fs::symlink(repository("proto"), sandbox.path("proto")).unwrap();
    let page = fs::read_to_string(repository("docs/clients.md")).unwrap();
    let recipe = &page[page.find("mkdir -p gen/python").unwrap()..];
    let mut generate = sandbox.command("sh");
    generate.args(["-ec", &recipe[..recipe.find("export PYTHONPATH").unwrap()]]);
    succeed(&sandbox, "generate", generate).await;
    sandbox
}

fn example(cluster: &Cluster, file: &str, argument: &str) -> Command {
    let mut command = cluster.sandbox.command("python3");
    command.env("PYTHONPATH", "gen/python").env("BELFRY_SERVER", cluster.servers());
    command.env("BELFRY_TOKEN", belfry_e2e::ADMIN_TOKEN);
    command.args([&repository(&format!("examples/python/{file}")), argument]);
    command
}

async fn with_worker() -> (Cluster, Process) {
    let cluster = Cluster::embedded_with(&with_stubs().await, &[]).await;
    let token = cluster.cli.ok(&["token", "create", "python", "--role", "agent"]).await;
    let mut command = example(&cluster, "worker.py", "py");
    command.env("BELFRY_TOKEN", token);
    let worker = Process::spawn(&cluster.sandbox, "worker", command);
    worker.wait_for_log("connected to").await;
    cluster.api.wait_for_agent("py", AgentState::Ready).await;
    (cluster, worker)
}

/// Starts a run, and waits until its handler has begun.
async fn begin(cluster: &Cluster, job: &str) -> String {
    let run = cluster.api.start_run(job).await;
    wait_for(&format!("the handler of {job} begins"), async || {
        let logs = cluster.cli.run(&["run", "logs", &run]).await;
        logs.stdout.contains("settling").then_some(()).ok_or(logs)
    })
    .await;
    run
}

#[tokio::test]
#[ignore = "needs grpc-python"]
async fn the_client_creates_runs_and_follows_a_job() {
    let cluster = Cluster::embedded_with(&with_stubs().await, &[]).await;
    cluster.start_agent("a", &[]).await;

    let output = Output::of(example(&cluster, "client.py", "张三"), "").await.expect_code(0);

    let run = cluster.api.wait_for_run("greet-from-python", |run| run.params["name"] == "张三").await;
    let expected = "default/greet-from-python APPLY_OUTCOME_CREATED\nHello, 张三\nGoodbye";
    assert_eq!(output.stdout.trim_end(), format!("{expected}\n{} RUN_STATE_SUCCEEDED", run.id));
    let mut refused = example(&cluster, "client.py", "x");
    refused.env("BELFRY_TOKEN", "wrong");
    Output::of(refused, "").await.expect_error(1, &["UNAUTHENTICATED"]);
}

#[tokio::test]
#[ignore = "needs grpc-python"]
async fn the_agent_runs_a_handler_and_reports_each_way_of_ending() {
    let (cluster, worker) = with_worker().await;
    let jobs = "
- {name: good, handler: settle, shards: 2, params: {day: Monday, seconds: '0.3'}}
- {name: bad, handler: settle, params: {seconds: soon}}
- {name: slow, handler: settle, params: {seconds: '600'}, timeout: 500ms}
- {name: endless, handler: settle, params: {seconds: '600'}}
- {name: last, handler: settle, params: {seconds: '2'}}";
    cluster.cli.apply(jobs).await;
    let api = &cluster.api;

    let run = api.start_run("good").await;
    let followed = cluster.cli.ok(&["run", "logs", "-f", "--shard", "1", &run]).await;
    assert_eq!(followed, "settling shard 1 of 2 for Monday\nsettled\n");
    api.wait_for_end(&run, RunState::Succeeded).await;

    let failed = api.wait_for_end(&api.start_run("bad").await, RunState::Failed).await;
    assert!(failed.reason.contains("ValueError"), "{failed:#?}");
    api.wait_for_end(&api.start_run("slow").await, RunState::TimedOut).await;
    let run = begin(&cluster, "endless").await;
    cluster.cli.ok(&["run", "cancel", &run]).await;
    api.wait_for_end(&run, RunState::Cancelled).await;

    let run = begin(&cluster, "last").await;
    assert_eq!(worker.stop().await, 0);
    assert_eq!(api.run(&run).await.state(), RunState::Succeeded);
    assert!(!worker.log().contains("Traceback"), "{}", worker.log());
}

#[tokio::test]
#[ignore = "needs grpc-python"]
async fn the_agent_keeps_its_work_and_its_results_while_no_leader_answers() {
    let (cluster, worker) = with_worker().await;
    cluster.cli.apply("{name: work, handler: settle, params: {seconds: '2'}, lost_after: 10m}").await;
    let run = begin(&cluster, "work").await;

    cluster.schedulers[0].freeze();
    let seen = worker.log().matches("no answer").count();
    wait_for("the agent gives the session up", async || {
        (worker.log().matches("no answer").count() > seen).then_some(()).ok_or_else(|| worker.log())
    })
    .await;
    cluster.schedulers[0].restart();

    let run = cluster.api.wait_for_end(&run, RunState::Succeeded).await;
    assert_eq!(run.shards[0].attempts.len(), 1);
    assert_eq!(cluster.cli.ok(&["run", "logs", &run.id]).await.matches("settled").count(), 1);
}

#[tokio::test]
#[ignore = "needs grpc-python"]
async fn the_agent_stops_work_that_will_be_rerun_when_its_lease_runs_out() {
    let (cluster, worker) = with_worker().await;
    cluster.cli.apply("{name: work, handler: settle, params: {seconds: '600'}, on_lost: rerun, lost_after: 6s}").await;
    let run = begin(&cluster, "work").await;

    cluster.schedulers[0].kill();
    worker.wait_for_log("no leader answered in time").await;
    cluster.schedulers[0].restart();

    wait_for("the shard starts again", async || {
        let attempts = cluster.api.run(&run).await.shards.remove(0).attempts;
        (attempts.len() > 1).then_some(()).ok_or(attempts)
    })
    .await;
}

/// The plugins at buf.build need the network, so a local one takes their place.
#[tokio::test]
#[ignore = "needs buf and grpc-python"]
async fn buf_generates_the_public_packages_and_not_the_stored_records() {
    let sandbox = Sandbox::new();
    let protoc = sandbox.install("protoc", "#!/bin/sh\nexec grpc-python -m grpc_tools.protoc \"$@\"");
    let template = fs::read_to_string(repository("buf.gen.yaml")).unwrap();
    let (settings, _) = template.split_once("\nplugins:").unwrap();
    let local = format!("{settings}\nplugins: [{{protoc_builtin: python, protoc_path: {protoc:?}, out: gen}}]");
    let mut buf = sandbox.command("buf");
    buf.current_dir(repository("proto/.."));
    buf.args(["generate", "--template", &sandbox.write("local.yaml", local), "-o", &sandbox.path("")]);

    succeed(&sandbox, "buf", buf).await;

    let read = |file| fs::read_to_string(sandbox.path(&format!("gen/belfry/{file}_pb2.py")));
    assert!(read("v1/job_service").unwrap().contains("com.example.belfry.v1"));
    assert!(read("agent/v1/agent").is_ok() && read("store/v1/store").is_err());
}
