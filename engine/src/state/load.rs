//! Reading a snapshot of the store into a [`State`].
//!
//! A journal holds many records of one job, and mostly runs that were dropped later. So jobs are scheduled, and runs
//! indexed, only at the end.

use belfry_proto::store::{self, Batch, JobDefinition, Removed};
use bytes::Bytes;
use prost::Message;

use super::{Definition, Key, ReplayError, Run, State, decode_batch};
use crate::{
    commit::Entry,
    ids::{IdMap, JobId, RunId},
};

const SETTLED_AT_ONCE: usize = 10_000;

/// An entry, decoded. That needs no state, and so can be done on another thread.
pub struct Piece(Content);

#[expect(clippy::large_enum_variant, reason = "nearly every piece is a job")]
enum Content {
    /// A job whose record has nothing that this release does not know.
    Job(Definition),
    Definition(String, Bytes),
    Batch(u64, Box<Batch>),
}

impl Piece {
    pub fn decode(entry: Entry) -> Result<Self, ReplayError> {
        Ok(Self(match entry {
            Entry::Definition { key, value } => match plain_job(&key, &value) {
                Some(definition) => Content::Job(definition),
                None => Content::Definition(key, value),
            },
            Entry::Batch { number, batch } => Content::Batch(number, Box::new(decode_batch(number, &batch)?)),
        }))
    }
}

fn plain_job(key: &str, value: &[u8]) -> Option<Definition> {
    let Key::Job(name) = Key::parse(key)? else { return None };
    let record = JobDefinition::decode(value).ok().filter(|record| record.encoded_len() == value.len())?;
    Some(Definition::compile(name, record))
}

pub struct Loader {
    state: State,
    runs: IdMap<RunId, Box<Run>>,
    /// Once settling has begun: the runs and the jobs that it has yet to reach, last first.
    unsettled: Option<(Vec<RunId>, Vec<JobId>)>,
}

impl Default for Loader {
    fn default() -> Self {
        Self { state: State { is_loading: true, ..State::default() }, runs: IdMap::default(), unsettled: None }
    }
}

impl Loader {
    /// Takes in the next piece of the snapshot.
    pub fn take(&mut self, piece: Piece) -> Result<(), ReplayError> {
        match piece.0 {
            Content::Job(definition) => self.state.put_checked_job(definition),
            Content::Definition(key, value) => self.state.define(&key, Some(&value)),
            Content::Batch(number, batch) => self.take_batch(number, *batch)?,
        }
        Ok(())
    }

    fn take_batch(&mut self, number: u64, mut batch: Batch) -> Result<(), ReplayError> {
        if self.state.head != 0 && number != self.state.head + 1 {
            return Err(ReplayError::Damaged(self.state.head + 1, "it is missing".into()));
        }
        self.take_runs(&mut batch.changed.get_or_insert_default().runs);
        for id in batch.removed.get_or_insert_default().runs.drain(..) {
            self.runs.remove(&RunId(id));
        }
        let mut checkpoint = batch.checkpoint.take().unwrap_or_default();
        self.take_runs(&mut checkpoint.runs);
        self.state.replay(number, batch);
        self.state.replay_records(checkpoint, Removed::default());
        Ok(())
    }

    fn take_runs(&mut self, records: &mut Vec<store::Run>) {
        for record in records.drain(..) {
            match self.runs.get_mut(&RunId(record.id)) {
                Some(run) => run.update(record),
                None if record.origin.is_some() => {
                    self.runs.insert(RunId(record.id), Box::new(Run::from_record(record)));
                }
                None => {}
            }
        }
    }

    /// After the last piece, indexes some of the runs or schedules some of the jobs. Returns whether there are more.
    pub fn settle_some(&mut self) -> bool {
        let state = &mut self.state;
        let (runs, jobs) = self.unsettled.get_or_insert_with(|| {
            let mut runs: Vec<_> = self.runs.values().map(|run| (run.status.ended, run.id)).collect();
            runs.sort_unstable();
            (runs.into_iter().rev().map(|(_, id)| id).collect(), state.names.values().rev().copied().collect())
        });
        if !runs.is_empty() {
            for id in runs.drain(runs.len().saturating_sub(SETTLED_AT_ONCE)..).rev() {
                state.insert_run(*self.runs.remove(&id).expect("it was listed"));
            }
            return true;
        }
        state.is_loading = false;
        jobs.drain(jobs.len().saturating_sub(SETTLED_AT_ONCE)..).rev().for_each(|job| state.reschedule(job));
        !jobs.is_empty()
    }

    pub fn finish(mut self) -> State {
        while self.settle_some() {}
        self.state
    }
}

impl State {
    /// Reads a whole snapshot.
    pub fn load(entries: impl IntoIterator<Item = Entry>) -> Result<Self, ReplayError> {
        let mut loader = Loader::default();
        entries.into_iter().try_for_each(|entry| loader.take(Piece::decode(entry)?))?;
        Ok(loader.finish())
    }
}
