//! Encoding to a writer and decoding from a reader. From `std` it uses only the I/O traits, and does no I/O itself.

extern crate std;

use std::io::{self, BufReader, Read, Write};

use bincode::error::EncodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CodecError, ValueSource, layout};

/// Streams a value of any size into a writer.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, writer: &mut impl Write) -> io::Result<()> {
    match bincode::serde::encode_into_std_write(value, writer, layout()) {
        Ok(_) => Ok(()),
        Err(EncodeError::Io { inner, .. }) => Err(inner),
        Err(other) => Err(io::Error::other(other)),
    }
}

/// Streams a value of any size out of a reader. There is no limit here, so verify the bytes' checksum first.
pub fn decode_from<T: DeserializeOwned>(reader: &mut impl Read) -> Result<T, CodecError> {
    Ok(bincode::serde::decode_from_std_read(reader, layout())?)
}

/// Calls [`decode_from`] for each value.
pub struct Decoder<R>(pub R);

impl<R: Read> ValueSource for Decoder<R> {
    fn next<T: DeserializeOwned>(&mut self) -> Result<T, CodecError> {
        decode_from(&mut self.0)
    }
}

/// As [`Decoder`], and faster, since numbers are decoded where they lie in the buffer.
impl<R: Read> ValueSource for BufReader<R> {
    fn next<T: DeserializeOwned>(&mut self) -> Result<T, CodecError> {
        Ok(bincode::serde::decode_from_reader(self, layout())?)
    }
}

impl From<CodecError> for io::Error {
    fn from(error: CodecError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}
