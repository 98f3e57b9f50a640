//! A batch as the store holds it.

use belfry_proto::store::Batch;
use bytes::Bytes;
use prost::Message;

use super::{FORMAT, ReplayError};

/// etcd's work goes by the byte, and the records of a busy step are much alike. A small batch is not worth the time.
const PACKED_FROM: usize = 4096;
/// Far more than a leader puts in one batch.
const UNPACKED_BYTES: usize = 16 << 20;

/// Encodes batches, and keeps its memory from one to the next.
#[derive(Default)]
pub(super) struct Packer {
    compressor: Option<zstd::bulk::Compressor<'static>>,
    plain: Vec<u8>,
}

impl Packer {
    /// Also gives the size before compression.
    pub fn encode(&mut self, mut batch: Batch) -> (Bytes, usize) {
        // It stays outside, so that a release that cannot unpack the rest still learns the format level.
        let mut outer = Batch { meta: batch.meta.take(), ..Default::default() };
        self.plain.clear();
        batch.encode_raw(&mut self.plain);
        if self.compressor.is_none() && self.plain.len() >= PACKED_FROM {
            self.compressor = zstd::bulk::Compressor::new(1).ok();
        }
        let compressor = self.compressor.as_mut().filter(|_| self.plain.len() >= PACKED_FROM);
        let packed = compressor.and_then(|compressor| compressor.compress(&self.plain).ok());
        let bytes = match packed.filter(|packed| packed.len() < self.plain.len()) {
            Some(packed) => {
                outer.packed = packed;
                outer.encode_to_vec()
            }
            // One message after another is read as one that has the fields of both.
            None => [&outer.encode_to_vec()[..], &self.plain].concat(),
        };
        (bytes.into(), self.plain.len())
    }
}

/// Reads batch `number`, packed or not.
pub fn decode_batch(number: u64, bytes: &[u8]) -> Result<Batch, ReplayError> {
    let damaged = |why: &dyn std::fmt::Display| ReplayError::Damaged(number, why.to_string());
    let mut batch = Batch::decode(bytes).map_err(|error| damaged(&error))?;
    match batch.meta.map(|meta| meta.format) {
        Some(1..=FORMAT) => {}
        Some(0) | None => return Err(damaged(&"it has no format level")),
        Some(level) => return Err(ReplayError::TooNew(level)),
    }
    let packed = std::mem::take(&mut batch.packed);
    if !packed.is_empty() {
        let size = zstd::zstd_safe::get_frame_content_size(&packed).ok().flatten().map(|size| size as usize);
        let size = size.filter(|&size| size <= UNPACKED_BYTES).ok_or_else(|| damaged(&"it states no sensible size"))?;
        let plain = zstd::bulk::decompress(&packed, size).map_err(|error| damaged(&error))?;
        batch.merge(&*plain).map_err(|error| damaged(&error))?;
    }
    Ok(batch)
}

#[cfg(test)]
mod tests {
    use belfry_proto::store::{Meta, Removed};

    use super::*;

    fn batch(runs: u64) -> Batch {
        let removed = Removed { runs: (0..runs).collect(), ..Default::default() };
        Batch { meta: Some(Meta { format: 1, ..Default::default() }), removed: Some(removed), ..Default::default() }
    }

    #[test]
    fn a_large_batch_is_packed_and_any_reads_back() {
        let mut packer = Packer::default();
        for (runs, is_packed) in [(3, false), (5000, true), (0, false)] {
            let (bytes, _) = packer.encode(batch(runs));
            assert_eq!(bytes.len() * 2 < batch(runs).encoded_len(), is_packed);
            assert_eq!(decode_batch(1, &bytes), Ok(batch(runs)));
        }
    }

    #[test]
    fn a_packed_batch_that_is_cut_short_or_huge_is_damaged() {
        let whole = Batch::decode(Packer::default().encode(batch(5000)).0).unwrap();
        let huge = zstd::bulk::compress(&vec![0; UNPACKED_BYTES + 1], 1).unwrap();
        for packed in [&whole.packed[..3], &whole.packed[..whole.packed.len() - 1], &huge] {
            let bytes = Batch { packed: packed.into(), ..whole.clone() }.encode_to_vec();
            assert!(matches!(decode_batch(7, &bytes), Err(ReplayError::Damaged(7, _))));
        }
    }
}
