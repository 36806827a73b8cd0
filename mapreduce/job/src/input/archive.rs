//! The members of a tar or zip file, one after another.
//!
//! The libraries lend a member only while its archive is being walked, so a thread walks it and sends the bytes on.

use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use super::content::{self, Archive};
use super::unpack::{MAX_LAYERS, Unpacked, too_deep};
use crate::protocol::Codec;

const BLOCK_BYTES: u64 = 128 << 10;
/// How many members, and how many blocks of each, may wait to be read.
const WAITING: usize = 4;

/// A file's stored bytes. A zip file is read from its end.
pub trait Seekable: Read + Seek + Send + 'static {}

impl<T: Read + Seek + Send + 'static> Seekable for T {}

pub(super) struct Members {
    members: Receiver<Member>,
    walk: Option<JoinHandle<io::Result<()>>>,
}

/// The unpacked bytes of a regular file in an archive.
pub(super) struct Member {
    /// Within the archive. That of a member of a member goes on after the inner archive's name.
    pub name: String,
    /// An empty one is the last.
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    ended: bool,
}

impl Members {
    /// A zip file that is itself packed is copied into `scratch` first.
    pub fn open(stored: impl Seekable, named: Option<Codec>, scratch: PathBuf) -> io::Result<Self> {
        let (sender, members) = sync_channel(WAITING);
        let walk = std::thread::Builder::new().spawn(move || Walk { sender, scratch }.outermost(stored, named))?;
        Ok(Self { members, walk: Some(walk) })
    }

    /// The member before must have been read to its end.
    pub fn next(&mut self) -> io::Result<Option<Member>> {
        if let Ok(member) = self.members.recv() {
            return Ok(Some(member));
        }
        let ended = self.walk.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|_| Err(io::Error::other("it is not a valid archive"))).map(|()| None)
    }
}

impl Read for Member {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.block.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.blocks.recv().map_err(io::Error::other)??);
            self.ended = self.block.get_ref().is_empty();
        }
        self.block.read(buffer)
    }
}

struct Walk {
    sender: SyncSender<Member>,
    scratch: PathBuf,
}

impl Walk {
    fn outermost(&self, mut stored: impl Seekable, named: Option<Codec>) -> io::Result<()> {
        let file = Unpacked::new(&mut stored, named)?;
        if content::is_zeros(&file.head) {
            return self.tar("", &mut file.into_stream(), 0);
        }
        if file.was_packed || content::archive(&file.head) != Some(Archive::Zip) {
            return self.file("", file, 0);
        }
        drop(file);
        self.zip("", stored, 0)
    }

    fn file(&self, name: &str, file: Unpacked, depth: usize) -> io::Result<()> {
        match content::archive(&file.head) {
            Some(_) if depth == MAX_LAYERS => Err(too_deep()),
            Some(Archive::Tar) => self.tar(name, &mut file.into_stream(), depth),
            Some(Archive::Zip) => {
                let mut copy = tempfile::tempfile_in(&self.scratch)?;
                io::copy(&mut file.into_stream(), &mut copy)?;
                self.zip(name, copy, depth)
            }
            None => self.send(name, &mut file.into_stream()),
        }
    }

    /// Reading on to the end finds archives that were joined with `cat`, and has the codec check its checksum.
    fn tar(&self, name: &str, bytes: &mut dyn Read, depth: usize) -> io::Result<()> {
        let mut bytes = BufReader::with_capacity(BLOCK_BYTES as usize, bytes);
        while skip_zeros(&mut bytes)? {
            for entry in tar::Archive::new(Unending(&mut bytes)).entries()? {
                let mut entry = entry?;
                let (kind, path) = (entry.header().entry_type(), entry.path_bytes().into_owned());
                let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
                if kind.is_file() && extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
                    return Err(refusal(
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
            return Err(refusal(format!(
                "{} is a spreadsheet or a document; save it as CSV or text, or pass --format whole-file",
                if name.is_empty() { "it" } else { name }
            )));
        }
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).map_err(|cause| refusal(format!("of its members, {cause}")))?;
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
        self.file(&name, Unpacked::new(bytes, Codec::of_path(&name))?, depth + 1)
    }

    fn send(&self, name: &str, bytes: &mut dyn Read) -> io::Result<()> {
        let unheard = || io::Error::from(io::ErrorKind::BrokenPipe);
        let (sender, blocks) = sync_channel(WAITING);
        let member = Member { name: name.to_owned(), blocks, block: Cursor::default(), ended: false };
        self.sender.send(member).map_err(|_| unheard())?;
        loop {
            let mut block = Vec::new();
            let read = bytes.take(BLOCK_BYTES).read_to_end(&mut block);
            let (failed, ended) = (read.is_err(), block.is_empty());
            sender.send(read.map(|_| block)).map_err(|_| unheard())?;
            if failed || ended {
                return if failed { Err(unheard()) } else { Ok(()) };
            }
        }
    }
}

/// What macOS, editors, Git and jobs put beside the data.
fn is_bookkeeping(parts: &[&str]) -> bool {
    const NAMES: [&str; 6] = ["__MACOSX", ".git", ".ipynb_checkpoints", "_SUCCESS", "_skipped", "_temporary"];
    parts.last().is_some_and(|name| name.starts_with('.')) || parts.iter().any(|name| NAMES.contains(name))
}

/// The library keeps one member of each name, and reads one of several zip files that were joined.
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
        return Err(refusal("it is several zip files joined together; give them one by one".to_owned()));
    }
    if entries != listed {
        return Err(refusal("several of its members have the same name; pack them under different ones".to_owned()));
    }
    Ok(bytes)
}

fn refusal(message: String) -> io::Error {
    io::Error::other(super::piece::Refusal(message))
}

/// False at the end.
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

/// A tar file ends with a block of zeros. The library takes an end anywhere else for a good one too.
pub struct Unending<R>(pub R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::new(io::ErrorKind::InvalidData, "it ends too soon")),
            read => Ok(read),
        }
    }
}
