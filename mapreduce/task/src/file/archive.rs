//! The members of a tar or zip file, one after another.
//!
//! The libraries lend a member only while its archive is being walked, so a thread walks it and sends the bytes on.

use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use super::content::{self, Archive};
use super::random_access::InputFile;
use super::unpack::{MAX_LAYERS, Unpacked, too_deep};
use crate::codec::{Codec, EofIsError};
use crate::error::FormatError;

const BLOCK_BYTES: u64 = 128 << 10;
/// How many members, and how many blocks of each, may wait to be read.
const WAITING: usize = 4;

pub(crate) struct ArchiveMembers {
    members: Receiver<ArchiveMember>,
    walk: Option<JoinHandle<io::Result<()>>>,
}

/// The unpacked bytes of a regular file in an archive.
pub(crate) struct ArchiveMember {
    /// The path within the archive. In a nested archive it is like `inner.tar/a.log`.
    pub name: String,
    /// An empty block marks the end.
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    ended: bool,
}

impl ArchiveMembers {
    /// `file` is an archive of this kind, perhaps compressed. The task's progress is measured by its first
    /// `split_bytes`. A zip file that is itself packed is copied into `scratch`, since it is read from its end.
    pub fn open(file: &InputFile, kind: Archive, split_bytes: u64, scratch: PathBuf) -> io::Result<Self> {
        let (sender, members) = sync_channel(WAITING);
        let (stored, named) = (file.seekable(0..split_bytes), Codec::of_path(file.path()));
        let walk = move || ArchiveWalker { sender, scratch }.outermost(kind, stored, named);
        let walk = std::thread::Builder::new().spawn(walk)?;
        Ok(Self { members, walk: Some(walk) })
    }

    /// The member before must have been read to its end.
    pub fn next(&mut self) -> io::Result<Option<ArchiveMember>> {
        if let Ok(member) = self.members.recv() {
            return Ok(Some(member));
        }
        let ended = self.walk.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|_| Err(io::Error::other("it is not a valid archive"))).map(|()| None)
    }
}

impl Read for ArchiveMember {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.block.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.blocks.recv().map_err(io::Error::other)??);
            self.ended = self.block.get_ref().is_empty();
        }
        self.block.read(buffer)
    }
}

struct ArchiveWalker {
    sender: SyncSender<ArchiveMember>,
    scratch: PathBuf,
}

impl ArchiveWalker {
    fn outermost(&self, kind: Archive, mut stored: impl Read + Seek, named: Option<Codec>) -> io::Result<()> {
        let file = Unpacked::new(&mut stored, named)?;
        if file.was_packed || kind != Archive::Zip {
            return self.archive(kind, "", file, 0);
        }
        drop(file);
        self.zip("", stored, 0)
    }

    fn archive(&self, kind: Archive, name: &str, file: Unpacked, depth: usize) -> io::Result<()> {
        match kind {
            _ if depth == MAX_LAYERS => Err(too_deep()),
            Archive::Tar => self.tar(name, &mut file.into_stream(), depth),
            Archive::Zip => {
                let mut copy = tempfile::tempfile_in(&self.scratch)?;
                io::copy(&mut file.into_stream(), &mut copy)?;
                self.zip(name, copy, depth)
            }
        }
    }

    /// Reading on to the end finds archives that were joined with `cat`, and has the codec check its checksum.
    fn tar(&self, name: &str, bytes: &mut dyn Read, depth: usize) -> io::Result<()> {
        let mut bytes = BufReader::with_capacity(BLOCK_BYTES as usize, bytes);
        while skip_zeros(&mut bytes)? {
            for entry in tar::Archive::new(EofIsError(&mut bytes)).entries()? {
                let mut entry = entry?;
                let (kind, path) = (entry.header().entry_type(), entry.path_bytes().into_owned());
                let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
                if kind.is_file() && extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
                    return Err(format_error(
                        "it holds a sparse file in the pax format; pack it without --sparse".to_owned(),
                    ));
                }
                if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() {
                    self.member(name, &path, &mut entry, depth)?;
                }
            }
        }
        Ok(())
    }

    fn zip(&self, name: &str, bytes: impl Read + Seek, depth: usize) -> io::Result<()> {
        let archive = zip::ZipArchive::new(BufReader::with_capacity(BLOCK_BYTES as usize, bytes))?;
        let mut archive = zip::ZipArchive::new(check_all_listed(archive)?)?;
        if ["[Content_Types].xml", "mimetype"].iter().any(|marker| archive.index_for_name(marker).is_some()) {
            return Err(format_error(format!(
                "{} is a spreadsheet or a document; save it as CSV or text, or pass --format whole-file",
                if name.is_empty() { "it" } else { name }
            )));
        }
        for index in 0..archive.len() {
            let mut entry =
                archive.by_index(index).map_err(|cause| format_error(format!("of its members, {cause}")))?;
            if entry.is_file() {
                let path = entry.name().to_owned();
                self.member(name, path.as_bytes(), &mut entry, depth)?;
            }
        }
        Ok(())
    }

    fn member(&self, archive: &str, path: &[u8], bytes: &mut dyn Read, depth: usize) -> io::Result<()> {
        let path = str::from_utf8(path).map_or_else(|_| path.escape_ascii().to_string(), str::to_owned);
        let parts = Vec::from_iter(path.split('/').filter(|part| !matches!(*part, "" | "." | "..")));
        if is_bookkeeping(&parts) || path.ends_with('/') {
            return Ok(());
        }
        let name = Vec::from_iter(archive.split_terminator('/').chain(parts)).join("/");
        let file = Unpacked::new(bytes, Codec::of_path(&name))?;
        match content::archive(&file.head) {
            Some(kind) => self.archive(kind, &name, file, depth + 1),
            None => self.send(&name, &mut file.into_stream()),
        }
    }

    fn send(&self, name: &str, bytes: &mut dyn Read) -> io::Result<()> {
        let reader_gone = || io::Error::from(io::ErrorKind::BrokenPipe);
        let (sender, blocks) = sync_channel(WAITING);
        let member = ArchiveMember { name: name.to_owned(), blocks, block: Cursor::default(), ended: false };
        self.sender.send(member).map_err(|_| reader_gone())?;
        loop {
            let mut block = Vec::new();
            let read = bytes.take(BLOCK_BYTES).read_to_end(&mut block);
            let (failed, ended) = (read.is_err(), block.is_empty());
            sender.send(read.map(|_| block)).map_err(|_| reader_gone())?;
            if failed || ended {
                return if failed { Err(reader_gone()) } else { Ok(()) };
            }
        }
    }
}

/// What macOS, editors, Git and jobs put beside the data.
fn is_bookkeeping(parts: &[&str]) -> bool {
    const NAMES: [&str; 6] = ["__MACOSX", ".git", ".ipynb_checkpoints", "_SUCCESS", "_skipped", "_temporary"];
    parts.last().is_some_and(|name| name.starts_with('.')) || parts.iter().any(|name| NAMES.contains(name))
}

/// Refuses a zip file of which the library would silently leave members out: it keeps only one member of each name,
/// and reads only one of several zip files that were joined.
fn check_all_listed<R: Read + Seek>(archive: zip::ZipArchive<BufReader<R>>) -> io::Result<BufReader<R>> {
    let (listed, has_prefix, directory) = (archive.len(), archive.offset() > 0, archive.central_directory_start());
    let (mut bytes, mut entries, mut header) = (archive.into_inner(), 0, [0; 46]);
    let mut end = bytes.seek(SeekFrom::Start(directory))?;
    while bytes.read_exact(&mut header).is_ok() && header.starts_with(b"PK\x01\x02") {
        // The lengths of the name, the extra fields and the comment.
        let rest: u64 = header[28..34].chunks(2).map(|pair| u64::from(u16::from_le_bytes([pair[0], pair[1]]))).sum();
        (entries, end) = (entries + 1, end + header.len() as u64 + rest);
        bytes.seek_relative(rest as i64)?;
    }
    let mut tail = Vec::new();
    bytes.seek(SeekFrom::Start(end))?;
    bytes.by_ref().take(BLOCK_BYTES).read_to_end(&mut tail)?;
    if has_prefix || memchr::memmem::find(&tail, b"PK\x03\x04").is_some() {
        return Err(format_error("it is several zip files joined together; give them one by one".to_owned()));
    }
    if entries != listed {
        return Err(format_error(
            "several of its members have the same name; pack them under different ones".to_owned(),
        ));
    }
    Ok(bytes)
}

fn format_error(message: String) -> io::Error {
    io::Error::other(FormatError(message))
}

/// Returns false if the stream ends in the zeros.
fn skip_zeros(bytes: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let held = bytes.fill_buf()?;
        let (zeros, length) = (held.iter().take_while(|&&byte| byte == 0).count(), held.len());
        bytes.consume(zeros);
        if zeros < length || length == 0 {
            return Ok(length > 0);
        }
    }
}
