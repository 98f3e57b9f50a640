//! Measurements of the agent alone: `cargo test --release -p belfry-agent --test agent speed -- --ignored --nocapture`.

use std::time::Instant;

use belfry_agent::{HandlerResult, Options};
use belfry_proto::agent::{LeaderMessage, Outcome, Start};

use crate::{handlers, harness::*};

/// Keeps every slot busy until `total` attempts have succeeded, and gives their number a second.
async fn rate(mut session: Session, start: Start, total: usize) -> f64 {
    let (began, mut done, mut acknowledged) = (Instant::now(), 0, Vec::new());
    let mut free = session.hello.slots as usize;
    while done < total {
        let starts = (0..free).map(|_| session.address(start.clone())).collect();
        session.send(LeaderMessage { acknowledged, starts, ..LeaderMessage::default() });
        session.until(|session| !session.results.is_empty()).await;
        assert!(session.results.values().all(|result| result.outcome() == Outcome::Succeeded));
        acknowledged = std::mem::take(&mut session.results).into_keys().collect();
        free = acknowledged.len();
        done += free;
    }
    done as f64 / began.elapsed().as_secs_f64()
}

#[tokio::test]
#[ignore = "a measurement"]
async fn attempts_a_second() {
    let (mut leader, dir) = (Leader::start().await, tempfile::tempdir().unwrap());
    let began = Instant::now();
    let spawn = || (0..1000).all(|_| std::process::Command::new("/bin/sh").args(["-c", "true"]).status().is_ok());
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(spawn))));
    println!("bare `sh -c true`: {:.0}", 4000.0 / began.elapsed().as_secs_f64());

    let _agent = Agent::start(&leader.address, &["--data-dir", "data"]);
    println!("shell: {:.0}", rate(leader.accept().await, shell("true"), 5000).await);

    let mut leader = Leader::start().await;
    let options = Options { slots: 1000, data_dir: Some(dir.path().into()), ..handlers::options(&leader) };
    let agent = belfry_agent::Agent::new(options).handler("idle", async |_, ()| HandlerResult::Ok(()));
    tokio::spawn(agent.run_until(std::future::pending::<()>()));
    println!("handler: {:.0}", rate(leader.accept().await, handlers::call("idle"), 100_000).await);
}
