//! `belfry once`, and what becomes of its command.

use nix::{
    sys::{signal::Signal, stat::Mode},
    unistd::mkfifo,
};

use crate::{
    dev::{Dev, Process},
    finish, wait_for,
};

/// Starts `once` on a command with a child that ignores TERM. The closure returns when both of those have ended.
fn start_stubborn(dev: &Dev, ttl: &str) -> (Process, impl FnOnce() + use<>) {
    let alive = dev.path("alive");
    mkfifo(&alive, Mode::S_IRWXU).unwrap();
    let ended = std::thread::spawn(move || std::fs::read(alive));
    let script = "trap '' TERM; exec > alive; sleep 600 & : > started; wait";
    let once = Process(dev.command(&["once", "key", "--ttl", ttl, "--", "sh", "-c", script]).spawn().unwrap());
    wait_for("the command to start", || dev.path("started").exists().then_some(()));
    (once, move || wait_for("the command and its child to end", || ended.is_finished().then_some(())))
}

#[test]
fn the_first_caller_runs_the_command_and_a_late_one_does_not() {
    let dev = Dev::start("");
    let mut first = dev.command(&["once", "key", "--hold", "1h", "--", "sh", "-c", "cat; env; exit 7"]);
    first.env("BELFRY_TOKEN", dev.token());
    let first = finish(first, "input\n");
    assert_eq!(first.code, 7);
    assert!(first.stdout.starts_with("input\n") && first.stdout.contains("BELFRY_FENCING_TOKEN="));
    assert!(!first.stdout.contains(&dev.token()));

    let late = dev.run(&["once", "key", "--owner", "late", "--", "echo", "ran"]);
    assert_eq!((late.code, late.stdout.as_str(), late.stderr.lines().count()), (0, "", 1));
}

#[test]
fn term_reaches_the_command_and_the_lock_is_released() {
    let dev = Dev::start("");
    let script = "trap 'exit 5' TERM; touch started; sleep 600 & wait";
    let mut once = Process(dev.command(&["once", "key", "--hold", "0s", "--", "sh", "-c", script]).spawn().unwrap());
    wait_for("the command to start", || dev.path("started").exists().then_some(()));
    once.signal(Signal::SIGTERM);
    assert_eq!(once.exit_code(), Some(5));
    assert_eq!(dev.run(&["once", "key", "--", "echo", "ran"]).stdout, "ran\n");
}

#[test]
fn the_command_dies_with_once() {
    let dev = Dev::start("");
    let (once, ended) = start_stubborn(&dev, "1h");
    once.signal(Signal::SIGKILL);
    ended();
}

#[test]
fn the_command_is_stopped_when_the_lock_cannot_be_renewed() {
    let dev = Dev::start("");
    let (mut once, ended) = start_stubborn(&dev, "8s");
    dev.process.signal(Signal::SIGSTOP);
    ended();
    assert_eq!(once.exit_code(), Some(1));
}

#[test]
fn the_command_is_stopped_even_if_once_is_frozen() {
    let dev = Dev::start("");
    let (mut once, ended) = start_stubborn(&dev, "8s");
    once.signal(Signal::SIGSTOP);
    ended();
    once.signal(Signal::SIGCONT);
    assert_eq!(once.exit_code(), Some(1));
}
