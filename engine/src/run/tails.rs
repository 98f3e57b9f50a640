//! How much of its attempts' output a run keeps in the store. The rest is on its agents and in the archive.

use belfry_common::limits::{OUTPUT_TAIL_BYTES, OUTPUT_TAIL_CHUNKS, SHORT_OUTPUT_BYTES};
use belfry_proto::{
    store::{Attempt, Shard},
    v1::{OutputChunk, RunState},
};

/// Bytes of output that one run keeps. The last attempts of shards that did not succeed have as much again.
const RUN_TAIL_BYTES: usize = 32 * 1024;
// Agents count on it that a run of one shard always has room for a short success.
const _: () = assert!(super::attempts::KEPT * OUTPUT_TAIL_BYTES <= RUN_TAIL_BYTES);

pub(super) fn bytes(attempt: &Attempt) -> usize {
    attempt.output_tail.iter().map(|chunk| chunk.data.len()).sum()
}

/// Gives the attempt at `at` its tail if the run, which has `spent` so much, has room. The shard's earlier attempts
/// give up theirs for it.
pub(super) fn keep(shard: &mut Shard, at: usize, tail: Vec<OutputChunk>, spent: &mut usize) {
    let ends_badly = shard.state().is_final() && shard.state() != RunState::Succeeded;
    let room = if ends_badly { 2 * RUN_TAIL_BYTES } else { RUN_TAIL_BYTES };
    let (earlier, [attempt, ..]) = shard.attempts.split_at_mut(at) else { return };
    if attempt.state() == RunState::Succeeded && attempt.output_bytes > SHORT_OUTPUT_BYTES as u64 {
        return;
    }
    *spent -= bytes(attempt);
    attempt.output_tail = within_limits(tail);
    *spent += bytes(attempt);
    let givers = if attempt.state() == RunState::Succeeded { &mut [][..] } else { earlier };
    for giver in givers.iter_mut().chain([attempt]) {
        if *spent <= room {
            return;
        }
        *spent -= bytes(giver);
        giver.output_tail = Vec::new();
    }
}

/// The end of `tail`, as far as the protocol allows.
fn within_limits(mut tail: Vec<OutputChunk>) -> Vec<OutputChunk> {
    tail.drain(..tail.len().saturating_sub(OUTPUT_TAIL_CHUNKS));
    let mut room = OUTPUT_TAIL_BYTES;
    for chunk in tail.iter_mut().rev() {
        if chunk.data.len() > room {
            chunk.data = chunk.data.split_off(chunk.data.len() - room);
        }
        room -= chunk.data.len();
    }
    tail.retain(|chunk| !chunk.data.is_empty());
    tail
}
