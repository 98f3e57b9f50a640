//! `belfry dev`, as the README has it.

use belfry_e2e::{Cli, Sandbox, Server, Witness, assert_each_once, repository, wait_until};

#[tokio::test]
async fn the_quick_start_shows_runs_and_its_suggestions_work_as_pasted() {
    let sandbox = Sandbox::new();
    let dev = Server::dev(&sandbox, &["-f", &repository("examples/quickstart.yaml")]).await;

    for job in ["hello", "settle", "report"] {
        let is_shown = |line: &str| line.contains(job) && line.contains("succeeded");
        wait_until(&format!("a run of {job} is shown"), async || dev.log().lines().any(is_shown)).await;
    }

    let log = dev.log();
    let suggested: Vec<_> = log.lines().filter(|line| line.starts_with("  belfry ")).collect();
    assert!(suggested.len() >= 2, "{log}");
    let pasted = Cli::new(&sandbox, "").without_token().script(&suggested.join("\n")).await.expect_code(0);
    assert!(pasted.stdout.contains("nightly-backup"), "{pasted:#?}");
    let (_, hint) = pasted.stderr.split_once("To read its output: ").unwrap();
    let hinted = dev.cli().without_token().script(hint.lines().next().unwrap()).await.expect_code(0);
    assert_eq!(hinted.stdout, "Hello, world!\n");
    assert_eq!(dev.stop().await, 0);
}

#[tokio::test]
async fn jobs_and_runs_survive_a_stop_and_a_kill() {
    let sandbox = Sandbox::new();
    let (witness, dev) = (Witness::new(&sandbox), Server::dev(&sandbox, &[]).await);
    let cli = dev.cli().without_token();
    dev.wait_for_log("Belfry is running").await;
    cli.apply("{name: greet, shell: echo hello}").await;
    cli.apply("{name: tick, schedule: {every: 1s}, overlap: queue, shell: witness tick}").await;
    let run = cli.json(&["job", "run", "greet", "--wait"]).await;
    let id = run["id"].as_str().unwrap();
    witness.wait_for("tick", 1).await;

    assert_eq!(dev.stop().await, 0);
    dev.restart();
    assert_each_once(&witness.wait_for_more("tick", 3).await, 1000);

    cli.apply("{name: last, shell: 'true'}").await;
    dev.restart();
    dev.wait_ready().await;
    witness.wait_for_more("tick", 2).await;
    assert_eq!(cli.json(&["job", "list"]).await["jobs"].as_array().unwrap().len(), 3);
    assert_eq!(cli.json(&["run", "get", id]).await["state"], "RUN_STATE_SUCCEEDED");
    assert_eq!(cli.ok(&["run", "logs", id]).await, "hello\n");
}
