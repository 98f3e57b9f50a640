//! Definitions: the things that people write, each under a key of its own.

use std::{fmt, sync::Arc};

use belfry_common::{
    calendar::Calendar,
    name::JobName,
    time::{self, Millis},
};
use belfry_proto::{store, v1};
use prost::Message;

use super::{Definition, Job, State, Suspension};
use crate::{ids::JobId, shares::Amount};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Calendar(JobName),
    Channel(JobName),
    Job(JobName),
    Pool(JobName),
    Token(String),
}

pub struct CalendarEntry {
    pub calendar: v1::Calendar,
    pub since: Millis,
    days: Arc<Calendar>,
}

impl CalendarEntry {
    /// Whether a time is on one of its days in a zone.
    pub(crate) fn includes(&self, time: Millis, zone: &str) -> bool {
        time::zone(zone).is_ok_and(|zone| self.days.includes(zone.to_datetime(time::instant(time)).date()))
    }
}

impl Key {
    /// The protobuf type of its value.
    pub fn record_type(&self) -> &'static str {
        match self {
            Self::Calendar(_) => "belfry.store.v1.CalendarDefinition",
            Self::Channel(_) => "belfry.store.v1.ChannelDefinition",
            Self::Job(_) => "belfry.store.v1.JobDefinition",
            Self::Pool(_) => "belfry.store.v1.PoolDefinition",
            Self::Token(_) => "belfry.store.v1.TokenDefinition",
        }
    }

    /// For a message: "job billing/settle".
    pub fn describe(&self) -> String {
        match self {
            Self::Calendar(name) => format!("calendar {}", name.short()),
            Self::Channel(name) => format!("channel {}", name.short()),
            Self::Job(name) => format!("job {}", name.short()),
            Self::Pool(name) => format!("pool {}", name.short()),
            Self::Token(name) => format!("token {name}"),
        }
    }

    pub fn parse(key: &str) -> Option<Self> {
        match key.split_once('/')? {
            ("calendar", name) => name.parse().ok().map(Self::Calendar),
            ("channel", name) => name.parse().ok().map(Self::Channel),
            ("job", name) => name.parse().ok().map(Self::Job),
            ("pool", name) => name.parse().ok().map(Self::Pool),
            ("token", name) => Some(Self::Token(name.into())),
            _ => None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Calendar(name) => write!(f, "calendar/{name}"),
            Self::Channel(name) => write!(f, "channel/{name}"),
            Self::Job(name) => write!(f, "job/{name}"),
            Self::Pool(name) => write!(f, "pool/{name}"),
            Self::Token(name) => write!(f, "token/{name}"),
        }
    }
}

/// About how much of the store a definition of so many bytes takes, with its key and the fields around it.
fn stored_size(bytes: usize) -> Amount {
    Amount { count: 1, bytes: bytes + 100 }
}

impl State {
    /// Puts a definition, or with `None` removes it. One that cannot be read is set aside, and the others carry on.
    pub fn define(&mut self, key: &str, value: Option<&[u8]>) {
        self.unreadable.remove(key);
        let Some(parsed) = Key::parse(key) else {
            if value.is_some() {
                self.unreadable.insert(key.into(), "its key is of no known kind".into());
            }
            return;
        };
        self.with_unknown_fields.remove(&parsed);
        if let Some((group, size)) = self.size_of(&parsed) {
            self.definition_sizes.remove(group, size);
        }
        match value.map(|value| self.put(&parsed, value)) {
            Some(Ok(())) => {}
            Some(Err(why)) => {
                self.remove(&parsed);
                self.unreadable.insert(key.into(), why);
            }
            None => self.remove(&parsed),
        }
        if let Some((group, size)) = self.size_of(&parsed) {
            self.definition_sizes.add(group, size);
        }
        if !self.unclaimed.is_empty() && !self.has_damaged_job() {
            self.unclaimed = Default::default();
        }
    }

    /// The group and the size of a calendar, channel or pool that exists. Jobs are counted as they come and go.
    fn size_of<'a>(&self, key: &'a Key) -> Option<(&'a str, Amount)> {
        let (name, bytes) = match key {
            Key::Calendar(name) => (name, self.calendars.get(name)?.calendar.encoded_len()),
            Key::Channel(name) => (name, self.channels.get(name)?.encoded_len()),
            Key::Pool(name) => (name, self.pools.get(name)?.encoded_len()),
            Key::Job(_) | Key::Token(_) => return None,
        };
        Some((name.group(), stored_size(bytes)))
    }

    pub(crate) fn has_damaged_job(&self) -> bool {
        self.suspended.values().any(|uid| self.jobs[uid].definition.is_damaged())
    }

    fn decode<M: Message + Default>(&mut self, key: &Key, value: &[u8]) -> Result<M, String> {
        let record = M::decode(value).map_err(|error| error.to_string())?;
        if record.encoded_len() != value.len() {
            self.with_unknown_fields.insert(key.clone(), value.into());
        }
        Ok(record)
    }

    fn put(&mut self, key: &Key, value: &[u8]) -> Result<(), String> {
        match key {
            Key::Job(name) => match self.decode(key, value) {
                Ok(record) => self.put_checked_job(Definition::compile(name.clone(), record)),
                Err(why) => self.put_job(Definition::damaged(name.clone(), why)),
            },
            Key::Calendar(name) => {
                let store::CalendarDefinition { calendar, since } = self.decode(key, value)?;
                let calendar = calendar.ok_or("it is empty")?;
                let days = Arc::new(Calendar::compile(&calendar).map_err(|error| error.to_string())?);
                self.calendars.insert(name.clone(), CalendarEntry { calendar, since, days });
                self.update_calendar_users(name);
            }
            Key::Channel(name) => {
                let store::ChannelDefinition { channel, any_host } = self.decode(key, value)?;
                self.channels.insert(name.clone(), channel.ok_or("it is empty")?);
                self.any_host.remove(name);
                self.any_host.extend(any_host.then(|| name.clone()));
            }
            Key::Pool(name) => {
                let store::PoolDefinition { pool } = self.decode(key, value)?;
                self.pools.insert(name.clone(), pool.ok_or("it is empty")?);
            }
            Key::Token(name) => {
                let record = self.decode(key, value)?;
                self.tokens.insert(name.clone(), record);
            }
        }
        Ok(())
    }

    fn remove(&mut self, key: &Key) {
        match key {
            Key::Job(name) => {
                if let Some(uid) = self.names.remove(name) {
                    self.forget_job(name, uid);
                }
            }
            Key::Calendar(name) => {
                self.calendars.remove(name);
                self.update_calendar_users(name);
            }
            Key::Channel(name) => {
                self.channels.remove(name);
                self.any_host.remove(name);
            }
            Key::Pool(name) => drop(self.pools.remove(name)),
            Key::Token(name) => drop(self.tokens.remove(name)),
        }
    }

    /// The key of every stored definition.
    pub fn definition_keys(&self) -> impl Iterator<Item = String> {
        let keys = self.calendars.keys().cloned().map(Key::Calendar);
        let keys = keys.chain(self.channels.keys().cloned().map(Key::Channel));
        let keys = keys.chain(self.names.keys().cloned().map(Key::Job));
        let keys = keys.chain(self.pools.keys().cloned().map(Key::Pool));
        let keys = keys.chain(self.tokens.keys().cloned().map(Key::Token));
        keys.map(|key| key.to_string()).chain(self.unreadable.keys().cloned())
    }

    pub fn calendar_users<'a>(&'a self, calendar: &'a JobName) -> impl Iterator<Item = &'a Job> {
        self.group(calendar.group()).filter(|job| match (&job.definition.schedule, job.suspension()) {
            (None, Some(_)) => job.definition.spec().schedule.is_some_and(|stored| stored.calendar == calendar.name()),
            _ => job.definition.calendar_name() == Some(calendar.name()),
        })
    }

    /// There may be very many, so each is brought up to date when it is next touched, or by [`Self::refresh_stale_job`].
    fn update_calendar_users(&mut self, calendar: &JobName) {
        let users: Vec<_> = self.calendar_users(calendar).map(Job::id).collect();
        self.stale_jobs.extend(users);
    }

    pub(super) fn is_stale(&self, job: JobId) -> bool {
        self.has_stale_jobs() && self.stale_jobs.contains(&job)
    }

    pub(crate) fn has_stale_jobs(&self) -> bool {
        !self.stale_jobs.is_empty()
    }

    pub(super) fn refresh_stale_job(&mut self) -> bool {
        let Some(&job) = self.stale_jobs.first() else { return false };
        self.attach_calendar(job);
        true
    }

    /// Puts a job, or a stand-in for it if its uid cannot be its own.
    pub(super) fn put_checked_job(&mut self, definition: Definition) {
        let why = match self.jobs.get(&JobId(definition.record.uid)) {
            _ if definition.record.uid == 0 => "it has no uid",
            Some(other) if *other.name() != definition.name && self.names.get(other.name()) == Some(&other.id()) => {
                "it has the uid of another job"
            }
            _ => return self.put_job(definition),
        };
        self.put_job(Definition::damaged(definition.name, why.into()));
    }

    fn put_job(&mut self, mut definition: Definition) {
        let (uid, name) = (JobId(definition.record.uid), definition.name.clone());
        if let Some(old) = self.names.insert(name.clone(), uid).filter(|&old| old != uid) {
            self.forget_job(&name, old);
        }
        self.forget_relatives(uid);
        if !definition.after.is_empty() || self.children.contains_key(&name) {
            self.chains.forget(name.group());
        }
        for parent in &definition.after {
            self.children.entry(parent.clone()).or_default().insert(uid);
        }
        if definition.record.declaration.is_some() {
            self.declared.insert(name, uid);
        }
        self.policies.share(&mut definition.policy);
        self.needs.share(&mut definition.need);
        self.alertings.share(&mut definition.alerting);
        self.ranks += 1;
        self.definition_sizes.add(definition.name.group(), stored_size(definition.record.spec.len()));
        match self.jobs.get_mut(&uid) {
            Some(job) => {
                let old = std::mem::replace(&mut job.definition, definition);
                self.definition_sizes.remove(old.name.group(), stored_size(old.record.spec.len()));
            }
            None => drop(self.jobs.insert(uid, Box::new(Job::new(definition, self.ranks)))),
        }
        self.attach_calendar(uid);
        self.take_former_names(uid);
    }

    /// Frees a job's name, and keeps the job. A definition with its uid must follow at once, under the new name.
    pub(super) fn release_name(&mut self, uid: JobId) {
        let name = self.jobs[&uid].name().clone();
        self.names.remove(&name);
        self.may_need_attention.remove(&name);
        self.declared.remove(&name);
        self.suspended.remove(&name);
        self.jobs.get_mut(&uid).expect("the job exists").may_need_attention = false;
    }

    /// The runs of a job that was renamed go by its present name.
    fn take_former_names(&mut self, uid: JobId) {
        let job = &self.jobs[&uid];
        if job.definition.record.former_names.is_empty() {
            return;
        }
        self.chains.forget(job.name().group());
        self.former_names.extend(job.former_names().map(|name| (name, uid)));
        let (name, runs): (_, Vec<_>) = (job.name().clone(), job.live.iter().chain(&job.history).copied().collect());
        for id in runs {
            let run = self.runs.get_mut(&id).expect("a job's run is stored");
            if run.origin.job != name.as_str() {
                run.origin.job = name.to_string();
                self.index_run(id);
            }
        }
    }

    fn calendar(&self, job: &JobName, calendar: &str) -> Option<&CalendarEntry> {
        self.calendars.get(&*format!("{}/{calendar}", job.group()))
    }

    pub(super) fn attach_calendar(&mut self, uid: JobId) {
        self.stale_jobs.remove(&uid);
        let definition = &self.jobs[&uid].definition;
        let entry = definition.calendar_name().and_then(|calendar| self.calendar(&definition.name, calendar));
        let entry = entry.map(|entry| (entry.days.clone(), entry.since));
        let Some(job) = self.jobs.get_mut(&uid) else { return };
        let definition = &mut job.definition;
        definition.suspension.take_if(|why| matches!(**why, Suspension::NoCalendar(_)));
        if let (Some(schedule), Some((days, since))) = (&mut definition.schedule, entry) {
            schedule.set_calendar(Some(days));
            definition.calendar_since = since;
        } else if let Some(calendar) = definition.calendar_name().map(String::from) {
            definition.suspension.get_or_insert(Box::new(Suspension::NoCalendar(calendar)));
        }
        if definition.suspension.is_some() {
            self.suspended.insert(definition.name.clone(), uid);
        } else {
            self.suspended.remove(&definition.name);
        }
        job.next_from = None;
        self.reschedule(uid);
    }

    /// Removes a job that no longer has its name.
    fn forget_job(&mut self, name: &JobName, uid: JobId) {
        self.wake_at(uid, None);
        self.may_need_attention.remove(name);
        self.declared.remove(name);
        self.suspended.remove(name);
        self.stale_jobs.remove(&uid);
        self.forget_relatives(uid);
        if let Some(job) = self.jobs.remove(&uid) {
            self.definition_sizes.remove(name.group(), stored_size(job.definition.record.spec.len()));
        }
    }

    /// Takes a job out of the indexes by other names than its own.
    fn forget_relatives(&mut self, uid: JobId) {
        let Some(job) = self.jobs.get(&uid) else { return };
        if self.is_in_chain(job) {
            self.chains.forget(job.name().group());
        }
        for parent in &job.definition.after {
            if self.children.get_mut(parent).is_some_and(|children| children.remove(&uid) && children.is_empty()) {
                self.children.remove(parent);
            }
        }
        for name in job.former_names() {
            if self.former_names.get(&name) == Some(&uid) {
                self.former_names.remove(&name);
            }
        }
    }
}
