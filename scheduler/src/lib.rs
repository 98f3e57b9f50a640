//! A Belfry scheduler node.

pub mod server;
pub mod store;
