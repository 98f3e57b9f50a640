//! A file that jobs append to, so that a test need not take Belfry's word for what ran.
//!
//! Jobs find two commands on their PATH. `witness LABEL [NOTE…]` records that the attempt got there, and `gate NAME`
//! waits until the test opens that gate: `witness start $$; gate go; witness end`.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
};

use belfry_common::time::{self, Millis};

use crate::{Sandbox, wait_for};

/// One short write to a file that is open for appending is never torn by another.
const WITNESS: &str = r#"#!/bin/sh
label=$1
shift
printf '%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n' "$label" "$(date +%s.%N)" "$BELFRY_JOB" "$BELFRY_RUN_ID" \
    "$BELFRY_SCHEDULED_TIME" "$BELFRY_SHARD_INDEX" "$BELFRY_SHARD_COUNT" "$BELFRY_ATTEMPT" "$BELFRY_AGENT" \
    "$BELFRY_IDEMPOTENCY_KEY" "$BELFRY_FENCING_TOKEN" "$*" >>"${0%/*}/../witness.tsv"
"#;

const GATE: &str = r#"#!/bin/sh
until [ -e "${0%/*}/../gates/$1" ]; do
    [ -e "$0" ] || exit 1
    sleep 0.1
done
"#;

#[derive(Clone)]
pub struct Witness {
    sandbox: Sandbox,
}

/// One call of `witness`. Outside a job, what an attempt is told is empty or 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub label: String,
    /// The words after the label.
    pub note: String,
    /// When it was called.
    pub time: Millis,
    /// `GROUP/NAME`
    pub job: String,
    pub run: String,
    pub scheduled: Millis,
    pub shard: u32,
    pub shard_count: u32,
    pub attempt: u32,
    pub agent: String,
    pub idempotency_key: String,
    pub fencing_token: u64,
}

impl Witness {
    pub fn new(sandbox: &Sandbox) -> Self {
        sandbox.install("witness", WITNESS);
        sandbox.install("gate", GATE);
        Self { sandbox: sandbox.clone() }
    }

    /// For a job that has a PATH of its own.
    pub fn program(&self) -> String {
        self.sandbox.path("bin/witness")
    }

    /// Every event, in the order written.
    pub fn all(&self) -> Vec<Event> {
        self.read_on(&mut 0)
    }

    /// The events from byte `offset` on. It is moved past them.
    pub fn read_on(&self, offset: &mut u64) -> Vec<Event> {
        let mut bytes = Vec::new();
        if let Ok(mut file) = File::open(self.file()) {
            file.seek(SeekFrom::Start(*offset)).and_then(|_| file.read_to_end(&mut bytes)).unwrap();
        }
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
        *offset += bytes.len() as u64;
        let read = |line| parse(line).unwrap_or_else(|| panic!("the witness has a garbled line: {line:?}"));
        String::from_utf8_lossy(&bytes).split_terminator('\n').map(read).collect()
    }

    pub fn file(&self) -> String {
        self.sandbox.path("witness.tsv")
    }

    /// What `witness LABEL` does, for an attempt that is written in Rust and starts no process.
    pub fn append(file: &str, label: &str) -> io::Result<()> {
        let told = ["JOB", "RUN_ID", "SCHEDULED_TIME", "SHARD_INDEX", "SHARD_COUNT", "ATTEMPT", "AGENT"];
        let told = told.into_iter().chain(["IDEMPOTENCY_KEY", "FENCING_TOKEN"]);
        let told: Vec<_> = told.map(|name| env::var(format!("BELFRY_{name}")).unwrap_or_default()).collect();
        let now = time::now();
        let line = format!("{label}\t{}.{:03}\t{}\t\n", now / 1000, now % 1000, told.join("\t"));
        File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())
    }

    pub fn events(&self, label: &str) -> Vec<Event> {
        self.all().into_iter().filter(|event| event.label == label).collect()
    }

    pub fn count(&self, label: &str) -> usize {
        self.events(label).len()
    }

    /// Waits until `label` has been seen at least `count` times, and returns all of those.
    pub async fn wait_for(&self, label: &str, count: usize) -> Vec<Event> {
        wait_for(&format!("the witness has seen {label:?} {count} times"), async || {
            let events = self.events(label);
            if events.len() >= count { Ok(events) } else { Err(events.len()) }
        })
        .await
    }

    /// Waits until `label` has been seen `more` further times, and returns all of those, the earlier ones included.
    pub async fn wait_for_more(&self, label: &str, more: usize) -> Vec<Event> {
        self.wait_for(label, self.count(label) + more).await
    }

    /// The first event of `label` that `wanted` accepts.
    pub async fn wait_for_event(&self, label: &str, wanted: impl Fn(&Event) -> bool) -> Event {
        wait_for(&format!("the witness has seen the wanted {label:?}"), async || {
            let mut events = self.events(label);
            events.iter().find(|event| wanted(event)).cloned().ok_or_else(|| (events.len(), events.pop()))
        })
        .await
    }

    /// Waits until a job that runs every `period` has caught up with the present, and insists that it ran each
    /// occurrence once. Its runs may overlap, and so write in any order.
    pub async fn assert_caught_up(&self, label: &str, period: Millis) -> Vec<Event> {
        let until = time::now() + 2 * period;
        self.wait_for_event(label, |tick| tick.scheduled > until).await;
        let ticks = wait_for(&format!("{label} has no hole"), async || {
            let mut ticks = self.events(label);
            ticks.retain(|tick| tick.scheduled <= until);
            let first = ticks.iter().map(|tick| tick.scheduled).min().unwrap();
            let due = (first..=until).step_by(period as usize);
            let holes: Vec<_> = due.filter(|&due| ticks.iter().all(|tick| tick.scheduled != due)).collect();
            if holes.is_empty() { Ok(ticks) } else { Err(holes) }
        })
        .await;
        assert_each_once(&ticks, period);
        ticks
    }

    pub fn open_gate(&self, name: &str) {
        self.sandbox.write(&format!("gates/{name}"), "");
    }

    pub fn close_gate(&self, name: &str) {
        fs::remove_file(self.sandbox.path(&format!("gates/{name}"))).unwrap();
    }
}

fn parse(line: &str) -> Option<Event> {
    fn number<T: std::str::FromStr + Default>(text: &str) -> Option<T> {
        if text.is_empty() { Some(T::default()) } else { text.parse().ok() }
    }
    let [label, time, job, run, scheduled, shard, shard_count, attempt, agent, key, token, note] =
        line.splitn(12, '\t').collect::<Vec<_>>().try_into().ok()?;
    let (seconds, fraction) = time.split_once('.')?;
    Some(Event {
        label: label.into(),
        note: note.into(),
        time: seconds.parse::<Millis>().ok()? * 1000 + fraction.get(..3)?.parse::<Millis>().ok()?,
        job: job.into(),
        run: run.into(),
        scheduled: if scheduled.is_empty() { 0 } else { scheduled.parse::<jiff::Timestamp>().ok()?.as_millisecond() },
        shard: number(shard)?,
        shard_count: number(shard_count)?,
        attempt: number(attempt)?,
        agent: agent.into(),
        idempotency_key: key.into(),
        fencing_token: number(token)?,
    })
}

/// Insists that from the first scheduled time to the last, every `period` milliseconds, each was seen exactly once,
/// and none before it was due.
#[track_caller]
pub fn assert_each_once(events: &[Event], period: Millis) {
    assert!(events.len() >= 2, "too few events to judge: {events:#?}");
    let mut sorted: Vec<_> = events.iter().collect();
    sorted.sort_by_key(|event| event.scheduled);
    for pair in sorted.windows(2) {
        let (earlier, later) = (time::rfc3339(pair[0].scheduled), time::rfc3339(pair[1].scheduled));
        assert!(earlier != later, "{later} ran twice: {pair:#?}");
        assert!(pair[1].scheduled - pair[0].scheduled == period, "nothing ran between {earlier} and {later}");
    }
    for event in events {
        assert!(event.time >= event.scheduled, "it ran before it was due: {event:#?}");
    }
}
