//! The patterns in a field's values that a description can name, in any language.

use super::{Schedule, month::bits, times::TimeFields};
use crate::time::{self, Millis};

/// A time field's values.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// From 0, evenly all the way round. 1 is every value.
    Every(u32),
    /// Just 0.
    Zero,
    Other,
}

impl Shape {
    pub fn of(set: u64, size: u32) -> Self {
        match bits(set).nth(1) {
            None if set == 1 => Self::Zero,
            Some(step) if size.is_multiple_of(step) && bits(set).eq((0..size).step_by(step as usize)) => {
                Self::Every(step)
            }
            _ => Self::Other,
        }
    }
}

/// The times of day, where they are few enough to list and no regular beat says it better.
pub fn few_times(times: TimeFields) -> Option<Vec<String>> {
    let count = times.hours.count_ones() * times.minutes.count_ones() * times.seconds.count_ones();
    let beat = times.hours.count_ones() > 2 && times.seconds == 1 && times.minutes == 1;
    if count > 6 || (beat && matches!(Shape::of(times.hours, 24), Shape::Every(_))) {
        return None;
    }
    let minutes = bits(times.hours).flat_map(|hour| bits(times.minutes).map(move |minute| (hour, minute)));
    Some(
        minutes
            .flat_map(|(hour, minute)| bits(times.seconds).map(move |second| time_of_day(hour, minute, second)))
            .collect(),
    )
}

pub fn time_of_day(hour: u32, minute: u32, second: u32) -> String {
    if second == 0 { format!("{hour:02}:{minute:02}") } else { format!("{hour:02}:{minute:02}:{second:02}") }
}

/// The first and last time of day, where the hours are one unbroken run.
pub fn span_of_day(times: TimeFields) -> Option<(String, String)> {
    let (first, last) = (u64::trailing_zeros, u64::ilog2);
    (last(times.hours) - first(times.hours) + 1 == times.hours.count_ones()).then(|| {
        let at = |end: fn(u64) -> u32| time_of_day(end(times.hours), end(times.minutes), end(times.seconds));
        (at(first), at(last))
    })
}

/// Names each value, with three or more in a row as `first`, `to`, `last`.
pub fn runs(values: impl Iterator<Item = u32>, to: &str, name: impl Fn(u32) -> String) -> Vec<String> {
    let values: Vec<_> = values.collect();
    let named = values.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{}{to}{}", name(*first), name(*last))],
        _ => run.iter().map(|&value| name(value)).collect(),
    });
    named.collect()
}

/// The first value, the step and the last value of a long, even series.
pub fn series(values: impl Iterator<Item = u32>) -> Option<(u32, u32, u32)> {
    let values: Vec<_> = values.collect();
    let [first, second, _, _, _, .., last] = values[..] else { return None };
    let step = second - first;
    (step > 1 && values.windows(2).all(|pair| pair[1] - pair[0] == step)).then_some((first, step, last))
}

/// Weekdays as 1 (Monday) to 7 (Sunday), the order in which people list them.
pub fn from_monday(weekdays: u8) -> impl Iterator<Item = u32> {
    (1..=7).filter(move |day| weekdays >> (day % 7) & 1 == 1)
}

/// An instant on the schedule's wall clock.
pub fn local(schedule: &Schedule, time: Millis) -> String {
    let wall = schedule.zone.to_datetime(time::instant(time));
    wall.strftime(if time % 60_000 == 0 { "%Y-%m-%d %H:%M" } else { "%Y-%m-%d %H:%M:%S%.f" }).to_string()
}

/// A duration's days, hours, minutes, seconds and milliseconds that are not zero, each with the unit's name.
pub fn amounts(mut duration: Millis, names: [&str; 5]) -> Vec<(Millis, &str)> {
    let units = [86_400_000, 3_600_000, 60_000, 1000, 1].into_iter().zip(names);
    let amounts = units.map(|(size, name)| {
        let amount = duration / size;
        duration %= size;
        (amount, name)
    });
    amounts.filter(|(amount, _)| *amount > 0).collect()
}
