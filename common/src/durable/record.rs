//! A small file that holds one value: its format's header, the value, and a CRC-32 of both.

use std::io;
use std::path::Path;

use super::{Disk, write_atomically};
use crate::codec::Format;
use crate::rpc::Message;

/// Replaces the file, atomically and durably.
pub fn save_record(disk: &dyn Disk, path: &Path, format: Format, value: &impl Message) -> io::Result<()> {
    let mut bytes = format.encode(value);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    write_atomically(disk, path, &bytes)
}

/// Reads what [`save_record`] wrote, or nothing if there is no such file.
pub fn load_record<T: Message>(path: &Path, format: Format) -> io::Result<Option<T>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    match bytes.split_last_chunk() {
        Some((body, &crc)) if crc32fast::hash(body).to_le_bytes() == crc => Ok(Some(format.decode(body)?)),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!(
                "the {} is damaged; if the folder belongs to this cluster, remove that file and start again",
                format.name
            ),
        )),
    }
}
