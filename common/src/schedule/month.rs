//! A month, whose sets of days are bit masks: bit 0 is the 1st.

use std::ops::RangeInclusive;

use jiff::{civil::Date, tz::Offset};

use crate::time::{self, Millis};

pub const DAY: Millis = 86_400_000;
/// The years that an expression or a calendar may name.
pub const YEARS: RangeInclusive<i16> = 1970..=2199;
pub const WEEKDAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

#[derive(Debug, Clone, Copy)]
pub struct Month {
    pub year: i16,
    /// January is 1.
    pub number: i8,
    pub length: i8,
    /// The 1st, in days since 1 January 1970.
    pub first_day: i64,
}

impl Month {
    pub fn of(date: Date) -> Self {
        let first_day = date.first_of_month().duration_since(Date::constant(1970, 1, 1)).as_hours() / 24;
        Self { year: date.year(), number: date.month(), length: date.days_in_month(), first_day }
    }

    /// The month of a day that is counted from 1 January 1970.
    pub fn containing(day: i64) -> Self {
        Self::of(Offset::UTC.to_datetime(time::instant(day * DAY)).date())
    }

    pub fn next(self) -> Option<Self> {
        let (year, number) = if self.number == 12 { (self.year + 1, 1) } else { (self.year, self.number + 1) };
        let length = Date::new(year, number, 1).ok()?.days_in_month();
        Some(Self { year, number, length, first_day: self.first_day + i64::from(self.length) })
    }

    pub fn all(self) -> u32 {
        (1 << self.length) - 1
    }

    /// The set of this one day, empty if the month lacks it.
    pub fn only(self, day: i8) -> u32 {
        if (1..=self.length).contains(&day) { 1 << (day - 1) } else { 0 }
    }

    /// Sunday is 0.
    pub fn weekday(self, day: i8) -> u8 {
        // 1 January 1970 was a Thursday.
        (self.first_day + i64::from(day) + 3).rem_euclid(7) as u8
    }

    /// The days that fall on these weekdays, of which bit 0 is Sunday.
    pub fn on_weekdays(self, weekdays: u8) -> u32 {
        const SIX_WEEKS: u64 = 1 | 1 << 7 | 1 << 14 | 1 << 21 | 1 << 28 | 1 << 35;
        ((u64::from(weekdays) * SIX_WEEKS) >> self.weekday(1)) as u32 & self.all()
    }

    /// The Monday to Friday that is nearest to `day`, without leaving the month.
    pub fn nearest_weekday(self, day: i8) -> u32 {
        match self.weekday(day) {
            _ if self.only(day) == 0 => 0,
            6 if day == 1 => self.only(3),
            6 => self.only(day - 1),
            0 if day == self.length => self.only(day - 2),
            0 => self.only(day + 1),
            _ => self.only(day),
        }
    }
}

/// The positions of the bits that are set, lowest first.
pub fn bits(set: impl Into<u64>) -> impl Iterator<Item = u32> + Clone {
    let mut set = set.into();
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros())?;
        set &= set - 1;
        Some(lowest)
    })
}
