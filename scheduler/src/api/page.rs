//! Page sizes and page tokens.

use std::{collections::BTreeMap, ops::Bound};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::refusal::Refusal;

/// Entries that one page looks at, whether or not its filter keeps them. The engine must not stand still for long.
pub(super) const SCANNED: usize = 20_000;
/// A page ends past this size, so that it fits the 4 MiB that gRPC clients take by default.
pub(super) const BYTES: usize = 2 * 1024 * 1024;

#[derive(Debug, Clone)]
pub(super) struct Page {
    pub size: usize,
    /// The key of the last entry that earlier pages looked at; empty on the first.
    pub after: String,
}

impl Page {
    pub fn new(size: i32, token: &str) -> Result<Self, Refusal> {
        let size = usize::try_from(size).map_err(|_| Refusal::invalid("page_size", "it is negative"))?;
        let key = URL_SAFE_NO_PAD.decode(token).ok().and_then(|key| String::from_utf8(key).ok());
        let after =
            key.and_then(|key| if token.is_empty() { Some(key) } else { key.strip_prefix('>').map(String::from) });
        Ok(Self { size: if size == 0 { 100 } else { size.min(1000) }, after: after.ok_or_else(Self::bad_token)? })
    }

    pub fn bad_token() -> Refusal {
        Refusal::invalid("page_token", "it is not one that this call gave")
    }

    pub fn token(key: impl std::fmt::Display) -> String {
        URL_SAFE_NO_PAD.encode(format!(">{key}"))
    }

    /// The key, where keys are numbers.
    pub fn after_number(&self) -> Result<Option<u64>, Refusal> {
        (!self.after.is_empty()).then(|| self.after.parse().map_err(|_| Self::bad_token())).transpose()
    }

    /// The rest of a map by `GROUP/NAME`, or of one group of it.
    pub fn rest<'a, K: Ord + std::borrow::Borrow<str>, V>(
        &self,
        map: &'a BTreeMap<K, V>,
        group: Option<&str>,
    ) -> impl Iterator<Item = (&'a K, &'a V)> + use<'a, K, V> {
        let prefix = group.map_or_else(String::new, |group| format!("{group}/"));
        let from = Bound::Excluded(self.after.as_str().max(&prefix));
        map.range::<str, _>((from, Bound::Unbounded)).take_while(move |(key, _)| (*key).borrow().starts_with(&prefix))
    }

    /// Shows entries until the page is full. Returns them and the next page's token.
    pub fn fill<K: std::fmt::Display, V, T: prost::Message>(
        &self,
        entries: impl Iterator<Item = (K, V)>,
        mut show: impl FnMut(&K, V) -> Option<T>,
    ) -> (Vec<T>, String) {
        let (mut items, mut bytes) = (Vec::new(), 0);
        let mut entries = entries.enumerate().peekable();
        while let Some((scanned, (key, value))) = entries.next() {
            items.extend(show(&key, value).inspect(|item| bytes += item.encoded_len()));
            if (items.len() >= self.size || bytes >= BYTES || scanned >= SCANNED) && entries.peek().is_some() {
                return (items, Self::token(key));
            }
        }
        (items, String::new())
    }
}
