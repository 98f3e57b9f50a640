//! Reads a snapshot in slices.

use std::sync::Arc;

use etcd_client::{GetOptions, KeyValue};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Etcd, Pace, kv};
use crate::store::{Entry, StoreError};

const SLICE_BYTES: usize = 4 << 20;

pub fn entries(etcd: Arc<Etcd>, revision: i64) -> impl Stream<Item = Result<Vec<Entry>, StoreError>> {
    let definitions = slices(etcd.clone(), Cursor::new(&etcd.keys.definitions), revision, 4096);
    let batches = slices(etcd.clone(), Cursor::new(&etcd.keys.journal), revision, 128);
    definitions.chain(batches).map_ok(move |slice| {
        let entry = |(key, value): (Vec<u8>, Vec<u8>)| match etcd.keys.as_definition(&key) {
            Some(key) => Some(Entry::Definition { key, value: value.into() }),
            None => Some(Entry::Batch { number: etcd.keys.as_batch(&key)?, batch: value.into() }),
        };
        slice.into_iter().map(KeyValue::into_key_value).filter_map(entry).collect()
    })
}

fn slices(
    etcd: Arc<Etcd>,
    cursor: Cursor,
    revision: i64,
    most: usize,
) -> impl Stream<Item = Result<Vec<KeyValue>, StoreError>> {
    stream::try_unfold((etcd, cursor, most / 8), move |(etcd, mut cursor, limit)| async move {
        while let Some((start, end)) = cursor.range() {
            let options = GetOptions::new().with_range(end).with_revision(revision).with_limit(limit as i64);
            let get = |client| {
                let (start, options) = (start.clone(), options.clone());
                async move { kv(&client).get(start, Some(options)).await }
            };
            let mut reply = etcd.endpoints.call(Pace::BULK, get).await?;
            let slice = reply.take_kvs();
            cursor.pass(slice.first().zip(slice.last()).map(|(first, last)| (first.key(), last.key())), reply.more());
            if !slice.is_empty() {
                let bytes: usize = slice.iter().map(|found| found.key().len() + found.value().len()).sum();
                let limit = (SLICE_BYTES / (bytes / slice.len())).clamp(2, most);
                return Ok(Some((slice, (etcd, cursor, limit))));
            }
        }
        Ok(None)
    })
}

/// Walks the keys under a prefix in narrow ranges.
///
/// etcd visits every key in a range to count them, whatever the limit, so paging to the prefix's end is quadratic. Each
/// range here ends with the keys that share the last slice's common prefix. When those run out it tries their neighbours
/// (`job-12`, then `job-13`), and widens by a byte only if there are none.
struct Cursor {
    prefix: Vec<u8>,
    start: Vec<u8>,
    /// The range ends after the keys that begin with this.
    within: Vec<u8>,
}

impl Cursor {
    fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into(), start: prefix.into(), within: prefix.into() }
    }

    fn range(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        self.start.starts_with(&self.prefix).then(|| (self.start.clone(), self.end()))
    }

    fn end(&self) -> Vec<u8> {
        let mut end = self.within.clone();
        while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(byte) = end.last_mut() {
            *byte += 1;
        }
        end
    }

    /// Moves past a slice, given its first and last keys and whether the range has more.
    fn pass(&mut self, slice: Option<(&[u8], &[u8])>, more: bool) {
        match slice {
            Some((first, last)) if more => {
                self.within = first.iter().zip(last).take_while(|(a, b)| a == b).map(|(byte, _)| *byte).collect();
                self.start = [last, &[0]].concat();
            }
            None if self.start == self.within && self.within != self.prefix => drop(self.within.pop()),
            _ => {
                self.start = self.end();
                self.within = self.start.clone();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks that every key is read once, in order. Returns how many keys etcd would have visited, in how many calls.
    fn walk(keys: impl Iterator<Item = Vec<u8>>, limit: usize) -> (usize, usize) {
        let mut keys: Vec<_> = keys.map(|key| [b"p/", &key[..]].concat()).collect();
        keys.sort();
        keys.dedup();
        let (mut cursor, mut read, mut visited, mut calls) = (Cursor::new("p/"), 0, 0, 0);
        while let Some((start, end)) = cursor.range() {
            assert!(start < end && end.as_slice() <= b"p0".as_slice());
            let (from, to) = (keys.partition_point(|key| *key < start), keys.partition_point(|key| *key < end));
            assert_eq!(from, read);
            (visited, calls) = (visited + to - from, calls + 1);
            read = to.min(from + limit);
            cursor.pass((from < to).then(|| (&*keys[from], &*keys[read - 1])), read < to);
        }
        assert_eq!(read, keys.len());
        (visited, calls)
    }

    #[test]
    fn any_keys_are_read_once_and_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut key = || (0..random.usize(0..6)).map(|_| [0, b'/', b'a', 254, 255][random.usize(0..5)]).collect();
            walk((0..100).map(|_| key()), 3);
        }
    }

    #[test]
    fn a_thousand_slices_visit_each_key_a_few_times() {
        let count = 100_000;
        let mut random = fastrand::Rng::with_seed(1);
        let flat = walk((0..count).map(|n| format!("default/job-{n}").into_bytes()), 100);
        let grouped = walk((0..count).map(|n| format!("team-{}/nightly-report-{n}", n % 300).into_bytes()), 100);
        let hashed = walk((0..count).map(|_| format!("default/order-{:016x}", random.u64(..)).into_bytes()), 100);
        // Plain paging visits each key 500 times.
        for (visited, calls) in [flat, grouped, hashed] {
            assert!(visited < 10 * count && calls < count / 8, "{flat:?} {grouped:?} {hashed:?}");
        }
    }
}
