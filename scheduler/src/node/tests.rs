//! The commit loop, on a store that takes every write at the second time of asking.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::Mutex,
};

use async_trait::async_trait;
use belfry_common::job;
use belfry_engine::{
    command::{Apply, ApplyRequest},
    state::{FORMAT, PACKED_FROM, State, decode_batch},
};
use belfry_proto::{
    store::{Batch, Meta, Removed},
    v1,
};
use futures::stream::BoxStream;
use prost::Message;

use super::*;
use crate::store::{Commit, Entry, Leader, Lease, Position};

type Feed<T> = BoxStream<'static, Result<T, StoreError>>;

#[derive(Default)]
struct Recorder {
    commits: Mutex<Vec<Commit>>,
}

#[async_trait]
impl Store for Recorder {
    fn kind(&self) -> &'static str {
        "recorder"
    }

    async fn commit(&self, _: Term, commit: &Commit) -> Result<(), StoreError> {
        self.commits.lock().unwrap().push(commit.clone());
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn confirm(&self, _: Term) -> Result<(), StoreError> {
        Ok(())
    }

    async fn members(&self) -> Result<Vec<Member>, StoreError> {
        Ok(Vec::new())
    }

    async fn maintain(&self) -> Result<Usage, StoreError> {
        Ok(Usage::default())
    }

    async fn load(&self) -> Result<(Position, Feed<Vec<Entry>>), StoreError> {
        pending().await
    }

    async fn follow(&self, _: Position) -> Result<Feed<(Commit, Position)>, StoreError> {
        pending().await
    }

    async fn join(&self, _: &Member) -> Result<Lease, StoreError> {
        pending().await
    }

    async fn renew(&self, _: Lease) -> Result<(), StoreError> {
        pending().await
    }

    async fn leave(&self, _: Lease) -> Result<(), StoreError> {
        pending().await
    }

    async fn campaign(&self, _: Lease, _: &Member) -> Result<(Leader, u64), StoreError> {
        pending().await
    }

    async fn await_end(&self, _: Term) {
        pending().await
    }
}

fn node() -> (Node, Arc<Recorder>) {
    let engine = belfry_engine::Config {
        name: "s".into(),
        archive: false,
        history_bytes: 1 << 20,
        traces: None,
        is_cold_start: false,
    };
    let config = Config {
        member: Member::default(),
        lease: Duration::from_secs(2),
        engine,
        tokens: Tokens::default(),
        clock: system_clock(),
        alarm: Alarm::of_tokio,
        seed: 1,
        check_invariants: false,
    };
    let store = Arc::new(Recorder::default());
    (Node::new(store.clone(), config), store)
}

#[tokio::test]
async fn full_steps_in_a_row_leave_the_lease_a_turn_after_each() {
    let (node, store) = node();
    let job = |number| {
        let action = Some(v1::job::Action::Handler("h".into()));
        let valid = job::validate(v1::Job { name: format!("j{number}"), action, ..Default::default() }).unwrap();
        (valid.name.clone(), Arc::new(valid))
    };
    let request = ApplyRequest { jobs: (0..1000).map(job).collect(), ..Default::default() };
    let commits = || store.commits.lock().unwrap().len();
    let (mut lead, mut most_in_one_turn) = (pin!(node.lead(Term(1), State::default())), 0);
    let count_turns = poll_fn(|context| {
        let before = commits();
        let polled = lead.as_mut().poll(context);
        most_in_one_turn = most_in_one_turn.max(commits() - before);
        polled
    });
    tokio::select! {
        () = count_turns => panic!("the term ended"),
        applied = async { node.await_engine().await.execute(Apply::new("tester", request)).await } => {
            assert_eq!(applied.unwrap().len(), 1000);
        }
    }
    assert!(commits() >= 10);
    assert_eq!(most_in_one_turn, 1);
}

#[tokio::test]
async fn only_a_large_batch_is_compressed() {
    let (node, store) = node();
    for (length, is_packed) in [(PACKED_FROM - 100, false), (PACKED_FROM, true)] {
        let batch = Batch {
            meta: Some(Meta { format: FORMAT, ..Default::default() }),
            removed: Some(Removed { agents: vec!["a".repeat(length)], ..Default::default() }),
            ..Default::default()
        };
        let commit = Commit { number: 1, batch: batch.encode_to_vec().into(), ..Default::default() };
        node.write(Term(1), Some(&commit)).await.unwrap();
        let stored = store.commits.lock().unwrap().pop().unwrap().batch;
        assert_eq!((stored.len() < 1000, decode_batch(1, &stored)), (is_packed, Ok(batch)));
    }
}
