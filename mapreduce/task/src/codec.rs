//! The compression formats, and how each is read and written.

use std::io::{self, BufRead, Read, Write};

use serde::{Deserialize, Serialize};

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Codec {
    /// Files named `.gz`.
    Gzip,
    /// Files named `.zst`.
    Zstd,
    /// Files named `.bz2`.
    Bzip2,
    /// Files named `.deflate`: a zlib stream, Hadoop's default.
    Deflate,
    /// Files named `.xz`.
    Xz,
    /// Files named `.lz4`, in LZ4's frame format.
    Lz4,
}

impl Codec {
    /// The extension of a file so compressed, without its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
            Self::Bzip2 => "bz2",
            Self::Deflate => "deflate",
            Self::Xz => "xz",
            Self::Lz4 => "lz4",
        }
    }

    /// The codec that a file's extension names, in any letter case. Such a file is not split, but its content decides
    /// how it is read.
    pub fn of_path(path: &str) -> Option<Self> {
        let (_, extension) = path.rsplit_once('.')?;
        match extension.to_ascii_lowercase().as_str() {
            "gz" | "gzip" | "tgz" => Some(Self::Gzip),
            "zst" | "zstd" | "tzst" => Some(Self::Zstd),
            "bz2" | "bzip2" | "tbz2" => Some(Self::Bzip2),
            "deflate" => Some(Self::Deflate),
            "xz" | "txz" => Some(Self::Xz),
            "lz4" => Some(Self::Lz4),
            _ => None,
        }
    }
}

/// Makes the end of a stream an error. Tar and LZ4 mark their own ends, but their libraries also accept a stream that
/// just stops.
pub struct EofIsError<R>(pub R);

impl<R: Read> Read for EofIsError<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::new(io::ErrorKind::InvalidData, "it ends too soon")),
            read => Ok(read),
        }
    }
}

/// Reads every member of a compressed file.
pub(crate) fn unpack<'a>(codec: Codec, packed: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match codec {
        Codec::Gzip => Box::new(GzipMembers(flate2::bufread::GzDecoder::new(Box::new(packed)))),
        Codec::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(packed)?;
            // Admits files made with `zstd --long`.
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        Codec::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
        Codec::Deflate => Box::new(ZlibStreams(flate2::bufread::ZlibDecoder::new(Box::new(packed)))),
        Codec::Xz => Box::new(lzma_rust2::XzReader::new(packed, true)),
        Codec::Lz4 => Box::new(Lz4Frames(Some(lz4_flex::frame::FrameDecoder::new(EofIsError(packed))))),
    })
}

/// One gzip member after another. As for `gzip` itself, the file may be padded with zeros.
struct GzipMembers<'a>(flate2::bufread::GzDecoder<Box<dyn BufRead + 'a>>);

impl Read for GzipMembers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.0.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            let rest = self.0.get_mut();
            if rest.fill_buf()?.first().is_none_or(|&byte| byte == 0) {
                return match rest.bytes().find(|byte| !matches!(byte, Ok(0))).transpose()? {
                    Some(_) => Err(io::Error::new(io::ErrorKind::InvalidData, "zeros stand in place of a member")),
                    None => Ok(0),
                };
            }
            self.0 = flate2::bufread::GzDecoder::new(std::mem::replace(rest, Box::new(io::empty())));
        }
    }
}

/// One zlib stream after another.
struct ZlibStreams<'a>(flate2::bufread::ZlibDecoder<Box<dyn BufRead + 'a>>);

impl Read for ZlibStreams<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.0.read(buffer)?;
            if read > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(read);
            }
            let rest = std::mem::replace(self.0.get_mut(), Box::new(io::empty()));
            self.0.reset(rest);
        }
    }
}

/// One LZ4 frame after another. The library stops after each, and does not mind one that is cut between two blocks.
struct Lz4Frames<R: BufRead>(Option<lz4_flex::frame::FrameDecoder<EofIsError<R>>>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(frames) = &mut self.0 {
            let read = frames.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            if frames.get_mut().0.fill_buf()?.is_empty() {
                self.0 = None;
            }
        }
        Ok(0)
    }
}

/// Writes a file, compressed at the level that the codec's own tool has by default.
pub(crate) enum Compressor<W: Write> {
    Plain(W),
    Gzip(flate2::write::GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
    Bzip2(bzip2::write::BzEncoder<W>),
    Deflate(flate2::write::ZlibEncoder<W>),
    Xz(Box<lzma_rust2::XzWriter<W>>),
    Lz4(Box<lz4_flex::frame::FrameEncoder<W>>),
}

impl<W: Write> Compressor<W> {
    pub fn new(codec: Option<Codec>, file: W) -> io::Result<Self> {
        Ok(match codec {
            None => Self::Plain(file),
            Some(Codec::Gzip) => Self::Gzip(flate2::write::GzEncoder::new(file, flate2::Compression::default())),
            Some(Codec::Zstd) => {
                let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
            Some(Codec::Bzip2) => Self::Bzip2(bzip2::write::BzEncoder::new(file, bzip2::Compression::best())),
            Some(Codec::Deflate) => {
                Self::Deflate(flate2::write::ZlibEncoder::new(file, flate2::Compression::default()))
            }
            Some(Codec::Xz) => Self::Xz(lzma_rust2::XzWriter::new(file, lzma_rust2::XzOptions::with_preset(6))?.into()),
            Some(Codec::Lz4) => {
                let frame = lz4_flex::frame::FrameInfo::new().content_checksum(true);
                Self::Lz4(lz4_flex::frame::FrameEncoder::with_frame_info(frame, file).into())
            }
        })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
            Self::Bzip2(encoder) => encoder.write_all(bytes),
            Self::Deflate(encoder) => encoder.write_all(bytes),
            Self::Xz(encoder) => encoder.write_all(bytes),
            Self::Lz4(encoder) => encoder.write_all(bytes),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(file) => Ok(file),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Deflate(encoder) => encoder.finish(),
            Self::Xz(encoder) => encoder.finish(),
            Self::Lz4(encoder) => Ok(encoder.finish()?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_may_end_in_zeros_but_not_go_on_after_them() {
        let mut compressor = Compressor::new(Some(Codec::Gzip), Vec::new()).unwrap();
        compressor.write_all(b"a\n").unwrap();
        let (member, zeros) = (compressor.finish().unwrap(), vec![0; 512]);
        let read = |parts: &[&[u8]]| io::read_to_string(unpack(Codec::Gzip, &parts.concat()[..]).unwrap()).ok();
        assert_eq!(read(&[&member, &member, &zeros]).as_deref(), Some("a\na\n"));
        assert_eq!([read(&[&member, &zeros, &member]), read(&[&zeros]), read(&[&member, b"x"])], [None, None, None]);
    }
}
