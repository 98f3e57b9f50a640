//! YAML as a tree that knows its lines, with aliases and merges resolved and every scalar kept as typed.

use std::{borrow::Cow, collections::HashMap, ops::ControlFlow, rc::Rc};

use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput, Tag};

use super::{Fault, MAX_FILE_BYTES, syntax};
use crate::limits::shorten;

/// Levels of mappings and lists in one definition.
const MAX_DEPTH: usize = 64;
/// Keys and values in one definition, with its aliases expanded.
const MAX_VALUES: usize = 100_000;
/// What a value counts for beside its text, so that aliases of empty values are not free.
const VALUE_BYTES: usize = 4;

pub struct Node {
    pub line: usize,
    pub value: Value,
}

pub enum Value {
    Scalar(String, Style),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Unquoted: YAML's rules say whether it is a number, a boolean or null.
    Bare,
    /// Quoted, a block or tagged `!!str`.
    Text,
    /// Tagged `!!null`: a null that is a value, where a bare one means unset.
    Null,
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub value: Rc<Node>,
    /// It came through `<<`. Such entries follow the mapping's own.
    pub merged: bool,
    /// It stands between braces, where a comma ends a value.
    pub in_braces: bool,
}

impl Node {
    pub fn is_null(&self) -> bool {
        match &self.value {
            Value::Scalar(text, Style::Bare) => matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"),
            Value::Scalar(_, style) => *style == Style::Null,
            Value::List(_) | Value::Map(_) => false,
        }
    }

    /// Whether this is exactly `text`, unquoted.
    pub fn is_bare(&self, text: &str) -> bool {
        matches!(&self.value, Value::Scalar(typed, Style::Bare) if typed == text)
    }

    /// The line of a path such as `exec.argv[2]`, or of as much of it as is written down.
    pub fn line_of(&self, path: &str) -> usize {
        let (mut node, mut line, mut rest) = (self, self.line, path);
        loop {
            let step = match &node.value {
                Value::Scalar(..) => None,
                Value::List(items) => rest.split_once('[').and_then(|(_, tail)| {
                    let (index, tail) = tail.split_once(']')?;
                    let item = items.get(index.parse::<usize>().ok()?)?;
                    Some((&**item, item.line, tail))
                }),
                // Keys may hold dots, so take the longest that fits, and the exact spelling before another case.
                Value::Map(entries) => entries
                    .iter()
                    .filter_map(|entry| {
                        let (head, tail) = rest.split_at_checked(entry.key.len())?;
                        let fits =
                            head.eq_ignore_ascii_case(&entry.key) && (tail.is_empty() || tail.starts_with(['.', '[']));
                        fits.then_some((entry, tail, *head != *entry.key))
                    })
                    .min_by_key(|&(_, tail, other_case)| (tail.len(), other_case))
                    .map(|(entry, tail, _)| (&*entry.value, entry.line, tail)),
            };
            let Some(step) = step else { return line };
            (node, line, rest) = (step.0, step.1, step.2.strip_prefix('.').unwrap_or(step.2));
        }
    }
}

/// Hands over each document, or each item of a document that is a list, and holds on to none but the anchored.
pub fn for_each_definition(text: &str, take: &mut dyn FnMut(&Node) -> ControlFlow<()>) -> Result<(), Fault> {
    // YAML would read such a comment as the start of a key, and complain of something else.
    if let Some((_, line)) = text
        .lines()
        .zip(1..)
        .find(|(line, _)| !line.trim().is_empty())
        .filter(|(line, _)| syntax::is_slash_comment(line))
    {
        return Err(Fault::new(line, "", syntax::SLASH_COMMENT));
    }
    // The scanner would buffer all of a JSON file, in case it turned out to be a key. After `---` it cannot be one.
    let is_json = text.starts_with(['[', '{']);
    let source = if is_json { Cow::Owned(format!("--- {}", join_surrogates(text))) } else { Cow::Borrowed(text) };
    let mut tree = Builder {
        parser: Parser::new_from_str(&source),
        text,
        anchors: HashMap::new(),
        values: 0,
        bytes: 0,
        deepest: 0,
    };
    let mut in_list = false;
    loop {
        match tree.next()? {
            (Event::StreamEnd, _) => return Ok(()),
            (Event::StreamStart | Event::DocumentStart(_), _) => {}
            (Event::DocumentEnd, _) => tree.anchors.clear(),
            (Event::SequenceStart(..), _) if !in_list => in_list = true,
            (Event::SequenceEnd, _) => in_list = false,
            (event, span) => {
                tree.values = 0;
                let node = tree.node(event, span, 0)?;
                if !node.is_null() && take(&node).is_break() {
                    return Ok(());
                }
            }
        }
    }
}

/// JSON writers escape an emoji as two halves, `\ud83d\ude00`, which the YAML parser refuses.
fn join_surrogates(text: &str) -> Cow<'_, str> {
    let has_half = text.contains("\\ud") || text.contains("\\uD");
    if !has_half || serde_json::from_str::<serde_json::Value>(text).is_err() {
        return text.into();
    }
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(at) = rest.find('\\') {
        let pair = rest.get(at..at + 12).and_then(|pair| serde_json::from_str::<char>(&format!("\"{pair}\"")).ok());
        // In valid JSON, an ASCII character follows each backslash.
        joined += &rest[..if pair.is_some() { at } else { at + 2 }];
        joined.extend(pair);
        rest = &rest[at + if pair.is_some() { 12 } else { 2 }..];
    }
    (joined + rest).into()
}

/// An anchored node, and what it adds to the limits at each use.
#[derive(Clone)]
struct Anchor {
    node: Rc<Node>,
    values: usize,
    bytes: usize,
    height: usize,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    anchors: HashMap<usize, Anchor>,
    /// In the present definition.
    values: usize,
    /// In the file so far.
    bytes: usize,
    /// The deepest level reached within the present node.
    deepest: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Fault> {
        let event = self.parser.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        event.map_err(|error| syntax::explain(self.text, &error))
    }

    fn count(&mut self, line: usize, values: usize, bytes: usize, depth: usize) -> Result<(), Fault> {
        self.values += values;
        self.bytes += bytes;
        self.deepest = self.deepest.max(depth);
        let excess = if depth > MAX_DEPTH {
            format!("this is nested more than {MAX_DEPTH} levels deep")
        } else if self.values > MAX_VALUES {
            format!("this definition has more than {MAX_VALUES} values, with its aliases expanded")
        } else if self.bytes > MAX_FILE_BYTES {
            format!("the file is larger than {} MiB with its aliases expanded; split it", MAX_FILE_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Fault::new(line, "", excess))
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Rc<Node>, Fault> {
        let line = span.start.line();
        let (values, bytes, deepest) = (self.values, self.bytes, self.deepest);
        self.deepest = depth;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let style = style_of(line, style == ScalarStyle::Plain, tag.as_deref())?;
                self.count(line, 1, VALUE_BYTES + text.len(), depth)?;
                (Value::Scalar(text.into_owned(), style), anchor)
            }
            Event::SequenceStart(anchor, tag) => {
                style_of(line, true, tag.as_deref())?;
                self.count(line, 1, VALUE_BYTES, depth + 1)?;
                (self.list(depth + 1)?, anchor)
            }
            Event::MappingStart(anchor, tag) => {
                style_of(line, true, tag.as_deref())?;
                self.count(line, 1, VALUE_BYTES, depth + 1)?;
                // Only a brace gives the start of a mapping any width.
                (self.map(depth + 1, !span.is_empty())?, anchor)
            }
            Event::Alias(id) => {
                let anchor = self.anchors.get(&id).cloned().ok_or_else(|| Fault::new(line, "", syntax::NO_ANCHOR))?;
                self.deepest = deepest;
                self.count(line, anchor.values, anchor.bytes, depth + anchor.height)?;
                return Ok(anchor.node);
            }
            _ => return Err(Fault::new(line, "", "not valid YAML: a value is missing")),
        };
        let node = Rc::new(Node { line, value });
        if anchor != 0 {
            let (values, bytes, height) = (self.values - values, self.bytes - bytes, self.deepest - depth);
            self.anchors.insert(anchor, Anchor { node: node.clone(), values, bytes, height });
        }
        self.deepest = self.deepest.max(deepest);
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Value, Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, span) => items.push(self.node(event, span, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize, in_braces: bool) -> Result<Value, Fault> {
        let (mut entries, mut merge) = (Vec::new(), None);
        let mut lines: HashMap<Rc<str>, usize> = HashMap::new();
        loop {
            let (event, span) = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            let (line, key_node) = (span.start.line(), self.node(event, span, depth)?);
            let Value::Scalar(key, _) = &key_node.value else {
                return Err(Fault::new(line, "", syntax::BRACES_AS_KEY));
            };
            let key: Rc<str> = key.as_str().into();
            let (event, span) = self.next()?;
            let value = self.node(event, span, depth)?;
            let first = match key_node.is_bare("<<") {
                true => merge.replace((line, value)).map(|(first, _)| first),
                false => {
                    entries.push(Entry { key: key.clone(), line, value, merged: false, in_braces });
                    lines.insert(key.clone(), line)
                }
            };
            if let Some(first) = first {
                return Err(Fault::new(line, "", duplicate_key(&key, first)));
            }
        }
        if let Some((line, sources)) = merge {
            let sources = match &sources.value {
                Value::List(items) => items.as_slice(),
                _ => std::slice::from_ref(&sources),
            };
            for source in sources {
                let Value::Map(inherited) = &source.value else {
                    return Err(Fault::new(line, "", "<< takes a mapping, such as *defaults, or a list of them"));
                };
                let new = inherited.iter().filter(|entry| lines.insert(entry.key.clone(), line).is_none());
                entries.extend(new.map(|entry| Entry { merged: true, ..entry.clone() }));
            }
        }
        Ok(Value::Map(entries))
    }
}

pub fn duplicate_key(key: &str, first_line: usize) -> String {
    let advice = match key.to_ascii_lowercase().as_str() {
        "name" | "kind" => "remove one, or put a line of --- between two definitions",
        "<<" => "merge several with <<: [*first, *second]",
        _ => "remove one",
    };
    format!("duplicate key {:?}: it is already set on line {first_line}; {advice}", shorten(key.into(), 60))
}

/// Other tags are refused: dropping one would turn the command `! grep x` into `grep x`.
fn style_of(line: usize, plain: bool, tag: Option<&Tag>) -> Result<Style, Fault> {
    let Some(tag) = tag else { return Ok(if plain { Style::Bare } else { Style::Text }) };
    match (tag.is_yaml_core_schema(), tag.suffix.as_str()) {
        (true, "str" | "timestamp") => Ok(Style::Text),
        (true, "null") => Ok(Style::Null),
        (true, "int" | "float" | "bool" | "map" | "seq" | "merge") => Ok(Style::Bare),
        _ => Err(Fault::new(line, "", "YAML reads a leading ! as a tag, and job files have none: add quotes")),
    }
}
