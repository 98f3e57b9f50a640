//! `-o json`: one document, in protobuf's JSON mapping.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::failure::{Failure, Outcome};

/// Fields that hold users' own keys and values.
const FREE_FORM: [&str; 6] = ["labels", "params", "env", "query", "headers", "json"];

pub fn to_json(message: &impl Serialize) -> Outcome<Value> {
    let mut value =
        serde_json::to_value(message).map_err(|error| Failure::new(format!("cannot write JSON: {error}")))?;
    tidy(&mut value);
    Ok(value)
}

pub fn json(message: &impl Serialize) -> Outcome {
    super::line(format_args!("{:#}", to_json(message)?));
    Ok(())
}

/// Prints `{"KEY": [...]}`. The list is there even if it is empty, so that scripts can iterate over it.
pub fn json_list(key: &str, items: &impl Serialize) -> Outcome {
    json_lists([(key, to_json(items)?)])
}

pub fn json_lists<const N: usize>(lists: [(&str, Value); N]) -> Outcome {
    let document: Map<_, _> = lists.into_iter().map(|(key, list)| (key.to_owned(), list)).collect();
    super::line(format_args!("{:#}", Value::Object(document)));
    Ok(())
}

/// Ends times in "Z", as the mapping says and the generated code does not, and gives every run a `reason`.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            if fields.contains_key("scheduledTime") && fields.contains_key("state") {
                fields.entry("reason").or_insert_with(|| "".into());
            }
            for (key, field) in fields.iter_mut().filter(|(key, _)| !FREE_FORM.contains(&key.as_str())) {
                let is_time = key.ends_with("Time")
                    || matches!(key.as_str(), "time" | "at" | "start" | "end")
                    || key.ends_with("Since");
                match field.as_str().filter(|_| is_time).and_then(|time| time.strip_suffix("+00:00")) {
                    Some(time) => *field = format!("{time}Z").into(),
                    None => tidy(field),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use belfry_common::time::to_timestamp;
    use belfry_proto::v1;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_run_has_a_reason_and_times_in_z_and_its_parameters_as_given() {
        let run = v1::Run {
            scheduled_time: Some(to_timestamp(0)),
            state: v1::RunState::Succeeded.into(),
            params: [("startTime".into(), "2027-01-01T00:00:00+00:00".into())].into(),
            ..Default::default()
        };
        let expected = json!({
            "scheduledTime": "1970-01-01T00:00:00Z",
            "state": "RUN_STATE_SUCCEEDED",
            "reason": "",
            "params": {"startTime": "2027-01-01T00:00:00+00:00"},
        });
        assert_eq!(to_json(&run).unwrap(), expected);
    }
}
