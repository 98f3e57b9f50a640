//! One line of a crontab, and the mistakes that people make in one.

use crate::job::{Invalid, quoted};

const BLANKS: [char; 2] = [' ', '\t'];
const FIELDS: &str = "minute, hour, day of month, month and day of week";
/// Accounts that are not also the name of a common program.
const ACCOUNTS: [&str; 8] = ["root", "nobody", "www-data", "apache", "wwwrun", "ubuntu", "ec2-user", "pi"];

pub enum Line<'a> {
    /// What it says, or nothing if it is blank, a heading or a line that was switched off.
    Comment(&'a str),
    Setting {
        name: &'a str,
        value: &'a str,
        bare: bool,
    },
    Entry(Entry<'a>),
}

pub struct Entry<'a> {
    /// Five fields with one space between them, or a macro.
    pub schedule: String,
    /// Empty in a user's table.
    pub user: &'a str,
    /// As written, with its `%` signs.
    pub command: &'a str,
}

pub fn parse(text: &str, system: bool) -> Result<Line<'_>, String> {
    let text = text.trim_start();
    if text.is_empty() || text.starts_with('#') {
        return Ok(Line::Comment(prose(text.trim_matches('#').trim())));
    }
    if let Some(setting) = setting(text) {
        return Ok(setting);
    }
    if let ("export", rest) = word(text) {
        return Err(format!("cron has no `export`, as every setting is exported: write {}", quoted(rest)));
    }
    // In cronie, a leading dash only keeps the job out of the system log.
    entry(text.strip_prefix('-').unwrap_or(text), system).map(Line::Entry)
}

fn prose(comment: &str) -> &str {
    let words: Vec<_> = comment.split_whitespace().take(5).collect();
    let switched_off = comment.starts_with(['@', '*']) || (words.len() == 5 && words.iter().all(|word| is_field(word)));
    let heading = words.starts_with(&["m", "h"]) || !comment.starts_with(char::is_alphanumeric);
    if switched_off || heading || setting(comment).is_some() { "" } else { comment }
}

/// The first word, and the text from the next one on.
fn word(text: &str) -> (&str, &str) {
    text.split_once(BLANKS).map_or((text, ""), |(word, rest)| (word, rest.trim_start_matches(BLANKS)))
}

fn unquote(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn setting(text: &str) -> Option<Line<'_>> {
    let (name, value) = text.split_once('=')?;
    let (name, value) = (name.trim_matches(BLANKS), value.trim_matches(BLANKS));
    let name = unquote(name).or((!name.is_empty() && !name.contains(BLANKS)).then_some(name))?;
    Some(Line::Setting { name, value: unquote(value).unwrap_or(value), bare: unquote(value).is_none() })
}

/// Whether a word could be a field of some kind of cron expression, as opposed to a command.
fn is_field(word: &str) -> bool {
    const NAMES: &str = "jan feb mar apr may jun jul aug sep oct nov dec sun mon tue wed thu fri sat l w lw";
    let mut names = word.split(|c: char| c.is_ascii_digit() || "*/,-?#~".contains(c)).filter(|name| !name.is_empty());
    !word.is_empty()
        && !word.starts_with(['/', '#', '-'])
        && !word.starts_with("~/")
        && names.all(|name| NAMES.split(' ').any(|known| known.eq_ignore_ascii_case(name)))
}

fn entry(text: &str, system: bool) -> Result<Entry<'_>, String> {
    let schedule_words = if text.starts_with('@') { 1 } else { 5 };
    if text
        .split(BLANKS)
        .filter(|word| !word.is_empty())
        .take(schedule_words)
        .any(|word| word.contains(char::is_whitespace))
    {
        return Err("the schedule has a no-break or full-width space, which cron does not take: retype it".into());
    }
    let (schedule, rest) = match word(text) {
        (reboot, _) if reboot.eq_ignore_ascii_case("@reboot") => {
            return Err(
                "@reboot has no equivalent: start the command from the machine's init system, such as systemd".into()
            );
        }
        (name, rest) if name.starts_with('@') => (name.to_lowercase(), rest),
        _ => five_fields(text)?,
    };
    let (user, command) = if system { word(rest) } else { ("", rest) };
    // In cronie, -n mails only on failure, which is what alerts do anyway.
    let command = match word(command) {
        ("-n", command) => command,
        _ => command,
    };
    let (program, arguments) = word(command);
    if system && (command.is_empty() || !user.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c))) {
        return Err("a system table has a user and then a command after the schedule; \
                    add the user, or for a user's own table leave out --system"
            .into());
    }
    if command.is_empty() || command.starts_with('%') {
        return Err("there is no command after the schedule".into());
    }
    if !system && ACCOUNTS.contains(&program) && !arguments.is_empty() && !arguments.starts_with('-') {
        return Err(format!(
            "a user's table has no user column: cron accepts this line, and then runs a command named {program:?}. \
             Remove the word, or for /etc/crontab and /etc/cron.d add --system"
        ));
    }
    Ok(Entry { schedule, user, command })
}

fn five_fields(text: &str) -> Result<(String, &str), String> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || c == '*' || c == '~') {
        let advice = "expected a schedule and a command, or NAME=value; a command cannot go on from the line above";
        return Err(format!("{advice}, and a comment starts with #"));
    }
    let (mut fields, mut rest) = (Vec::new(), text);
    while fields.len() < 5 {
        let (field, tail) = word(rest);
        if field.is_empty() || field.starts_with(['/', '$', '.', '[', '(']) || field.starts_with("~/") {
            return Err(format!("the schedule has only {} of its 5 fields: {FIELDS}", fields.len()));
        }
        fields.push(field);
        rest = tail;
    }
    let (next, after) = word(rest);
    // `w` is a program as well as a Quartz letter.
    if is_field(next) && !next.eq_ignore_ascii_case("w") && !after.is_empty() {
        return Err(format!(
            "this has more than 5 fields, like a Quartz or Spring expression: cron accepts it, reads the seconds as \
             minutes, and runs a command named {}. Keep 5 ({FIELDS}), or put the expression in a job file",
            quoted(next)
        ));
    }
    for (index, field) in fields.iter().enumerate() {
        field.split(',').try_for_each(|item| check_item(item, index))?;
    }
    Ok((fields.join(" "), rest))
}

/// Refuses what Belfry would read otherwise than cron does.
fn check_item(item: &str, field: usize) -> Result<(), String> {
    let (range, step) = item.split_once('/').unwrap_or((item, ""));
    if range.contains('~') {
        return Err(format!(
            "cronie's random {} has no equivalent: pick a time, and give the job a jitter",
            quoted(item)
        ));
    }
    if is_field(range) && !step.is_empty() && !range.contains(['*', '-']) {
        let mended = format!("{range}-{}/{step}", [59, 23, 31, 12, 7][field]);
        return Err(format!("cron refuses {}, a step with no range: write {}", quoted(item), quoted(&mended)));
    }
    Ok(())
}

/// Validation's complaint about a line, with what cron made of it.
pub fn explain(entry: &Entry, Invalid { field, message }: Invalid) -> String {
    if !field.starts_with("schedule") {
        return format!("{field}: {message}");
    }
    let backwards = |item: &str| {
        let (first, last) = item.split('/').next()?.split_once('-')?;
        Some(first.parse::<u8>().ok()? > last.parse().ok()?)
    };
    if entry.schedule.split([' ', ',']).any(|item| backwards(item) == Some(true)) {
        return format!("{message}. Cron accepts such a range, and then does not run the command through it");
    }
    match entry.schedule.split(' ').nth(4) {
        Some(last) if !is_field(last) => format!("{message}. If that starts the command, one of {FIELDS} is missing"),
        _ => message,
    }
}
