//! The real agent and real processes, against a small fake leader.

mod handlers;
mod harness;
mod http;
mod lifecycle;
mod processes;
