//! Durations as people write them, and conversions between the kinds of time.

use std::time::Duration;

use belfry_proto::wkt;
use jiff::{Timestamp, tz::TimeZone};

use crate::limits::shorten;

/// Wall time, in milliseconds since the Unix epoch.
pub type Millis = i64;

pub const HOUR: Millis = 3_600_000;

/// The longest duration that anything takes: a hundred years. Sums of such durations and times cannot overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// The wall clock.
pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

/// Reads `500ms`, `90s`, `1h30m`, `1.5h` or `2d`, to the millisecond.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let shown = shorten(text.into(), 60);
    let unreadable = || format!("{shown:?} is not a duration: write it like 500ms, 90s, 1h30m or 2d");
    let mut rest = text.trim();
    if !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_digit()) {
        return Err(format!("{shown} has no unit: write {shown}s for seconds, or use ms, m, h or d"));
    }
    let mut millis = 0.0;
    loop {
        let (number, tail) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or_else(unreadable)?);
        let tail = tail.trim_start();
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len()));
        // "1M" is a month to some and a minute to others.
        let known = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit) && unit != "M");
        millis += number.parse::<f64>().map_err(|_| unreadable())? * known.ok_or_else(unreadable)?.1 as f64;
        rest = tail.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    if millis > MAX_DURATION.as_millis() as f64 {
        return Err(format!("{shown} is longer than 100 years"));
    }
    if (millis - millis.round()).abs() > 1e-3 {
        return Err(format!("{shown} is not a whole number of milliseconds"));
    }
    Ok(Duration::from_millis(millis.round() as u64))
}

/// Writes a duration so that [`parse_duration`] reads it back: `1h30m`, `1s500ms`, `0s`.
pub fn format_duration(duration: Duration) -> String {
    let mut left = duration.as_millis();
    let mut text = String::new();
    for (name, size) in UNITS.map(|(name, size)| (name, u128::from(size))) {
        if left >= size {
            text += &format!("{}{name}", left / size);
            left %= size;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

/// Looks up an IANA zone, in the system's tzdata and then in the bundled copy. An empty name is UTC.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    if name.is_empty() {
        return Ok(TimeZone::UTC);
    }
    let found = TimeZone::get(name).or_else(|_| jiff::tz::TimeZoneDatabase::bundled().get(name));
    found.ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let bundled = jiff::tz::TimeZoneDatabase::bundled();
        let names = bundled.available().map(|known| known.as_str().to_owned());
        let wanted = shorten(name.to_lowercase(), 60);
        let likeness = |known: &str| {
            let known = known.to_lowercase();
            let city = known.rsplit('/').next().unwrap_or_default();
            strsim::normalized_damerau_levenshtein(&known, &wanted)
                .max(strsim::normalized_damerau_levenshtein(city, &wanted))
        };
        let nearest = names.map(|known| (likeness(&known), known)).max_by(|a, b| a.0.total_cmp(&b.0));
        match nearest.filter(|(likeness, _)| *likeness >= 0.75) {
            Some((_, known)) => format!("unknown zone {:?}; did you mean {known:?}?", shorten(name.into(), 60)),
            None => format!("unknown zone {:?}: use an IANA name such as \"Asia/Shanghai\"", shorten(name.into(), 60)),
        }
    })
}

/// The instant, or the nearest one that can be written down.
pub fn instant(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(if time < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// RFC 3339 in UTC, with a fraction only where there is one.
pub fn rfc3339(time: Millis) -> String {
    instant(time).to_string()
}

pub fn to_timestamp(time: Millis) -> wkt::Timestamp {
    wkt::Timestamp { seconds: time.div_euclid(1000), nanos: time.rem_euclid(1000) as i32 * 1_000_000 }
}

pub fn from_timestamp(time: &wkt::Timestamp) -> Millis {
    time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos / 1_000_000))
}

pub fn to_proto_duration(duration: Duration) -> wkt::Duration {
    wkt::Duration { seconds: duration.min(MAX_DURATION).as_secs() as i64, nanos: duration.subsec_nanos() as i32 }
}

/// The duration, brought within zero and [`MAX_DURATION`].
pub fn from_proto_duration(duration: &wkt::Duration) -> Duration {
    let millis = duration.seconds.saturating_mul(1000).saturating_add(i64::from(duration.nanos / 1_000_000));
    Duration::from_millis(millis.max(0) as u64).min(MAX_DURATION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_written() {
        for (text, millis) in [("500ms", 500), ("90s", 90_000), ("1h30m", 5_400_000), ("1.5H", 5_400_000), ("0s", 0)] {
            let duration = Duration::from_millis(millis);
            assert_eq!(parse_duration(text), Ok(duration));
            assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }
        for text in ["", "s", "-1s", "1x", "1M", "1h30", "0.5ms", "99999d", "1.2.3s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_duration("30").unwrap_err().contains("30s"));
    }

    #[test]
    fn an_unknown_zone_gets_the_nearest_name() {
        assert!(zone("Asia/Shanghia").unwrap_err().contains("did you mean \"Asia/Shanghai\""));
        assert!(zone("Berlin").unwrap_err().contains("Europe/Berlin"));
        assert!(zone("../../etc/passwd").is_err());
    }
}
