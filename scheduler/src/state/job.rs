//! A job in memory: its definition, compiled, and its progress.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use belfry_common::{
    job::Policy,
    name::JobName,
    schedule::Schedule,
    time::{HOUR, Millis},
};
use belfry_proto::{
    store::{self, Extras, Progress},
    v1::{self, AlertEvent, RunState, job::Action},
};
use prost::Message;

use super::Uid;

/// How long after an alert further events of its kind are only counted.
const SUMMARY_INTERVAL: Millis = HOUR;

pub struct Job {
    pub definition: Definition,
    pub progress: Progress,
    /// The first occurrence that has no answer yet.
    pub next: Option<Occurrence>,
    /// Runs that have not ended, oldest first.
    pub live: VecDeque<u64>,
    /// Ended runs that are still kept, oldest first.
    pub history: VecDeque<u64>,
    pub(super) wake: Option<Millis>,
    /// The position that `next` was found from.
    pub(super) next_from: Option<Millis>,
    /// Jobs that are due together fire in the order of their places, which is the order that they lie in in memory.
    pub(super) place: u64,
    /// The last batch in which this leader writes its progress.
    pub(super) written: u64,
    /// Whether the index of that name has it.
    pub(super) may_be_failing: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Occurrence {
    pub scheduled: Millis,
    /// With jitter.
    pub due: Millis,
}

/// What firing needs is compiled; the rest stays encoded, which is a tenth of the size.
pub struct Definition {
    pub name: JobName,
    pub record: store::JobDefinition,
    pub policy: Arc<Policy>,
    pub schedule: Option<Schedule>,
    pub need: Arc<Need>,
    pub after: Box<[JobName]>,
    /// Whether a run copies anything from the spec: parameters or shards' parameters.
    pub has_params: bool,
    /// When its calendar last changed.
    pub(super) calendar_since: Millis,
}

/// What a job asks of an agent. Jobs with the same need wait in the same line.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Need {
    pub group: Box<str>,
    pub service: Box<str>,
    pub name: Box<str>,
    pub labels: BTreeMap<String, String>,
    /// "shell", "exec", "http", "http-path" or "handler".
    pub action: &'static str,
    pub handler: Box<str>,
    pub changes_user: bool,
}

impl Definition {
    /// Only what cannot work is refused here: a later release's stricter validation must not stop a stored job.
    pub fn compile(name: JobName, record: store::JobDefinition) -> Result<Self, String> {
        let spec = v1::Job::decode(&*record.spec).map_err(|error| error.to_string())?;
        let schedule = spec.schedule.as_ref().map(Schedule::compile).transpose().map_err(|error| error.to_string())?;
        let after = spec.after.iter().map(|parent| JobName::new(name.group(), parent));
        let after = after.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        let policy = Arc::new(Policy::of(&spec));
        let has_params = !spec.params.is_empty() || spec.shards.is_some_and(|shards| !shards.params.is_empty());
        let (action, handler, user) = match spec.action.as_ref().ok_or("it has no action")? {
            Action::Shell(shell) => ("shell", "", &*shell.user),
            Action::Exec(exec) => ("exec", "", &*exec.user),
            Action::Http(http) => (if http.url.starts_with('/') { "http-path" } else { "http" }, "", ""),
            Action::Handler(handler) => ("handler", &**handler, ""),
        };
        let agents = spec.agents.unwrap_or_default();
        let need = Arc::new(Need {
            group: name.group().into(),
            service: agents.service.into(),
            name: agents.name.into(),
            labels: agents.labels,
            action,
            handler: handler.into(),
            changes_user: !user.is_empty(),
        });
        Ok(Self { name, record, policy, schedule, need, after, has_params, calendar_since: 0 })
    }

    /// The job as it was applied, without `paused`.
    pub fn spec(&self) -> v1::Job {
        v1::Job::decode(&*self.record.spec).expect("it was decoded when it was compiled")
    }

    pub fn etag(&self) -> String {
        format!("{:08x}-{}", self.record.uid as u32, self.record.version)
    }

    pub fn calendar_name(&self) -> Option<&str> {
        self.schedule.as_ref()?.calendar_name()
    }
}

impl Job {
    pub(super) fn new(definition: Definition, place: u64) -> Self {
        let progress =
            Progress { job: definition.record.uid, position: definition.record.created, ..Default::default() };
        Self {
            definition,
            progress,
            next: None,
            live: VecDeque::new(),
            history: VecDeque::new(),
            wake: None,
            next_from: None,
            place,
            written: 0,
            may_be_failing: false,
        }
    }

    pub fn uid(&self) -> Uid {
        self.definition.record.uid
    }

    pub fn name(&self) -> &JobName {
        &self.definition.name
    }

    pub fn policy(&self) -> &Policy {
        &self.definition.policy
    }

    pub fn is_paused(&self) -> bool {
        self.definition.record.paused
    }

    pub fn last_run_went_wrong(&self) -> bool {
        matches!(self.progress.last_state(), RunState::Failed | RunState::TimedOut | RunState::Lost)
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.progress.extras.get_or_insert_default()
    }

    pub fn backfill(&self) -> Option<&store::Backfill> {
        self.progress.extras.as_ref()?.backfill.as_ref()
    }

    pub fn troubles(&self) -> &[store::Trouble] {
        self.progress.extras.as_ref().map_or(&[], |extras| &extras.troubles)
    }

    /// When the job is overdue unless a run succeeds first. An edit or a resume starts the wait afresh.
    pub fn overdue_at(&self) -> Option<Millis> {
        let every = self.policy().succeed_every.filter(|_| !self.is_paused())?;
        Some(self.progress.last_success.max(self.definition.record.updated) + every.as_millis() as Millis)
    }

    /// When to raise the overdue alert, unless one is open.
    pub fn overdue_alert_at(&self) -> Option<Millis> {
        let raised = |trouble: &store::Trouble| trouble.event() == AlertEvent::Overdue && trouble.open;
        self.overdue_at().filter(|_| !self.troubles().iter().any(raised))
    }

    /// When events that are being held back are summed up, or their record forgotten.
    pub fn summary_at(trouble: &store::Trouble) -> Millis {
        trouble.alerted + SUMMARY_INTERVAL
    }

    /// The earliest of `firing` and the times at which an alert may be due.
    pub fn next_wake(&self, firing: Option<Millis>) -> Option<Millis> {
        let summaries = self.troubles().iter().filter(|trouble| trouble.held_back > 0).map(Self::summary_at);
        firing.into_iter().chain(self.overdue_alert_at()).chain(summaries).min()
    }

    pub(super) fn find_next(&mut self) {
        let Some(schedule) = &self.definition.schedule else { return self.next = None };
        let position = self.progress.position.max(self.definition.calendar_since);
        let scheduled = match schedule.delay() {
            Some(_) if !self.live.is_empty() || self.is_paused() => None,
            Some(_) if self.progress.last_end == 0 => schedule.first_allowed(position + 1),
            Some(delay) => {
                schedule.first_allowed((self.progress.last_end + delay.as_millis() as Millis).max(position + 1))
            }
            None if self.next_from.replace(position) == Some(position) => return,
            None => schedule.next_after(position),
        };
        self.next =
            scheduled.map(|scheduled| Occurrence { scheduled, due: schedule.due(self.name().as_str(), scheduled) });
    }
}
