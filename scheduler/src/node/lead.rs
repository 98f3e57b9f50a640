//! The commit loop: gather inputs, let the engine decide, commit, and only then let anybody know.

use std::{convert::Infallible, pin::pin, sync::atomic::Ordering, task::Poll, time::Duration};

use belfry_engine::{
    Engine, Refusal,
    state::{FORMAT, PACKED_FROM, State, pack},
};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    Node, Restore,
    steps::{RestoreReply, Steps},
};
use crate::{
    server::Leadership,
    store::{Commit, StoreError, Term},
};

const RETRY: Duration = Duration::from_millis(50);

impl Node {
    /// Leads until the store says that `term` is over.
    pub(super) async fn lead(&self, term: Term, mut state: State) {
        let lead = async {
            // One of them may have seen more than the store has, and then nothing must fire as if it had not.
            while self.look_for_schedulers().await.is_err() {
                sleep(RETRY).await;
            }
            let mut restored = None;
            loop {
                let (old, restore, reply) = self.commit_loop(term, state, restored).await?;
                self.0.handle.send_replace(None);
                (state, restored) = (self.restore(term, old, *restore).await?, Some(reply));
            }
        };
        tokio::select! {
            biased;
            Err::<Infallible, StoreError>(_) = lead => {}
            never = self.maintain() => match never {},
        }
    }

    async fn maintain(&self) -> Infallible {
        loop {
            // The store logs its own failures, and has them among its warnings.
            if let Ok(usage) = self.0.store.maintain().await
                && self.0.usage.send_replace(usage).nearly_full != usage.nearly_full
            {
                match usage.nearly_full {
                    true => warn!(usage.size_bytes, usage.quota_bytes, "the store is nearly full: no runs are created"),
                    false => info!("the store has room again"),
                }
            }
            sleep(Duration::from_secs(1)).await;
            _ = self.look_for_schedulers().await;
        }
    }

    /// Returns only for a restore. `restored` is answered once calls can be made again.
    async fn commit_loop(
        &self,
        term: Term,
        state: State,
        mut restored: Option<RestoreReply>,
    ) -> Result<(State, Box<Restore>, RestoreReply), StoreError> {
        let config = &self.0.config;
        let is_cold_start = !self.0.has_seen_commit.load(Ordering::Relaxed);
        let engine_config = belfry_engine::Config { is_cold_start, ..config.engine.clone() };
        let engine = Engine::new(state, engine_config, self.now(), config.seed ^ term.0 as u64);
        let (mut steps, handle) = Steps::new(self, engine);
        let mut handle = Some(handle);
        let mut output = steps.step(self);
        loop {
            let mut next = None;
            // Even with nothing to write, whoever is answered must be answered by the leader.
            if output.ready.commit.is_some() || output.answers_somebody() {
                let has_more = steps.has_more(&output);
                let go_on = || next = has_more.then(|| steps.step(self));
                self.write_during(term, output.ready.commit.as_ref(), go_on).await?;
            }
            self.note_commit(output.ready.mark);
            self.0.level_can_rise.store(output.format < FORMAT, Ordering::Relaxed);
            let (epoch, jobs) = (output.ready.mark.epoch, output.jobs);
            steps.release(self, output);
            if let Some(handle) = handle.take() {
                info!(epoch, jobs, "leading");
                self.0.handle.send_replace(Some(handle));
                self.publish(Leadership::Here);
                _ = restored.take().map(|reply| reply.send(Ok(())));
            }
            // This same future renews the lease, and under load nothing else in this loop need ever wait.
            tokio::task::yield_now().await;
            if let Some(next) = next {
                output = next;
                continue;
            }
            if let Some(restore) = steps.take_restore() {
                return Ok(restore);
            }
            steps.wait(self).await;
            output = steps.step(self);
        }
    }

    /// Sends a write on its way, and does `work` while the store is busy with it, if it is.
    async fn write_during(&self, term: Term, commit: Option<&Commit>, work: impl FnOnce()) -> Result<(), StoreError> {
        let mut write = pin!(self.write(term, commit));
        if let Poll::Ready(written) = futures::poll!(&mut write) {
            return written;
        }
        work();
        write.await
    }

    /// Tries until the write is in or the term is over. Giving up sooner would leave its outcome unknown.
    pub(super) async fn write(&self, term: Term, commit: Option<&Commit>) -> Result<(), StoreError> {
        let began = Instant::now();
        loop {
            let written = match commit {
                Some(commit) => self.commit(term, commit).await.map(Some),
                None => self.0.store.confirm(term).await.map(|()| None),
            };
            let blocked = match written {
                Ok(bytes) => {
                    bytes.inspect(|&bytes| self.0.metrics.committed(began.elapsed(), bytes));
                    None
                }
                Err(error @ StoreError::Full(_)) => Some(Refusal::Exhausted(error.to_string())),
                Err(error @ (StoreError::Unavailable(_) | StoreError::Compacted)) => {
                    Some(Refusal::Unavailable(error.to_string()))
                }
                Err(error @ StoreError::Deposed) => return Err(error),
            };
            match (self.0.blocked.send_replace(blocked.clone()), &blocked) {
                (None, Some(why)) => warn!("cannot commit: {why}"),
                (Some(_), None) => info!("committing again"),
                _ => {}
            }
            if blocked.is_none() {
                return Ok(());
            }
            self.0.metrics.commit_failed();
            sleep(RETRY).await;
        }
    }

    /// Returns the size of the batch as stored. A large one is compressed and sent by a task, and so off this thread.
    async fn commit(&self, term: Term, commit: &Commit) -> Result<usize, StoreError> {
        if commit.batch.len() < PACKED_FROM {
            return self.0.store.commit(term, commit).await.map(|()| commit.batch.len());
        }
        let (store, mut commit) = (self.0.store.clone(), commit.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            commit.batch = pack(&commit.batch).unwrap_or(commit.batch);
            store.commit(term, &commit).await.map(|()| commit.batch.len())
        }));
        task.await.unwrap_or_else(|failure| Err(StoreError::Unavailable(failure.to_string())))
    }
}
