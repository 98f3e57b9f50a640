//! `shell` and `exec`: handing a command to a keeper, and following it to its end.

use std::{collections::BTreeMap, io, sync::Arc};

use belfry_common::time::to_timestamp;
use belfry_proto::{
    agent::Outcome,
    v1::{ExecAction, ShellAction},
};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::{
    executor::Executor,
    script,
    templates::Renderer,
    work::{Ending, Work},
};
use crate::guardian::{
    pool::{Keeper, Pool},
    wire::{self, Ended, News, Order, Spec, Started, millis},
};

pub struct ProcessExecutor {
    /// `None` in an agent that runs no processes.
    pub pool: Option<Pool>,
}

impl Executor<ShellAction> for ProcessExecutor {
    async fn run(&self, work: &Arc<Work>, shell: &ShellAction) -> Result<Ending, String> {
        let env = work.with_renderer(|renderer| environment(work, &shell.env, renderer))?;
        let script = script::prepare(shell);
        let spec = Spec {
            argv: script.argv,
            script: Some(script.text),
            script_as_file: script.as_file,
            env,
            ..spec(work, &shell.dir, &shell.stdin, &shell.user)
        };
        run_process(self.pool.as_ref(), work, spec).await
    }
}

impl Executor<ExecAction> for ProcessExecutor {
    async fn run(&self, work: &Arc<Work>, exec: &ExecAction) -> Result<Ending, String> {
        let spec = work.with_renderer(|renderer| -> Result<Spec, String> {
            let argv: Result<_, String> = exec.argv.iter().map(|word| renderer.render(word)).collect();
            Ok(Spec {
                argv: argv.map_err(|error| format!("argv: {error}"))?,
                env: environment(work, &exec.env, renderer)?,
                ..spec(work, &exec.dir, &exec.stdin, &exec.user)
            })
        })?;
        run_process(self.pool.as_ref(), work, spec).await
    }
}

type Variables = BTreeMap<String, String>;

fn environment(work: &Work, own_env: &Variables, renderer: &Renderer) -> Result<Variables, String> {
    let mut env: BTreeMap<_, _> = work.facts().into_iter().map(|(name, _, value)| (name.to_owned(), value)).collect();
    for (name, value) in &work.start.params {
        let name = name.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_");
        env.insert(format!("BELFRY_PARAM_{name}"), value.clone());
    }
    for (name, value) in own_env {
        let value = renderer.render(value).map_err(|error| format!("env {name}: {error}"))?;
        env.insert(name.clone(), value);
    }
    if let Some((name, _)) = env.iter().find(|(_, value)| value.contains('\0')) {
        return Err(format!("env {name}: a variable cannot hold a NUL character"));
    }
    Ok(env)
}

/// All but what to run, and its variables.
fn spec(work: &Work, dir: &str, stdin: &str, user: &str) -> Spec {
    Spec {
        dir: dir.into(),
        stdin: stdin.into(),
        user: user.into(),
        inputs: work.inputs().json().into(),
        timeout: work.terms.timeout.map(millis),
        kill_grace: millis(work.terms.kill_grace),
        rerun: work.terms.rerun,
        stop_after: millis(work.terms.stop_after),
        kill_after: millis(work.terms.kill_after),
        ..Spec::default()
    }
}

async fn run_process(pool: Option<&Pool>, work: &Work, spec: Spec) -> Result<Ending, String> {
    let pool = pool.ok_or("this agent runs no processes")?;
    let mut keeper = pool.take().await.map_err(|error| format!("cannot start a process: {error}"))?;
    let mut started = None;
    let mut ending = match follow(work, &mut keeper, spec, &mut started).await {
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

async fn follow(work: &Work, keeper: &mut Keeper, spec: Spec, started: &mut Option<Started>) -> io::Result<Ending> {
    if let Some(stop) = work.asked_stop() {
        return Ok(work.stopped(stop.cause));
    }
    let mut lease = work.context.lease.subscribe();
    let mut order = Order { run: Some(spec), lease: Some(millis(*lease.borrow_and_update())), stop: None };
    loop {
        keeper.send(&order).await?;
        order = loop {
            tokio::select! {
                report = keeper.receive() => match report?.news {
                    Some(News::Started(news)) => work.report_started(started.insert(news).time),
                    Some(News::Stdout(data)) => work.output.stdout(&data),
                    Some(News::Stderr(data)) => work.output.stderr(&data),
                    Some(News::Notice(text)) => work.output.notice(&text),
                    Some(News::Progress(line)) => {
                        let (percent, text) = parse_progress(&line);
                        work.set_progress(percent, text.into());
                    }
                    Some(News::Ended(ended)) => return Ok(judge(work, ended)),
                    Some(News::Failed(reason)) => return Ok(Ending::failed(reason)),
                    Some(News::TooLate(_)) => return Ok(Ending::new(Outcome::Declined, "the agent's lease is not live")),
                    None => {}
                },
                Ok(()) = lease.changed(), if work.terms.rerun => {
                    break Order { lease: Some(millis(*lease.borrow_and_update())), ..Order::default() };
                }
                stop = work.stop_changed() => {
                    let stop = stop.map(|stop| wire::Stop { cause: stop.cause.into(), kill_at: millis(stop.kill_at) });
                    break Order { stop, ..Order::default() };
                }
            }
            // A flood of output must leave the thread free for heartbeats and other attempts.
            tokio::task::yield_now().await;
        };
    }
}

/// Reads `40% 400 of 1000 rows`. Either part may be missing.
fn parse_progress(line: &str) -> (Option<f64>, &str) {
    if let Some((number, text)) = line.split_once('%')
        && let Ok(percent) = number.trim().parse::<f64>()
        && percent.is_finite()
    {
        return (Some(percent), text.trim());
    }
    (None, line)
}

fn judge(work: &Work, ended: Ended) -> Ending {
    if ended.leftovers {
        work.output.notice("the command left processes running, and they were stopped");
    }
    let mut ending = match (ended.cause, ended.code, ended.signal) {
        (Some(_), _, _) => work.stopped(ended.cause()),
        (None, Some(0), _) => match ended.fault {
            Some(fault) => Ending::failed(fault),
            None => Ending::succeeded(ended.result),
        },
        (None, Some(code), _) => Ending::failed(match ended.fault {
            Some(fault) => format!("exit code {code}; {fault}"),
            None => format!("exit code {code}"),
        }),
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
