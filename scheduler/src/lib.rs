//! A Belfry scheduler node.

#[cfg(test)]
mod certificates;
pub mod server;
pub mod store;
