//! What Slack, DingTalk, WeCom and Feishu take, and how each says no. Only their plain kinds of text are used.

use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use belfry_common::time::Millis;
use belfry_proto::v1::WebhookFormat as Format;
use ring::hmac;
use serde_json::{Value, json};
use url::Url;

use super::{Failure, Retry, notice::Notice};

/// A Slack text object holds 3,000 characters.
const SLACK_BYTES: usize = 3000;
const WECOM_BYTES: usize = 2048;
/// DingTalk and Feishu take a request of 20,000 bytes, and JSON's escapes can double the text.
const ROBOT_BYTES: usize = 8000;
/// DingTalk's and Feishu's codes for a message that lacks the robot's keyword.
const OBJECTIONS: [i64; 2] = [310_000, 19_024];

/// The rest between two messages that keeps within the receiver's rate limit.
pub(super) fn pace(format: Format) -> Duration {
    Duration::from_millis(match format {
        Format::Unspecified | Format::Json => 0,
        Format::Slack => 1000,
        // 20 a minute. DingTalk answers one more with ten minutes of refusals.
        Format::Dingtalk | Format::Wecom => 3100,
        // 100 a minute.
        Format::Feishu => 650,
    })
}

pub(super) fn body(format: Format, notice: &Notice) -> Value {
    match format {
        Format::Unspecified | Format::Json => notice.json.clone(),
        Format::Slack => {
            let plain =
                |text: &str| json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}});
            let link = format!("<{}|Open in Belfry>", notice.link.replace('&', "&amp;").replace('|', "%7C"));
            let link = json!({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": true}});
            let blocks = [plain(&notice.title), plain(&notice.body(SLACK_BYTES, without_tags)), link];
            json!({"text": notice.title, "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
        }
        // DingTalk mentions only those whom a separate field lists.
        Format::Dingtalk => json!({"msgtype": "text", "text": {"content": notice.text(ROBOT_BYTES, str::to_owned)}}),
        Format::Wecom => json!({"msgtype": "text", "text": {"content": notice.text(WECOM_BYTES, without_tags)}}),
        Format::Feishu => {
            let text = json!({"tag": "text", "text": notice.body(ROBOT_BYTES, without_tags)});
            let link = json!({"tag": "a", "text": "Open in Belfry", "href": notice.link});
            let post = json!({"title": notice.title, "content": [[text], [link]]});
            json!({"msg_type": "post", "content": {"post": {"zh_cn": post}}})
        }
    }
}

/// Mentions and links start with `<`, as in `<!channel>`, `<@id>` and `<at …>`. WeCom has no way to escape one.
fn without_tags(text: &str) -> String {
    text.replace('<', "＜")
}

/// The two use the same parts in different places.
pub(super) fn sign(format: Format, secret: &str, now: Millis, url: &mut Url, body: &mut Value) {
    let mac = |key: &str, text: &str| {
        STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()))
    };
    match format {
        _ if secret.is_empty() => {}
        Format::Dingtalk => {
            let sign = mac(secret, &format!("{now}\n{secret}"));
            url.query_pairs_mut().append_pair("timestamp", &now.to_string()).append_pair("sign", &sign);
        }
        Format::Feishu => {
            let seconds = (now / 1000).to_string();
            body["sign"] = mac(&format!("{seconds}\n{secret}"), "").into();
            body["timestamp"] = seconds.into();
        }
        _ => {}
    }
}

/// Reads the body of a 2xx answer, where three of the four report errors.
pub(super) fn check(format: Format, answer: &str) -> Result<(), Failure> {
    let (service, codes, message): (_, &[_], _) = match format {
        Format::Unspecified | Format::Json => return Ok(()),
        // A wrong Slack URL can answer with a web page. Services that copy Slack answer with "ok" or nothing.
        Format::Slack if answer.trim_start().starts_with('<') => ("Slack", &[], ""),
        Format::Slack => {
            let answer: Value = serde_json::from_str(answer).unwrap_or_default();
            let error = answer["error"].as_str().unwrap_or_default();
            return if answer["ok"] == false {
                Err(Failure::new(format!("Slack refused it: {error}")))
            } else {
                Ok(())
            };
        }
        Format::Dingtalk => ("DingTalk", &["errcode"], "errmsg"),
        Format::Wecom => ("WeCom", &["errcode"], "errmsg"),
        Format::Feishu => ("Feishu", &["code", "StatusCode"], "msg"),
    };
    let answer: Value = serde_json::from_str(answer).unwrap_or_default();
    let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
    match codes.iter().find_map(|code| number(&answer[code])) {
        Some(0) => Ok(()),
        Some(code) => Err(Failure {
            why: format!("{service} refused it with code {code}: {}", answer[message].as_str().unwrap_or_default()),
            retry: if OBJECTIONS.contains(&code) { Retry::Briefly } else { Retry::Patiently(Duration::ZERO) },
        }),
        None => Err(Failure::new(format!("the answer is not one of {service}'s: check the channel's url and format"))),
    }
}
