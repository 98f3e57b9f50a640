//! A standby's copy of the state.

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::task::yield_now;

use crate::{
    state::{Key, Loader, Piece, ReplayError, State},
    store::{Commit, Entry, Position, Store, StoreError},
};

/// How long a new leader waits for the next batch that it lacks before it asks the store afresh.
const CATCH_UP_PATIENCE: Duration = Duration::from_millis(300);
const DEFINITIONS_AT_ONCE: usize = 512;
/// How many portions are being decoded, or wait to be taken in. It is enough for the store to send a slice meanwhile.
const PORTIONS_AHEAD: usize = 16;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Replay(#[from] ReplayError),
}

pub(super) struct Replica {
    pub state: State,
    position: Position,
    commits: Option<BoxStream<'static, Result<(Commit, Position), StoreError>>>,
}

impl Replica {
    pub async fn load(store: &dyn Store) -> Result<Self, Error> {
        let (position, slices) = store.load().await?;
        let mut decoded = slices.flat_map(|slice| stream::iter(portions(slice))).map(decode).buffered(PORTIONS_AHEAD);
        let mut loader = Loader::default();
        // The same future renews the lease, so this gives way to it often.
        while let Some(pieces) = decoded.next().await {
            pieces?.into_iter().try_for_each(|piece| loader.take(piece))?;
            yield_now().await;
        }
        while loader.settle_some() {
            yield_now().await;
        }
        let state = loader.finish();
        if state.head != position.head {
            return Err(ReplayError::Damaged(position.head, "it is missing".into()).into());
        }
        Ok(Self { state, position, commits: None })
    }

    /// Takes in the next commit, and returns whether it changed a token. Dropping the future loses nothing. After
    /// `Compacted`, the replica is of no more use.
    pub async fn follow(&mut self, store: &dyn Store) -> Result<bool, Error> {
        let commits = match &mut self.commits {
            Some(commits) => commits,
            none => none.insert(store.follow(self.position).await?),
        };
        let next = commits.next().await.unwrap_or_else(|| Err(StoreError::Unavailable("its watch ended".into())));
        let (commit, position) = next.inspect_err(|_| self.commits = None)?;
        if commit.number != self.state.head + 1 {
            return Err(StoreError::Compacted.into());
        }
        self.position = position;
        let tokens = commit.definitions.iter().any(|(key, _)| matches!(Key::parse(key), Some(Key::Token(_))));
        let (was_restoring, before) = (self.state.meta.restoring, self.state.mark());
        self.state.follow(commit)?;
        // A restore replaces the state wholesale, which no run of batches describes.
        if was_restoring || self.state.meta.restoring || !self.state.continues(before) {
            return Err(StoreError::Compacted.into());
        }
        Ok(tokens)
    }

    pub async fn catch_up(&mut self, store: &dyn Store, head: u64) -> Result<(), Error> {
        let mut patience = CATCH_UP_PATIENCE;
        while self.state.head < head {
            match tokio::time::timeout(patience, self.follow(store)).await {
                Ok(followed) => drop(followed?),
                // A store that was restored from a snapshot never sends what was asked for.
                Err(_) if patience > 8 * CATCH_UP_PATIENCE => return Err(StoreError::Compacted.into()),
                Err(_) => (self.commits, patience) = (None, 2 * patience),
            }
        }
        if self.state.head > head { Err(StoreError::Compacted.into()) } else { Ok(()) }
    }
}

/// Splits a slice into what takes a few milliseconds to decode: one batch, or many definitions.
fn portions(slice: Result<Vec<Entry>, StoreError>) -> Vec<Result<Vec<Entry>, StoreError>> {
    let entries = match slice {
        Ok(entries) => entries,
        Err(error) => return vec![Err(error)],
    };
    let (mut portions, mut portion) = (Vec::new(), Vec::new());
    for entry in entries {
        let is_batch = matches!(entry, Entry::Batch { .. });
        portion.push(entry);
        if is_batch || portion.len() == DEFINITIONS_AT_ONCE {
            portions.push(Ok(std::mem::take(&mut portion)));
        }
    }
    portions.push(Ok(portion));
    portions
}

/// A task does it, and so another thread.
async fn decode(portion: Result<Vec<Entry>, StoreError>) -> Result<Vec<Piece>, Error> {
    let entries = portion?;
    let task = tokio::spawn(async { entries.into_iter().map(Piece::decode).collect::<Result<_, _>>() });
    Ok(task.await.map_err(|failure| StoreError::Unavailable(failure.to_string()))??)
}
