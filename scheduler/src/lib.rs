//! A Belfry scheduler node.
//!
//! Programs use [`start`]. The modules are public for Belfry's own simulation and tests, and may change in any release.

#[doc(hidden)]
pub mod access;
mod alerts;
mod api;
mod archive;
mod backup;
#[cfg(test)]
mod certificates;
#[doc(hidden)]
pub mod console;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod node;
mod options;
mod output;
#[doc(hidden)]
pub mod refusal;
#[doc(hidden)]
pub mod server;
mod start;
#[doc(hidden)]
pub mod state;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod view;

pub use self::{
    alerts::AlertOptions,
    options::Options,
    start::{Running, StartError, start},
};
