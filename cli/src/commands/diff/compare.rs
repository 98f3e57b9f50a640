//! Compares job files with what a cluster holds.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use belfry_common::{calendar, job, jobfile::Definitions, schedule::Schedule, time::Millis};
use belfry_proto::v1::{self, ApplyOutcome, Calendar, Channel, FieldChange, Job, WebhookFormat, channel::Target};
use jiff::tz::TimeZone;

use super::times::{self, Moves};
use crate::{
    address::Addressed,
    commands::{apply::send::unwanted, export::is_hidden, job::zone_of},
    output::words,
};

/// What applying would do to one definition.
pub struct Change {
    pub kind: &'static str,
    pub address: String,
    /// `Unchanged` for a job whose times move only because its calendar does.
    pub outcome: ApplyOutcome,
    pub fields: Vec<FieldChange>,
    pub moves: Moves,
    /// The zones to show the lost and the gained times in.
    pub zones: [TimeZone; 2],
}

type Calendars = HashMap<String, Arc<calendar::Calendar>>;

pub fn changes(stored: &Definitions, given: &Definitions, prune: Option<&str>, now: Millis) -> Vec<Change> {
    let mut changes = Vec::new();
    for (old, new) in pairs(&stored.calendars, &given.calendars, prune) {
        changes.extend(change(old, new, calendar_fields).filter(|change| change.outcome != ApplyOutcome::Unchanged));
    }
    for (old, new) in pairs(&stored.channels, &given.channels, prune) {
        changes.extend(change(old, new, channel_fields).filter(|change| change.outcome != ApplyOutcome::Unchanged));
    }

    let before = compile(stored.calendars.iter());
    let after = compile(stored.calendars.iter().chain(&given.calendars));
    let mut jobs = pairs(&stored.jobs, &given.jobs, prune);
    // Jobs that the files leave alone may still follow a calendar that they change.
    let bystanders = unwanted(&stored.jobs, &given.jobs).into_iter().filter(|job| Some(job.group()) != prune);
    jobs.extend(bystanders.map(|job| (Some(job), Some(job))));
    for (old, new) in jobs {
        // A file that omits `paused` leaves an operator's pause alone.
        let new = new.map(|new| Job { paused: new.paused.or(old.and_then(|old| old.paused)), ..new.clone() });
        let new = new.as_ref();
        let Some(mut change) = change(old, new, job::changes) else { continue };
        let (was, is) = (old.and_then(|job| Timing::of(job, &before)), new.and_then(|job| Timing::of(job, &after)));
        if was != is {
            let by_days = matches!((&was, &is), (Some(was), Some(is)) if was.clock == is.clock);
            let [was, is] = [was, is].map(|timing| timing.and_then(Timing::schedule));
            change.moves = times::compare(was.as_ref(), is.as_ref(), by_days, now);
            change.zones = [old, new].map(|job| job.map_or(TimeZone::UTC, zone_of));
        }
        if change.outcome != ApplyOutcome::Unchanged || !change.moves.is_empty() {
            changes.push(change);
        }
    }
    changes
}

/// Each given definition with the stored one of its name, then the stored ones that pruning deletes.
fn pairs<'a, T: Addressed>(
    stored: &'a [T],
    given: &'a [T],
    prune: Option<&str>,
) -> Vec<(Option<&'a T>, Option<&'a T>)> {
    let by_address: HashMap<_, _> = stored.iter().map(|old| (old.address(), old)).collect();
    let pruned = unwanted(stored.iter().filter(|old| Some(old.group()) == prune), given);
    let kept = given.iter().map(|new| (by_address.get(&new.address()).copied(), Some(new)));
    kept.chain(pruned.into_iter().map(|old| (Some(old), None))).collect()
}

fn change<T: Addressed + Default>(
    old: Option<&T>,
    new: Option<&T>,
    differ: fn(&T, &T) -> Vec<FieldChange>,
) -> Option<Change> {
    let mut fields = new.map(|new| differ(old.unwrap_or(&T::default()), new)).unwrap_or_default();
    fields.retain(|change| !matches!(change.field.as_str(), "name" | "group"));
    let outcome = match (old, new) {
        (None, _) => ApplyOutcome::Created,
        (_, None) => ApplyOutcome::Deleted,
        _ if fields.is_empty() => ApplyOutcome::Unchanged,
        _ => ApplyOutcome::Changed,
    };
    let (address, zones) = (new.or(old)?.address(), [TimeZone::UTC, TimeZone::UTC]);
    Some(Change { kind: T::KIND, address, outcome, fields, moves: Moves::default(), zones })
}

fn compile<'a>(calendars: impl Iterator<Item = &'a Calendar>) -> Calendars {
    calendars.filter_map(|days| Some((days.address(), Arc::new(calendar::Calendar::compile(days).ok()?)))).collect()
}

/// All that decides a job's fire times.
#[derive(PartialEq)]
struct Timing {
    clock: v1::Schedule,
    days: Option<Arc<calendar::Calendar>>,
}

impl Timing {
    fn of(job: &Job, calendars: &Calendars) -> Option<Self> {
        let schedule = job.schedule.as_ref().filter(|_| !job.paused())?;
        let days = calendars.get(&format!("{}/{}", job.group(), schedule.calendar)).cloned();
        Some(Self { clock: v1::Schedule { calendar: String::new(), jitter: None, ..schedule.clone() }, days })
    }

    fn schedule(self) -> Option<Schedule> {
        let mut schedule = Schedule::compile(&self.clock).ok()?;
        schedule.set_calendar(self.days);
        Some(schedule)
    }
}

fn field(field: &str, old: &str, new: &str) -> Option<FieldChange> {
    (old != new).then(|| FieldChange { field: field.into(), old_value: old.into(), new_value: new.into() })
}

/// One entry to a line, so that the display can leave out those that stay.
fn list(name: &str, old: &[String], new: &[String]) -> Option<FieldChange> {
    field(name, &old.join("\n"), &new.join("\n"))
}

fn calendar_fields(old: &Calendar, new: &Calendar) -> Vec<FieldChange> {
    let fields = [
        field("description", &old.description, &new.description),
        field("weekdays", &old.weekdays.join(", "), &new.weekdays.join(", ")),
        list("exclude", &old.exclude, &new.exclude),
        list("include", &old.include, &new.include),
    ];
    fields.into_iter().flatten().collect()
}

/// A webhook's URL and headers are credentials, and a diff tends to end up in a CI log: it says only that they differ.
fn channel_fields(old: &Channel, new: &Channel) -> Vec<FieldChange> {
    let parts = |channel: &Channel| match channel.target.clone() {
        Some(Target::Email(email)) => (email.to, Default::default()),
        Some(Target::Webhook(webhook)) => (Vec::new(), webhook),
        None => Default::default(),
    };
    let ((old_to, was), (new_to, is)) = (parts(old), parts(new));
    let format = |webhook: &v1::WebhookTarget| match webhook.format() {
        _ if webhook.url.is_empty() => String::new(),
        WebhookFormat::Unspecified => "json".into(),
        format => words::variant(format.as_str_name(), "WEBHOOK_FORMAT_"),
    };
    let secret = |name: &str, was: Option<&String>, is: Option<&String>| {
        let differs = was.is_some() != is.is_some() || was != is && !is_hidden(old);
        let shown = |value: Option<&String>, text| if value.is_some() { text } else { "" };
        field(name, shown(was, "(hidden)"), shown(is, "(hidden, new)")).filter(|_| differs)
    };
    let urls = [&was.url, &is.url].map(|url| Some(url).filter(|url| !url.is_empty()));
    let headers: BTreeSet<_> = was.headers.keys().chain(is.headers.keys()).collect();
    let headers = headers
        .into_iter()
        .map(|key| secret(&format!("webhook.headers.{key}"), was.headers.get(key), is.headers.get(key)));
    let fields = [
        field("description", &old.description, &new.description),
        list("email.to", &old_to, &new_to),
        secret("webhook.url", urls[0], urls[1]),
        field("webhook.format", &format(&was), &format(&is)),
    ];
    fields.into_iter().chain(headers).flatten().collect()
}

/// The lines that only the old text has, and those that only the new has. If they merely moved, all that differ.
pub fn differing_lines<'a>(old: &'a str, new: &'a str) -> [Vec<&'a str>; 2] {
    let [mut old, mut new] = [old, new].map(|text| text.lines().collect::<Vec<_>>());
    let head = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    for lines in [&mut old, &mut new] {
        *lines = lines[head..lines.len() - tail].to_vec();
    }
    let only = |lines: &[&'a str], others: &[&str]| {
        let others: HashSet<_> = others.iter().collect();
        lines.iter().filter(|line| !others.contains(line)).copied().collect::<Vec<_>>()
    };
    let (gone, come) = (only(&old, &new), only(&new, &old));
    let in_order = only(&old, &gone) == only(&new, &come);
    if in_order { [gone, come] } else { [old, new] }
}

#[cfg(test)]
mod tests {
    use belfry_common::jobfile;

    use super::*;

    fn compare(stored: &str, given: &str, prune: Option<&str>) -> Vec<String> {
        let [stored, given] = [stored, given].map(|text| jobfile::read(&[("f".into(), text.into())]).unwrap());
        let describe = |change: Change| {
            let fields: Vec<_> = change.fields.iter().map(words::field_change).collect();
            let (gained, lost) = (change.moves.gained.times.len(), change.moves.lost.times.len());
            format!("{} {:?} {fields:?} +{gained} -{lost}", change.address, change.outcome)
        };
        changes(&stored, &given, prune, 1_799_020_800_000).into_iter().map(describe).collect()
    }

    #[test]
    fn a_file_that_omits_paused_leaves_a_pause_alone() {
        assert!(compare("{name: a, shell: x, paused: true}", "{name: a, shell: x}", None).is_empty());
    }

    #[test]
    fn a_changed_calendar_moves_the_jobs_that_the_files_do_not_hold() {
        let stored = "[{kind: Calendar, name: w}, {name: a, shell: x, schedule: {cron: '@daily', calendar: w}}]";
        assert_eq!(
            compare(stored, "{kind: Calendar, name: w, exclude: [2027-10-01]}", None),
            [r#"default/w Changed ["exclude: (unset) → 2027-10-01"] +0 -0"#, "default/a Unchanged [] +0 -1"]
        );
    }

    #[test]
    fn pruning_touches_only_its_group() {
        let stored = "[{name: a, group: test, shell: x}, {name: a, group: test-1, shell: x}]";
        assert_eq!(compare(stored, "[]", Some("test")), ["test/a Deleted [] +0 -0"]);
    }

    #[test]
    fn a_webhook_url_is_never_shown() {
        let [old, new] =
            ["a", "b"].map(|key| format!("{{kind: Channel, name: c, webhook: {{url: 'https://example.com/{key}'}}}}"));
        let expected = r#"default/c Changed ["webhook.url: (hidden) → (hidden, new)"] +0 -0"#;
        assert_eq!(compare(&old, &new, None), [expected]);
    }

    #[test]
    fn only_the_lines_that_differ_are_shown() {
        assert_eq!(differing_lines("a\nb\nc\nd\ne", "a\nB\nc\nD\ne"), [["b", "d"], ["B", "D"]]);
        assert_eq!(differing_lines("a\nb\nc", "b\na\nc"), [["a", "b"], ["b", "a"]]);
    }
}
