//! The fire times that a change gains and loses.

use belfry_common::{
    schedule::Schedule,
    time::{self, Millis},
};

/// Times listed on each side.
const SHOWN: usize = 5;
/// Two schedules that agree this often are not compared further.
const STEPS: usize = 4000;

/// The first times that one schedule has and the other lacks.
#[derive(Debug, Default, PartialEq)]
pub struct Side {
    pub times: Vec<Millis>,
    /// Whether others follow.
    pub more: bool,
}

impl Side {
    fn add(&mut self, at: Millis) {
        if self.times.len() < SHOWN { self.times.push(at) } else { self.more = true }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Moves {
    pub gained: Side,
    pub lost: Side,
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.gained.times.is_empty() && self.lost.times.is_empty()
    }
}

/// Walks both schedules from `now`. If they differ `by_days` only, one common time vouches for the rest of its day,
/// which is how next autumn's holiday is found in a job that runs each second.
pub fn compare(old: Option<&Schedule>, new: Option<&Schedule>, by_days: bool, now: Millis) -> Moves {
    let (mut moves, mut after) = (Moves::default(), now);
    for _ in 0..STEPS {
        let [was, is] = [old, new].map(|schedule| schedule.and_then(|schedule| schedule.next_after(after)));
        let is_before = |one: Millis, other: Option<Millis>| other.is_none_or(|other| one < other);
        let (side, at, other) = match (was, is, old) {
            (Some(was), _, _) if is_before(was, is) => (&mut moves.lost, was, is),
            (_, Some(is), _) if is_before(is, was) => (&mut moves.gained, is, was),
            (Some(both), _, Some(old)) => {
                after = if by_days { end_of_day(both, old) } else { both };
                continue;
            }
            _ => break,
        };
        side.add(at);
        after = match (side.more, other) {
            (false, _) => at,
            // This side is full, so go straight to the other's next time.
            (true, Some(other)) => other - 1,
            (true, None) => break,
        };
        if moves.gained.more && moves.lost.more {
            break;
        }
    }
    moves
}

fn end_of_day(at: Millis, schedule: &Schedule) -> Millis {
    let end = time::instant(at).to_zoned_datetime(schedule.zone().clone()).end_of_day();
    end.map_or(at, |end| end.timestamp().as_millisecond().max(at))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use belfry_common::calendar::Calendar;
    use belfry_proto::v1;

    use super::*;

    /// Monday, 4 January 2027.
    const NOW: Millis = 1_799_020_800_000;

    fn cron(text: &str) -> Schedule {
        let kind = Some(v1::schedule::Kind::Cron(text.into()));
        Schedule::compile(&v1::Schedule { kind, ..Default::default() }).unwrap()
    }

    fn first(side: &Side) -> Option<String> {
        side.times.first().copied().map(time::rfc3339)
    }

    #[test]
    fn times_that_both_have_are_neither_gained_nor_lost() {
        let moves = compare(Some(&cron("0 9 * * 1-5")), Some(&cron("0 9 * * 2-6")), false, NOW);
        assert_eq!(first(&moves.lost).unwrap(), "2027-01-04T09:00:00Z");
        assert_eq!(first(&moves.gained).unwrap(), "2027-01-09T09:00:00Z");
        assert!(compare(Some(&cron("@daily")), Some(&cron("0 0 * * *")), false, NOW).is_empty());
    }

    #[test]
    fn a_rare_gain_is_found_among_many_losses() {
        let moves = compare(Some(&cron("* * 0-11 * * *")), Some(&cron("0 15 1 12 *")), false, NOW);
        assert_eq!(first(&moves.gained).unwrap(), "2027-12-01T15:00:00Z");
        assert!(moves.lost.more);
    }

    #[test]
    fn a_far_holiday_is_found_in_a_job_that_runs_each_second() {
        let holiday = v1::Calendar { exclude: vec!["2027-10-01".into()], ..Default::default() };
        let (old, mut new) = (cron("* * * * * *"), cron("* * * * * *"));
        new.set_calendar(Some(Arc::new(Calendar::compile(&holiday).unwrap())));
        let moves = compare(Some(&old), Some(&new), true, NOW);
        assert_eq!((first(&moves.lost).unwrap().as_str(), first(&moves.gained)), ("2027-10-01T00:00:00Z", None));
    }
}
