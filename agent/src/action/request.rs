//! Turning an `http` action into a request. A value stays data wherever it lands.

use std::borrow::Cow;

use belfry_common::template::{Template, Values, render};
use belfry_proto::{
    v1::{HttpAction, http_action::Payload},
    wkt::{self, value::Kind},
};
use http::{HeaderName, HeaderValue, Method, header::CONTENT_TYPE};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use reqwest::Request;
use serde_json::Value;
use url::Url;

use super::URL_VALUE;

/// `facts` are Belfry's own headers, which the job's may replace.
pub fn build(
    action: &HttpAction,
    service: Option<&Url>,
    facts: impl Iterator<Item = (&'static str, String)>,
    values: &Values,
) -> Result<Request, String> {
    let method = if action.method.is_empty() { "POST".into() } else { action.method.to_ascii_uppercase() };
    let method = Method::try_from(method.as_str()).map_err(|_| format!("{method:?} is not an HTTP method"))?;
    let mut url = url(&action.url, service, values).map_err(|error| format!("url: {error}"))?;
    for (name, value) in &action.query {
        let value = render(value, values).map_err(|error| format!("query {name}: {error}"))?;
        let before = url.query().filter(|query| !query.is_empty()).map_or(String::new(), |query| format!("{query}&"));
        url.set_query(Some(&format!("{before}{}={}", encode(name), encode(&value))));
    }
    let takes_body = [Method::POST, Method::PUT, Method::PATCH].contains(&method);
    let mut request = Request::new(method, url);
    // Beside these, a request has a few headers for its body and its connection.
    request.headers_mut().reserve(facts.size_hint().0 + action.headers.len() + 5);
    for (name, value) in facts {
        request.headers_mut().insert(name, header_value(&value)?);
    }
    match &action.payload {
        Some(Payload::Body(body)) => {
            *request.body_mut() = Some(render(body, values).map_err(|error| format!("body: {error}"))?.into());
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        }
        Some(Payload::Json(body)) => {
            *request.body_mut() =
                Some(json(body, values).map_err(|error| format!("json: {error}"))?.to_string().into());
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        // Some servers answer 411 to a POST that states no length.
        None if takes_body => drop(request.headers_mut().insert(http::header::CONTENT_LENGTH, 0.into())),
        None => {}
    }
    for (name, value) in &action.headers {
        let header = HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a header's name"))?;
        let value = render(value, values).and_then(|value| match value.contains(['\r', '\n']) {
            true => Err("its value holds a line break".into()),
            false => header_value(&value),
        });
        request.headers_mut().insert(header, value.map_err(|error| format!("header {name}: {error}"))?);
    }
    Ok(request)
}

fn encode(value: &str) -> String {
    utf8_percent_encode(value, URL_VALUE).to_string()
}

fn header_value(text: &str) -> Result<HeaderValue, String> {
    HeaderValue::from_str(&Cow::from(utf8_percent_encode(text, CONTROLS))).map_err(|error| error.to_string())
}

fn url(text: &str, service: Option<&Url>, values: &Values) -> Result<Url, String> {
    let template = Template::parse(text)?;
    let filled = template.render_with(values, |value| Ok(encode(value)))?;
    // No encoding protects "." and "..". Values hold no separator, so the two renderings' segments line up.
    let blank = template.render_with(values, |_| Ok("x".into()))?;
    if dot_segments(&filled).ne(dot_segments(&blank)) {
        return Err(r#"a value would make a "." or ".." in the path"#.into());
    }
    if !text.starts_with('/') {
        let url = Url::parse(&filled).map_err(|error| format!("it is neither a path nor a full URL: {error}"))?;
        let is_web = matches!(url.scheme(), "http" | "https");
        return is_web.then_some(url).ok_or_else(|| "it must begin with http:// or https://".into());
    }
    let service = service.ok_or("a path needs an agent with --service-url")?;
    let base = service.as_str().trim_end_matches('/');
    let url = Url::parse(&format!("{base}{filled}")).map_err(|error| error.to_string())?;
    let is_inside = url.as_str().strip_prefix(base).is_some_and(|rest| rest.starts_with('/'));
    is_inside.then_some(url).ok_or_else(|| "the path leads out of the agent's --service-url".into())
}

fn dot_segments(url: &str) -> impl Iterator<Item = bool> {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    path.split(['/', '\\']).map(|segment| matches!(&*percent_decode_str(segment).decode_utf8_lossy(), "." | ".."))
}

fn json(value: &wkt::Value, values: &Values) -> Result<Value, String> {
    Ok(match &value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => Value::Bool(*flag),
        // Protobuf has only doubles, but a service that expects 3 may refuse 3.0.
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => {
            Value::from(*number as i64)
        }
        Some(Kind::NumberValue(number)) => Value::from(*number),
        Some(Kind::StringValue(text)) => Value::String(render(text, values)?),
        Some(Kind::ListValue(list)) => list.values.iter().map(|item| json(item, values)).collect::<Result<_, _>>()?,
        Some(Kind::StructValue(object)) => {
            let mut fields: Vec<_> = object.fields.iter().collect();
            fields.sort_by_key(|&(name, _)| name);
            let fields = fields.into_iter().map(|(name, item)| Ok((name.clone(), json(item, values)?)));
            Value::Object(fields.collect::<Result<_, String>>()?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_under_the_service_whatever_the_values() {
        let service = Url::parse("http://127.0.0.1:8080/app/").unwrap();
        for (template, value, expected) in [
            ("/a/{{params.v}}?x={{params.v}}", "b/c?d#e f", Some("/a/b%2Fc%3Fd%23e%20f?x=b%2Fc%3Fd%23e%20f")),
            ("/a/{{params.v}}", "%2e%2e", Some("/a/%252e%252e")),
            ("/a/{{params.v}}.csv?up={{params.v}}", "..", Some("/a/...csv?up=..")),
            ("//other.invalid/{{params.v}}", "x", Some("//other.invalid/x")),
            ("/@other.invalid", "", Some("/@other.invalid")),
            ("/a/b/{{params.v}}/c", "..", None),
            ("/a/b/{{params.v}}{{params.v}}", ".", None),
            ("/a/b/%2e{{params.v}}", ".", None),
            ("/a/b/..{{params.v}}", "", None),
            ("/../admin", "", None),
            ("/../app2", "", None),
            ("{{params.v}}", "http://other.invalid/", None),
            ("file:///etc/hostname", "", None),
        ] {
            let (params, secret) = (&[("v".into(), value.into())].into(), &|_: &str| Ok(String::new()));
            let (shard_param, run_id, zone) = ("", "", "");
            let values =
                Values { params, secret, shard_index: 0, shard_count: 1, shard_param, run_id, scheduled_time: 0, zone };
            let got = url(template, Some(&service), &values).ok().map(String::from);
            assert_eq!(got, expected.map(|path| format!("http://127.0.0.1:8080/app{path}")), "{template} with {value}");
        }
    }
}
