//! Checks what a job does.

use std::collections::BTreeMap;

use belfry_proto::v1::{self, job::Action};

use super::{Invalid, http, invalid::entry, params::Scope, scalar};
use crate::template::Template;

const DEFAULT_INTERPRETER: &str = "/bin/sh";

pub fn check(job: &mut v1::Job, warnings: &mut Vec<String>) -> Result<(), Invalid> {
    let has_shard_params = job.shards.as_ref().is_some_and(|shards| !shards.params.is_empty());
    let scope = &mut Scope { params: &job.params, has_shard_params, warnings };
    match &mut job.action {
        None => Err(Invalid::new("action", "a job needs one of shell, exec, http and handler")),
        Some(Action::Shell(action)) => shell(action, scope),
        Some(Action::Exec(action)) => exec(action, scope),
        Some(Action::Http(action)) => http::check(action, scope),
        Some(Action::Handler(name)) => scalar::name("handler", name),
    }
}

fn shell(shell: &mut v1::ShellAction, scope: &mut Scope) -> Result<(), Invalid> {
    if shell.command.trim().is_empty() {
        return Err(Invalid::new("shell.command", "is empty: give the script to run"));
    }
    if shell.interpreter == DEFAULT_INTERPRETER {
        shell.interpreter.clear();
    }
    if shell.interpreter.contains(" -") || shell.interpreter.contains("/env ") {
        let message = "is one program, with no arguments: put options in the script, as in `set -e`, or use `exec`";
        return Err(Invalid::new("shell.interpreter", message));
    }
    let texts = [("command", &shell.command), ("interpreter", &shell.interpreter), ("dir", &shell.dir)];
    literals("shell", &texts, &shell.stdin, scope)?;
    account("shell.user", &shell.user)?;
    env("shell.env", &shell.env, scope)
}

fn exec(exec: &v1::ExecAction, scope: &mut Scope) -> Result<(), Invalid> {
    match exec.argv.as_slice() {
        [] => return Err(Invalid::new("exec.argv", "is empty: list the program, then its arguments")),
        [program, ..] if program.trim().is_empty() => return Err(Invalid::new("exec.argv[0]", "must name a program")),
        [line] if line.contains(' ') && !line.contains("{{") => {
            scope
                .warnings
                .push("exec.argv[0]: this is all one program's name; list each argument apart, or use `shell`".into());
        }
        _ => {}
    }
    for (index, argument) in exec.argv.iter().enumerate() {
        let field = format!("exec.argv[{index}]");
        scalar::text(&field, argument)?;
        scope.template(&field, argument)?;
    }
    literals("exec", &[("dir", &exec.dir)], &exec.stdin, scope)?;
    account("exec.user", &exec.user)?;
    env("exec.env", &exec.env, scope)
}

/// Checks the fields that are not templates. Standard input alone may hold a NUL.
fn literals(action: &str, texts: &[(&str, &String)], stdin: &String, scope: &mut Scope) -> Result<(), Invalid> {
    for (name, text) in texts {
        scalar::text(&format!("{action}.{name}"), text)?;
    }
    for (name, text) in texts.iter().chain([&("stdin", stdin)]) {
        if Template::parse(text).is_ok_and(|template| template.placeholders().next().is_some()) {
            let advice =
                if *name == "command" { "; read $BELFRY_PARAM_NAME, or put the placeholder in `env`" } else { "" };
            scope
                .warnings
                .push(format!("{action}.{name}: nothing is substituted here, so {{{{…}}}} stays as written{advice}"));
        }
    }
    Ok(())
}

fn account(field: &str, user: &str) -> Result<(), Invalid> {
    if user.contains(|c: char| c.is_control() || c.is_whitespace() || c == ':') {
        return Err(Invalid::new(field, "must be one account, with no space or ':'"));
    }
    Ok(())
}

fn env(map: &str, env: &BTreeMap<String, String>, scope: &mut Scope) -> Result<(), Invalid> {
    for (name, value) in env {
        let field = entry(map, name);
        if name.is_empty() || name.contains(|c: char| c.is_control() || c.is_whitespace() || c == '=') {
            return Err(Invalid::new(field, "a variable's name cannot be empty or hold a space or '='"));
        }
        if name.starts_with("BELFRY_") {
            return Err(Invalid::new(field, "names that start with BELFRY_ are reserved: choose another"));
        }
        scalar::text(&field, value)?;
        scope.template(&field, value)?;
    }
    Ok(())
}
