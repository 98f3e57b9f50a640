//! A TCP proxy on loopback, to put faults between two processes.

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    Requests,
    /// From the server to the client.
    Replies,
    Both,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    cut: bool,
    /// Counted, so that a cut which is healed at once still ends the connections before it.
    cuts: u64,
    blackhole: Option<Direction>,
}

/// It serves on the test's runtime, until it is dropped.
pub struct Proxy {
    address: String,
    faults: watch::Sender<Faults>,
    _task: JoinSet<()>,
}

impl Proxy {
    /// `target` is `HOST:PORT`, with or without `http://`.
    pub async fn before(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, target) = (listener.local_addr().unwrap(), target.trim_start_matches("http://").to_owned());
        let ((faults, watched), mut task) = (watch::channel(Faults::default()), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.expect("the proxy can accept");
                connections.spawn(connect(client, target.clone(), watched.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address: address.to_string(), faults, _task: task }
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// `http://127.0.0.1:PORT`
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| (faults.cut, faults.cuts) = (true, faults.cuts + 1));
    }

    /// Lets nothing through in `direction`, and tells neither side. As with TCP over a dead link, what was sent
    /// meanwhile arrives after [`Self::heal`]; a [`Self::cut`] before that loses it.
    pub fn blackhole(&self, direction: Direction) {
        self.faults.send_modify(|faults| faults.blackhole = Some(direction));
    }

    pub fn heal(&self) {
        self.faults.send_modify(|faults| (faults.cut, faults.blackhole) = (false, None));
    }
}

async fn connect(mut client: TcpStream, target: String, faults: watch::Receiver<Faults>) {
    let (mut watched, cuts) = (faults.clone(), faults.borrow().cuts);
    let relay = async {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((requests, to_client), (replies, to_server)) = (client.split(), server.split());
        let (requests, replies) = tokio::join!(
            pass(requests, to_server, Direction::Requests, faults.clone()),
            pass(replies, to_client, Direction::Replies, faults.clone()),
        );
        requests.and(replies)
    };
    tokio::select! {
        biased;
        _ = watched.wait_for(|faults| faults.cut || faults.cuts != cuts) => {}
        _ = relay => {}
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    mut faults: watch::Receiver<Faults>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        // The end of the stream, too, must wait for the link.
        let count = from.read(&mut buffer).await.unwrap_or(0);
        let is_open =
            |faults: &Faults| faults.blackhole.is_none_or(|hole| hole != direction && hole != Direction::Both);
        faults.wait_for(is_open).await.map(drop).map_err(io::Error::other)?;
        if count == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer[..count]).await?;
    }
}
