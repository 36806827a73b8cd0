//! Writes a merged file. Every source is read once, from its start to its end.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use chunkmill_task::protocol::Segment;
use rustix::fs::Advice;

use super::file::{self, IndexRow, Layout, MAX_RESULTS_BYTES, Trailer};

const READ_BUFFER_BYTES: usize = 64 << 10;
const WRITE_BUFFER_BYTES: usize = 512 << 10;
/// The kernel is asked for this much of a source at once, so that a disk seeks seldom although the sources take turns.
const READ_AHEAD_BYTES: u64 = 2 << 20;

pub enum MergeError {
    /// The source at this position cannot be read.
    Source(usize, io::Error),
    Target(io::Error),
}

struct Source {
    layout: Layout,
    index: BufReader<PositionedReader>,
    segments: BufReader<PositionedReader>,
}

/// Reads a file from a position of its own.
struct PositionedReader {
    file: Arc<File>,
    position: u64,
    advised_until: u64,
}

impl Read for PositionedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.advised_until {
            let _only_advice =
                rustix::fs::fadvise(&*self.file, self.position, READ_AHEAD_BYTES.try_into().ok(), Advice::WillNeed);
            self.advised_until = self.position + READ_AHEAD_BYTES;
        }
        let length = self.file.read_at(buffer, self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Source {
    /// Also returns the source's encoded result.
    fn open(path: &Path) -> io::Result<(Self, Vec<u8>)> {
        let file = Arc::new(File::open(path)?);
        let (segment_bytes, result) = file::read_results(&file)?;
        let from = |position| PositionedReader { file: file.clone(), position, advised_until: 0 };
        let (index, segments) =
            (BufReader::new(from(segment_bytes)), BufReader::with_capacity(READ_BUFFER_BYTES, from(0)));
        Ok((Self { layout: Layout { segment_bytes, outputs: 1 }, index, segments }, result))
    }

    fn next_segment(&mut self, partition: u32) -> io::Result<Segment> {
        let mut row = vec![0; self.layout.row_bytes()];
        self.index.read_exact(&mut row)?;
        Ok(IndexRow::decode(&row, partition)?.segments[0])
    }

    /// Checks the segment as it copies it. The outer error is the target's.
    fn copy(&mut self, segment: Segment, target: &mut impl Write) -> io::Result<io::Result<()>> {
        let (mut rest, mut hasher) = ((&mut self.segments).take(segment.bytes), crc32fast::Hasher::new());
        while rest.limit() > 0 {
            let bytes = match rest.fill_buf() {
                Ok([]) => return Ok(Err(file::damaged())),
                Ok(bytes) => bytes,
                Err(error) => return Ok(Err(error)),
            };
            hasher.update(bytes);
            target.write_all(bytes)?;
            let length = bytes.len();
            rest.consume(length);
        }
        Ok(if hasher.finalize() == segment.crc { Ok(()) } else { Err(file::damaged()) })
    }
}

/// `may_go_on` is asked before each partition, with the bytes that are written so far.
pub fn merge(
    sources: &[&Path],
    partitions: u32,
    target: &Path,
    may_go_on: impl Fn(u64) -> io::Result<()>,
) -> Result<Layout, MergeError> {
    let (mut opened, mut results) = (Vec::new(), Vec::new());
    for (position, path) in sources.iter().enumerate() {
        let (source, result) = Source::open(path).map_err(|error| MergeError::Source(position, error))?;
        opened.push(source);
        results.extend(result);
        if results.len() > MAX_RESULTS_BYTES {
            return Err(MergeError::Target(io::Error::other("the maps' results are too large for one file")));
        }
    }
    let mut writer =
        BufWriter::with_capacity(WRITE_BUFFER_BYTES, File::create_new(target).map_err(MergeError::Target)?);
    let (mut trailer, mut row) = (Trailer::default(), Vec::new());
    for partition in 0..partitions {
        may_go_on(trailer.segment_bytes).map_err(MergeError::Target)?;
        row.clear();
        for (position, source) in opened.iter_mut().enumerate() {
            let unreadable = |error| MergeError::Source(position, error);
            let segment = source.next_segment(partition).map_err(unreadable)?;
            source.copy(segment, &mut writer).map_err(MergeError::Target)?.map_err(unreadable)?;
            row.push(segment);
        }
        trailer.add_partition(&row);
    }
    let layout = Layout { segment_bytes: trailer.segment_bytes, outputs: sources.len() };
    trailer.write(&results, &mut writer).and_then(|()| writer.flush()).map_err(MergeError::Target)?;
    Ok(layout)
}
