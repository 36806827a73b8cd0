//! Checks how far a page really expands. With gzip, Brotli and framed LZ4, the library decompresses all of a page before it
//! compares the length with the header's.

use std::io::{self, Read};

use parquet::basic::Compression;

/// Snappy and LZ4 cannot shrink anything more than this.
pub const MAX_QUICK_CODEC_RATIO: i64 = 256;
pub const MAX_GZIP_RATIO: i64 = 1032;
/// The first seven bits of a stream in Brotli's extension for windows of up to 1 GiB, which a decoder fills before it
/// gives out a byte.
const LARGE_WINDOW: u8 = 0x11;

/// Whether the bytes expand to more than `claimed`. A page that cannot pass `limit` anyway is not decompressed twice, and
/// other damage is left for the library to report.
pub fn exceeds(codec: Compression, packed: &[u8], claimed: u64, limit: i64) -> bool {
    let may_pass_limit = |ratio: i64| packed.len() as i64 * ratio > limit;
    let unpacked: Box<dyn Read> = match codec {
        Compression::GZIP(_) if may_pass_limit(MAX_GZIP_RATIO) => Box::new(flate2::read::MultiGzDecoder::new(packed)),
        Compression::LZ4 if may_pass_limit(MAX_QUICK_CODEC_RATIO) => {
            Box::new(lz4_flex::frame::FrameDecoder::new(packed))
        }
        Compression::BROTLI(_) if packed.first().is_some_and(|first| first & 0x7f == LARGE_WINDOW) => return true,
        Compression::BROTLI(_) => Box::new(brotli::Decompressor::new(packed, 32 << 10)),
        _ => return false,
    };
    io::copy(&mut unpacked.take(claimed + 1), &mut io::sink()).is_ok_and(|length| length > claimed)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_frame_of_lz4_is_measured_if_it_could_pass_the_limit() {
        let mut frame = lz4_flex::frame::FrameEncoder::new(Vec::new());
        frame.write_all(&[0; 100_000]).unwrap();
        let frame = frame.finish().unwrap();
        let cases = [(99_999, 50_000), (100_000, 50_000), (99_999, 1 << 20)];
        assert_eq!(
            cases.map(|(claimed, limit)| exceeds(Compression::LZ4, &frame, claimed, limit)),
            [true, false, false]
        );
    }
}
