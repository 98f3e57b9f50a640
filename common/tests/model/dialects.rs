//! The three dialects, against the answers of their own implementations.

use belfry_common::time::rfc3339;
use belfry_proto::v1::Dialect;

use crate::{at, cron, walk};

#[derive(serde::Deserialize)]
struct Case {
    dialect: String,
    expr: String,
    #[serde(default)]
    zone: String,
    after: Option<String>,
    /// Unset for an invalid expression.
    next: Option<Vec<String>>,
}

impl Case {
    fn failure(&self) -> Option<String> {
        let dialect = Dialect::from_str_name(&format!("DIALECT_{}", self.dialect.to_uppercase())).unwrap();
        let after = self.after.as_deref().map_or(0, at);
        let answer = |dialect| {
            let schedule = cron(&self.expr, dialect, &self.zone)?;
            let times: Vec<_> = walk(&schedule, after).take(5).collect();
            if let Some(&last) = times.last() {
                assert_eq!(schedule.count(after, last), times.len() as u64, "{:?}", self.expr);
                assert_eq!(schedule.last_until(after, last + 999), Some(last), "{:?}", self.expr);
            }
            Ok::<Vec<_>, belfry_common::job::Invalid>(times.into_iter().map(rfc3339).collect())
        };
        let told = answer(dialect);
        if told.as_ref().ok() != self.next.as_ref() {
            return Some(format!("{:?} after {:?}: {told:?}, not {:?}", self.expr, self.after, self.next));
        }
        match answer(Dialect::Unspecified) {
            detected if told.is_err() || detected == told => None,
            Err(error) if error.message.contains("ambiguous") => None,
            detected => Some(format!("{:?} without its dialect: {detected:?}, not {told:?}", self.expr)),
        }
    }
}

fn check(lines: &str, count: usize) {
    let cases: Vec<Case> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let failures: Vec<_> = cases.iter().filter_map(Case::failure).collect();
    assert_eq!(cases.len(), count);
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn unix_expressions_fire_as_in_debians_cron() {
    check(include_str!("cases/unix.jsonl"), 1067);
}

#[test]
fn spring_expressions_fire_as_in_spring() {
    check(include_str!("cases/spring.jsonl"), 1067);
}

#[test]
fn quartz_expressions_fire_as_in_quartz() {
    check(include_str!("cases/quartz.jsonl"), 1084);
}

#[test]
fn clock_changes_follow_debians_rule() {
    check(include_str!("cases/dst.jsonl"), 307);
}
