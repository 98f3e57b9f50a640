//! Bytes to text: UTF-8, or whatever a byte-order mark says.

use std::borrow::Cow;

use super::{Fault, MAX_FILE_BYTES};

pub(crate) const NOT_UTF8: &str = "this line is not UTF-8 text; save the file as UTF-8";
pub(crate) const HAS_NUL: &str =
    "the file has zero bytes, so it is binary, or UTF-16 without a byte-order mark; save it as UTF-8";

/// The text, and whether any bytes had to be replaced by U+FFFD.
pub(crate) fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    (text, damaged)
}

pub(super) fn decode_exactly(bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is larger than {} MiB; split it into several", MAX_FILE_BYTES >> 20);
        return Err(Fault { line: None, field: String::new(), message });
    }
    let (text, damaged) = decode(bytes);
    let line_with = |c: char| text.find(c).map(|at| text[..at].matches('\n').count() + 1);
    if let Some(line) = line_with('\0') {
        return Err(Fault::new(line, "", HAS_NUL));
    }
    if damaged {
        return Err(Fault::new(line_with(char::REPLACEMENT_CHARACTER).unwrap_or(1), "", NOT_UTF8));
    }
    Ok(text)
}
