//! deploy/local-cluster, used as a newcomer would.

use std::{net::TcpStream, path::Path, thread, time::Duration};

use belfry_e2e::{Cli, Port, Process, Sandbox, binary, repository, wait_for, wait_until};

/// Only the script can end what it started, so even a failing test must give it the chance.
struct Script(Process);

impl Drop for Script {
    fn drop(&mut self) {
        self.0.term();
        for _ in (0..300).take_while(|_| self.0.is_running()) {
            thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Script {
    /// What follows `marker` on each line that has it.
    fn lines_after(&self, marker: &str) -> Vec<String> {
        self.0.log().lines().filter_map(|line| Some(line.split_once(marker)?.1.to_owned())).collect()
    }

    async fn wait_for_lines(&self, marker: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{marker:?} is printed {count} times"), async || {
            self.0.assert_running();
            Some(self.lines_after(marker)).filter(|lines| lines.len() >= count).ok_or_else(|| self.0.log())
        })
        .await
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_leader_can_be_killed_as_it_says_and_ctrl_c_leaves_nothing() {
    const MAIL: &str = "The mail of ";
    let (sandbox, ports) = (Sandbox::new(), [(); 5].map(|()| Port::reserve()));
    let shell = Cli::new(&sandbox, "").without_token();
    // Without one on PATH, the script would build its own.
    binary("belfry");
    let mut command = sandbox.command(repository("deploy/local-cluster"));
    command.args(["--ports", &ports.each_ref().map(|port| port.number().to_string()).join(",")]);
    let script = Script(Process::spawn(&sandbox, "local-cluster", command));

    script.wait_for_lines(MAIL, 2).await;
    let kill = script.wait_for_lines("To kill it:", 1).await.pop().unwrap();
    shell.script(&kill).await.expect_code(0);
    script.wait_for_lines("Starting it again", 1).await;
    let mails = script.wait_for_lines(MAIL, script.lines_after(MAIL).len() + 6).await;

    let due = |mail: &String| mail.split(' ').next().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert!(mails.windows(2).all(|pair| due(&pair[1]) - due(&pair[0]) == 1), "{mails:#?}");
    let settings = script.lines_after("  . ").remove(0);
    wait_until("all are back", async || {
        let status = shell.script(&format!(". {settings}; belfry status -o json")).await.expect_code(0).json();
        status["schedulers"].as_array().unwrap().len() == 3 && status["agentCount"] == 2
    })
    .await;

    script.0.interrupt();
    assert_eq!(script.0.wait_for_exit().await, 0);
    assert!(!Path::new(&settings).parent().unwrap().exists());
    assert!(ports.iter().all(|port| TcpStream::connect(port.address()).is_err()));
}
