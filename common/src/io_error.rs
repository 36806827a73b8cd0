//! An operating system's error in a form that can be cloned, compared and sent to another process.

use std::io;

use serde::{Deserialize, Serialize};

/// The kind and the message of an [`io::Error`]. It is displayed as the original was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct IoError {
    #[serde(with = "kind_as_index")]
    kind: io::ErrorKind,
    message: String,
}

/// The kinds that cross the wire, encoded by position. Every other kind becomes `Other`.
const KINDS: [io::ErrorKind; 10] = {
    use io::ErrorKind::*;
    [
        Other,
        NotFound,
        PermissionDenied,
        AlreadyExists,
        InvalidData,
        UnexpectedEof,
        TimedOut,
        ReadOnlyFilesystem,
        StorageFull,
        QuotaExceeded,
    ]
};

impl IoError {
    pub fn kind(&self) -> io::ErrorKind {
        self.kind
    }

    /// Whether a write failed because the disk or the user's quota is full.
    pub fn is_disk_full(&self) -> bool {
        matches!(self.kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}

impl From<&io::Error> for IoError {
    fn from(error: &io::Error) -> Self {
        let kind = if KINDS.contains(&error.kind()) { error.kind() } else { io::ErrorKind::Other };
        Self { kind, message: error.to_string() }
    }
}

impl From<io::Error> for IoError {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

mod kind_as_index {
    use std::io::ErrorKind;

    use serde::{Deserialize, Deserializer, Serializer};

    use super::KINDS;

    pub fn serialize<S: Serializer>(kind: &ErrorKind, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(KINDS.iter().position(|known| known == kind).unwrap_or(0) as u8)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ErrorKind, D::Error> {
        u8::deserialize(deserializer).map(|index| KINDS.get(usize::from(index)).copied().unwrap_or(ErrorKind::Other))
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;
    use crate::codec;

    #[test]
    fn the_message_and_a_full_disk_survive_encoding() {
        for (errno, is_full) in [(Errno::NOSPC, true), (Errno::DQUOT, true), (Errno::NOENT, false), (Errno::IO, false)]
        {
            let original = io::Error::from(errno);
            let received: IoError = codec::decode(&codec::encode(&IoError::from(&original))).unwrap();
            assert_eq!((received.to_string(), received.is_disk_full()), (original.to_string(), is_full));
            assert_eq!(received, IoError::from(original));
        }
    }
}
