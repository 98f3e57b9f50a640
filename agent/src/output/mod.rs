//! Attempts' output: masked, capped, kept on disk under a budget, and read back.
//!
//! An attempt's output is up to three files named `ID-OFFSET`, where the offset counts the bytes of output before the
//! file. The first is the head, and stays. Later ones take turns, so that the tail stays too. A file is a series of
//! chunks: a byte for the stream, four for the length (little-endian), and the data.
//!
//! A file costs more than all the rest of a quick attempt. So the first kilobyte is held in memory for a moment, and gets no
//! file at all if the attempt then succeeds and the leader will keep the whole of it.

mod eviction;
mod mask;
mod reader;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use self::{mask::Mask, reader::Reader, store::OutputStore, writer::Output};

const HEADER_BYTES: usize = 5;
/// The most data in one chunk.
const CHUNK_BYTES: usize = 64 * 1024;
