//! Which days a schedule is due on.

use std::iter;

use super::month::{Month, bits};
use crate::calendar::Calendar;

pub const ALL_DATES: u32 = (1 << 31) - 1;
pub const ALL_WEEKDAYS: u8 = (1 << 7) - 1;
pub const ALL_MONTHS: u16 = (1 << 12) - 1;

/// Within this many years, every month starts on every weekday, in leap years too.
const CYCLE_YEARS: i16 = 40;

/// What an expression's day, month and year fields say, whatever its dialect.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DayRule {
    /// Bit 0 is the 1st.
    pub dates: u32,
    /// Bit 0 is Sunday.
    pub weekdays: u8,
    /// Bit 0 is January.
    pub months: u16,
    /// In order. Empty: every year.
    pub years: Vec<i16>,
    /// Added to `dates`.
    pub moving_dates: Vec<MovingDate>,
    /// Added to `weekdays`.
    pub nth_weekdays: Vec<NthWeekday>,
    /// Whether one of the two day fields is enough.
    pub either: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MovingDate {
    /// `15W`.
    WeekdayNear(i8),
    /// `L` and `L-3`.
    BeforeLast(i8),
    /// `LW` and `L-3W`.
    WeekdayNearBeforeLast(i8),
}

/// `FRI#3`, or with no `nth`, `FRIL`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NthWeekday {
    pub weekday: u8,
    pub nth: Option<u8>,
}

impl DayRule {
    fn days_of(&self, month: Month) -> u32 {
        let in_years = self.years.is_empty() || self.years.binary_search(&month.year).is_ok();
        if self.months >> (month.number - 1) & 1 == 0 || !in_years {
            return 0;
        }
        let dates = self.moving_dates.iter().fold(self.dates & month.all(), |days, date| {
            days | match *date {
                MovingDate::WeekdayNear(day) => month.nearest_weekday(day),
                MovingDate::BeforeLast(back) => month.only(month.length - back),
                MovingDate::WeekdayNearBeforeLast(back) => month.nearest_weekday(month.length - back),
            }
        });
        let weekdays = self.nth_weekdays.iter().fold(month.on_weekdays(self.weekdays), |days, rule| {
            let week_start = rule.nth.map_or(month.length as u8 - 7, |nth| (nth - 1) * 7);
            days | (month.on_weekdays(1 << rule.weekday) & (0x7f << week_start))
        });
        if self.either { dates | weekdays } else { dates & weekdays }
    }
}

/// The days that both an expression and a calendar allow, counted from 1 January 1970.
#[derive(Clone, Copy)]
pub struct Days<'a> {
    pub rule: Option<&'a DayRule>,
    pub calendar: Option<&'a Calendar>,
}

impl Days<'_> {
    fn of(self, month: Month) -> u32 {
        self.rule.map_or(month.all(), |rule| rule.days_of(month))
            & self.calendar.map_or(u32::MAX, |calendar| calendar.days_of(month))
    }

    /// The days from `first` on. They end after a whole cycle of years without one, since then none can follow.
    pub fn from(self, first: i64) -> impl Iterator<Item = i64> {
        let start = Month::containing(first);
        let last_year = self.rule.and_then(|rule| rule.years.last().copied());
        let mut barren_since = start.year.max(self.calendar.map_or(0, Calendar::last_irregular_year));
        iter::successors(Some(start), |month| month.next())
            .map_while(move |month| {
                let days = self.of(month);
                if days != 0 {
                    barren_since = barren_since.max(month.year);
                }
                (month.year <= last_year.unwrap_or(barren_since + CYCLE_YEARS)).then_some((month.first_day, days))
            })
            .flat_map(move |(first_day, days)| {
                let passed = (first - first_day).clamp(0, 31);
                bits(days >> passed << passed).map(move |day| first_day + i64::from(day))
            })
    }

    /// The days from `first` to `last`, both included.
    pub fn between(self, first: i64, last: i64) -> impl Iterator<Item = i64> {
        iter::successors(Some(Month::containing(first)), |month| month.next())
            .take_while(move |month| month.first_day <= last)
            .flat_map(move |month| {
                let (passed, ahead) = ((first - month.first_day).clamp(0, 31), (last - month.first_day).min(31));
                let days = (self.of(month) >> passed << passed) & (u32::MAX >> (31 - ahead));
                bits(days).map(move |day| month.first_day + i64::from(day))
            })
    }
}
