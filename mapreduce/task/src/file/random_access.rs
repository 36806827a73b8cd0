//! A file that can be read at any offset, wherever it is stored.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use super::content::HEAD_BYTES;

/// The stored bytes of a file. Each kind of storage implements this, and formats read through nothing else.
pub trait RandomAccess: Send + Sync + 'static {
    /// The length of the file in bytes.
    fn size(&self) -> u64;

    /// Reads some of the bytes from `offset` on, and returns how many. Zero means the end of the file.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Reads in order from the start of `range`. The caller expects to need that range, so storage that pays for each
    /// request can fetch it in one. The stream still goes on to the end of the file, for a record that crosses the
    /// end of the range.
    fn stream(self: Arc<Self>, range: Range<u64>) -> Box<dyn Read + Send> {
        Box::new(SequentialReader { file: self, offset: range.start })
    }
}

/// Reads a file in order, with one [`RandomAccess::read_at`] for each read.
pub struct SequentialReader<F: ?Sized> {
    /// The file that is read.
    pub file: Arc<F>,
    /// Where the next read starts.
    pub offset: u64,
}

impl<F: RandomAccess + ?Sized> Read for SequentialReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(self.offset, buffer).inspect(|&read| self.offset += read as u64)
    }
}

impl RandomAccess for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        (&self[offset.min(self.size()) as usize..]).read(buffer)
    }
}

struct DiskFile {
    file: File,
    size: u64,
}

impl RandomAccess for DiskFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }
}

/// A file of a job's input: its path and its bytes. It is cheap to clone.
#[derive(Clone)]
pub struct InputFile {
    path: Arc<str>,
    bytes: Arc<dyn RandomAccess>,
    head: Arc<OnceLock<Vec<u8>>>,
}

impl InputFile {
    /// Nothing is read yet. `path` is the name that the job knows the file by.
    pub fn new(path: &str, bytes: Arc<dyn RandomAccess>) -> Self {
        Self { path: path.into(), bytes, head: Arc::default() }
    }

    /// Opens a file of this machine.
    pub fn open_local(path: &str) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self::new(path, Arc::new(DiskFile { size: file.metadata()?.len(), file })))
    }

    /// The same file, reached through other storage. Its first bytes are not read a second time.
    pub(crate) fn reopen(&self, bytes: Arc<dyn RandomAccess>) -> Self {
        Self { bytes, ..self.clone() }
    }

    /// The name that the job knows the file by.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The length of the file in bytes.
    pub fn size(&self) -> u64 {
        self.bytes.size()
    }

    /// Fills `buffer` from `offset` on. A format reads a footer this way.
    pub fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        SequentialReader { file: self.bytes.clone(), offset }.read_exact(buffer)
    }

    /// See [`RandomAccess::stream`].
    pub fn stream(&self, range: Range<u64>) -> Box<dyn Read + Send> {
        self.bytes.clone().stream(range)
    }

    /// The first 4 KiB, or the whole file if it is shorter. They are read once.
    pub fn head(&self) -> io::Result<&[u8]> {
        if let Some(head) = self.head.get() {
            return Ok(head);
        }
        let mut head = vec![0; self.size().min(HEAD_BYTES as u64) as usize];
        self.read_exact_at(0, &mut head)?;
        Ok(self.head.get_or_init(|| head))
    }

    /// Keeps the first bytes that a stream has given, so that [`head`](Self::head) need not read them.
    pub(crate) fn remember_head(&self, head: &[u8]) {
        self.head.get_or_init(|| head.to_vec());
    }

    /// Like [`stream`](Self::stream), for a library that seeks.
    pub(super) fn seekable(&self, range: Range<u64>) -> impl Read + Seek + Send + use<> {
        SeekableReader { file: self.clone(), offset: range.start, stream: self.stream(range) }
    }
}

struct SeekableReader {
    file: InputFile,
    offset: u64,
    stream: Box<dyn Read + Send>,
}

impl Read for SeekableReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).inspect(|&read| self.offset += read as u64)
    }
}

impl Seek for SeekableReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let target = match to {
            SeekFrom::Start(target) => Some(target),
            SeekFrom::End(by) => self.file.size().checked_add_signed(by),
            SeekFrom::Current(by) => self.offset.checked_add_signed(by),
        };
        let target = target.ok_or(io::ErrorKind::InvalidInput)?;
        if target != self.offset {
            // The range is empty because the next seek may come soon.
            (self.offset, self.stream) = (target, self.file.stream(target..target));
        }
        Ok(target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_footer_is_read_without_the_rest_and_a_stream_goes_on_past_its_range() {
        let (file, mut footer) = (InputFile::new("in", Arc::new(b"rows, then PAR1".to_vec())), [0; 4]);
        file.read_exact_at(file.size() - 4, &mut footer).unwrap();
        assert_eq!(&footer, b"PAR1");
        assert!(file.read_exact_at(file.size() - 3, &mut footer).is_err());
        assert_eq!(io::read_to_string(file.stream(6..8)).unwrap(), "then PAR1");
    }
}
