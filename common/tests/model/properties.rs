//! What holds for every schedule, on generated ones.

use belfry_common::{
    schedule::Schedule,
    time::{Millis, instant},
};
use belfry_proto::v1::Dialect;
use jiff::{civil::DateTime, tz::TimeZone};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use crate::{at, calendar, compile, cron, walk};

const MINUTE: Millis = 60_000;
const DAY: Millis = 1440 * MINUTE;

/// Clock changes of every sort: by an hour, half an hour, two hours and a day, and across midnight.
const CHANGES: [(&str, &str); 11] = [
    ("Europe/Berlin", "2027-03-28T01:00:00Z"),
    ("Europe/Berlin", "2027-10-31T01:00:00Z"),
    ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
    ("Australia/Lord_Howe", "2027-10-02T15:30:00Z"),
    ("Antarctica/Troll", "2027-10-31T01:00:00Z"),
    ("America/Santiago", "2023-04-02T03:00:00Z"),
    ("America/Santiago", "2023-09-03T04:00:00Z"),
    ("America/St_Johns", "2010-11-07T02:31:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00:00Z"),
    ("America/New_York", "2099-11-01T06:00:00Z"),
    ("UTC", "2028-03-01T00:00:00Z"),
];

fn config(cases: u32) -> Config {
    Config {
        cases,
        max_global_rejects: 20 * cases,
        rng_seed: RngSeed::Fixed(7420),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A field's text, and the values that it was written to mean.
type Field = (String, Vec<i8>);

fn field(min: i8, max: i8) -> impl Strategy<Value = Field> + Clone {
    let stepped = |text: String, first: i8, last: i8, step: usize| (text, (first..=last).step_by(step).collect());
    let item = prop_oneof![
        (min..=max).prop_map(|value| (value.to_string(), vec![value])),
        (1..=max as usize).prop_map(move |step| stepped(format!("*/{step}"), min, max, step)),
        (min..=max, min..=max, 1..4_usize).prop_map(move |(a, b, step)| {
            stepped(format!("{}-{}/{step}", a.min(b), a.max(b)), a.min(b), a.max(b), step)
        }),
    ];
    let list = vec(item, 1..4).prop_map(|items: Vec<Field>| {
        let (texts, values): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        (texts.join(","), values.concat())
    });
    prop_oneof![1 => Just(stepped("*".into(), min, max, 1)), 3 => list]
}

/// A Unix expression's occurrences, found by watching the clock minute by minute as cron does.
fn watch(fields: &[Field; 4], zone: &TimeZone, after: Millis, until: Millis) -> Vec<Millis> {
    let [minute, hour, date, weekday] = fields;
    let star = |field: &Field| field.0.starts_with('*');
    let matches = |wall: DateTime| {
        let on_date = date.1.contains(&wall.day());
        let on_weekday = weekday.1.iter().any(|day| day % 7 == wall.weekday().to_sunday_zero_offset());
        let on_day = if star(date) || star(weekday) { on_date && on_weekday } else { on_date || on_weekday };
        on_day && hour.1.contains(&wall.hour()) && minute.1.contains(&wall.minute())
    };
    let first = (after / MINUTE - 180) * MINUTE;
    let mut reached = zone.to_datetime(instant(first));
    let due = (first..=until).step_by(MINUTE as usize).filter(|&time| {
        let wall = zone.to_datetime(instant(time));
        let mut passed_one = false;
        while reached < wall {
            reached += jiff::SignedDuration::from_mins(1);
            passed_one |= matches(reached);
        }
        if star(minute) || star(hour) { matches(wall) } else { passed_one }
    });
    due.filter(|&time| time > after).collect()
}

fn check_against(schedule: &Schedule, after: Millis, until: Millis, expected: &[Millis]) {
    assert_eq!(walk(schedule, after).take_while(|&time| time <= until).collect::<Vec<_>>(), expected);
    assert_eq!(schedule.count(after, until), expected.len() as u64);
    assert_eq!(schedule.last_until(after, until), expected.last().copied());
}

/// Ranges that start or end at a clock change, just beside it, or anywhere near.
fn offset() -> impl Strategy<Value = Millis> {
    prop_oneof![-1..=1_i64, -120 * MINUTE..120 * MINUTE, -DAY..DAY]
}

/// Text made of the pieces of all three dialects, which is valid often enough.
fn soup() -> impl Strategy<Value = String> {
    let number = || "[0-9]|1[0-2]|[1-7]|[1-7]|3[01]";
    let field = format!(r"\*|\*|\*|\*|\*|\*|({0})|({0})|({0})([-/,]({0})){{1,2}}|\*/[0-9]", number());
    let day = format!(r"({field})|\?|\?|\?|L(-[0-9]{{1,2}})?W?|({0})(W|L|#[0-6])|MON|SUN-SAT/2|FRI-MON", number());
    let pattern = format!("(({field}) )?({field}) ({field}) ({day}) ({field}) ({day})( 2[01][0-9]{{2}}(/[0-9])?)?");
    proptest::string::string_regex(&pattern).unwrap()
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn a_brute_force_search_agrees(
        fields in [field(0, 59), field(0, 23), field(1, 31), field(0, 7)],
        (zone, change) in select(&CHANGES),
        (a, b) in (offset(), offset()),
    ) {
        let [minute, hour, date, weekday] = fields.each_ref().map(|field| &field.0);
        let schedule = cron(&format!("{minute} {hour} {date} * {weekday}"), Dialect::Unix, zone).unwrap();
        let (after, until) = (at(change) + a.min(b), at(change) + a.max(b));
        check_against(&schedule, after, until, &watch(&fields, schedule.zone(), after, until));
    }

    #[test]
    fn a_calendar_keeps_just_the_occurrences_on_its_days(
        schedule in prop_oneof![
            (600..90_000).prop_map(|period| json!({"every": format!("{period}.001s")})),
            field(0, 23).prop_map(|hour| json!({"cron": format!("7,59 */30 {} * * ?", hour.0)})),
        ],
        weekdays in proptest::sample::subsequence(&["mon", "tue", "wed", "thu", "fri", "sat", "sun"], 1..7),
        (zone, change) in select(&CHANGES),
        (a, b) in (offset(), offset()),
    ) {
        let mut schedule = schedule;
        schedule["zone"] = zone.into();
        let mut schedule = compile(schedule).unwrap();
        let (after, until) = (at(change) + 3 * a.min(b), at(change) + 3 * a.max(b));
        let days = calendar(json!({"weekdays": weekdays}));
        let on_its_days = |&time: &Millis| days.as_ref().unwrap().includes(schedule.zone().to_datetime(instant(time)).date());
        let expected: Vec<_> = walk(&schedule, after).take_while(|&time| time <= until).filter(on_its_days).collect();
        schedule.set_calendar(days);
        check_against(&schedule, after, until, &expected);
    }
}

proptest! {
    #![proptest_config(config(600))]

    #[test]
    fn whatever_validates_can_be_evaluated(text in soup(), (zone, change) in select(&CHANGES), offset in offset()) {
        let Ok(mut schedule) = compile(json!({"cron": text, "zone": zone, "jitter": "7200s"})) else {
            return Err(TestCaseError::reject("invalid"));
        };
        prop_assert!(!schedule.describe().is_empty() && !schedule.describe_chinese().is_empty());
        if offset % 2 == 0 {
            schedule.set_calendar(calendar(json!({"weekdays": ["mon", "sun"], "include": ["2027-10-30"]})));
        }
        let after = at(change) + offset;
        let times: Vec<_> = [after].into_iter().chain(walk(&schedule, after).take(6)).collect();
        prop_assert!(times.is_sorted_by(|a, b| a < b));
        check_against(&schedule, after, times[times.len() - 1], &times[1..]);
        for pair in times[1..].windows(2) {
            prop_assert!((pair[0]..pair[1].min(pair[0] + 120 * MINUTE)).contains(&schedule.due("default/a", pair[0])));
        }
    }

    #[test]
    fn any_text_is_read_or_refused_by_name(text in r"(([-*/,?#LWlw@0-9]|MON|é|字|\PC|4294967296){1,3}[ \t]){0,8}", dialect in 0..4) {
        match cron(&text, Dialect::try_from(dialect).unwrap(), "") {
            Ok(schedule) => prop_assert!(schedule.next_after(-1).is_some()),
            Err(error) => prop_assert_eq!(error.field, "schedule.cron"),
        }
    }
}

#[test]
fn the_ends_of_time_are_safe() {
    let last = at("9998-12-31T23:59:59Z");
    for zone in ["Pacific/Kiritimati", "America/New_York", "Europe/Berlin"] {
        for kind in [json!({"cron": "* * * * * ?"}), json!({"cron": "0 0 29 2 *"}), json!({"every": "3153600000s"})] {
            let mut schedule = kind;
            (schedule["zone"], schedule["jitter"]) = (zone.into(), "60s".into());
            let mut schedule = compile(schedule).unwrap();
            schedule.set_calendar(calendar(json!({"weekdays": ["wed", "thu"]})));
            for time in [i64::MIN, -1, 0, last - 1, last, i64::MAX] {
                let until = time.saturating_add(DAY);
                assert!(schedule.next_after(time).is_none_or(|next| next > time && (0..=last).contains(&next)));
                assert!(schedule.first_allowed(time).is_none_or(|first| first >= time));
                assert!(schedule.due("default/a", time) >= time);
                assert_eq!(schedule.count(time, until) > 0, schedule.last_until(time, until).is_some());
                assert_eq!(schedule.clock_change(time), None);
            }
        }
    }
}
