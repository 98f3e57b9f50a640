//! The cluster's state, as every scheduler holds it in memory.
//!
//! The leader's engine and a standby's replay change it through the same methods, which keep the indexes. So a standby
//! that wins an election need not go over the jobs.

mod agenda;
mod batch;
mod chains;
mod checkpoint;
mod compare;
mod definitions;
mod delayed;
mod job;
mod journal;
mod journalled;
pub mod level;
mod load;
mod replay;
mod results;
mod run;
mod runs;
mod shared;
mod table;
mod tables;
mod takeover;
pub mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use belfry_common::{job::Policy, name::JobName, time::Millis};
use belfry_proto::{store, v1};
use rustc_hash::FxHashMap;

pub use self::{
    agenda::Agenda,
    batch::{PACKED_FROM, decode_batch, pack},
    chains::{Chain, Member, Parent},
    definitions::{CalendarEntry, Key},
    job::{Alerting, Definition, Job, Need, Occurrence, Suspension},
    journal::Journal,
    level::FORMAT,
    load::{Loader, Piece},
    replay::ReplayError,
    run::Run,
    runs::Runs,
    table::Table,
    tables::Tables,
};
use self::{chains::Chains, delayed::key_hash, shared::Shared};
pub(crate) use self::{chains::Source, journalled::Journalled, takeover::describe_gap};
use crate::{
    ids::{JobId, RunId},
    reason::Reason,
    shares::Shares,
};

#[derive(Default)]
pub struct State {
    pub meta: store::Meta,
    /// The number of the last batch.
    pub head: u64,

    pub jobs: FxHashMap<JobId, Box<Job>>,
    pub names: BTreeMap<JobName, JobId>,
    pub agenda: Agenda,
    /// The jobs whose last run went wrong, the suspended and the slower ones, and those that can be overdue.
    pub may_need_attention: BTreeMap<JobName, JobId>,
    /// For each job, those that have it in `after`.
    pub children: FxHashMap<JobName, BTreeSet<JobId>>,
    /// The jobs that have been renamed, by the names that they had.
    pub former_names: FxHashMap<JobName, JobId>,
    pub pools: BTreeMap<JobName, v1::Pool>,
    pub calendars: BTreeMap<JobName, CalendarEntry>,
    pub channels: BTreeMap<JobName, v1::Channel>,
    /// The channels that an admin wrote, whose webhooks may post to any host.
    pub any_host: BTreeSet<JobName>,
    pub tokens: BTreeMap<String, store::TokenDefinition>,
    /// The jobs that a service's code declared.
    pub declared: BTreeMap<JobName, JobId>,
    /// The jobs that this scheduler cannot use. See [`Suspension`].
    pub suspended: BTreeMap<JobName, JobId>,
    /// Definitions other than jobs that are left alone because they could not be read, and why.
    pub unreadable: BTreeMap<String, String>,
    /// The stored bytes of the definitions that hold fields which this release does not know.
    pub(super) with_unknown_fields: BTreeMap<Key, Vec<u8>>,
    /// Progress whose job is not known. It is kept while a job's record is damaged, since it may be that job's.
    pub(super) unclaimed: Table<store::Progress>,

    pub runs: Runs,
    /// The ids of ended runs, by their `ended` stamp.
    pub ended: BTreeMap<u64, RunId>,
    /// The encoded size of the ended runs.
    pub history_bytes: usize,
    /// The runs that have a key, by job and by its hash.
    keyed_runs: BTreeSet<(JobId, u64, RunId)>,

    pub tables: Tables,

    /// How much of the store each group's definitions take.
    pub(crate) definition_sizes: Shares,
    /// The jobs whose calendars have changed, and whose next occurrences have yet to be worked out again.
    stale_jobs: BTreeSet<JobId>,
    alertings: Shared<Alerting>,
    chains: Chains,
    /// How many jobs have been given a rank.
    ranks: u64,
    policies: Shared<Policy>,
    needs: Shared<Need>,
    /// While it is, no job is scheduled. See [`Loader`].
    is_loading: bool,
}

impl State {
    pub fn job(&self, name: &str) -> Option<&Job> {
        self.jobs.get(self.names.get(name)?).map(|job| &**job)
    }

    /// A run's job, unless that was deleted.
    pub fn job_of(&self, run: &Run) -> Option<&Job> {
        self.jobs.get(&run.job()).map(|job| &**job)
    }

    /// The job as a run goes by it, without the fields that only people and new runs need.
    pub(crate) fn spec_for(&self, job: &Job, run: &Run) -> v1::Job {
        /// The numbers of `description`, `labels` and `shards`, which can be long.
        const LEFT_OUT: [u32; 3] = [3, 4, 13];
        let spec = self.earlier_spec(run).map_or(&job.definition.record.spec, |earlier| &earlier.spec);
        wire::decode_without(spec, &LEFT_OUT).unwrap_or_default()
    }

    /// What a run asks of an agent.
    pub(crate) fn need_for(&self, job: &Job, run: &Run) -> Arc<Need> {
        match self.earlier_spec(run) {
            Some(_) => {
                let Need { pool, priority, .. } = &*job.definition.need;
                let earlier = Need::of(job.name().group(), &self.spec_for(job, run));
                Arc::new(Need { pool: pool.clone(), priority: *priority, ..earlier })
            }
            None => job.definition.need.clone(),
        }
    }

    /// The stored keys of a job's earlier specs.
    pub(crate) fn earlier_specs_of(&self, job: JobId) -> impl Iterator<Item = (u64, u64)> {
        self.tables.earlier_specs.range((job.0, 0)..=(job.0, u64::MAX)).map(|(key, _)| *key)
    }

    /// The group's pause, if it is paused. It goes by the cluster's clock, so a clock that steps back ends none.
    pub fn group_pause(&self, group: &str) -> Option<&store::GroupPause> {
        self.group_pause_at(group, self.meta.clock)
    }

    pub fn group_pause_at(&self, group: &str, time: Millis) -> Option<&store::GroupPause> {
        let pause = self.tables.group_pauses.get(group)?;
        (pause.from <= time && (pause.until == 0 || time < pause.until)).then_some(pause)
    }

    /// The reason that a paused group gives for what it does not run.
    pub(crate) fn why_group_paused(&self, job: &Job) -> Option<Reason> {
        self.why_group_paused_at(job, self.meta.clock)
    }

    pub(crate) fn why_group_paused_at(&self, job: &Job, time: Millis) -> Option<Reason> {
        if self.tables.group_pauses.is_empty() {
            return None;
        }
        self.group_pause_at(job.name().group(), time).map(|pause| Reason::group_paused(&pause.group, &pause.actor))
    }

    /// How many attempts a pool lets go at once. One that is missing lets none.
    pub(crate) fn slots_of(&self, pool: &JobName) -> u32 {
        self.pools.get(pool).map_or(0, |pool| pool.slots)
    }

    /// The jobs of a group, by name.
    pub fn group(&self, group: &str) -> impl Iterator<Item = &Job> {
        in_group(&self.names, group).map(|(_, uid)| &*self.jobs[uid])
    }

    /// Brings a job's next occurrence and its places in the indexes up to date with its definition and progress.
    fn reschedule(&mut self, uid: JobId) {
        if self.is_stale(uid) {
            return self.attach_calendar(uid);
        }
        if !self.is_loading
            && let Some(job) = self.jobs.get_mut(&uid)
        {
            let wake = job.plan(&mut self.may_need_attention);
            self.agenda.set(job, wake);
        }
    }

    fn wake_at(&mut self, uid: JobId, wake: Option<Millis>) {
        if let Some(job) = self.jobs.get_mut(&uid) {
            self.agenda.set(job, wake);
        }
    }

    fn insert_run(&mut self, mut run: Run) {
        let id = run.id;
        if let Some(job) = self.jobs.get_mut(&run.job()) {
            job.live.insert(job.live.partition_point(|&other| other < id), id);
            if !job.definition.record.former_names.is_empty() {
                run.origin.job = job.name().to_string();
            }
        }
        if !run.origin.key.is_empty() {
            self.keyed_runs.insert((run.job(), key_hash(&run.origin.key), id));
        }
        self.runs.insert(run);
        self.index_run(id);
    }

    /// Files a run under history once it has ended, and again whenever it changes after that.
    fn index_run(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.status.ended != 0) else { return };
        let (stamp, bytes, uid) = (run.status.ended, run.encoded_len(), run.job());
        let went_wrong = run.went_wrong();
        let filed_before = run.filed.replace((stamp, bytes));
        if let Some((old_stamp, old_bytes)) = filed_before {
            self.ended.remove(&old_stamp);
            self.history_bytes -= old_bytes;
        }
        let is_newest = self.ended.last_key_value().is_none_or(|(&newest, _)| newest < stamp);
        self.ended.insert(stamp, id);
        self.history_bytes += bytes;

        let Some(job) = self.jobs.get_mut(&uid) else { return };
        if filed_before.is_some() {
            job.history.retain(|&other| other != id);
        } else if let Ok(at) = job.live.binary_search(&id) {
            job.live.remove(at);
        }
        let ended_earlier =
            |other: &RunId| is_newest || self.runs.get(other).is_none_or(|other| other.status.ended < stamp);
        if job.history.back().is_none_or(ended_earlier) {
            job.history.push_back(id);
        } else {
            job.history.insert(job.history.partition_point(ended_earlier), id);
        }
        if went_wrong && job.last_failure.as_ref().is_none_or(ended_earlier) {
            job.last_failure = Some(id);
        }
    }

    /// The spec that a run started with, if its job's action has been edited since.
    pub fn earlier_spec(&self, run: &Run) -> Option<&store::EarlierSpec> {
        if self.tables.earlier_specs.is_empty() || run.state() != v1::RunState::Running {
            return None;
        }
        let uid = run.origin.job_uid;
        self.tables.earlier_specs.range((uid, run.status.job_version)..=(uid, u64::MAX)).next().map(|(_, spec)| spec)
    }

    /// Forgets what has changed and what was written, for a state that is about to be written whole to another journal.
    pub fn forget_changes(&mut self) {
        self.jobs.values_mut().for_each(|job| job.written = 0);
        self.tables.take_changes();
    }

    fn remove_run(&mut self, id: RunId) {
        let Some(run) = self.runs.remove(&id) else { return };
        if !run.origin.key.is_empty() {
            self.keyed_runs.remove(&(run.job(), key_hash(&run.origin.key), id));
        }
        if let Some((stamp, bytes)) = run.filed {
            self.ended.remove(&stamp);
            self.history_bytes -= bytes;
        }
        if let Some(job) = self.jobs.get_mut(&run.job()) {
            let list = if run.filed.is_some() { &mut job.history } else { &mut job.live };
            if let Some(at) = list.iter().position(|&other| other == id) {
                list.remove(at);
            }
            // Of a million jobs, most have no run in the store.
            if job.live.is_empty() && job.history.is_empty() {
                (job.live, job.history) = Default::default();
            }
        }
    }
}

/// The entries of a map by `GROUP/NAME` that are in one group.
pub fn in_group<'a, V>(
    map: &'a BTreeMap<JobName, V>,
    group: &str,
) -> std::collections::btree_map::Range<'a, JobName, V> {
    use std::ops::Bound::{Excluded, Included};
    // '0' is the character after '/'.
    map.range::<str, _>((Included(&*format!("{group}/")), Excluded(&*format!("{group}0"))))
}
