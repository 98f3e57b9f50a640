//! What Belfry's scheduler, agent and CLI share: the job model and the connection to a cluster.

pub mod address;
pub mod client;
pub mod limits;
pub mod logging;
pub mod name;
pub mod template;
pub mod time;
pub mod tls;
