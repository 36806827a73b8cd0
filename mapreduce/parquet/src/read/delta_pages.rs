//! Checks the pages of strings whose lengths are delta-encoded. The library allocates as many lengths as such a page
//! claims to have, and a failed allocation ends the process.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::thrift::ThriftParser;

/// Their lengths take 512 MiB, which is the limit of a page.
const MAX_VALUES: u32 = 128 << 20;

/// `None` if the page claims more lengths than it has values, or is cut short.
pub fn check(page: &Page, column: &ColumnDescriptor) -> Option<()> {
    if !matches!(page.encoding(), Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY) {
        return Some(());
    }
    // The numbers in a page are written as Thrift's are.
    let mut bytes = ThriftParser::new(page.buffer());
    if let Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } = *page {
        bytes.take(u64::from(def_levels_byte_len) + u64::from(rep_levels_byte_len)).ok()?;
    } else {
        for _ in [column.max_rep_level(), column.max_def_level()].into_iter().filter(|level| *level > 0) {
            let length = u32::from_le_bytes(*bytes.take(4).ok()?.first_chunk()?);
            bytes.take(length.into()).ok()?;
        }
    }
    let most = page.num_values().min(MAX_VALUES).into();
    if page.encoding() == Encoding::DELTA_BYTE_ARRAY && !bytes.rest.is_empty() {
        DeltaHeader::read(&mut bytes, most)?.skip_blocks(&mut bytes)?;
    }
    if bytes.rest.is_empty() { Some(()) } else { DeltaHeader::read(&mut bytes, most).map(drop) }
}

/// The start of a run of numbers in the encoding `DELTA_BINARY_PACKED`.
struct DeltaHeader {
    miniblocks: u64,
    miniblock_values: u64,
    values: u64,
}

impl DeltaHeader {
    fn read(bytes: &mut ThriftParser, most_values: u64) -> Option<Self> {
        let [block_values, miniblocks, values, first] = [(); 4].map(|()| bytes.unsigned().ok());
        let miniblock_values = first.and(block_values)?.checked_div(miniblocks?).filter(|values| *values > 0)?;
        Some(Self { miniblocks: miniblocks?, miniblock_values, values: values.filter(|it| *it <= most_values)? })
    }

    fn skip_blocks(&self, bytes: &mut ThriftParser) -> Option<()> {
        let mut left = self.values.saturating_sub(1);
        while left > 0 {
            let _least_delta = bytes.unsigned().ok()?;
            for &bits in bytes.take(self.miniblocks).ok()? {
                if left > 0 {
                    bytes.take(self.miniblock_values.checked_mul(bits.into())? / 8).ok()?;
                    left = left.saturating_sub(self.miniblock_values);
                }
            }
        }
        Some(())
    }
}
