//! The one binary encoding of everything stored or sent, and the magic and version that open each file and protocol.
//!
//! The encoding does not describe itself, so a type changes only by a new last variant or a new [`Format`] version.

mod io;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use bincode::config::{self, Config};
use bincode::error::DecodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::io::{Decoder, decode_from, encode_into};

/// The most that [`decode`] reads or allocates for one value.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub(crate) const fn layout() -> config::Configuration {
    config::standard().with_little_endian().with_variable_int_encoding()
}

const fn limited() -> impl Config {
    layout().with_limit::<MAX_MESSAGE_BYTES>()
}

/// Why bytes could not be read as a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("it is not a Chunkmill {0}")]
    WrongMagic(&'static str),
    #[error("it is a {name} of version {found}, and this program knows versions up to {known}; upgrade Chunkmill here")]
    NewerVersion { name: &'static str, found: u16, known: u16 },
    #[error("it is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("it is malformed ({0})")]
    Malformed(String),
}

impl From<DecodeError> for CodecError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::LimitExceeded => Self::TooLarge,
            other => Self::Malformed(other.to_string()),
        }
    }
}

/// Encodes a value.
///
/// # Panics
/// If the type's `Serialize` fails or yields a sequence of unknown length, which is a bug in that type.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    encode_after(Vec::new(), value)
}

/// Encodes a value at the end of `bytes`.
pub fn encode_after<T: Serialize + ?Sized>(mut bytes: Vec<u8>, value: &T) -> Vec<u8> {
    encode_into(value, &mut bytes).expect("our own types can be encoded into memory");
    bytes
}

/// Decodes a value that takes up the whole of `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    match bincode::serde::decode_from_slice(bytes, limited())? {
        (value, used) if used == bytes.len() => Ok(value),
        (_, used) => Err(CodecError::Malformed(format!("{} bytes follow its end", bytes.len() - used))),
    }
}

/// Encoded values, one after another.
pub trait ValueSource {
    fn next<T: DeserializeOwned>(&mut self) -> Result<T, CodecError>;
}

/// A kind of stored file or protocol, and the newest version of it that this program knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format {
    /// What messages call it, such as "replica file".
    pub name: &'static str,
    pub magic: [u8; 4],
    pub version: u16,
}

impl Format {
    pub const HEADER_BYTES: usize = 6;

    pub const fn new(name: &'static str, magic: [u8; 4], version: u16) -> Self {
        Self { name, magic, version }
    }

    /// All protocols share one version, since members talk only to their own release.
    pub const fn protocol(name: &'static str, magic: [u8; 4]) -> Self {
        Self::new(name, magic, 2)
    }

    /// The magic, then the version in little-endian order.
    pub const fn header(&self) -> [u8; Self::HEADER_BYTES] {
        let ([a, b, c, d], [low, high]) = (self.magic, self.version.to_le_bytes());
        [a, b, c, d, low, high]
    }

    /// Returns the version with which `bytes` open, if they are of this format and not from a later release.
    pub fn check(&self, bytes: &[u8]) -> Result<u16, CodecError> {
        let Some(&[low, high, ..]) = bytes.strip_prefix(&self.magic) else {
            return Err(CodecError::WrongMagic(self.name));
        };
        match u16::from_le_bytes([low, high]) {
            found if found > self.version => {
                Err(CodecError::NewerVersion { name: self.name, found, known: self.version })
            }
            found => Ok(found),
        }
    }

    /// The header, then the value.
    pub fn encode<T: Serialize + ?Sized>(&self, value: &T) -> Vec<u8> {
        encode_after(self.header().to_vec(), value)
    }

    /// The inverse of [`Format::encode`].
    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, CodecError> {
        self.check(bytes)?;
        decode(&bytes[Self::HEADER_BYTES..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Format = Format::new("note", *b"CMNO", 2);

    #[test]
    fn the_encoding_never_changes() {
        let value = (7u8, 300u64, "hi".to_owned(), Some(-1i32));
        let bytes = b"CMNO\x02\x00\x07\xfb\x2c\x01\x02hi\x01\x01";
        assert_eq!(NOTE.encode(&value), bytes);
        assert_eq!(NOTE.decode(bytes), Ok(value));
    }

    #[test]
    fn a_newer_version_is_refused_naming_both() {
        let message = NOTE.decode::<u8>(&Format { version: 9, ..NOTE }.encode(&1u8)).unwrap_err().to_string();
        assert!(message.contains("version 9") && message.contains("up to 2"), "{message}");
        assert_eq!(NOTE.check(b"CMNO\x01\x00"), Ok(1));
    }

    #[test]
    fn cut_padded_and_foreign_bytes_are_errors() {
        let bytes = NOTE.encode("some text");
        for length in 0..bytes.len() {
            assert!(NOTE.decode::<String>(&bytes[..length]).is_err());
        }
        assert!(NOTE.decode::<String>(&[&bytes[..], b"x"].concat()).is_err());
        assert_eq!(NOTE.decode::<String>(b"\x7fELF\x01\x00\x00"), Err(CodecError::WrongMagic("note")));
    }

    #[test]
    fn a_huge_length_is_refused_before_it_is_allocated() {
        assert_eq!(decode::<String>(&encode(&(1u64 << 50))), Err(CodecError::TooLarge));
    }
}
