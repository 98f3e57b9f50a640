//! Runs Belfry as real processes on loopback, and watches from outside what its jobs do.
//!
//! ```no_run
//! # async fn example() {
//! let cluster = belfry_e2e::Cluster::embedded().await;
//! cluster.start_agent("a", &[]).await;
//! cluster.cli.apply("{name: tick, schedule: {every: 200ms}, shell: witness tick}").await;
//! let ticks = cluster.witness.wait_for("tick", 3).await;
//! # }
//! ```
//!
//! Whatever goes wrong here panics, with a message that is meant for the reader of a failed test.

mod api;
pub mod bench;
mod cli;
mod cluster;
mod etcd;
pub mod faults;
mod port;
mod postgres;
mod process;
mod proxy;
mod sandbox;
mod servers;
mod service;
pub mod sim;
mod wait;
mod witness;

pub use api::{Api, Bearer, Link, millis};
pub use cli::Cli;
pub use cluster::Cluster;
pub use etcd::Etcd;
pub use port::Port;
pub use postgres::Postgres;
pub use process::{Output, Process, is_alive};
pub use proxy::{Direction, Proxy};
pub use sandbox::{Sandbox, binary, repository};
pub use servers::{ADMIN_TOKEN, Server, http_client, spawn_agent};
pub use service::{Reply, Request, Service};
pub use wait::{DEADLINE, wait_for, wait_for_within, wait_until, wait_until_time};
pub use witness::{Event, Witness, assert_each_once};
