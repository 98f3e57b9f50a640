//! The `belfry` command, as a user runs it.

use std::process::Command;

use crate::{ADMIN_TOKEN, Output, Sandbox};

#[derive(Clone)]
pub struct Cli {
    sandbox: Sandbox,
    servers: String,
    token: Option<String>,
}

impl Cli {
    /// As the admin. `servers` is a comma list.
    pub fn new(sandbox: &Sandbox, servers: &str) -> Self {
        Self { sandbox: sandbox.clone(), servers: servers.into(), token: Some(ADMIN_TOKEN.into()) }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    pub fn without_token(&self) -> Self {
        Self { token: None, ..self.clone() }
    }

    /// For [`Output::of`] or [`crate::Process::spawn`].
    pub fn command(&self, args: &[&str]) -> Command {
        self.pointed_at_cluster(self.sandbox.belfry(args))
    }

    pub async fn run(&self, args: &[&str]) -> Output {
        Output::of(self.command(args), "").await
    }

    /// Insists that it succeeds, and returns its standard output.
    pub async fn ok(&self, args: &[&str]) -> String {
        self.run(args).await.expect_code(0).stdout
    }

    /// The same with `-o json`.
    pub async fn json(&self, args: &[&str]) -> serde_json::Value {
        self.run(&[args, &["-o", "json"]].concat()).await.expect_code(0).json()
    }

    /// Applies the text of a job file, and insists that it succeeds.
    pub async fn apply(&self, yaml: &str) -> Output {
        self.try_apply(yaml).await.expect_code(0)
    }

    pub async fn try_apply(&self, yaml: &str) -> Output {
        Output::of(self.command(&["apply", "-f", "-"]), yaml).await
    }

    /// Runs a bash script that stops at its first error, with BELFRY_SERVER and BELFRY_TOKEN set.
    pub async fn script(&self, script: &str) -> Output {
        let mut bash = self.sandbox.command("bash");
        bash.args(["-euo", "pipefail", "-c", script]);
        Output::of(self.pointed_at_cluster(bash), "").await
    }

    fn pointed_at_cluster(&self, mut command: Command) -> Command {
        command.env("BELFRY_SERVER", &self.servers).envs(self.token.iter().map(|token| ("BELFRY_TOKEN", token)));
        command
    }
}
