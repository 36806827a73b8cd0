//! Opening a piece of a file. A record belongs to the piece in which it starts.
//!
//! Splits are planned without reading the files. So each piece looks at its file's first bytes, and if those show that
//! the file cannot be read from the middle, the first piece reads all of it and the others nothing.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use super::archive::{Members, Seekable};
use super::content::{HEAD_BYTES, is_empty_tar};
use super::file::{OpenFile, Opener};
use super::framing::Framing;
use super::record::InputFile;
use super::stored::Stored;
use super::unpack::Unpacked;
use super::window::Window;
use crate::protocol::{Codec, CsvOptions, CsvTable, Fault, Format, Piece, Splitting};
use crate::{Result, Task};

/// Why a file that is intact cannot be read as the job wants.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// The files in a piece: its own, or the members of an archive.
pub(super) struct OpenPiece {
    pub index: u32,
    path: String,
    /// Whether the piece reads all of its file, although the file was cut into several.
    pub stands_for_all: bool,
    /// Whether offsets count stored bytes, so that the file can be split at them.
    pub is_plain: bool,
    members: Option<Members>,
    /// The member that was opened last.
    member: Option<String>,
    /// The file that is being read.
    pub open: Option<OpenFile>,
}

impl OpenPiece {
    /// Nothing is read yet.
    pub fn new(index: u32, path: &str) -> Self {
        Self {
            index,
            path: path.into(),
            stands_for_all: false,
            is_plain: true,
            members: None,
            member: None,
            open: None,
        }
    }

    /// `fetched` is the whole file, if the piece is all of it and it is at hand. `buffer` is only memory to reuse.
    pub fn open(
        &mut self,
        task: &Task,
        framing: &Framing,
        piece: &Piece,
        fetched: Option<Vec<u8>>,
        buffer: Vec<u8>,
    ) -> Result {
        let (opener, index, scratch) = (opener(task, framing)?, self.index, &task.spec().scratch);
        let end = if piece.end >= piece.file_bytes { u64::MAX } else { piece.end };
        if let Some(bytes) = fetched.map(Arc::<[u8]>::from) {
            return self.open_start(&opener, || Ok(Cursor::new(bytes.clone())), (end, buffer), scratch);
        }
        if piece.start == 0 {
            return self.open_start(
                &opener,
                || Ok(Stored::new(task, index, piece, 0..piece.end)),
                (end, buffer),
                scratch,
            );
        }
        let start = Unpacked::as_is(Box::new(Stored::new(task, index, piece, 0..0)))?;
        if !opener.is_splittable(&start.head) {
            return Ok(());
        }
        let mut file = self.input_file(framing);
        if framing.format == Format::Csv {
            file = opener.open(file, start, 0, Vec::new())?.file;
        }
        let look_back = if framing.splitting == Splitting::Anywhere { framing.look_back() } else { 0 };
        let start = piece.start.saturating_sub(look_back as u64);
        let stored = Box::new(Stored::new(task, index, piece, start..piece.end));
        let mut window = Window::new(stored as _, buffer, opener.read_bytes);
        window.offset = start;
        let mut open = OpenFile { reader: opener.reader_of(&file), file, window, end: piece.end, after_bom: false };
        if look_back > 0 {
            open.pass_earlier_record(look_back)?;
        }
        self.open = Some(open);
        Ok(())
    }

    fn open_start<S: Seekable>(
        &mut self,
        opener: &Opener,
        stored: impl Fn() -> io::Result<S>,
        (end, buffer): (u64, Vec<u8>),
        scratch: &std::path::Path,
    ) -> Result {
        let (start, named) = (Unpacked::as_is(Box::new(stored()?))?, Codec::of_path(&self.path));
        self.is_plain = opener.is_splittable(&start.head);
        self.stands_for_all = !self.is_plain && end != u64::MAX;
        let content = start.unpack(named)?;
        let is_empty_tar = opener.framing.is_text && end == u64::MAX && is_empty_tar(&self.path, &content.head);
        if is_empty_tar || opener.archive(&content.head).is_some() {
            drop(content);
            self.members = Some(Members::open(stored()?, named, scratch.to_owned())?);
            return self.open_member(opener, buffer);
        }
        let end = if self.is_plain { end } else { u64::MAX };
        self.open = Some(opener.open(self.input_file(opener.framing), content, end, buffer)?);
        Ok(())
    }

    /// Closes the file that has been read to its end, and opens the next if there is one. Else returns its buffer.
    pub fn advance(&mut self, task: &Task, framing: &Framing) -> Result<Vec<u8>> {
        let buffer = self.open.take().map(|open| open.window.into_buffer()).unwrap_or_default();
        if self.members.is_none() {
            return Ok(buffer);
        }
        self.open_member(&opener(task, framing)?, buffer).map(|()| Vec::new())
    }

    fn open_member(&mut self, opener: &Opener, buffer: Vec<u8>) -> Result {
        (self.open, self.member) = (None, None);
        if let Some(member) = self.members.as_mut().map(Members::next).transpose()?.flatten() {
            self.member = Some(member.name.clone());
            let content = Unpacked::as_is(Box::new(member))?;
            self.open = Some(opener.open(self.input_file(opener.framing), content, u64::MAX, buffer)?);
        }
        Ok(())
    }

    fn input_file(&self, framing: &Framing) -> InputFile {
        let path = self.member.as_ref().map_or(self.path.clone(), |member| format!("{}/{member}", self.path));
        let format = if framing.shows_pairs { Format::Text } else { framing.format };
        InputFile { path, is_member: self.member.is_some(), piece: self.index, format, csv: None }
    }

    /// Blames the file, unless the task has already failed for another reason, such as a cut stream.
    pub fn unreadable(&self, task: &Task, error: crate::Error) -> Fault {
        let cause = match error.downcast::<Fault>() {
            Ok(fault) => return task.fail(*fault),
            Err(error) => error,
        };
        let cause = match cause.downcast_ref::<io::Error>() {
            Some(error) if error.kind() == io::ErrorKind::StorageFull => {
                return task.scratch_failed(error.kind().into());
            }
            Some(error) if !error.get_ref().is_some_and(|inner| inner.is::<Refusal>()) => {
                format!("it is cut short or corrupt ({error})")
            }
            _ => cause.to_string(),
        };
        let (piece, message) =
            (self.index, self.member.iter().fold(cause, |cause, name| format!("its member {name}: {cause}")));
        task.fail(if self.stands_for_all {
            Fault::BadUnsplitFile { piece, message }
        } else {
            Fault::BadFile { piece, message }
        })
    }
}

fn opener<'a>(task: &'a Task, framing: &'a Framing) -> Result<Opener<'a>, Fault> {
    static NONE: CsvOptions = CsvOptions::NONE;
    let csv = if framing.format == Format::Csv { task.csv_options()? } else { &NONE };
    Ok(Opener { framing, csv, read_bytes: task.budget().io_bytes })
}

/// Whether pieces of this file can be read from their middle.
pub(super) fn is_splittable(task: &Task, framing: &Framing, index: u32, piece: &Piece) -> Result<bool> {
    let mut head = Vec::new();
    Stored::new(task, index, piece, 0..0).take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(opener(task, framing)?.is_splittable(&head))
}

/// The columns of a CSV file, or of the first member of an archive that has a header. `stored` opens the file.
pub fn read_csv_table<S: Seekable>(
    (input, options): (&crate::protocol::Input, &CsvOptions),
    path: &str,
    stored: impl Fn() -> io::Result<S>,
) -> Result<Option<CsvTable>> {
    let framing = Framing::new(&crate::raw::Plan::reading(input.clone()))?;
    let (opener, mut piece) =
        (Opener { framing: &framing, csv: options, read_bytes: 64 << 10 }, OpenPiece::new(0, path));
    piece.open_start(&opener, stored, (u64::MAX, Vec::new()), &std::env::temp_dir())?;
    while let Some(open) = piece.open.take() {
        if let Some(table) = open.file.csv.and_then(|csv| csv.into_table(open.file.path)) {
            return Ok(Some(table));
        }
        // Only blank lines are left of it.
        open.window.discard()?;
        piece.open_member(&opener, Vec::new())?;
    }
    Ok(None)
}
