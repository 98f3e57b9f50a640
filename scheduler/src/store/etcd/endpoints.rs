//! Calls to etcd. They go to one member, and to the next as well when that one fails or is slow.
//!
//! A call may therefore reach etcd more than once, and must be safe to repeat.

use std::{
    fs,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use belfry_common::{
    address::{Address, root_cause},
    tls::{ClientTls, Identity},
};
use etcd_client::{BalancedChannelBuilder, Channel, Client, ConnectOptions, Error, KvClient};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared},
    stream::FuturesUnordered,
};
use http::Uri;
use hyper_util::rt::TokioIo;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tonic::{
    Code,
    transport::{Endpoint, channel::Change},
};

use super::EtcdOptions;
use crate::store::{OpenError, StoreError};

/// A watch that is catching up gets up to 1,000 revisions in one message.
pub const MESSAGE_BYTES: usize = i32::MAX as usize;
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// How long a call waits.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Before it tries the next member too.
    patience: Duration,
    /// Before it fails.
    pub limit: Duration,
}

impl Pace {
    pub const QUICK: Self = Self { patience: Duration::from_millis(500), limit: Duration::from_millis(2500) };
    pub const WRITE: Self = Self { patience: Duration::from_millis(800), limit: Duration::from_secs(4) };
    pub const BULK: Self = Self { patience: Duration::from_secs(3), limit: Duration::from_secs(10) };
    pub const CHORE: Self = Self { patience: Duration::from_secs(60), limit: Duration::from_secs(120) };
}

type Link = Shared<BoxFuture<'static, Result<Client, String>>>;

pub struct Endpoints {
    routes: Vec<Route>,
    links: Mutex<Vec<Option<Link>>>,
    /// The member that is tried first.
    pinned: watch::Sender<usize>,
}

#[derive(Clone)]
struct Route {
    address: Address,
    tls: Option<ClientTls>,
    login: Option<(String, PathBuf)>,
}

/// The key-value API, for replies of any size.
pub fn kv(client: &Client) -> KvClient {
    client.kv_client().max_decoding_message_size(MESSAGE_BYTES)
}

impl Endpoints {
    pub fn new(options: &EtcdOptions) -> Result<Self, OpenError> {
        let identity = Identity::from_flags("etcd", &options.etcd_cert, &options.etcd_key);
        let identity = identity.map_err(|error| OpenError(error.to_string()))?;
        let tls = ClientTls { ca: options.etcd_ca.clone(), identity };
        if tls.is_given() {
            tls.config().map_err(|error| OpenError(error.to_string()))?;
        }
        if options.etcd_user.is_some() != options.etcd_password_file.is_some() {
            return Err(OpenError("--etcd-user and --etcd-password-file go together: give both or neither".into()));
        }
        let login = options.etcd_user.clone().zip(options.etcd_password_file.clone());
        let mut routes = Vec::new();
        for url in options.etcd.iter().filter(|url| !url.trim().is_empty()) {
            let address = Address::parse(url, 2379).map_err(|why| OpenError(format!("--etcd: {why}")))?;
            if address.tls == Some(false) && tls.is_given() {
                return Err(OpenError(format!("--etcd-ca and --etcd-cert need TLS: write https://{address}")));
            }
            let tls = address.tls.unwrap_or(tls.is_given()).then(|| tls.clone());
            routes.push(Route { address, tls, login: login.clone() });
        }
        let first = routes.first().ok_or(OpenError("--etcd needs a URL, such as http://127.0.0.1:2379".into()))?;
        first.options().map_err(OpenError)?;
        Ok(Self { links: Mutex::new(vec![None; routes.len()]), routes, pinned: watch::Sender::new(0) })
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.routes.iter().map(|route| &route.address)
    }

    /// Changes when calls have moved to another member. Watches should then move too.
    pub fn moves(&self) -> watch::Receiver<usize> {
        self.pinned.subscribe()
    }

    /// Leaves a member that answers calls but has let a watch down.
    pub fn move_on(&self) {
        let from = *self.pinned.borrow();
        self.links.lock().unwrap_or_else(PoisonError::into_inner)[from] = None;
        self.pin((from + 1) % self.routes.len());
    }

    fn pin(&self, index: usize) {
        if self.pinned.send_if_modified(|pinned| std::mem::replace(pinned, index) != index) {
            tracing::info!(member = %self.routes[index].address, "moved to another etcd member");
        }
    }

    /// The connection to one member. Logging in is slow, so it goes on even if the caller stops waiting.
    pub fn link(&self, index: usize) -> Link {
        let mut links = self.links.lock().unwrap_or_else(PoisonError::into_inner);
        links[index].take_if(|link| matches!(link.peek(), Some(Err(_))));
        let connect = || {
            let task = tokio::spawn(timeout(CONNECT_LIMIT, self.routes[index].clone().connect()));
            async { task.await.ok().and_then(Result::ok).unwrap_or(Err("no answer".into())) }.boxed().shared()
        };
        links[index].get_or_insert_with(connect).clone()
    }

    /// Makes the next call to that member connect and log in afresh. Calls under way keep the old connection.
    fn forget(&self, index: usize) {
        self.links.lock().unwrap_or_else(PoisonError::into_inner)[index].take_if(|link| link.peek().is_some());
    }

    pub async fn call<T, F>(&self, pace: Pace, call: impl Fn(Client) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (first, count, call) = (*self.pinned.borrow(), self.routes.len(), &call);
        let attempt = |index| async move {
            let result = match self.link(index).await {
                Ok(client) => call(client).await.map_err(classify),
                Err(why) => Err(StoreError::Unavailable(why)),
            };
            (index, result)
        };
        let mut failures = vec![String::from("no answer in time"); count];
        let (mut attempts, mut latest) = (FuturesUnordered::from_iter([attempt(first)]), first);
        let answer = timeout(pace.limit, async {
            loop {
                // Go round for as long as anything hangs: a call that was passed to a dead etcd leader hangs on after
                // the election, while a new one would succeed.
                let Ok(ended) = timeout(pace.patience, attempts.next()).await else {
                    self.forget(latest % count);
                    latest += 1;
                    attempts.push(attempt(latest % count));
                    continue;
                };
                let (index, result) = ended?;
                let Err(StoreError::Unavailable(why)) = result else {
                    if index != first {
                        self.pin(index);
                    }
                    return Some(result);
                };
                self.forget(index);
                failures[index] = why;
                // The first member comes round again, in case only its connection or its login had gone stale.
                if latest < first + count {
                    latest += 1;
                    attempts.push(attempt(latest % count));
                }
            }
        });
        answer.await.ok().flatten().unwrap_or_else(|| {
            let each: Vec<_> = self.addresses().zip(failures).map(|(at, why)| format!("{at}: {why}")).collect();
            Err(StoreError::Unavailable(format!("etcd at {}", each.join("; at "))))
        })
    }
}

/// Sorts etcd's definite answers from the failures that another member might not have.
fn classify(error: Error) -> StoreError {
    match &error {
        Error::GRpcStatus(status) => match (status.code(), status.message()) {
            (Code::ResourceExhausted, text) if text.contains("database space exceeded") => {
                StoreError::Full("etcd has reached its quota (alarm NOSPACE)".into())
            }
            (Code::NotFound, text) if text.contains("lease not found") => StoreError::Deposed,
            (Code::OutOfRange, text) if text.contains("required revision") => StoreError::Compacted,
            _ => StoreError::Unavailable(describe(&error)),
        },
        Error::LeaseKeepAliveError(text) if text == "lease not found" => StoreError::Deposed,
        _ => StoreError::Unavailable(describe(&error)),
    }
}

pub fn describe(error: &Error) -> String {
    match error {
        Error::GRpcStatus(status) => match (std::error::Error::source(status), status.message()) {
            (Some(source), _) => root_cause(source),
            (_, "etcdserver: user name is empty") => "it needs --etcd-user and --etcd-password-file".into(),
            (_, "etcdserver: permission denied") => "permission denied; grant Belfry's user more in etcd".into(),
            (_, text) => text.trim_start_matches("etcdserver: ").into(),
        },
        Error::TransportError(error) => root_cause(error),
        error => error.to_string(),
    }
}

impl Route {
    fn options(&self) -> Result<ConnectOptions, String> {
        // A member that is cut off from its quorum then refuses calls and ends watches, where it would go silent.
        let options = ConnectOptions::new().with_require_leader(true);
        let Some((user, file)) = &self.login else { return Ok(options) };
        let password = fs::read_to_string(file)
            .map_err(|error| format!("cannot read the etcd password file {}: {error}", file.display()))?;
        Ok(options.with_user(user, password.trim_end_matches(['\r', '\n'])).with_auto_token_refresh(true))
    }

    async fn connect(self) -> Result<Client, String> {
        let (options, url) = (self.options()?, format!("http://{}", self.address));
        let connector = tower::service_fn(move |_| {
            let route = self.clone();
            async move { route.address.open(route.tls.as_ref(), "--etcd-ca").await.map(TokioIo::new) }
        });
        let channel = Endpoint::from_shared(url.clone())
            .map_err(|error| root_cause(&error))?
            .connect_timeout(CONNECT_LIMIT)
            // etcd hangs up on a client that pings more often than every 5 s.
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(60))
            .connect_with_connector(connector)
            .await
            .map_err(|error| root_cause(&error))?;
        let (updates, _unread) = mpsc::channel(1);
        let client = Client::connect_with_balanced_channel([url], Some(options), Connected(channel, updates)).await;
        client.map_err(|error| describe(&error))
    }
}

/// Gives the client one channel, where it would balance calls over live and dead members alike.
struct Connected(tonic::transport::Channel, mpsc::Sender<Change<Uri, Endpoint>>);

impl BalancedChannelBuilder for Connected {
    type Error = Error;

    fn balanced_channel(self, _: usize) -> Result<(Channel, mpsc::Sender<Change<Uri, Endpoint>>), Error> {
        Ok((Channel::Tonic(self.0), self.1))
    }
}
