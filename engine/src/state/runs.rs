//! Every run in memory, by id.

use std::{
    collections::BTreeSet,
    ops::{Index, RangeBounds},
};

use super::Run;
use crate::ids::{IdMap, RunId};

/// A run is looked up some thirty times in its life, and listed in order seldom. So the two have a structure each.
#[derive(Default)]
pub struct Runs {
    by_id: IdMap<RunId, Box<Run>>,
    ids: BTreeSet<RunId>,
}

impl Runs {
    pub fn get(&self, id: &RunId) -> Option<&Run> {
        self.by_id.get(id).map(|run| &**run)
    }

    pub(super) fn get_mut(&mut self, id: &RunId) -> Option<&mut Run> {
        self.by_id.get_mut(id).map(|run| &mut **run)
    }

    /// Oldest first.
    pub fn among(&self, ids: impl RangeBounds<RunId>) -> impl DoubleEndedIterator<Item = &Run> {
        self.ids.range(ids).map(|id| &self[id])
    }

    pub(super) fn insert(&mut self, run: Run) {
        self.ids.insert(run.id);
        self.by_id.insert(run.id, Box::new(run));
    }

    pub(super) fn remove(&mut self, id: &RunId) -> Option<Box<Run>> {
        self.ids.remove(id);
        self.by_id.remove(id)
    }
}

impl Index<&RunId> for Runs {
    type Output = Run;

    fn index(&self, id: &RunId) -> &Run {
        &self.by_id[id]
    }
}
