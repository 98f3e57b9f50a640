//! A Belfry scheduler node.

pub mod store;
