//! YAML syntax errors, retold as what the author probably did.

use saphyr_parser::ScanError;

use super::Fault;
use crate::limits::shorten;

pub const NO_ANCHOR: &str = "this alias has no anchor before it in the same document; anchors end at ---, so make the \
                             jobs that share one a list. If the * is part of a value, add quotes";
pub const BRACES_AS_KEY: &str = r#"YAML reads a leading {{ or [ as structure: add quotes, as in "{{params.from}}""#;
pub const SLASH_COMMENT: &str = "a comment starts with #, not with // or /*";

pub fn is_slash_comment(line: &str) -> bool {
    ["//", "/*"].iter().any(|mark| line.trim_start().starts_with(mark))
}

pub fn explain(text: &str, error: &ScanError) -> Fault {
    let cause = error.info();
    let lines = || text.lines().zip(1..=error.marker().line());
    // A key without its colon is noticed only on the next line that has content.
    let keyless = lines().filter(|&(line, number)| {
        let line = line.trim();
        number < error.marker().line() && !line.is_empty() && !line.starts_with('#')
    });
    let keyless = keyless.last().filter(|(line, _)| {
        (cause.contains("simple key") || cause.contains("mapping values"))
            && (line.contains([':', '：']) || line.trim_start().starts_with("//"))
            && !line.contains(": ")
            && !line.trim_end().ends_with(':')
    });
    let (line, number) = keyless.or(lines().last()).unwrap_or(("", 1));
    let message = advice(line, cause).unwrap_or_else(|| format!("not valid YAML: {cause}"));
    Fault::new(number, "", message)
}

fn advice(line: &str, cause: &str) -> Option<String> {
    let indentation = &line[..line.len() - line.trim_start().len()];
    let content = line.trim();
    let content = content.strip_prefix("- ").unwrap_or(content).trim_start();
    let value = content.split_once(": ").map_or(content, |(_, value)| value).trim_start();
    let advice = if cause.contains("recursion limit") {
        "this is nested too many levels deep"
    } else if content.starts_with("```") {
        "this is a Markdown fence: remove it, and the one that closes it"
    } else if is_slash_comment(content) {
        SLASH_COMMENT
    } else if content.contains(":\u{a0}") || content.contains(":\u{3000}") {
        "a no-break or full-width space follows the colon: retype it as a plain space"
    } else if looks_like_crontab(content) {
        "this looks like a line of a crontab: convert the file with `belfry import crontab`"
    } else if let Some(cron) = unquoted_cron(content) {
        let mark = &cron[..1];
        return Some(format!(
            "YAML gives a leading {mark} a meaning: add quotes, as in {:?}",
            shorten(cron.into(), 80)
        ));
    } else if cause.contains("unknown anchor") {
        NO_ANCHOR
    } else if indentation.contains('\t') {
        "this line is indented with a tab: YAML takes only spaces"
    } else if indentation.contains(|c: char| !c.is_ascii()) {
        "this line is indented with no-break or full-width spaces: retype them as plain spaces"
    } else if cause.contains("escape") || cause.contains("hexadecimal") {
        "a backslash between double quotes starts an escape: double it, or use single quotes"
    } else if cause.contains("quoted scalar, found unexpected") || cause.contains("indentation in quoted") {
        "a quote on this line or just above is never closed"
    } else if value.starts_with("{{") || content.contains(", {{") || content.contains("[{{") {
        BRACES_AS_KEY
    } else if value.starts_with(['*', '@', '%', '`']) {
        return Some(format!("YAML gives a leading {} a meaning: add quotes around the value", &value[..1]));
    } else if cause.contains("mapping values are not allowed") && (value.contains(": ") || value.ends_with(':')) {
        "YAML reads the second \": \" on this line as another key: add quotes around the value"
    } else if content.contains('：') && !content.contains(": ") {
        "this line has a full-width colon (：): write a plain colon and a space"
    } else if cause.contains("mapping values are not allowed") || cause.contains("simple key") {
        "not valid YAML: check the indentation here, and that each key on this line and above has a colon and a space"
    } else if cause.contains("trailing content") || (value.starts_with('[') && !value.ends_with([']', ',', '['])) {
        return Some(format!("not valid YAML: {cause}; if this is one text, add quotes around all of it"));
    } else if cause.contains("did not find expected key") || cause.contains("expected '-'") {
        "not valid YAML: this line does not line up with the keys or items above it, or has text after a closing quote"
    } else {
        return None;
    };
    Some(advice.into())
}

/// The value of a `schedule` or `cron` key that starts with `*` or `@`.
fn unquoted_cron(content: &str) -> Option<&str> {
    let lower = content.to_ascii_lowercase();
    ["cron:", "schedule:"].into_iter().find_map(|key| {
        let value = content[lower.find(key)? + key.len()..].trim_start();
        let end = [" #", "}", ", "].into_iter().filter_map(|stop| value.find(stop)).min().unwrap_or(value.len());
        let value = value[..end].trim_end();
        let is_alias = value.strip_prefix('*').is_some_and(|name| name.starts_with(char::is_alphabetic));
        (value.starts_with(['*', '@']) && !is_alias).then_some(value)
    })
}

pub fn looks_like_crontab(line: &str) -> bool {
    let is_field = |word: &str| word.chars().all(|c| c.is_ascii_digit() || "*/,-".contains(c));
    let mut words = line.split_whitespace();
    words.by_ref().take(3).all(is_field) && words.nth(2).is_some() && line.contains('*')
}
