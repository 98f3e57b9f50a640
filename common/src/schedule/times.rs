//! Which times of day an expression is due at.

use chrono::DateTime;

use super::month::{DAY, bits};
use crate::time::Millis;

/// The values of the three time fields, a bit for each.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TimeFields {
    pub seconds: u64,
    pub minutes: u64,
    pub hours: u64,
}

impl TimeFields {
    /// How many of a day's times are before `time`, which is at most a day.
    pub fn count_before(self, time: Millis) -> u64 {
        let second = (time + 999) / 1000;
        let below = |set: u64, value: i64| u64::from((set & ((1 << value) - 1)).count_ones());
        let has = |set: u64, value: i64| set >> value & 1;
        let (hour, minute) = (second / 3600, second / 60 % 60);
        let per_minute = u64::from(self.seconds.count_ones());
        let in_hour =
            below(self.minutes, minute) * per_minute + has(self.minutes, minute) * below(self.seconds, second % 60);
        below(self.hours, hour) * u64::from(self.minutes.count_ones()) * per_minute + has(self.hours, hour) * in_hour
    }
}

/// The times of any one day, found by the `cron` crate.
///
/// It gets only plain lists and wall-clock time labelled UTC: its own reading of weekdays and zones is no dialect's.
#[derive(Debug)]
pub struct Times {
    pub fields: TimeFields,
    search: cron::Schedule,
}

impl Times {
    pub fn new(fields: TimeFields) -> Result<Self, String> {
        let list = |set: u64| bits(set).map(|value| value.to_string()).collect::<Vec<_>>().join(",");
        // The search runs on 2 January 1970, so that it can start a second before midnight.
        let lists = format!("{} {} {} 2 1 * 1970", list(fields.seconds), list(fields.minutes), list(fields.hours));
        Ok(Self { fields, search: lists.parse().map_err(|error| format!("cannot evaluate the times: {error}"))? })
    }

    /// The first of a day's times at or after `time`.
    pub fn first_from(&self, time: Millis) -> Option<Millis> {
        let before = DateTime::from_timestamp((DAY + time - 1) / 1000, 0)?;
        Some(self.search.after(&before).next()?.timestamp_millis() - DAY)
    }
}
