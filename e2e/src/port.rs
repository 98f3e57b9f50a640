//! Loopback ports that no other test can take.

use std::{net::SocketAddr, sync::Arc};

use tokio::net::TcpSocket;

/// A port that is bound but not listened on. Linux then gives it to nobody else, yet lets a server listen on it, again
/// after each restart. Other systems let no server in, so there the port is only known to have been free.
#[derive(Debug, Clone)]
pub struct Port {
    address: SocketAddr,
    _held: Option<Arc<TcpSocket>>,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).expect("a loopback port is free");
        Self { address: socket.local_addr().unwrap(), _held: cfg!(target_os = "linux").then(|| Arc::new(socket)) }
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// `http://127.0.0.1:PORT`
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
