//! Programs that compute for seconds, and so may take minutes on a busy machine.

use std::{process::Command, time::Duration};

use belfry_e2e::{Process, Sandbox, wait_for_within};

pub const PATIENCE: Duration = Duration::from_secs(600);

/// Runs `command` to its end. Returns its exit code, and all that has been logged under `name`.
pub async fn finish(sandbox: &Sandbox, name: &str, command: Command) -> (i32, String) {
    let process = Process::spawn(sandbox, name, command);
    let code = wait_for_within(PATIENCE, &format!("{name} ends"), async || process.exit_code().ok_or("it runs")).await;
    (code, process.log())
}

/// The same, insisting on success.
pub async fn succeed(sandbox: &Sandbox, name: &str, command: Command) -> String {
    let (code, log) = finish(sandbox, name, command).await;
    assert_eq!(code, 0, "{name} failed: {log}");
    log
}
