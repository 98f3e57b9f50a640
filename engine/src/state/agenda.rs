//! Jobs by when they next need attention, and then by their ranks.

use std::collections::BTreeSet;

use belfry_common::time::Millis;

use super::Job;
use crate::ids::JobId;

#[derive(Default)]
pub struct Agenda(BTreeSet<(Millis, u64, JobId)>);

impl Agenda {
    pub(super) fn set(&mut self, job: &mut Job, wake: Option<Millis>) {
        if job.wake == wake {
            return;
        }
        if let Some(old) = std::mem::replace(&mut job.wake, wake) {
            self.0.remove(&(old, job.rank, job.id()));
        }
        self.0.extend(wake.map(|wake| (wake, job.rank, job.id())));
    }

    pub fn first(&self) -> Option<(Millis, JobId)> {
        self.0.first().map(|&(wake, _, id)| (wake, id))
    }
}
