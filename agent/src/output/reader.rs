//! Reading one attempt's output back, while it is written or later.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use belfry_proto::v1::{OutputChunk, OutputStream};

use super::{
    CHUNK_BYTES, HEADER_BYTES, OutputStore,
    store::{Segment, View},
};

const BATCH_BYTES: u64 = 2 * CHUNK_BYTES as u64;

pub struct Reader {
    store: Arc<OutputStore>,
    id: u64,
    follow: bool,
    /// Without `follow`, how much had been written when reading began: a chatty job must not prolong the read.
    until: Option<u64>,
    /// Bytes of output that have been given, or reported as cut.
    position: u64,
    /// The file being read, and how much of it has been.
    cursor: Option<Segment>,
}

impl Reader {
    /// `None` if the output is not here.
    pub fn open(store: Arc<OutputStore>, id: u64, follow: bool) -> Option<Self> {
        let (view, _) = store.view(id, false)?;
        let until = (view.live && !follow).then_some(view.written);
        Some(Self { store, id, follow, until, position: 0, cursor: None })
    }

    /// Whether reading goes on to the end of the attempt's output.
    pub fn reaches_the_end(&self) -> bool {
        self.until.is_none()
    }

    /// The next chunks, or `None` at the end.
    pub async fn next(&mut self) -> Option<Vec<OutputChunk>> {
        while self.until.is_none_or(|until| self.position < until) {
            let (view, changed) = self.store.view(self.id, self.follow)?;
            let chunks = self.read(&view);
            if !chunks.is_empty() {
                return Some(chunks);
            }
            // An error means that the attempt has ended, which the next view shows.
            let _ = changed?.changed().await;
        }
        None
    }

    fn read(&mut self, view: &View) -> Vec<OutputChunk> {
        if self.position == 0 && !view.unfiled.is_empty() {
            self.position = view.unfiled.iter().map(|chunk| chunk.data.len() as u64).sum();
            return view.unfiled.clone();
        }
        for segment in &view.segments {
            let from = match self.cursor {
                Some(cursor) if cursor.offset > segment.offset => continue,
                Some(cursor) if cursor.offset == segment.offset => cursor.length,
                _ => 0,
            };
            let (chunks, bytes) = self.read_file(segment, from);
            if !chunks.is_empty() {
                let cut = self.skip_to(segment.offset);
                self.position += chunks.iter().map(|chunk| chunk.data.len() as u64).sum::<u64>();
                self.cursor = Some(Segment { offset: segment.offset, length: from + bytes });
                return cut.into_iter().chain(chunks).collect();
            }
        }
        if view.live || self.position >= view.written {
            return Vec::new();
        }
        let loss_notice = view.loss_notice.as_deref();
        let cut = self.skip_to(view.written.saturating_sub(loss_notice.map_or(0, str::len) as u64));
        self.position = view.written;
        let loss_notice = loss_notice.map(|text| OutputChunk {
            stream: OutputStream::Notice.into(),
            data: text.into(),
            ..Default::default()
        });
        cut.into_iter().chain(loss_notice).collect()
    }

    fn skip_to(&mut self, position: u64) -> Option<OutputChunk> {
        let cut = position.checked_sub(self.position).filter(|&cut| cut > 0)?;
        self.position = position;
        let text = format!("{cut} bytes of output were cut here\n");
        Some(OutputChunk { stream: OutputStream::Notice.into(), data: text.into(), cut_bytes: cut })
    }

    /// Whole chunks, and the bytes that they took. A file that is gone or damaged gives none, and so reads as a cut.
    fn read_file(&self, segment: &Segment, from: u64) -> (Vec<OutputChunk>, u64) {
        let mut bytes = vec![0; segment.length.saturating_sub(from).min(BATCH_BYTES) as usize];
        let path = self.store.path(self.id, segment.offset);
        if bytes.is_empty() || File::open(path).and_then(|file| file.read_exact_at(&mut bytes, from)).is_err() {
            return (Vec::new(), 0);
        }
        let (mut chunks, mut rest) = (Vec::<OutputChunk>::new(), bytes.as_slice());
        while let Some((&[stream @ 1..=3, a, b, c, d], after)) = rest.split_first_chunk::<HEADER_BYTES>()
            && let Some((data, after)) = after.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
        {
            match chunks.last_mut() {
                Some(last) if last.stream == i32::from(stream) => last.data.extend_from_slice(data),
                _ => chunks.push(OutputChunk { stream: stream.into(), data: data.into(), ..Default::default() }),
            }
            rest = after;
        }
        (chunks, (bytes.len() - rest.len()) as u64)
    }
}
