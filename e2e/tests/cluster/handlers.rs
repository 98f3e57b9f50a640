//! Functions of a program that embeds the agent. Here that program is the test.

use std::{collections::BTreeMap, future::pending};

use belfry_agent::{Agent, Attempt, ClientOptions, HandlerResult, Options};
use belfry_e2e::{ADMIN_TOKEN, Cluster};
use belfry_proto::v1::{AgentState, RunState};

async fn embed(cluster: &Cluster, name: &str, register: impl FnOnce(Agent) -> Agent) {
    let client =
        ClientOptions { server: vec![cluster.servers()], token: Some(ADMIN_TOKEN.into()), ..Default::default() };
    let agent = Agent::new(Options { name: Some(name.into()), client, ..Options::default() });
    tokio::spawn(register(agent).run_until(pending::<()>()));
    cluster.api.wait_for_agent(name, AgentState::Ready).await;
}

async fn divide(attempt: Attempt, params: BTreeMap<String, u32>) -> HandlerResult {
    attempt.log(format!("{} on {} with {}", 12 / params["by"], attempt.agent(), attempt.fencing_token()));
    Ok(())
}

async fn wait(attempt: Attempt, (): ()) -> HandlerResult {
    attempt.cancellation().cancelled().await;
    attempt.log("told to stop");
    Ok(())
}

#[tokio::test]
async fn a_panic_fails_its_attempt_and_leaves_the_others_running() {
    let cluster = Cluster::embedded().await;
    embed(&cluster, "a", |agent| agent.handler("divide", divide).handler("wait", wait)).await;
    cluster.cli.apply("[{name: divide, handler: divide, params: {by: 4}}, {name: wait, handler: wait}]").await;
    let waiting = cluster.api.start_run("wait").await;

    let by = async |by| cluster.cli.run(&["job", "run", "divide", "--wait", "--param", by]).await;
    by("by=0").await.expect_error(3, &["panicked: attempt to divide by zero"]);
    by("by=four").await.expect_error(3, &[r#"by is "four""#]);
    let id = by("by=3").await.expect_code(0).stdout.trim().to_owned();
    let token = cluster.api.run(&id).await.shards[0].attempts[0].fencing_token;
    assert_eq!(cluster.cli.ok(&["run", "logs", &id]).await, format!("4 on a with {token}\n"));

    assert_eq!(cluster.api.run(&waiting).await.state(), RunState::Running);
    cluster.cli.ok(&["run", "cancel", &waiting, "--wait"]).await;
    assert_eq!(cluster.cli.ok(&["run", "logs", &waiting]).await, "told to stop\n");
}

#[tokio::test]
async fn an_agent_gets_only_the_handlers_that_it_announced() {
    let cluster = Cluster::embedded().await;
    embed(&cluster, "a", |agent| agent.handler("wait", wait)).await;
    let jobs = "[{name: divide, handler: divide, shards: 6, params: {by: 4}}, {name: script, shell: 'true'}]";
    cluster.cli.apply(jobs).await;
    let (id, script) = (cluster.api.start_run("divide").await, cluster.api.start_run("script").await);
    assert_eq!(cluster.api.run(&id).await.reason, "no connected agent has the handler divide");

    embed(&cluster, "b", |agent| agent.handler("divide", divide)).await;
    assert_eq!(cluster.api.wait_for_end(&id, RunState::Succeeded).await.agents, ["b"]);
    assert_eq!(cluster.api.run(&script).await.reason, "no connected agent allows shell (--allow)");
    let announced: Vec<_> = cluster.api.agents().await.into_iter().map(|agent| agent.handlers).collect();
    assert_eq!(announced, [["wait"], ["divide"]]);
}
