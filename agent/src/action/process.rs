//! `shell` and `exec`: handing a command to a keeper, and following it to its end.

use std::{collections::BTreeMap, io};

use belfry_common::{template::render, time::to_timestamp};
use belfry_proto::{
    agent::Outcome,
    v1::{ExecAction, ShellAction},
};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::{Ending, Stops, Work};
use crate::guardian::{
    pool::Keeper,
    wire::{self, Ended, News, Order, Spec, Started, millis},
};

pub(super) async fn shell(work: &Work, shell: &ShellAction, stops: Stops) -> Result<Ending, String> {
    let argv = vec![if shell.interpreter.is_empty() { "/bin/sh".into() } else { shell.interpreter.clone() }];
    let common = spec(work, &shell.dir, &shell.env, &shell.stdin, &shell.user)?;
    run(work, Spec { argv, script: Some(shell.command.clone()), ..common }, stops).await
}

pub(super) async fn exec(work: &Work, exec: &ExecAction, stops: Stops) -> Result<Ending, String> {
    let argv: Result<_, String> =
        work.with_values(|values| exec.argv.iter().map(|word| render(word, values)).collect());
    let argv = argv.map_err(|error| format!("argv: {error}"))?;
    run(work, Spec { argv, ..spec(work, &exec.dir, &exec.env, &exec.stdin, &exec.user)? }, stops).await
}

fn spec(work: &Work, dir: &str, own_env: &BTreeMap<String, String>, stdin: &str, user: &str) -> Result<Spec, String> {
    let mut env: BTreeMap<_, _> = work.facts().into_iter().map(|(name, _, value)| (name.to_owned(), value)).collect();
    for (name, value) in &work.start.params {
        let name = name.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_");
        env.insert(format!("BELFRY_PARAM_{name}"), value.clone());
    }
    for (name, value) in own_env {
        let value = work.with_values(|values| render(value, values)).map_err(|error| format!("env {name}: {error}"))?;
        env.insert(name.clone(), value);
    }
    if let Some((name, _)) = env.iter().find(|(_, value)| value.contains('\0')) {
        return Err(format!("env {name}: a variable cannot hold a NUL character"));
    }
    Ok(Spec {
        argv: Vec::new(),
        script: None,
        env,
        dir: dir.into(),
        stdin: stdin.into(),
        user: user.into(),
        timeout: work.terms.timeout.map(millis),
        kill_grace: millis(work.terms.kill_grace),
        rerun: work.terms.rerun,
        stop_after: millis(work.terms.stop_after),
        kill_after: millis(work.terms.kill_after),
    })
}

async fn run(work: &Work, spec: Spec, stops: Stops) -> Result<Ending, String> {
    let pool = work.workshop.pool.as_ref().ok_or("this agent runs no processes")?;
    let mut keeper = pool.take().await.map_err(|error| format!("cannot start a process: {error}"))?;
    let mut started = None;
    let mut ending = match follow(work, &mut keeper, spec, stops, &mut started).await {
        Ok(ending) => {
            pool.give_back(keeper);
            ending
        }
        Err(error) => {
            // The guardian has killed what the keeper left, unless it is dead too.
            if let Some(started) = &started {
                let _ = killpg(Pid::from_raw(started.pid), Signal::SIGKILL);
            }
            Ending::new(Outcome::Unknown, format!("the command was killed: {error}"))
        }
    };
    ending.result.start_time = started.map(|started| to_timestamp(started.time));
    Ok(ending)
}

async fn follow(
    work: &Work,
    keeper: &mut Keeper,
    spec: Spec,
    mut stops: Stops,
    started: &mut Option<Started>,
) -> io::Result<Ending> {
    if let Some(stop) = *stops.borrow_and_update() {
        return Ok(work.stopped(stop.cause));
    }
    let mut lease = work.workshop.lease.subscribe();
    let mut order = Order { run: Some(spec), lease: Some(millis(*lease.borrow_and_update())), stop: None };
    loop {
        keeper.send(&order).await?;
        order = loop {
            tokio::select! {
                report = keeper.receive() => match report?.news {
                    Some(News::Started(news)) => work.report_started(started.insert(news).time),
                    Some(News::Stdout(data)) => work.output.stdout(&data),
                    Some(News::Stderr(data)) => work.output.stderr(&data),
                    Some(News::Ended(ended)) => return Ok(judge(work, &ended)),
                    Some(News::Failed(reason)) => return Ok(Ending::failed(reason)),
                    Some(News::TooLate(_)) => return Ok(Ending::new(Outcome::Declined, "the agent's lease is not live")),
                    None => {}
                },
                Ok(()) = lease.changed(), if work.terms.rerun => {
                    break Order { lease: Some(millis(*lease.borrow_and_update())), ..Order::default() };
                }
                Ok(()) = stops.changed() => {
                    let stop = *stops.borrow_and_update();
                    let stop = stop.map(|stop| wire::Stop { cause: stop.cause.into(), kill_at: millis(stop.kill_at) });
                    break Order { stop, ..Order::default() };
                }
            }
            // A flood of output must leave the thread free for heartbeats and other attempts.
            tokio::task::yield_now().await;
        };
    }
}

fn judge(work: &Work, ended: &Ended) -> Ending {
    if ended.leftovers {
        work.output.notice("the command left processes running, and they were stopped");
    }
    let mut ending = match (ended.cause, ended.code, ended.signal) {
        (Some(_), _, _) => work.stopped(ended.cause()),
        (None, Some(0), _) => Ending::new(Outcome::Succeeded, ""),
        (None, Some(code), _) => Ending::failed(format!("exit code {code}")),
        (None, None, signal) => Ending::failed(match Signal::try_from(signal.unwrap_or(0)) {
            Ok(Signal::SIGKILL) => "killed by SIGKILL, perhaps for want of memory".into(),
            Ok(signal) => format!("killed by {signal}"),
            Err(_) => format!("killed by signal {}", signal.unwrap_or(0)),
        }),
    };
    ending.result.exit_code = ended.code;
    ending.result.end_time = Some(to_timestamp(ended.time));
    ending
}
