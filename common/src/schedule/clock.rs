//! A zone's wall clock, which jumps forward and goes back.

use std::iter;

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::month::DAY;
use crate::time::{Millis, instant};

/// What a wall clock shows, in milliseconds since it showed the start of 1970.
pub type Wall = i64;

/// No clock has ever changed by as much.
const LARGEST_CHANGE: Millis = 2 * DAY;

#[derive(Clone, Copy)]
pub struct Clock<'a>(pub &'a TimeZone);

impl Clock<'_> {
    fn offset(self, time: Millis) -> Millis {
        millis(self.0.to_offset(instant(whole_second(time))))
    }

    pub fn wall(self, time: Millis) -> Wall {
        time + self.offset(time)
    }

    fn changes_after(self, time: Millis) -> impl Iterator<Item = Millis> {
        self.0.following(instant(whole_second(time))).map(|change| change.timestamp().as_millisecond())
    }

    /// The earliest reading that the clock had neither shown nor skipped before `time`.
    pub fn unreached(self, time: Millis) -> Wall {
        let wall = self.wall(time - 1) + 1;
        let offset_earlier = self.offset(time - LARGEST_CHANGE);
        if time + offset_earlier <= wall {
            return wall;
        }
        let went_back = self.changes_after(time - LARGEST_CHANGE).next();
        went_back.map_or(wall, |change| wall.max(change + offset_earlier))
    }

    /// When the clock first shows `wall`, or jumps over it.
    pub fn first_reaching(self, wall: Wall) -> Option<Millis> {
        match self.0.to_ambiguous_timestamp(Offset::UTC.to_datetime(instant(wall))).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
                Some(wall - millis(offset))
            }
            AmbiguousOffset::Gap { after, .. } => self.changes_after(wall - millis(after)).next(),
        }
    }

    /// The first instant at or after `from` when the clock shows a wanted reading.
    /// `wanted` gives the first of those at or after its argument.
    pub fn first_showing(self, mut from: Millis, wanted: impl Fn(Wall) -> Option<Wall>) -> Option<Millis> {
        loop {
            let offset = self.offset(from);
            let found = wanted(from + offset).map(|wall| wall - offset);
            from = match (found, self.changes_after(from).next()) {
                (_, None) => return found,
                (Some(found), Some(change)) if found < change => return Some(found),
                // A change this near may bring back readings that have passed.
                (_, Some(change)) if change < from + LARGEST_CHANGE => change,
                (found, Some(change)) => change.max(found? - LARGEST_CHANGE),
            };
        }
    }

    /// Splits a range at each change of the clock, into starts, ends and offsets.
    pub fn stretches(self, mut from: Millis, to: Millis) -> impl Iterator<Item = (Millis, Millis, Millis)> {
        let ends = self.changes_after(from).take_while(move |&change| change < to).chain(iter::once(to));
        ends.map(move |end| {
            let start = std::mem::replace(&mut from, end);
            (start, end, self.offset(start))
        })
    }

    /// The readings that the clock jumps from and to, for each jump forward from `from` to just before `to`.
    pub fn gaps(self, from: Millis, to: Millis) -> impl Iterator<Item = (Wall, Wall)> {
        let changes = self.changes_after(from - 1).take_while(move |&change| change < to);
        changes.map(move |change| (self.wall(change - 1) + 1, self.wall(change))).filter(|(start, end)| start < end)
    }
}

/// Clocks change on whole seconds, and a fraction before 1970 would be rounded up.
fn whole_second(time: Millis) -> Millis {
    time - time.rem_euclid(1000)
}

fn millis(offset: Offset) -> Millis {
    Millis::from(offset.seconds()) * 1000
}
