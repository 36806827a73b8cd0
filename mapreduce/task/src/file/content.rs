//! What the first bytes of a file say that it is.

use crate::codec::Codec;

/// How many of a file's first bytes are looked at.
pub const HEAD_BYTES: usize = 4096;

/// The first bytes of a kv file. The last is the version.
pub const KV_MAGIC: [u8; 8] = *b"CMILLKV\x01";

/// Whether the file is a kv file, of any version.
pub fn is_kv(head: &[u8]) -> bool {
    head.starts_with(&KV_MAGIC[..7])
}

/// Whether the file is Parquet. The magic is followed by a page's header or the footer, which start alike.
pub fn is_parquet(head: &[u8]) -> bool {
    head.starts_with(b"PAR1\x15")
}

/// The codec that packed a file. `named` is the one that its name suggests.
pub fn codec(head: &[u8], named: Option<Codec>) -> Option<Codec> {
    // Text can start like any of these, but it does not go on with control characters.
    let is_text = !head.iter().any(|&byte| is_control(byte));
    let found = match head {
        _ if is_text => None,
        _ if infer::archive::is_gz(head) => Some(Codec::Gzip),
        _ if infer::archive::is_zst(head) => Some(Codec::Zstd),
        _ if infer::archive::is_xz(head) => Some(Codec::Xz),
        _ if infer::archive::is_lz4(head) => Some(Codec::Lz4),
        [_, _, _, b'1'..=b'9', b'1' | 0x17, ..] if infer::archive::is_bz2(head) => Some(Codec::Bzip2),
        _ => None,
    };
    found.or(named.filter(|&named| is_start_of(named, head)))
}

/// A file that was cut within its first bytes is known only by its name, and so is a zlib stream, which has no magic.
fn is_start_of(codec: Codec, head: &[u8]) -> bool {
    let magic: &[u8] = match (codec, head) {
        (_, []) => return false,
        (Codec::Deflate, &[method, flags, ..]) => {
            return method & 15 == 8 && u16::from_be_bytes([method, flags]) % 31 == 0;
        }
        (Codec::Deflate, _) => b"\x78",
        (Codec::Gzip, _) => b"\x1f\x8b",
        (Codec::Zstd, _) => b"\x28\xb5\x2f\xfd",
        (Codec::Bzip2, [b'B', b'Z', b'h', _, block @ ..]) => return agree(block, b"1AY&SY"),
        (Codec::Bzip2, _) => b"BZh",
        (Codec::Xz, _) => b"\xfd7zXZ",
        (Codec::Lz4, _) => b"\x04\x22\x4d\x18",
    };
    agree(head, magic)
}

fn agree(a: &[u8], b: &[u8]) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Archive {
    Tar,
    Zip,
}

pub fn archive(head: &[u8]) -> Option<Archive> {
    if is_tar(head) {
        Some(Archive::Tar)
    } else {
        (infer::archive::is_zip(head) && head.contains(&0)).then_some(Archive::Zip)
    }
}

/// A tar file without members is all zeros. So is the start of a log that was truncated while it was written, so the
/// name decides.
pub fn is_empty_tar(path: &str, head: &[u8]) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    (name.contains(".tar") || name.ends_with(".tgz")) && head.len() >= 1024 && head.iter().all(|&byte| byte == 0)
}

/// The oldest tar files have no magic, so those are known by the checksum of their first header.
fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.get(..512).filter(|block| block.contains(&0)) else { return false };
    let (header, mut summed) = (tar::Header::from_byte_slice(block), tar::Header::from_byte_slice(block).clone());
    summed.set_cksum();
    header.as_ustar().is_some() || header.as_gnu().is_some() || header.cksum().ok() == summed.cksum().ok()
}

/// Why a file is not text, if it is not. `delimiter` is the user's, and shows that odd bytes are expected.
pub fn why_not_text(head: &[u8], delimiter: Option<&[u8]>) -> Option<String> {
    const WHOLE_FILE: &str = "--format whole-file gives it to the job as it is";
    if is_kv(head) {
        return Some("it is a kv file; pass --format kv".into());
    }
    if is_parquet(head) {
        return Some(format!("it is not text but Parquet; --format parquet reads its rows, and {WHOLE_FILE}"));
    }
    let has_nul = head.contains(&0) && !delimiter.is_some_and(|delimiter| delimiter.contains(&0));
    let is_pdf = head.starts_with(b"%PDF-") && memchr::memmem::find(head, b" 0 obj").is_some();
    if let Some(kind) = ((has_nul && !starts_as_text(head)) || is_pdf).then(|| binary_kind(head)).flatten() {
        return Some(format!("it is not text but {kind}; {WHOLE_FILE}"));
    }
    if delimiter.is_some() || !is_binary(head) {
        return None;
    }
    let every_other_is_nul =
        |first| head.len() > 3 && head.iter().skip(first).step_by(2).take(8).all(|&byte| byte == 0);
    Some(match (every_other_is_nul(0), every_other_is_nul(1)) {
        (false, true) => "it looks like UTF-16 without a byte-order mark; pass --encoding utf-16le".into(),
        (true, false) => "it looks like UTF-16 without a byte-order mark; pass --encoding utf-16be".into(),
        _ => format!(r"it is binary, not text; {WHOLE_FILE}, and --delimiter '\n' or '\0' cuts it into records"),
    })
}

/// A log that holds a run of NULs may happen to start with a magic number, such as `BM` or `ORC`.
fn starts_as_text(head: &[u8]) -> bool {
    let first_line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
    head.first().is_some_and(u8::is_ascii) && !first_line.contains(&0) && !is_binary(head)
}

fn binary_kind(head: &[u8]) -> Option<String> {
    // The formats of data that `infer` does not know.
    const TABLES: [(&[u8], &str); 8] = [
        (b"PAR1", "Parquet"),
        (b"ORC", "ORC"),
        (b"Obj\x01", "Avro"),
        (b"ARROW1", "Arrow"),
        (b"SEQ\x06", "a Hadoop SequenceFile"),
        (b"\x93NUMPY", "a NumPy array"),
        (b"\x89HDF", "HDF5"),
        (b"\xff\x06\0\0sNaPpY", "Snappy"),
    ];
    let table = TABLES.iter().find(|(magic, _)| head.starts_with(magic)).map(|&(_, name)| name.to_owned());
    let other = || infer::get(head).filter(|kind| kind.matcher_type() != infer::MatcherType::Text);
    table.or_else(|| other().map(|kind| format!("a {} file ({})", kind.extension(), kind.mime_type())))
}

/// Text holds a few kinds of control characters at most: Hive's separators, say, or the NULs that a
/// crash left in a log.
fn is_binary(head: &[u8]) -> bool {
    let kinds = head.iter().fold(0_u32, |kinds, &byte| kinds | u32::from(is_control(byte)) << (byte & 31));
    if kinds & 1 == 0 {
        return kinds.count_ones() >= 8;
    }
    let nul_runs = head.chunk_by(|a, b| a == b).filter(|run| run[0] == 0).count();
    let lines = memchr::memchr_iter(b'\n', head).count().max(1);
    let is_utf8 = str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none());
    let utf16_line_end = head.windows(2).filter(|pair| pair == b"\n\0").count() >= lines && nul_runs > lines;
    let has_one_gap = kinds == 1 && nul_runs == 1;
    kinds.count_ones() >= 5 || (!is_utf8 && !has_one_gap) || nul_runs > 2 * lines || utf16_line_end
}

/// Whether a byte is a control character that text does not have. Bell, backspace, white space and ESC are allowed.
fn is_control(byte: u8) -> bool {
    byte < 32 && !matches!(byte, 7..=13 | 27)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_starts_like_a_magic_number_is_text() {
        let mustard = [&[b'x'; 256][..], b"mustard", &[b'x'; 300]].concat();
        let texts: [&[u8]; 14] = [
            b"caf\xe9\n\0\0\0\0\nafter\n",
            b"ORCL,12\n\0\0\0\0after\n",
            b"BZh91AY&SY opens a bzip2 file\n",
            b"BZh\x01is a Hive row\n",
            b"PK is Pakistan\n",
            b"BMW M\xfcnchen\n",
            b"MZ\n",
            b"%PDF-1.4 is old\n",
            b"PAR1 is a gene\n",
            b"GIF89a\n",
            b"(\xb5/\xfd\n",
            b"a\x01b\x02c\x03d\n\x1b[31mred\x1b[0m\n",
            b"before a crash\n\0\0\0\0\0\0after it\n",
            &mustard,
        ];
        for text in texts {
            let seen = (codec(text, None), archive(text), why_not_text(text, None));
            assert_eq!(seen, (None, None, None), "{}", text.escape_ascii());
        }
    }

    #[test]
    fn binary_files_are_named() {
        let noise = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(1..)).take(HEAD_BYTES));
        let cases: [(&[u8], &str); 6] = [
            (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "image/png"),
            (b"PAR1\x15\x00\x15\x14", "Parquet"),
            (b"%PDF-1.4\n1 0 obj\n", "pdf"),
            (b"a\0\n\0b\0\n\0", "--encoding utf-16le"),
            (b"./a\0./b\0./c\0", "--delimiter"),
            (&noise, "binary"),
        ];
        for (head, words) in cases {
            assert!(why_not_text(head, None).unwrap().contains(words), "{words}");
        }
        assert_eq!(why_not_text(b"BMW\0MZ\0./c\0", Some(b"\0")), None);
    }
}
