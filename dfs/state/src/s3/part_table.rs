//! Where the parts of a completed upload lie in its object, and their checksums. Extents cannot say, since compaction
//! merges them.
//!
//! The table is an attribute of the file. It holds the stamp of the content that it describes, the length of a checksum,
//! and the length and the name of the algorithm. Then each part has the offset of its end, and its checksum.

use alloc::borrow::ToOwned;
use alloc::vec::Vec;

use super::types::{ListPage, MAX_CHECKSUM_BYTES, ObjectPart, ObjectParts, UploadMetadata};
use crate::namespace::FileInode;
use crate::{Refusal, Stamp};

/// `ends` has the offset at which each part ends.
pub(super) fn encode(stamp: Stamp, ends: &[u64], metadata: &UploadMetadata) -> Result<Vec<u8>, Refusal> {
    let UploadMetadata { algorithm, part_checksums, .. } = metadata;
    let width = part_checksums.len().checked_div(ends.len()).unwrap_or(0);
    if width * ends.len() != part_checksums.len() || width.max(algorithm.len()) > MAX_CHECKSUM_BYTES {
        return Err(Refusal::Invalid("the parts' checksums are too long, or differ in length".to_owned()));
    }
    let mut table = [&stamp.to_bytes()[..], &[width as u8, algorithm.len() as u8], algorithm.as_bytes()].concat();
    table.reserve_exact(size_of_val(ends) + part_checksums.len());
    for (index, end) in ends.iter().enumerate() {
        table.extend(end.to_le_bytes());
        table.extend(&part_checksums[index * width..][..width]);
    }
    Ok(table)
}

/// The parts that follow the first `after`, unless the file has no table for its present content. Whoever may write
/// a file may set its attributes, so the table is not trusted.
pub(super) fn read(file: &FileInode, after: u16, limit: usize) -> Option<ObjectParts> {
    let (&[width, name_length], rest) = file.part_table()?.split_first_chunk()?;
    let (algorithm, rows) = rest.split_at_checked(name_length.into())?;
    let rows = rows.chunks_exact(size_of::<u64>() + usize::from(width));
    let total = u16::try_from(rows.len()).ok()?;
    let row = |number: u16| {
        let (&end, checksum) = rows.clone().nth(number.checked_sub(1)?.into())?.split_first_chunk()?;
        Some((u64::from_le_bytes(end).min(file.length()), checksum))
    };
    let part = |before: u16| {
        let (start, (end, checksum)) = (row(before).map_or(0, |(end, _)| end), row(before + 1)?);
        Some(ObjectPart { number: before + 1, range: start.min(end)..end, checksum: checksum.to_vec() })
    };
    let algorithm = str::from_utf8(algorithm).ok()?.to_owned();
    Some(ObjectParts { total, algorithm, page: ListPage::first(limit, (after..total).filter_map(part)) })
}
