//! What the machine does with no scheduler in the way.

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::rig::{REQUESTS_AT_ONCE, http_server};
use crate::{Sandbox, servers::http_client_builder};

const LENGTH: Duration = Duration::from_secs(5);

fn rate(count: usize, began: Instant) -> u32 {
    (count as f64 / began.elapsed().as_secs_f64()) as u32
}

/// `sh -c true` a second, from two threads for each core.
pub fn spawns() -> u32 {
    let (began, threads) = (Instant::now(), 2 * thread::available_parallelism().unwrap().get());
    let spawn = || assert!(Command::new("/bin/sh").args(["-c", "true"]).env_clear().status().unwrap().success());
    let keep_spawning = || std::iter::repeat_with(spawn).take_while(|()| began.elapsed() < LENGTH).count();
    let counts = thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(keep_spawning)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    rate(counts, began)
}

/// Requests a second from the agent's HTTP library to the server that the jobs call.
pub async fn requests() -> u32 {
    let server = http_server(&Sandbox::new()).await;
    let (client, url, began) = (http_client_builder().build().unwrap(), server.url(), Instant::now());
    let keep_asking = async || {
        let mut count = 0;
        while began.elapsed() < LENGTH {
            client.get(&url).send().await.and_then(|answer| answer.error_for_status()).unwrap().bytes().await.unwrap();
            count += 1;
        }
        count
    };
    rate(join_all((0..REQUESTS_AT_ONCE).map(|_| keep_asking())).await.into_iter().sum(), began)
}
