//! The units' commands, with their environment files.

use std::fs;

use belfry_common::time::parse_duration;
use belfry_e2e::{ADMIN_TOKEN, Cli, Process, Sandbox, repository, wait_until};

use crate::loopback::{Ports, assert_known, help, readdress, reroot};

fn read(name: &str) -> String {
    fs::read_to_string(repository(&format!("deploy/systemd/{name}"))).unwrap()
}

fn setting<'a>(file: &'a str, name: &str) -> &'a str {
    file.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap()
}

async fn start(sandbox: &Sandbox, ports: &Ports, name: &str, tokens: &[(&str, &str)]) -> Process {
    let unit = read(name);
    assert!(read("sysusers.conf").contains(&format!("\nu {} ", setting(&unit, "User"))));
    let variables = read(setting(&unit, "EnvironmentFile").strip_prefix("/etc/belfry/").unwrap());
    let state = format!("/var/lib/{}", setting(&unit, "StateDirectory"));
    fs::create_dir_all(sandbox.path(&format!("root{state}"))).unwrap();

    let mut words = setting(&unit, "ExecStart").strip_prefix("/usr/local/bin/").unwrap().split(' ');
    let program = words.next().unwrap();
    let suggested = variables.lines().filter_map(|line| Some(line.trim_start_matches('#').split_once('=')?.0));
    assert_known(suggested, &help(sandbox, program).await);
    let mut command = sandbox.command(program);
    command.args(words).envs(tokens.iter().copied());
    for (name, value) in variables.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='))
    {
        let value = readdress(value, |host, port| ports.address(host, port));
        command.env(name, reroot(&value, &sandbox.path("root"), &[&state]));
    }
    Process::spawn(sandbox, name, command)
}

#[tokio::test]
async fn the_units_run_a_job_once_they_have_tokens() {
    let (sandbox, ports) = (Sandbox::new(), Ports::default());
    let tokens = [("BELFRY_ADMIN_TOKEN", ADMIN_TOKEN), ("BELFRY_AGENT_TOKEN", "the-agents-token")];
    let scheduler = start(&sandbox, &ports, "belfry-scheduler.service", &tokens).await;
    let agent = start(&sandbox, &ports, "belfry-agent.service", &[("BELFRY_TOKEN", tokens[1].1)]).await;

    let cli = Cli::new(&sandbox, &ports.address("127.0.0.1", 7420));
    wait_until("the scheduler answers", async || {
        [&scheduler, &agent].into_iter().for_each(Process::assert_running);
        cli.try_apply("{name: hello, shell: echo hello}").await.code == 0
    })
    .await;
    cli.ok(&["job", "run", "hello", "--wait"]).await;

    assert_eq!((agent.stop().await, scheduler.stop().await), (0, 0));
}

#[test]
fn the_agent_has_time_to_drain() {
    let unit = read("belfry-agent.service");
    let drain = parse_duration(setting(&read("agent.env"), "BELFRY_DRAIN_TIMEOUT")).unwrap();
    // The default kill_grace, and the last report.
    assert!(drain.as_secs() + 10 + 5 < setting(&unit, "TimeoutStopSec").parse().unwrap());
    assert_eq!(setting(&unit, "KillMode"), "mixed", "otherwise the jobs get TERM too");
}
