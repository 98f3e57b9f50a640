//! deploy/compose.yaml as Compose reads it, with each service started as a process.

use std::fs;

use belfry_e2e::{ADMIN_TOKEN, Cli, Output, Process, Sandbox, repository, wait_for};
use serde_json::Value;

use crate::loopback::{Ports, assert_known, entry_point, help, list, readdress, reroot, text};

#[tokio::test]
#[ignore = "needs docker-compose and etcd"]
async fn the_services_make_a_cluster_that_runs_jobs() {
    let (sandbox, ports) = (Sandbox::new(), Ports::default());
    let tokens = sandbox.write("env", format!("BELFRY_ADMIN_TOKEN={ADMIN_TOKEN}\nBELFRY_AGENT_TOKEN=the-agents-token"));
    let mut config = sandbox.command("docker-compose");
    config.env("DOCKER_HOST", format!("unix://{}", sandbox.path("no-engine")));
    config.args(["-f", &repository("deploy/compose.yaml"), "--env-file", &tokens, "config", "--format", "json"]);
    let services = Output::of(config, "").await.expect_code(0).json()["services"].take();
    let share_a_network = |one: &Value, other: &Value| {
        one["networks"].as_object().unwrap().keys().any(|network| other["networks"].get(network).is_some())
    };
    assert!(!share_a_network(&services["agent-1"], &services["etcd"]));

    let mut processes = Vec::new();
    for (name, service) in services.as_object().unwrap() {
        let folders: Vec<_> = list(&service["volumes"]).map(|volume| text(&volume["target"])).collect();
        let address = |host: &str, port| {
            let host = if ["", "0.0.0.0", "127.0.0.1"].contains(&host) { name } else { host };
            assert!(share_a_network(service, &services[host]), "{name} cannot reach {host}");
            ports.address(host, port)
        };
        let localize = |value| reroot(&readdress(text(value), address), &sandbox.path(name), &folders);
        fs::create_dir(sandbox.path(name)).unwrap();
        assert!(list(&service["ports"]).all(|port| port["host_ip"] == "127.0.0.1"), "{name} has no TLS");

        let ours = service["build"]["target"].as_str().map(entry_point);
        let mut words = ours.clone().into_iter().chain(list(&service["command"]).map(localize));
        let mut command = sandbox.command(words.next().unwrap());
        command.args(words).envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
        if let Some(program) = ours {
            let variables = service["environment"].as_object().unwrap();
            assert_known(variables.keys().map(String::as_str), &help(&sandbox, &program).await);
            // Loopback would do without it, and Compose's network would not.
            assert_eq!(variables["BELFRY_PLAINTEXT"], "true");
            command.envs(variables.iter().map(|(name, value)| (name, localize(value))));
        }
        processes.push(Process::spawn(&sandbox, name, command));
    }

    let cli = Cli::new(&sandbox, &ports.address("scheduler-1", 7420));
    wait_for("all have joined", async || {
        processes.iter().for_each(Process::assert_running);
        let output = cli.run(&["status", "-o", "json"]).await;
        let status: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        (list(&status["schedulers"]).count() == 3 && status["agentCount"] == 2).then_some(()).ok_or(output)
    })
    .await;
    cli.ok(&["apply", "-f", &repository("examples/quickstart.yaml")]).await;
    cli.ok(&["job", "run", "greet", "--wait"]).await;
}
