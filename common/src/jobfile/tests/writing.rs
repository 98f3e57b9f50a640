use belfry_proto::{
    v1::{self, http_action::Payload, job::Action},
    wkt::{self, value::Kind},
};
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};

use super::*;
use crate::jobfile::{write, write_job};

#[test]
fn a_tidy_file_is_written_back_unchanged() {
    assert_eq!(write(&good(EVERY_FIELD)), EVERY_FIELD);
}

#[test]
fn defaults_and_output_only_fields_are_left_out() {
    let job = serde_json::from_value(serde_json::json!({
        "name": "a", "group": "default", "paused": false, "schedule": {"cron": "0 2 * * *", "zone": "UTC"},
        "shell": {"command": "ls", "interpreter": "/bin/sh"}, "shards": {"count": 1}, "killGrace": "10s",
        "retries": {"count": 2, "backoff": "600s", "maxBackoff": "600s"}, "overlap": "OVERLAP_SKIP", "maxPending": 100,
        "alerts": {"channels": ["default"]}, "uid": "u", "etag": "e", "creator": "c", "status": {"finished": true},
    }));
    let expected = "name: a\nschedule: \"0 2 * * *\"\nshell: ls\nretries:\n  count: 2\n  backoff: 10m\n";
    assert_eq!(write_job(&job.unwrap()), expected);
}

/// Text made of whatever means something to YAML.
fn hostile() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "a", "b", "ls", "/x", "$", " ", "  ", "\n", "\n", "\n\n", "\r", "\r\n", "\t", ":", ": ", "#", " #", "-", "- ",
        "--", "---", "...", "?", ",", "[", "]", "{a", "}", "&", "*", "!", "|", ">", "'", "\"", "\\", "%", "@", "`",
        "<<", "~", "=", "null", "true", "No", "010", "1e3", ".inf", "0x1F", "结", "😀", "\u{1}", "\u{7f}", "\u{85}",
        "\u{a0}", "\u{2028}", "\u{3000}", "\u{feff}", "\u{ffff}",
    ];
    let pieces = vec(select(PIECES), 0..6).prop_map(|pieces| pieces.concat());
    let script = vec(select(&["a", "a", " ", "\t", "\n", "\n", "#", "---", ": "][..]), 0..12).prop_map(|p| p.concat());
    let any_text = vec(any::<char>(), 0..4).prop_map(|chars| String::from_iter(chars).replace(['\0', '{'], ""));
    prop_oneof![20 => pieces, 10 => script, 5 => any_text, 1 => Just("k".repeat(1100))]
}

fn json() -> impl Strategy<Value = wkt::Value> {
    let value = |kind| wkt::Value { kind: Some(kind) };
    let leaf = prop_oneof![
        Just(Kind::NullValue(0)),
        any::<bool>().prop_map(Kind::BoolValue),
        any::<f64>().prop_map(Kind::NumberValue),
        any::<i64>().prop_map(|number| Kind::NumberValue((number >> (number & 63)) as f64)),
        hostile().prop_map(Kind::StringValue),
    ];
    let tree = leaf.prop_recursive(4, 16, 4, move |inner| {
        let inner = inner.prop_map(value);
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|values| Kind::ListValue(wkt::ListValue { values })),
            btree_map(hostile(), inner, 0..4)
                .prop_map(|fields| Kind::StructValue(wkt::Struct { fields: fields.into_iter().collect() })),
        ]
    });
    tree.prop_map(value)
}

fn action() -> impl Strategy<Value = Action> {
    let pairs = || btree_map(hostile().prop_filter("a name", |key| !key.is_empty()), hostile(), 0..3);
    let payload = prop_oneof![hostile().prop_map(Payload::Body), json().prop_map(Payload::Json)];
    let command = hostile().prop_filter("a command", |command| !command.trim().is_empty());
    prop_oneof![
        (command, hostile(), hostile()).prop_map(|(command, dir, stdin)| {
            Action::Shell(v1::ShellAction { command, dir, stdin, ..Default::default() })
        }),
        (vec(hostile(), 0..5), btree_map("[A-Zy<~0-9]{1,2}", hostile(), 0..3)).prop_map(|(arguments, env)| {
            Action::Exec(v1::ExecAction { argv: [vec!["ls".into()], arguments].concat(), env, ..Default::default() })
        }),
        (pairs(), payload).prop_map(|(query, payload)| {
            Action::Http(v1::HttpAction { url: "/x".into(), query, payload: Some(payload), ..Default::default() })
        }),
    ]
}

fn schedule() -> impl Strategy<Value = v1::Schedule> {
    let zone = select(&["", "Asia/Kathmandu", "Europe/Berlin", "Africa/Monrovia"][..]);
    (zone, prop_oneof![0..60_000_000_000_i64, 0..4_000_000_000_000_i64]).prop_map(|(zone, at)| v1::Schedule {
        kind: Some(v1::schedule::Kind::At(crate::time::to_timestamp(at))),
        zone: zone.into(),
        ..Default::default()
    })
}

fn any_job() -> impl Strategy<Value = v1::Job> {
    let name = select(&["a", "null", "010", "1e3", "-", "--x", "...a", "true", "结算", "_"][..]);
    (name, hostile(), schedule(), action(), vec(hostile(), 0..3)).prop_map(
        |(name, description, schedule, action, params)| v1::Job {
            name: name.into(),
            description,
            schedule: Some(schedule),
            action: Some(action),
            shards: Some(v1::Sharding { params, ..Default::default() }),
            ..Default::default()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn what_is_written_reads_back_equal(jobs in vec(any_job(), 1..3)) {
        let valid = |(index, job)| crate::job::validate(v1::Job { group: format!("g{index}"), ..job }).unwrap().job;
        let definitions = Definitions { jobs: jobs.into_iter().enumerate().map(valid).collect(), ..Default::default() };
        let text = write(&definitions);
        prop_assert_eq!(read_bytes(text.as_bytes()).map(|read| read.jobs), Ok(definitions.jobs), "{}", text);
    }
}
