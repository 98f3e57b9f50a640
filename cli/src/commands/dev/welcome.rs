//! What `belfry dev` says once it is up: lines that work as pasted.

use std::{env, net::SocketAddr, path::Path};

use belfry_common::client::DEFAULT_SERVER;
use belfry_proto::v1::Job;

use crate::{
    address::Addressed,
    output::{self, Style, words::shell_word},
};

pub struct Welcome<'a> {
    pub address: SocketAddr,
    pub data_dir: &'a Path,
    /// The token that `dev` made. One that was given is not printed.
    pub token: Option<&'a str>,
}

impl Welcome<'_> {
    pub fn print(&self, applied: Option<String>, jobs: &[Job]) {
        let Self { address, data_dir, token } = *self;
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let given = match is_set("BELFRY_ADMIN_TOKEN_FILE") {
            true => "$(cat \"$BELFRY_ADMIN_TOKEN_FILE\")",
            false => "$BELFRY_ADMIN_TOKEN",
        };
        let is_found = address.ip().is_loopback() && !is_set("BELFRY_TOKEN");
        let before = match token {
            Some(_) if is_found => String::new(),
            Some(token) => format!("BELFRY_TOKEN={token} "),
            None => format!("BELFRY_TOKEN=\"{given}\" "),
        };
        let is_default = address.to_string() == DEFAULT_SERVER && !is_set("BELFRY_SERVER");
        let server = shell_word(&address.to_string());
        let plaintext = if address.ip().is_loopback() { "" } else { " --plaintext" };
        let after = if is_default { String::new() } else { format!(" --server {server}{plaintext}") };
        let program = program();
        let command = |words: &str| format!("  {before}{program} {words}{after}");

        let mut lines = vec![
            Style::Bold.err(format!("Belfry is running on {address}"))
                + &format!(", with its data in {}", data_dir.display()),
        ];
        lines.extend(
            applied.filter(|applied| !applied.is_empty()).map(|applied| format!("Applied the files: {applied}")),
        );
        lines.push(format!("\n{}", Style::Bold.err("Try this in another terminal:")));
        // A job with no schedule is there to be run by hand.
        match jobs.iter().find(|job| job.schedule.is_none() && job.after.is_empty()).or(jobs.first()) {
            Some(job) => {
                let name = Some(job.short_address()).filter(|name| !name.starts_with('-')).unwrap_or(job.address());
                lines.extend(["job list", &format!("job run {name} --wait"), "run list"].map(command));
            }
            None => {
                lines.push(command("status"));
                let apply = command("apply -f -");
                lines.push(format!(
                    "  echo '{{name: hello, schedule: {{every: 5s}}, shell: echo hello}}' | {}",
                    apply.trim()
                ));
            }
        }
        lines.push(format!(
            "  grpcurl -plaintext -H \"authorization: Bearer {}\" {server} belfry.v1.JobService/ListJobs",
            token.unwrap_or(given)
        ));
        lines.push(format!("\n{}", Style::Bold.err("Or open the console:")));
        lines.push(match token {
            Some(token) => format!("  http://{address}/login#token={token}"),
            None => format!("  http://{address}/login   (sign in with your admin token)"),
        });
        lines.push("\nRuns are listed here as they end. Ctrl-C stops.\n".into());
        output::note(lines.join("\n"));
    }
}

/// What to type for this program: its name if that finds it, else its path, as under `cargo run`.
fn program() -> String {
    let Ok(own) = env::current_exe().and_then(|path| path.canonicalize()) else { return "belfry".into() };
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|dir| dir.join("belfry").canonicalize().ok());
    if found.as_ref() == Some(&own) { "belfry".into() } else { shell_word(&own.to_string_lossy()) }
}
