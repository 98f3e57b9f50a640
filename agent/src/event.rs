//! What the agent's tasks tell its main loop.

use belfry_common::client::{ConnectError, Connection};
use belfry_proto::{
    agent::{Finished, LeaderMessage},
    v1::AttemptProgress,
    wkt::Timestamp,
};
use tokio::sync::mpsc;
use tonic::Status;

/// `task` tells a current dial or stream from one that was abandoned.
pub enum Event {
    Dialed {
        task: u64,
        server: usize,
        result: Result<Box<Connection>, ConnectError>,
    },
    Looked {
        server: usize,
        connection: Box<Connection>,
    },
    Received {
        task: u64,
        message: Box<LeaderMessage>,
    },
    StreamEnded {
        task: u64,
        status: Status,
    },
    Started {
        id: u64,
        time: Timestamp,
    },
    Progressed {
        id: u64,
        progress: AttemptProgress,
    },
    Finished {
        result: Finished,
        service_down: bool,
    },
    /// Why the service is not ready, or nothing.
    Probed(String),
}

pub type Events = mpsc::UnboundedSender<Event>;
