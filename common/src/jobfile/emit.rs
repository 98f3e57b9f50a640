//! A tree to YAML text, quoted only where Belfry or another YAML reader would otherwise misread it.

use std::{borrow::Cow, fmt::Write};

/// A list of scalars stays on one line up to this many bytes.
const LINE_BYTES: usize = 90;
/// YAML allows a key of 1,024 characters before it needs a `?`.
const KEY_BYTES: usize = 1000;

pub enum Yaml<'a> {
    /// Written as it is: a number, a keyword, a duration.
    Token(String),
    Text(&'a str),
    List(Vec<Yaml<'a>>),
    Map(Vec<(&'a str, Yaml<'a>)>),
}

pub fn document(out: &mut String, entries: &[(&str, Yaml)]) {
    map(out, entries, 0);
}

/// The first key goes where `out` ends, and the others under it.
fn map(out: &mut String, entries: &[(&str, Yaml)], indent: usize) {
    for (index, (key, item)) in entries.iter().enumerate() {
        pad(out, if index == 0 { 0 } else { indent });
        let key = scalar(key, false);
        if key.len() > KEY_BYTES {
            out.extend(["? ", &key, "\n"]);
            pad(out, indent);
        } else {
            out.push_str(&key);
        }
        out.push(':');
        value(out, item, indent + 2, false);
    }
}

/// Writes what follows a `:` or a `-`, to the end of its last line.
fn value(out: &mut String, item: &Yaml, indent: usize, after_dash: bool) {
    let open_block = |out: &mut String| match after_dash {
        true => out.push(' '),
        false => {
            out.push('\n');
            pad(out, indent);
        }
    };
    match item {
        Yaml::Token(token) => out.extend([" ", token, "\n"]),
        Yaml::Text(text) if fits_block(text) => {
            out.push_str(if text.ends_with('\n') { " |\n" } else { " |-\n" });
            for line in text.lines() {
                pad(out, if line.is_empty() { 0 } else { indent });
                out.extend([line, "\n"]);
            }
        }
        Yaml::Text(text) => out.extend([" ", &scalar(text, false), "\n"]),
        Yaml::Map(entries) if entries.is_empty() => out.push_str(" {}\n"),
        Yaml::Map(entries) => {
            open_block(out);
            map(out, entries, indent);
        }
        Yaml::List(items) => match one_line(items) {
            Some(line) => out.extend([" [", &line, "]\n"]),
            None => {
                open_block(out);
                for (index, item) in items.iter().enumerate() {
                    pad(out, if index == 0 { 0 } else { indent });
                    out.push('-');
                    value(out, item, indent + 2, true);
                }
            }
        },
    }
}

fn pad(out: &mut String, spaces: usize) {
    out.extend(std::iter::repeat_n(' ', spaces));
}

fn one_line(items: &[Yaml]) -> Option<String> {
    let words = items.iter().map(|item| match item {
        Yaml::Token(token) => Some(token.into()),
        Yaml::Text(text) if !text.contains('\n') => Some(scalar(text, true)),
        _ => None,
    });
    Some(words.collect::<Option<Vec<_>>>()?.join(", ")).filter(|line| line.len() <= LINE_BYTES)
}

/// Whether `c` may stand unescaped. Marks that reorder or break a line are escaped, so that the text reads as it runs.
fn is_visible(c: char) -> bool {
    !c.is_control()
        && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\t', '\n'])
        && !text.ends_with("\n\n")
        && text.chars().all(|c| is_visible(c) || c == '\n' || c == '\t')
}

fn scalar(text: &str, in_brackets: bool) -> Cow<'_, str> {
    if text.chars().all(is_visible) {
        if is_plain(text, in_brackets) {
            return text.into();
        }
        if text.contains(['"', '\\']) {
            return format!("'{}'", text.replace('\'', "''")).into();
        }
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            '\t' => quoted.push_str("\\t"),
            c if is_visible(c) => quoted.push(c),
            c => _ = write!(quoted, "\\u{:04x}", c as u32),
        }
    }
    quoted.push('"');
    quoted.into()
}

fn is_plain(text: &str, in_brackets: bool) -> bool {
    const WORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let start = ["--", "-", "./", "../", "~/"].iter().find_map(|lead| text.strip_prefix(lead)).unwrap_or(text);
    let has_syntax = text.ends_with(|c: char| c.is_whitespace() || c == ':')
        || text.contains(": ")
        || text.contains(" #")
        || (in_brackets && text.contains([',', '[', ']', '{', '}', '?', ':']));
    let is_word = WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    start.starts_with(|c: char| c.is_alphabetic() || matches!(c, '/' | '$')) && !has_syntax && !is_word
}
