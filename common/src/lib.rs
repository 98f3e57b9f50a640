//! What Belfry's scheduler, agent and CLI share: the job model and the connection to a cluster.

pub mod limits;
pub mod name;
pub mod template;
pub mod time;
