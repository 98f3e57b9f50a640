//! A type for each kind of id, so that one cannot stand where another is meant. Stored records hold the bare numbers.

use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
};

pub use belfry_common::name::RunId;

/// A map by the ids of runs or attempts. Those that were made together are used together, and so lie together in it.
pub(crate) type IdMap<K, V> = HashMap<K, V, BuildHasherDefault<IdHasher>>;

#[derive(Default)]
pub(crate) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("an id is one u64");
    }

    /// A map takes a slot from the low bits, which keep 16 ids in a row, and a tag from the high ones, which differ.
    fn write_u64(&mut self, id: u64) {
        let spread = |number: u64| number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0 = (spread(id) & !0 << 57) | ((spread(id >> 4) >> 32) + (id & 15));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// A job's uid. It is random, and differs between two jobs that had the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// A flow's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowId(pub u64);

/// An attempt's id, which is also its fencing token.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId(pub u64);

/// An agent, for as long as this leader lists it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentId(pub u64);

/// One stream from an agent, for as long as it is open.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

/// A leader's term of office. Later ones are higher.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u64);
