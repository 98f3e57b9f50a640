//! The store of a single node: one SQLite file.
//!
//! A lock on the directory keeps other processes out, so leases and leadership live in memory. A lease lasts until it
//! is left, and a restarted scheduler leads at once.

mod database;

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use belfry_proto::store::Member;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::{Mutex, watch};

use self::database::{Database, Snapshot};
use super::{Commit, Entry, Leader, Lease, OpenError, Position, Store, StoreError, Term, Usage};

const DISK_LIMIT: Duration = Duration::from_secs(5);
/// How far a follower may fall behind.
const RECENT_COMMITS: usize = 1024;
const RECENT_BYTES: usize = 4 << 20;

pub struct SqliteStore {
    path: PathBuf,
    database: Arc<Mutex<Database>>,
    election: watch::Sender<Election>,
    recent: watch::Sender<Recent>,
    /// The next lease or term. It starts from the time, so that a restart repeats none and needs no write.
    next_id: AtomicI64,
}

#[derive(Default)]
struct Election {
    members: BTreeMap<i64, Member>,
    leader: Option<Leader>,
}

impl Election {
    fn check(&self, term: Term) -> Result<(), StoreError> {
        self.leader.as_ref().filter(|leader| leader.term == term).map(drop).ok_or(StoreError::Deposed)
    }
}

/// The latest commits, for followers.
#[derive(Default)]
struct Recent {
    head: u64,
    commits: VecDeque<Commit>,
    bytes: usize,
}

impl Recent {
    fn push(&mut self, commit: Commit) {
        if commit.number <= self.head {
            return;
        }
        self.head = commit.number;
        self.bytes += commit.bytes();
        self.commits.push_back(Commit { trim_below: 0, ..commit });
        while self.commits.len() > RECENT_COMMITS || self.bytes > RECENT_BYTES {
            self.bytes -= self.commits.pop_front().map_or(0, |commit| commit.bytes());
        }
    }

    fn after(&self, head: u64) -> Option<Commit> {
        let index = self.commits.binary_search_by_key(&(head + 1), |commit| commit.number).ok()?;
        self.commits.get(index).cloned()
    }
}

fn position(head: u64) -> Position {
    Position { head, revision: head.cast_signed() }
}

fn failure(path: &Path, error: rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DiskFull) => {
            StoreError::Full(format!("no room is left on the disk that holds {}; free some", path.display()))
        }
        _ => StoreError::Unavailable(format!("{}: {error}", path.display())),
    }
}

async fn blocking<T: Send + 'static>(
    path: &Path,
    work: impl Future<Output: FnOnce() -> rusqlite::Result<T> + Send + 'static>,
) -> Result<T, StoreError> {
    match tokio::time::timeout(DISK_LIMIT, async { tokio::task::spawn_blocking(work.await).await }).await {
        Ok(Ok(result)) => result.map_err(|error| failure(path, error)),
        Ok(Err(error)) => Err(StoreError::Unavailable(error.to_string())),
        Err(_) => Err(StoreError::Unavailable(format!("the disk that holds {} is stalled", path.display()))),
    }
}

impl SqliteStore {
    /// Opens the store in `data_dir`, creating both if need be.
    pub fn open(data_dir: &Path) -> Result<Self, OpenError> {
        let database = Database::open(data_dir)?;
        let path = database.path().to_owned();
        let head = database.head().map_err(|error| OpenError(format!("cannot read {}: {error}", path.display())))?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self {
            path,
            database: Arc::new(Mutex::new(database)),
            election: watch::Sender::default(),
            recent: watch::Sender::new(Recent { head, ..Recent::default() }),
            next_id: AtomicI64::new(now.as_micros() as i64 + 1),
        })
    }

    /// Runs `work` off the runtime. Callers queue here, not on threads, when the disk stalls.
    async fn with_database<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        blocking(&self.path, async {
            let mut database = self.database.clone().lock_owned().await;
            move || work(&mut database)
        })
        .await
    }
}

#[async_trait]
impl Store for SqliteStore {
    fn kind(&self) -> &'static str {
        "sqlite"
    }

    async fn load(&self) -> Result<(Position, BoxStream<'static, Result<Vec<Entry>, StoreError>>), StoreError> {
        let snapshot = self.with_database(|database| Snapshot::open(database.path())).await?;
        let at = position(snapshot.head);
        let slices = stream::try_unfold((snapshot, self.path.clone()), |(mut snapshot, path)| async move {
            let (slice, snapshot) = blocking(&path, async { move || Ok((snapshot.slice()?, snapshot)) }).await?;
            Ok((!slice.is_empty()).then_some((slice, (snapshot, path))))
        });
        Ok((at, slices.boxed()))
    }

    async fn follow(
        &self,
        from: Position,
    ) -> Result<BoxStream<'static, Result<(Commit, Position), StoreError>>, StoreError> {
        let commits = stream::try_unfold((self.recent.subscribe(), from.head), |(mut recent, head)| async move {
            let next = recent.wait_for(|recent| recent.head != head).await.map(|recent| recent.after(head));
            let next = next.map_err(|_| StoreError::Unavailable("it has been closed".into()))?;
            Ok(Some(((next.ok_or(StoreError::Compacted)?, position(head + 1)), (recent, head + 1))))
        });
        Ok(commits.boxed())
    }

    async fn join(&self, member: &Member) -> Result<Lease, StoreError> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.election.send_modify(|election| drop(election.members.insert(id, member.clone())));
        Ok(Lease(id))
    }

    async fn renew(&self, lease: Lease) -> Result<(), StoreError> {
        self.election.borrow().members.get(&lease.0).map(drop).ok_or(StoreError::Deposed)
    }

    async fn leave(&self, lease: Lease) -> Result<(), StoreError> {
        self.election.send_modify(|election| {
            election.members.remove(&lease.0);
            election.leader.take_if(|leader| leader.lease == lease);
        });
        Ok(())
    }

    async fn members(&self) -> Result<Vec<Member>, StoreError> {
        Ok(self.election.borrow().members.values().cloned().collect())
    }

    async fn campaign(&self, lease: Lease, member: &Member) -> Result<(Leader, u64), StoreError> {
        let term = Term(self.next_id.fetch_add(1, Ordering::Relaxed));
        let (election, candidate) = (self.election.clone(), Leader { term, lease, member: member.clone() });
        // Holding the database waits out a commit of the last term, so that the head is final.
        let elected = self.with_database(move |database| {
            let head = database.head()?;
            election.send_if_modified(|election| {
                let wins = election.leader.is_none() && election.members.contains_key(&lease.0);
                if wins {
                    election.leader = Some(candidate);
                }
                wins
            });
            Ok(election.borrow().leader.clone().map(|leader| (leader, head)))
        });
        elected.await?.ok_or(StoreError::Deposed)
    }

    async fn await_end(&self, term: Term) {
        let _ = self.election.subscribe().wait_for(|election| election.check(term).is_err()).await;
    }

    async fn commit(&self, term: Term, commit: &Commit) -> Result<(), StoreError> {
        let (election, recent, commit) = (self.election.clone(), self.recent.clone(), commit.clone());
        let written = self.with_database(move |database| {
            let leads = election.borrow().check(term).is_ok();
            let written = leads && database.append(&commit)?;
            if written {
                recent.send_modify(|recent| recent.push(commit));
            }
            Ok(written)
        });
        written.await?.then_some(()).ok_or(StoreError::Deposed)
    }

    async fn confirm(&self, term: Term) -> Result<(), StoreError> {
        self.election.borrow().check(term)
    }

    async fn maintain(&self) -> Result<Usage, StoreError> {
        self.with_database(|database| database.tidy()).await
    }
}

#[cfg(test)]
mod tests;
