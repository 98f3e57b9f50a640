//! Definitions: the things that people write, each under a key of its own.

use std::{fmt, sync::Arc};

use belfry_common::{calendar::Calendar, name::JobName, time::Millis};
use belfry_proto::{store, v1};
use prost::Message;

use super::{Definition, Job, State};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Calendar(JobName),
    Channel(JobName),
    Job(JobName),
    Token(String),
}

pub struct CalendarEntry {
    pub calendar: v1::Calendar,
    pub since: Millis,
    days: Arc<Calendar>,
}

impl Key {
    pub fn parse(key: &str) -> Option<Self> {
        match key.split_once('/')? {
            ("calendar", name) => name.parse().ok().map(Self::Calendar),
            ("channel", name) => name.parse().ok().map(Self::Channel),
            ("job", name) => name.parse().ok().map(Self::Job),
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
            Self::Token(name) => write!(f, "token/{name}"),
        }
    }
}

impl State {
    /// Puts a definition, or with `None` removes it. One that cannot be read is set aside, and the others carry on.
    pub fn define(&mut self, key: &str, value: Option<&[u8]>) {
        self.unreadable.remove(key);
        let parsed = Key::parse(key);
        let outcome = match (&parsed, value) {
            (Some(parsed), Some(value)) => self.put(parsed, value),
            (None, Some(_)) => Err("its key is of no known kind".into()),
            (_, None) => Ok(()),
        };
        if let Some(parsed) = parsed.filter(|_| value.is_none() || outcome.is_err()) {
            self.remove(&parsed);
        }
        if let Err(why) = outcome {
            self.unreadable.insert(key.into(), why);
        }
    }

    fn put(&mut self, key: &Key, value: &[u8]) -> Result<(), String> {
        fn decode<M: Message + Default>(value: &[u8]) -> Result<M, String> {
            M::decode(value).map_err(|error| error.to_string())
        }
        match key {
            Key::Job(name) => self.put_job(Definition::compile(name.clone(), decode(value)?)?)?,
            Key::Calendar(name) => {
                let store::CalendarDefinition { calendar, since } = decode(value)?;
                let calendar = calendar.ok_or("it is empty")?;
                let days = Arc::new(Calendar::compile(&calendar).map_err(|error| error.to_string())?);
                self.calendars.insert(name.clone(), CalendarEntry { calendar, since, days });
                let users: Vec<_> = self.calendar_users(name).map(Job::uid).collect();
                users.into_iter().for_each(|uid| self.attach_calendar(uid));
            }
            Key::Channel(name) => {
                let store::ChannelDefinition { channel, any_host } = decode(value)?;
                self.channels.insert(name.clone(), channel.ok_or("it is empty")?);
                self.any_host.remove(name);
                self.any_host.extend(any_host.then(|| name.clone()));
            }
            Key::Token(name) => drop(self.tokens.insert(name.clone(), decode(value)?)),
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
            Key::Calendar(name) => drop(self.calendars.remove(name)),
            Key::Channel(name) => {
                self.channels.remove(name);
                self.any_host.remove(name);
            }
            Key::Token(name) => drop(self.tokens.remove(name)),
        }
    }

    /// The key of every stored definition.
    pub fn definition_keys(&self) -> impl Iterator<Item = String> {
        let keys = self.calendars.keys().cloned().map(Key::Calendar);
        let keys = keys.chain(self.channels.keys().cloned().map(Key::Channel));
        let keys = keys.chain(self.names.keys().cloned().map(Key::Job));
        let keys = keys.chain(self.tokens.keys().cloned().map(Key::Token));
        keys.map(|key| key.to_string()).chain(self.unreadable.keys().cloned())
    }

    pub fn calendar_users<'a>(&'a self, calendar: &'a JobName) -> impl Iterator<Item = &'a Job> {
        self.group(calendar.group()).filter(|job| job.definition.calendar_name() == Some(calendar.name()))
    }

    fn put_job(&mut self, mut definition: Definition) -> Result<(), String> {
        let (uid, name) = (definition.record.uid, definition.name.clone());
        if let Some(other) = self.jobs.get(&uid).filter(|other| *other.name() != name) {
            return Err(format!("it has the uid of job {}", other.name()));
        }
        // Firing without its calendar would run the job on holidays.
        if let Some(calendar) = definition.calendar_name().filter(|calendar| self.calendar(&name, calendar).is_none()) {
            return Err(format!("its calendar {calendar:?} is missing or unreadable"));
        }
        if let Some(old) = self.names.insert(name.clone(), uid).filter(|&old| old != uid) {
            self.forget_job(&name, old);
        }
        self.forget_parents(uid);
        for parent in &definition.after {
            self.children.entry(parent.clone()).or_default().insert(uid);
        }
        self.policies.share(&mut definition.policy);
        self.needs.share(&mut definition.need);
        self.places += 1;
        match self.jobs.get_mut(&uid) {
            Some(job) => job.definition = definition,
            None => drop(self.jobs.insert(uid, Box::new(Job::new(definition, self.places)))),
        }
        self.attach_calendar(uid);
        Ok(())
    }

    fn calendar(&self, job: &JobName, calendar: &str) -> Option<&CalendarEntry> {
        self.calendars.get(&*format!("{}/{calendar}", job.group()))
    }

    fn attach_calendar(&mut self, uid: u64) {
        let definition = &self.jobs[&uid].definition;
        let entry = definition.calendar_name().and_then(|calendar| self.calendar(&definition.name, calendar));
        let entry = entry.map(|entry| (entry.days.clone(), entry.since));
        let Some(job) = self.jobs.get_mut(&uid) else { return };
        if let (Some(schedule), Some((days, since))) = (&mut job.definition.schedule, entry) {
            schedule.set_calendar(Some(days));
            job.definition.calendar_since = since;
        }
        job.next_from = None;
        self.reschedule(uid);
    }

    /// Removes a job that no longer has its name.
    fn forget_job(&mut self, name: &JobName, uid: u64) {
        self.wake_at(uid, None);
        self.may_be_failing.remove(name);
        self.forget_parents(uid);
        self.jobs.remove(&uid);
    }

    fn forget_parents(&mut self, uid: u64) {
        for parent in self.jobs.get(&uid).into_iter().flat_map(|job| &job.definition.after) {
            if self.children.get_mut(parent).is_some_and(|children| children.remove(&uid) && children.is_empty()) {
                self.children.remove(parent);
            }
        }
    }
}
