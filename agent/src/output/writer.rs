//! Taking one attempt's output.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use belfry_common::limits::{OUTPUT_TAIL_BYTES, OUTPUT_TAIL_CHUNKS, REASON_BYTES, SHORT_OUTPUT_BYTES, shorten};
use belfry_proto::{
    agent::{Finished, Outcome},
    v1::{OutputChunk, OutputStream},
};

use super::{CHUNK_BYTES, HEADER_BYTES, Mask, OutputStore};

/// How long output is dropped after a failed write, before the disk is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// Where an attempt writes. Writing never fails: what cannot be kept is dropped, and reported.
pub struct Output(Mutex<Writer>);

struct Writer {
    store: Arc<OutputStore>,
    id: u64,
    mask: Option<Arc<Mask>>,
    /// For stdout and stderr, what may be the beginning of a secret.
    pending: [Vec<u8>; 2],
    written: u64,
    file: Option<File>,
    /// Bytes that the file may still take.
    room: u64,
    failure: Option<(Instant, io::Error)>,
    tail: VecDeque<OutputChunk>,
    /// While it is, the tail is the whole output, and nothing has been written.
    is_held: bool,
    ended: bool,
}

impl Output {
    pub fn new(store: Arc<OutputStore>, id: u64, job: &str, mask: Option<Arc<Mask>>) -> Self {
        store.begin(id, job);
        Self(Mutex::new(Writer {
            store,
            id,
            mask,
            pending: Default::default(),
            written: 0,
            file: None,
            room: 0,
            failure: None,
            tail: VecDeque::new(),
            is_held: true,
            ended: false,
        }))
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Masks this value too, in case it is newer than the mask.
    pub fn hide(&self, secret: &str) {
        let mut writer = self.writer();
        let mask = writer.mask.get_or_insert_default();
        if !mask.has(secret) {
            Arc::make_mut(mask).add(secret);
        }
    }

    /// `text` with the attempt's secrets masked.
    pub fn masked(&self, text: String) -> String {
        match &self.writer().mask {
            Some(mask) => mask.text(text),
            None => text,
        }
    }

    pub fn stdout(&self, data: &[u8]) {
        self.writer().write(OutputStream::Stdout, data, false);
    }

    pub fn stderr(&self, data: &[u8]) {
        self.writer().write(OutputStream::Stderr, data, false);
    }

    pub fn notice(&self, text: &str) {
        let line = self.masked(format!("{text}\n"));
        self.writer().record(OutputStream::Notice, line.as_bytes());
    }

    /// Writes what is held in memory, and holds nothing more.
    pub fn release(&self) {
        self.writer().release();
    }

    /// Ends the output, and completes `result`: the output's size and tail, and a reason that is masked and short.
    pub fn finish(&self, result: &mut Finished, shard_count: u32) {
        let mut writer = self.writer();
        writer.write(OutputStream::Stdout, &[], true);
        writer.write(OutputStream::Stderr, &[], true);
        // The leader has no room for the output of every shard.
        if result.outcome() != Outcome::Succeeded || shard_count > 1 {
            writer.release();
        }
        if let Some((_, error)) = writer.failure.take() {
            let notice = format!("the agent could not keep all output: {error}\n");
            writer.record(OutputStream::Notice, notice.as_bytes());
            if writer.failure.is_some() {
                writer.store.set_loss_notice(writer.id, &notice);
            }
        }
        (writer.ended, writer.file) = (true, None);
        if writer.is_held || writer.written == 0 {
            writer.written = writer.tail_bytes() as u64;
            writer.store.end_without_file(writer.id, writer.tail.iter().cloned().collect());
        } else {
            writer.store.end(writer.id, writer.written);
        }
        let mut reason = std::mem::take(&mut result.reason);
        if let Some(mask) = &writer.mask {
            reason = mask.text(reason);
        }
        result.reason = shorten(reason, REASON_BYTES);
        result.output_bytes = writer.written;
        result.output_tail = std::mem::take(&mut writer.tail).into();
    }
}

impl Writer {
    fn write(&mut self, stream: OutputStream, data: &[u8], end: bool) {
        let Some(mask) = &self.mask else { return self.record(stream, data) };
        let pending = &mut self.pending[usize::from(stream == OutputStream::Stderr)];
        pending.extend_from_slice(data);
        let shown = mask.take(pending, end);
        self.record(stream, &shown);
    }

    fn record(&mut self, stream: OutputStream, data: &[u8]) {
        if self.ended || data.is_empty() {
            return;
        }
        if self.is_held
            && (self.tail_bytes() + data.len() > SHORT_OUTPUT_BYTES || self.tail.len() == OUTPUT_TAIL_CHUNKS)
        {
            self.release();
        }
        self.extend_tail(stream, data);
        if !self.is_held {
            self.save(stream, data);
        }
    }

    fn release(&mut self) {
        if std::mem::take(&mut self.is_held) {
            let held = std::mem::take(&mut self.tail);
            held.iter().for_each(|chunk| self.save(chunk.stream(), &chunk.data));
            self.tail = held;
        }
    }

    fn save(&mut self, stream: OutputStream, mut data: &[u8]) {
        while !data.is_empty() && self.failure.as_ref().is_none_or(|(at, _)| at.elapsed() >= RETRY) {
            match self.write_chunk(stream, data) {
                Ok(bytes) => data = &data[bytes..],
                Err(error) => {
                    self.store.warn(&error);
                    (self.file, self.failure) = (None, Some((Instant::now(), error)));
                }
            }
        }
        self.written += data.len() as u64;
    }

    /// Writes the beginning of `data` as one chunk, and says how much that was.
    fn write_chunk(&mut self, stream: OutputStream, data: &[u8]) -> io::Result<usize> {
        self.store.make_room((HEADER_BYTES + data.len().min(CHUNK_BYTES)) as u64, self.written)?;
        let file = match &mut self.file {
            Some(file) if self.room > HEADER_BYTES as u64 => file,
            file => {
                self.room = self.store.cap / if self.written == 0 { 2 } else { 4 };
                file.insert(self.store.add_segment(self.id, self.written)?)
            }
        };
        let length = data.len().min(CHUNK_BYTES).min(self.room as usize - HEADER_BYTES);
        let chunk = [&[stream as u8][..], &(length as u32).to_le_bytes(), &data[..length]].concat();
        file.write_all(&chunk)?;
        self.room -= chunk.len() as u64;
        self.written += length as u64;
        self.store.grew(self.id, chunk.len() as u64, self.written);
        Ok(length)
    }

    fn tail_bytes(&self) -> usize {
        self.tail.iter().map(|chunk| chunk.data.len()).sum()
    }

    fn extend_tail(&mut self, stream: OutputStream, data: &[u8]) {
        let data = &data[data.len().saturating_sub(OUTPUT_TAIL_BYTES)..];
        match self.tail.back_mut() {
            Some(last) if last.stream() == stream => last.data.extend_from_slice(data),
            _ => self.tail.push_back(OutputChunk { stream: stream.into(), data: data.into(), ..Default::default() }),
        }
        if self.tail.len() > OUTPUT_TAIL_CHUNKS {
            self.tail.pop_front();
        }
        let mut excess = self.tail_bytes().saturating_sub(OUTPUT_TAIL_BYTES);
        while let Some(first) = self.tail.front_mut().filter(|_| excess > 0) {
            excess -= first.data.drain(..excess.min(first.data.len())).len();
            if first.data.is_empty() {
                self.tail.pop_front();
            }
        }
    }
}
