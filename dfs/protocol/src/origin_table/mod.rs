//! The origin table, at the start of every compacted chunk. It lists the chunks that held its bytes before, so that
//! metadata of any age, which names those chunks, can be pointed at this one.
//!
//! After the header, each origin is six zigzag varints: the differences between its fields and those predicted from the
//! previous origin. An appended record or a packed file thus costs about six bytes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chunkmill_common::codec::{CodecError, Format};
use chunkmill_dfs_state::{ChunkId, Extent, WriteId};

use crate::transfer::MAX_CHUNK_BYTES;

const FORMAT: Format = Format::new("origin table", *b"CMor", 1);
const NUMBER_BITS: u32 = WriteId::CHUNK_IDS.ilog2();

/// A range of the compacted chunk, and where its bytes were before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExtentOrigin {
    pub chunk: ChunkId,
    offset: u32,
    length: u32,
    /// Counts from the end of the table.
    position: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginTable {
    data_length: u32,
    origins: Vec<ExtentOrigin>,
}

impl ExtentOrigin {
    fn end(&self) -> u32 {
        self.offset + self.length
    }

    /// The old chunk and the distance that the bytes moved. It is equal for origins that were moved together.
    fn shift(&self) -> (ChunkId, i64) {
        (self.chunk, i64::from(self.position) - i64::from(self.offset))
    }

    /// The era, serial and number of the chunk, and then the offset, length and position.
    fn fields(&self) -> [u64; 6] {
        let (id, write) = (self.chunk.to_u128() as u64, self.chunk.write().0);
        let number = id % u64::from(WriteId::CHUNK_IDS);
        [write.era, write.serial, number, self.offset.into(), self.length.into(), self.position.into()]
    }

    fn from_fields([era, serial, number, offset, length, position]: [u64; 6], data_length: u32) -> Option<Self> {
        let fits = serial < 1 << (64 - NUMBER_BITS)
            && number < u64::from(WriteId::CHUNK_IDS)
            && offset.checked_add(length)? <= u64::from(MAX_CHUNK_BYTES)
            && position.checked_add(length)? <= u64::from(data_length);
        let chunk = ChunkId::from_u128(u128::from(era) << 64 | u128::from(serial << NUMBER_BITS | number));
        fits.then_some(Self { chunk, offset: offset as u32, length: length as u32, position: position as u32 })
    }

    /// The likeliest fields of the next origin.
    fn expected_next(&self) -> [u64; 6] {
        let [era, serial, number, offset, length, position] = self.fields();
        [era, serial, number, offset, length, position + length]
    }

    /// Where the bytes of `extent` are now. `origins` are those of its chunk, from [`OriginTable::by_chunk`].
    pub fn find(origins: &[Self], extent: &Extent) -> Option<u32> {
        let origin = origins[..origins.partition_point(|origin| origin.offset <= extent.offset)].last()?;
        (extent.in_chunk().end <= origin.end()).then(|| origin.position + (extent.offset - origin.offset))
    }
}

impl OriginTable {
    /// The format's header, the table's length and the data's.
    pub const HEADER_BYTES: u32 = Format::HEADER_BYTES as u32 + 8;

    /// Builds the table of a chunk whose data is `sources` end to end, which must fit into one chunk. `inherited` has
    /// the table, and its length, of each compacted chunk among the sources.
    pub fn new(sources: &[Extent], inherited: &BTreeMap<ChunkId, (u32, Self)>) -> Self {
        let (mut origins, mut data_length) = (Vec::new(), 0);
        for &Extent { chunk, offset, length, .. } in sources {
            origins.push(ExtentOrigin { chunk, offset, length, position: data_length });
            data_length += length;
        }
        origins.sort_unstable_by_key(|origin| (origin.chunk, origin.offset));
        let mut earlier = Vec::new();
        for taken in origins.chunk_by(|a, b| a.chunk == b.chunk) {
            if let Some((table_length, table)) = inherited.get(&taken[0].chunk) {
                table.carry_over(*table_length, taken, &mut earlier);
            }
        }
        origins.append(&mut earlier);
        origins.sort_unstable_by_key(|origin| (origin.shift(), origin.offset));
        origins.dedup_by(|next, joined| {
            let adjoins = next.shift() == joined.shift() && next.offset <= joined.end();
            if adjoins {
                joined.length = joined.end().max(next.end()) - joined.offset;
            }
            adjoins
        });
        origins.sort_unstable_by_key(|origin| (origin.chunk, origin.offset, origin.position));
        Self { data_length, origins }
    }

    /// Adds the origins of the parts that are `taken` out of this table's chunk. Those ascend, and may overlap.
    fn carry_over(&self, table_length: u32, taken: &[ExtentOrigin], carried: &mut Vec<ExtentOrigin>) {
        let furthest = |reach: &mut u32, part: &ExtentOrigin| {
            *reach = part.end().max(*reach);
            Some(*reach)
        };
        let reaches: Vec<u32> = taken.iter().scan(0, furthest).collect();
        for origin in &self.origins {
            let (start, end) = (table_length + origin.position, table_length + origin.position + origin.length);
            let near = taken[reaches.partition_point(|reach| *reach <= start)..].iter();
            for part in near.take_while(|part| part.offset < end).filter(|part| part.end() > start) {
                let (from, to) = (start.max(part.offset), end.min(part.end()));
                let (offset, position) = (origin.offset + (from - start), part.position + (from - part.offset));
                carried.push(ExtentOrigin { chunk: origin.chunk, offset, length: to - from, position });
            }
        }
    }

    pub fn data_length(&self) -> u32 {
        self.data_length
    }

    /// Keeps only the origins in the `wanted` chunks, and sorts them for look-ups. Bytes copied twice are kept once.
    pub fn narrow(&mut self, mut wanted: impl FnMut(ChunkId) -> bool) {
        self.origins.retain(|origin| wanted(origin.chunk));
        self.origins.sort_by_key(|origin| (origin.chunk, origin.offset, Reverse(origin.length)));
        self.origins.dedup_by(|next, wider| next.chunk == wider.chunk && next.end() <= wider.end());
        self.origins.shrink_to_fit();
    }

    /// The origins, grouped by their old chunk. The table must have been narrowed.
    pub fn by_chunk(&self) -> impl Iterator<Item = &[ExtentOrigin]> {
        self.origins.chunk_by(|a, b| a.chunk == b.chunk)
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut body, mut expected) = (Vec::new(), [0; 6]);
        for origin in &self.origins {
            for (field, expected) in origin.fields().into_iter().zip(expected) {
                put_difference(&mut body, field.wrapping_sub(expected).cast_signed());
            }
            expected = origin.expected_next();
        }
        let length = Self::HEADER_BYTES + body.len() as u32;
        [&FORMAT.header()[..], &length.to_le_bytes(), &self.data_length.to_le_bytes(), &body].concat()
    }

    /// The length of the table with which `opening`, the start of a chunk, begins.
    pub fn length_of(opening: &[u8]) -> Result<u32, CodecError> {
        read_header(opening).map(|(length, _)| length)
    }

    /// Reads the table from the start of a chunk, and returns its length with it.
    pub fn decode(opening: &[u8]) -> Result<(u32, Self), CodecError> {
        let (length, data_length) = read_header(opening)?;
        let body = opening.get(Self::HEADER_BYTES as usize..length as usize);
        let mut body = body.ok_or_else(|| malformed("it ends early"))?;
        let (mut origins, mut fields) = (Vec::new(), [0u64; 6]);
        while !body.is_empty() {
            for field in &mut fields {
                let difference = take_difference(&mut body).ok_or_else(|| malformed("a number is cut off"))?;
                *field = field.wrapping_add_signed(difference);
            }
            let origin = ExtentOrigin::from_fields(fields, data_length);
            let origin = origin.ok_or_else(|| malformed("an origin is out of range"))?;
            fields = origin.expected_next();
            origins.push(origin);
        }
        Ok((length, Self { data_length, origins }))
    }
}

fn malformed(reason: &str) -> CodecError {
    CodecError::Malformed(reason.to_owned())
}

fn read_header(opening: &[u8]) -> Result<(u32, u32), CodecError> {
    FORMAT.check(opening)?;
    let [length, data_length, ..] = opening[Format::HEADER_BYTES..].as_chunks().0 else {
        return Err(malformed("it ends early"));
    };
    let (length, data_length) = (u32::from_le_bytes(*length), u32::from_le_bytes(*data_length));
    let fits = length >= OriginTable::HEADER_BYTES && length.saturating_add(data_length) <= MAX_CHUNK_BYTES;
    fits.then_some((length, data_length)).ok_or_else(|| malformed("no chunk has such lengths"))
}

fn put_difference(bytes: &mut Vec<u8>, difference: i64) {
    let mut zigzag = (difference << 1 ^ difference >> 63).cast_unsigned();
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

fn take_difference(bytes: &mut &[u8]) -> Option<i64> {
    let last = bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    let zigzag = bytes.split_off(..=last)?.iter().rfold(0u64, |high, byte| high << 7 | u64::from(byte & 0x7f));
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

#[cfg(test)]
mod tests;
