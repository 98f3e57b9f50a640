//! The backup file: a store's entries, whatever the store.
//!
//! It is a line that names the format, then records, each a kind byte, a big-endian 32-bit length and that many bytes:
//! the time of the backup, each definition's key and value, each batch with its number, and last the SHA-256 of all
//! that came before.

use belfry_common::time::Millis;
use belfry_engine::Refusal;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use ring::digest::{Context, SHA256};

use crate::{
    state::{Loader, Piece, ReplayError, State},
    store::Entry,
};

const MAGIC: &[u8] = b"Belfry backup 1\n";
const HEAD_BYTES: usize = 5;
/// No store takes a larger value.
const RECORD_BYTES: usize = 16 * 1024 * 1024;
/// A restore holds the backup's state in memory, and no store's is larger.
const FILE_BYTES: u64 = 8 << 30;

const TIME: u8 = b'T';
const KEY: u8 = b'K';
const VALUE: u8 = b'V';
const BATCH: u8 = b'B';
const SUM: u8 = b'S';

pub struct Writer {
    hash: Context,
    pending: BytesMut,
}

impl Writer {
    pub fn new(time: Millis) -> Self {
        let mut writer = Self { hash: Context::new(&SHA256), pending: MAGIC.into() };
        writer.record(TIME, &[&time.to_be_bytes()]);
        writer
    }

    pub fn add(&mut self, entry: &Entry) {
        match entry {
            Entry::Definition { key, value } => {
                self.record(KEY, &[key.as_bytes()]);
                self.record(VALUE, &[value]);
            }
            Entry::Batch { number, batch } => self.record(BATCH, &[&number.to_be_bytes(), batch]),
        }
    }

    /// The file's next bytes.
    pub fn take(&mut self) -> Bytes {
        self.hash.update(&self.pending);
        self.pending.split().freeze()
    }

    /// The file's last bytes.
    pub fn finish(mut self) -> Bytes {
        self.hash.update(&self.pending);
        self.record(SUM, &[self.hash.clone().finish().as_ref()]);
        self.pending.freeze()
    }

    fn record(&mut self, kind: u8, parts: &[&[u8]]) {
        self.pending.put_u8(kind);
        self.pending.put_u32(parts.iter().map(|part| part.len()).sum::<usize>() as u32);
        parts.iter().for_each(|part| self.pending.put_slice(part));
    }
}

/// What a backup holds.
#[derive(Default)]
pub struct Backup {
    pub time: Millis,
    pub definitions: Vec<(String, Bytes)>,
    pub state: State,
}

pub struct Reader {
    hash: Context,
    pending: BytesMut,
    read: u64,
    begun: bool,
    whole: bool,
    key: Option<String>,
    backup: Backup,
    loader: Loader,
}

fn refuse(why: impl std::fmt::Display) -> Refusal {
    Refusal::Invalid { field: "data".into(), message: format!("{why}; nothing was changed") }
}

fn damaged() -> Refusal {
    refuse("the backup is damaged")
}

impl Default for Reader {
    fn default() -> Self {
        let (hash, pending, backup) = (Context::new(&SHA256), BytesMut::new(), Backup::default());
        Self { hash, pending, read: 0, begun: false, whole: false, key: None, backup, loader: Loader::default() }
    }
}

impl Reader {
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.read += bytes.len() as u64;
        if self.read > FILE_BYTES {
            return Err(refuse("the file is larger than 8 GiB, which is the limit"));
        }
        self.pending.put_slice(bytes);
        if !self.begun {
            let Some(start) = self.pending.get(..MAGIC.len()) else { return Ok(()) };
            if start != MAGIC {
                let newer = start.starts_with(b"Belfry backup ");
                return Err(refuse(if newer {
                    "the backup is damaged, or of a newer release"
                } else {
                    "the file is not a Belfry backup"
                }));
            }
            self.hash.update(&self.pending.split_to(MAGIC.len()));
            self.begun = true;
        }
        while let Some(mut head) = self.pending.get(..HEAD_BYTES).filter(|_| !self.whole) {
            let (kind, length) = (head.get_u8(), head.get_u32() as usize);
            if length > RECORD_BYTES {
                return Err(damaged());
            }
            if self.pending.len() < HEAD_BYTES + length {
                break;
            }
            let record = self.pending.split_to(HEAD_BYTES + length);
            self.take(kind, &record[HEAD_BYTES..])?;
            self.hash.update(&record);
        }
        if self.whole && !self.pending.is_empty() { Err(damaged()) } else { Ok(()) }
    }

    fn take(&mut self, kind: u8, mut body: &[u8]) -> Result<(), Refusal> {
        match (kind, self.key.take()) {
            (TIME, None) => self.backup.time = body.try_get_i64().map_err(|_| damaged())?,
            (KEY, None) => self.key = Some(String::from_utf8(body.into()).map_err(|_| damaged())?),
            (VALUE, Some(key)) => {
                let value = Bytes::copy_from_slice(body);
                self.backup.definitions.push((key.clone(), value.clone()));
                self.load(Entry::Definition { key, value })?;
            }
            (BATCH, None) => {
                let number = body.try_get_u64().map_err(|_| damaged())?;
                self.load(Entry::Batch { number, batch: Bytes::copy_from_slice(body) })?;
            }
            (SUM, None) if body == self.hash.clone().finish().as_ref() => self.whole = true,
            _ => return Err(damaged()),
        }
        Ok(())
    }

    fn load(&mut self, entry: Entry) -> Result<(), Refusal> {
        Piece::decode(entry).and_then(|piece| self.loader.take(piece)).map_err(|error| match error {
            ReplayError::TooNew(level) => {
                refuse(format!("the backup is at format level {level}, which needs a newer release"))
            }
            ReplayError::Damaged(..) => damaged(),
        })
    }

    pub fn finish(self) -> Result<Backup, Refusal> {
        let backup = Backup { state: self.loader.finish(), ..self.backup };
        match (self.whole, self.begun) {
            (true, _) if backup.state.meta.restoring => Err(refuse("the backup was made during an unfinished restore")),
            (true, _) => Ok(backup),
            (false, true) => Err(refuse("the backup is cut off or damaged")),
            (false, false) => Err(refuse("the file is not a Belfry backup")),
        }
    }
}

#[cfg(test)]
mod tests {
    use belfry_proto::store::{Batch, Meta};
    use prost::Message;

    use super::*;

    fn file() -> Vec<u8> {
        let batch = Batch { meta: Some(Meta { format: 1, uid: 7, ..Default::default() }), ..Default::default() };
        let mut writer = Writer::new(1234);
        writer.add(&Entry::Definition { key: "token/t".into(), value: Bytes::new() });
        let start = writer.take();
        writer.add(&Entry::Batch { number: 9, batch: batch.encode_to_vec().into() });
        [start, writer.finish()].concat()
    }

    fn read(file: &[u8]) -> Result<Backup, Refusal> {
        let mut reader = Reader::default();
        file.chunks(3).try_for_each(|chunk| reader.feed(chunk))?;
        reader.finish()
    }

    #[test]
    fn the_format_is_fixed_and_reads_back() {
        let body = b"Belfry backup 1\nT\0\0\0\x08\0\0\0\0\0\0\x04\xd2K\0\0\0\x07token/tV\0\0\0\0\
            B\0\0\0\x15\0\0\0\0\0\0\0\x09\x0a\x0b\x08\x01\x11\x07\0\0\0\0\0\0\0";
        assert_eq!(file(), [body, &b"S\0\0\0\x20"[..], ring::digest::digest(&SHA256, body).as_ref()].concat());
        let backup = read(&file()).unwrap();
        assert_eq!((backup.time, backup.state.meta.uid, backup.state.tokens.len()), (1234, 7, 1));
    }

    #[test]
    fn every_cut_flipped_bit_and_addition_is_refused() {
        let whole = file();
        for at in 0..whole.len() {
            assert!(read(&whole[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[at] ^= 1 << bit;
                assert!(read(&flipped).is_err(), "bit {bit} of {at}");
            }
        }
        assert!(read(&[&whole[..], b"x"].concat()).is_err());
    }
}
