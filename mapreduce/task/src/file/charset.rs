//! Text in an encoding other than UTF-8, or that must be checked to be UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{DecoderResult, Encoding};

use crate::error::{FormatError, OptionsError};

/// Python's and iconv's names, without punctuation, that are no WHATWG label.
const ALIASES: [(&str, &str); 12] = [
    ("utf8sig", "utf-8"),
    ("utf8bom", "utf-8"),
    ("cp65001", "utf-8"),
    ("cp932", "shift_jis"),
    ("cp936", "gbk"),
    ("cp949", "euc-kr"),
    ("cp950", "big5"),
    ("cp874", "windows-874"),
    ("macroman", "macintosh"),
    ("maccyrillic", "x-mac-cyrillic"),
    ("iso2022jp", "iso-2022-jp"),
    ("iso885916", "iso-8859-16"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charset {
    /// To WHATWG this is windows-1252, in which no byte is invalid.
    Ascii,
    Other(&'static Encoding),
}

impl Charset {
    /// Letter case and punctuation do not count.
    pub fn named(name: &str) -> Result<Self, OptionsError> {
        let bare = name.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let alias = ALIASES.iter().find(|(alias, _)| *alias == bare).map_or(name, |&(_, label)| label);
        let hyphenated = bare.char_indices().map(|(at, _)| format!("{}-{}", &bare[..at], &bare[at..]));
        let mut labels = [alias.to_owned(), bare.clone()].into_iter().chain(hyphenated);
        match labels.find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())) {
            _ if matches!(&bare[..], "ascii" | "usascii") => Ok(Self::Ascii),
            Some(encoding) => Ok(Self::Other(encoding)),
            None if bare.starts_with("utf32") => Err(OptionsError(UTF32.to_owned())),
            None => Err(OptionsError(format!(
                "unknown encoding {name:?}; --encoding takes a name such as utf-16le, latin1 or shift_jis"
            ))),
        }
    }

    /// What a file that starts with `head` is decoded from, if anything. A byte-order mark overrides `named`.
    pub fn of_file(named: Option<Self>, head: &[u8]) -> Result<Option<Self>, FormatError> {
        if let [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] = head {
            return Err(FormatError(format!("it is UTF-32. {UTF32}")));
        }
        Ok(match Encoding::for_bom(head) {
            Some((marked, _)) if named.is_some() || marked != encoding_rs::UTF_8 => Some(Self::Other(marked)),
            _ => named,
        })
    }

    /// Whether its text holds no more NULs and control characters than it would in UTF-8.
    pub fn is_ascii_compatible(self) -> bool {
        self.encoding().is_ascii_compatible()
    }

    fn encoding(self) -> &'static Encoding {
        match self {
            Self::Ascii => encoding_rs::UTF_8,
            Self::Other(encoding) => encoding,
        }
    }
}

const UTF32: &str = "UTF-32 is not supported; convert it with \"iconv -f utf-32 -t utf-8\"";

/// Gives UTF-8 without a byte-order mark, and fails at the first byte that is invalid.
pub(crate) struct Decoded<R> {
    charset: Charset,
    encoded: BufReader<R>,
    /// Gone once it has been told of the end.
    decoder: Option<encoding_rs::Decoder>,
    /// How many encoded bytes it has taken.
    offset: u64,
    text: Cursor<Vec<u8>>,
}

impl<R: Read> Decoded<R> {
    pub fn new(charset: Charset, encoded: R) -> Self {
        let decoder = Some(charset.encoding().new_decoder_with_bom_removal());
        Self {
            charset,
            encoded: BufReader::with_capacity(64 << 10, encoded),
            decoder,
            offset: 0,
            text: Cursor::default(),
        }
    }

    fn decode_more(&mut self, mut decoder: encoding_rs::Decoder) -> io::Result<()> {
        let (bytes, mut text) = (self.encoded.fill_buf()?, std::mem::take(&mut self.text).into_inner());
        if self.charset == Charset::Ascii && !bytes.is_ascii() {
            return Err(invalid(self.offset + Encoding::ascii_valid_up_to(bytes) as u64, "ASCII"));
        }
        text.resize(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0), 0);
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(bytes, &mut text, bytes.is_empty());
        self.offset += read as u64;
        if let DecoderResult::Malformed(length, after) = result {
            return Err(invalid(self.offset.saturating_sub(u64::from(length + after)), decoder.encoding().name()));
        }
        self.decoder = (!bytes.is_empty()).then_some(decoder);
        self.encoded.consume(read);
        text.truncate(written);
        self.text = Cursor::new(text);
        Ok(())
    }
}

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty()
            && let Some(decoder) = self.decoder.take()
        {
            self.decode_more(decoder)?;
        }
        self.text.read(buffer)
    }
}

fn invalid(offset: u64, name: &str) -> io::Error {
    let name = name.to_ascii_lowercase();
    io::Error::other(FormatError(format!("byte {offset} is not valid {name}; pass the file's own --encoding")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_known() {
        for (label, spellings) in [
            ("latin1", "latin-1 Latin_1 ISO_8859_1 iso8859-1 cp1252 windows_1252"),
            ("utf-16le", "utf_16 UTF16 utf-16-le utf_16_le"),
            ("utf-16be", "utf_16_be UTF16BE"),
            ("utf-8", "utf8 UTF_8 utf-8-sig"),
            ("shift_jis", "Shift-JIS shiftjis cp932"),
            ("euc-kr", "euc_kr cp949"),
        ] {
            let wanted = Charset::Other(Encoding::for_label(label.as_bytes()).unwrap());
            spellings
                .split(' ')
                .for_each(|spelling| assert_eq!(Charset::named(spelling).ok(), Some(wanted), "{spelling}"));
        }
    }

    #[test]
    fn an_invalid_byte_is_found_wherever_it_lies() {
        let decode = |name, bytes: &[u8]| {
            io::read_to_string(Decoded::new(Charset::named(name).unwrap(), bytes)).map_err(|error| error.to_string())
        };
        let fails_at = |name, bytes: &[u8], at: usize| {
            let error = decode(name, bytes).unwrap_err();
            assert!(error.starts_with(&format!("byte {at} is not valid")), "{error}");
        };
        for at in [0, 1, (64 << 10) - 1, 64 << 10, 100_000] {
            for (name, bad) in
                [("utf-8", &b"\xe9\n"[..]), ("utf-8", b"\xe2\x82"), ("ascii", b"\xc3\xa9"), ("sjis", b"\x81")]
            {
                fails_at(name, &[&vec![b'a'; at], bad].concat(), at);
            }
        }
        fails_at("utf-16", b"\xff\xfea\0\x00\xd8a\0", 4);
        fails_at("utf-16", b"a\0b", 2);
        assert_eq!(decode("utf-8", "\u{feff}\u{fffd}".as_bytes()).unwrap(), "\u{fffd}");
    }
}
