//! A map task's input: the records of its pieces that its selection lets through.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::bundle::Bundles;
use super::file::OpenFile;
use super::framing::Framing;
use super::piece::{OpenPiece, is_splittable};
use super::record::{Block, InputFile, Span};
use super::stored::Stored;
use crate::output::render;
use crate::protocol::{Fault, Format, Piece, Skipped};
use crate::task::{Choice, Selector, Tally};
use crate::{Result, Task, cpu};

/// An input file for a program to open.
pub struct LocalFile {
    /// As the job names it.
    pub path: String,
    /// Where it can be opened on this machine.
    pub local: PathBuf,
}

/// How much of each piece a sample reads.
#[derive(Clone, Copy)]
struct Quota {
    records: u64,
    bytes: u64,
}

/// The records of a map task, in blocks.
pub struct Source {
    task: Task,
    framing: Framing,
    pieces: Vec<Piece>,
    /// The indexes of those that have not been opened.
    waiting: std::ops::Range<u32>,
    bundles: Bundles,
    piece: Option<OpenPiece>,
    selector: Selector,
    /// Of the next record.
    number: u64,
    /// The records of a block that is not simply a part of its file.
    copied: Vec<u8>,
    spans: Vec<Span>,
    quota: Option<Quota>,
    /// The number at which the open piece's quota is reached.
    quota_end: u64,
    records: Tally,
    bytes: Tally,
}

impl Source {
    pub(crate) fn new(task: &Task, framing: &Framing, pieces: &[Piece]) -> Self {
        Self {
            task: task.clone(),
            framing: framing.clone(),
            pieces: pieces.to_vec(),
            waiting: 0..pieces.len() as u32,
            bundles: Bundles::new(task, pieces),
            piece: None,
            selector: Selector::new(task, "map"),
            number: 0,
            copied: Vec::new(),
            spans: Vec::new(),
            quota: None,
            quota_end: u64::MAX,
            records: task.tally("map_input_records"),
            bytes: task.tally("map_input_bytes"),
        }
    }

    /// Reads only about this much in all, an equal share from the start of each piece.
    pub(crate) fn sampling(self, records: u64, bytes: u64) -> Self {
        let pieces = self.pieces.len().max(1) as u64;
        Self { quota: Some(Quota { records: records.div_ceil(pieces), bytes: bytes.div_ceil(pieces) }), ..self }
    }

    /// Whether a block may go to the job whole.
    pub(crate) fn gives_lines(&self) -> bool {
        self.framing.is_lines && !self.selector.is_careful()
    }

    /// The next records, each ended by LF. A careful run gets them one at a time.
    pub fn next_block(&mut self) -> Result<Option<Block<'_>>> {
        let mut buffer = Vec::new();
        loop {
            if self.selector.is_past(self.number) {
                return Ok(None);
            }
            let mut piece = match self.piece.take() {
                Some(piece) => piece,
                None => {
                    let Some((index, stored)) = self.next_piece() else { return Ok(None) };
                    let mut piece = OpenPiece::new(index, &stored.path);
                    let opened = self.open_piece(&mut piece, stored, std::mem::take(&mut buffer));
                    opened.map_err(|error| piece.unreadable(&self.task, error))?;
                    piece
                }
            };
            let Some(mut open) = piece.open.take() else { continue };
            let offset = open.window.offset;
            let (count, plain_bytes) = self.read(&mut open).map_err(|error| piece.unreadable(&self.task, error))?;
            self.bytes.add((open.window.offset - offset) as usize);
            if count == 0 {
                let has_ended = open.window.at_end() && open.window.held().is_empty();
                piece.open = Some(open);
                // A sample that has its share, or a trial that is over, leaves the rest of an archive unread.
                if has_ended || !(self.quota.is_some() || self.selector.is_past(self.number)) {
                    let next = piece.advance(&self.task, &self.framing);
                    buffer = next.map_err(|error| piece.unreadable(&self.task, error))?;
                    self.note_opened(&piece);
                    self.piece = piece.open.is_some().then_some(piece);
                }
                continue;
            }
            self.records.add(count);
            // A careful run may be the one that names a bad record, and a record is named by its start.
            let only_record = self.spans.first().filter(|_| self.selector.is_careful());
            let reached = only_record.map_or(open.window.offset, |span| span.offset);
            self.task.vitals().set_record(self.number, piece.index, reached);
            let open = self.piece.insert(piece).open.insert(open);
            return Ok(Some(Block {
                bytes: plain_bytes.map_or(&self.copied, |length| open.window.just_consumed(length)),
                file: &open.file,
                spans: &self.spans,
                offset: self.spans.first().map_or(offset, |span| span.offset),
                number: self.number - count as u64,
            }));
        }
    }

    fn next_piece(&mut self) -> Option<(u32, Piece)> {
        let left_out = &self.task.spec().selection.skip_pieces;
        let index = self.waiting.find(|index| left_out.binary_search(index).is_err())?;
        Some((index, self.pieces[index as usize].clone()))
    }

    fn open_piece(&mut self, piece: &mut OpenPiece, mut stored: Piece, buffer: Vec<u8>) -> Result {
        let (task, framing, index) = (&self.task, &self.framing, piece.index);
        let Some(quota) = self.quota else {
            piece.open(task, framing, &stored, self.bundles.take(task, index, &stored)?, buffer)?;
            if stored.start == 0 {
                self.note_opened(piece);
            }
            return Ok(());
        };
        // A file that can be read only from its start is sampled there, wherever its first piece lies.
        let is_first = index == 0 || self.pieces[index as usize - 1].path != stored.path;
        if is_first && stored.start > 0 && !is_splittable(task, framing, index, &stored)? {
            stored.start = 0;
        }
        piece.open(task, framing, &stored, None, buffer)?;
        self.quota_end = self.number + quota.records;
        if let Some(open) = &mut piece.open {
            open.end = open.end.min(open.window.offset + quota.bytes);
        }
        Ok(())
    }

    /// Lets the job's summary show that lines were taken for a title.
    fn note_opened(&self, piece: &OpenPiece) {
        let csv = piece.open.as_ref().and_then(|open| open.file.csv.as_ref());
        if let Some(lines) = csv.map(|csv| csv.lines_above_header).filter(|&lines| lines > 0) {
            self.task.tally("lines_above_csv_header").add(lines);
        }
    }

    /// Returns the number of records, and their length if they were left in the window.
    fn read(&mut self, open: &mut OpenFile) -> Result<(usize, Option<usize>)> {
        self.copied.clear();
        self.spans.clear();
        if self.gives_lines()
            && self.quota.is_none()
            && !open.after_bom
            && let Some((count, length)) = plain_lines(open)?
        {
            self.number += count as u64;
            return Ok((count, Some(length)));
        }
        self.copy_records(open)?;
        Ok((self.spans.len(), None))
    }

    fn copy_records(&mut self, open: &mut OpenFile) -> Result {
        let enough_bytes = if self.selector.is_careful() { 1 } else { self.task.budget().io_bytes / 2 };
        // An empty file is a record too, if each file is one.
        if self.framing.format == Format::WholeFile && open.window.offset == 0 && open.window.at_least(1)?.is_empty() {
            open.window.offset = 1;
            return self.offer(&open.file, 0, &[]);
        }
        while self.copied.len() < enough_bytes && self.number < self.quota_end && !self.selector.is_past(self.number) {
            let bom = open.after_bom.then_some(open.window.offset);
            let Some((offset, body)) = open.window.next_record(&*open.reader, open.end)? else { break };
            open.after_bom = false;
            self.offer(&open.file, if bom == Some(offset) { 0 } else { offset }, body)?;
        }
        Ok(())
    }

    #[inline]
    fn offer(&mut self, file: &InputFile, offset: u64, body: &[u8]) -> Result {
        match self.selector.choose(self.number) {
            Choice::Take => {
                let start = self.copied.len();
                if self.framing.shows_pairs {
                    render::text(body, &mut self.copied)?;
                } else if let Some(alignment) = file.csv.as_ref().and_then(|csv| csv.alignment.as_ref()) {
                    alignment.rewrite(body, &mut self.copied);
                } else {
                    self.copied.extend_from_slice(body);
                }
                self.spans.push(Span { length: self.copied.len() - start, offset });
                self.copied.push(b'\n');
            }
            Choice::Pass => {}
            Choice::Skip => {
                self.task.note_skipped(match file.is_member {
                    true => Skipped::InMember { path: file.path.clone(), offset },
                    false => Skipped::Record { piece: file.piece, offset },
                });
                let mut text = Vec::new();
                let shown = self.framing.format == Format::Kv && render::text(body, &mut text).is_ok();
                self.selector.save(if shown { &text } else { body })?;
            }
        }
        self.number += 1;
        Ok(())
    }

    /// A copy of the next file as it is stored, each being one record. A program may do what it likes to the copy.
    pub fn next_file(&mut self) -> Result<Option<LocalFile>> {
        while !self.selector.is_past(self.number)
            && let Some((index, piece)) = self.next_piece()
        {
            self.number += 1;
            match self.selector.choose(self.number - 1) {
                Choice::Take => {}
                Choice::Pass => continue,
                Choice::Skip => {
                    self.task.note_skipped(Skipped::Record { piece: index, offset: 0 });
                    self.selector.save(piece.path.as_bytes())?;
                    continue;
                }
            }
            self.records.add(1);
            self.bytes.add(piece.file_bytes as usize);
            self.task.vitals().set_record(self.number, index, 0);
            let local = self.localize(index, &piece).map_err(|cause| self.task.scratch_failed(cause))?;
            return Ok(Some(LocalFile { path: piece.path, local }));
        }
        Ok(None)
    }

    fn localize(&self, index: u32, piece: &Piece) -> io::Result<PathBuf> {
        let folder = self.task.spec().scratch.join(format!("input-{index}"));
        fs::create_dir_all(&folder)?;
        let local = folder.join(Path::new(&piece.path).file_name().unwrap_or("input".as_ref()));
        let stored = Stored::new(&self.task, index, piece, 0..piece.file_bytes);
        io::copy(&mut io::BufReader::with_capacity(self.task.budget().io_bytes, stored), &mut File::create(&local)?)?;
        Ok(local)
    }

    pub(crate) fn finish(self) -> Result<(), Fault> {
        self.selector.finish()
    }
}

/// Consumes the piece's lines that are in the window, if each ends with a bare LF, and returns their number and length.
fn plain_lines(open: &mut OpenFile) -> io::Result<Option<(usize, usize)>> {
    let window = &mut open.window;
    if window.offset >= open.end {
        return Ok(None);
    }
    if !window.at_end() && memchr::memchr2(b'\n', b'\r', window.held()).is_none() {
        window.fill()?;
    }
    let held = window.held();
    let last_start = usize::try_from(open.end - window.offset - 1).unwrap_or(usize::MAX);
    let piece_end = held.get(last_start..).and_then(|rest| memchr::memchr(b'\n', rest)).map(|index| last_start + index);
    let Some(end) = piece_end.or_else(|| memchr::memrchr(b'\n', held)) else { return Ok(None) };
    let lines = cpu::count_plain_lines(&held[..=end]).map(|count| (count, end + 1));
    Ok(lines.inspect(|&(_, length)| _ = window.consume(length)))
}
