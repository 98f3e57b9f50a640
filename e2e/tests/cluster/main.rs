//! Belfry as its users meet it: real processes, judged by an outside witness.
//!
//! These run the binaries in the target folder, which `cargo test` at the top of the workspace builds. Before
//! `cargo test -p belfry-e2e`, run `cargo build`.

mod access;
mod agents;
mod alerts;
mod backup;
mod console;
mod failover;
mod grpcurl;
mod job_life;
mod mail;
mod mistakes;
mod monitoring;
mod quick_start;
mod sidecar;
mod timing;
mod tls;
