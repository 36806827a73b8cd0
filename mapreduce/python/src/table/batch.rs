//! A batch of rows with their positions, and its form in intermediate files and in the shuffle.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, OffsetSizeTrait, RecordBatch, UInt32Array};
use arrow_ipc::reader::StreamReader;
use arrow_schema::{DataType, FieldRef, SchemaRef};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use chunkmill_parquet::internal::pack_batch;
use chunkmill_task::error::Result;

use super::builder::RowBuilder;
use super::rows::pack_rows;
use crate::value::Value;

pub struct Rows {
    pub batch: RecordBatch,
    /// The [position](crate::task::position) of each row.
    pub positions: Vec<u64>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn concatenate(schema: &SchemaRef, pieces: &[Self]) -> Result<Self> {
        let positions = pieces.iter().flat_map(|piece| &piece.positions).copied().collect();
        Ok(Self { batch: concat_batches(schema, pieces.iter().map(|piece| &piece.batch))?, positions })
    }

    pub fn take(&self, rows: Vec<u32>) -> Result<Self> {
        let positions = rows.iter().map(|row| self.positions[*row as usize]).collect();
        Ok(Self { batch: take_record_batch(&self.batch, &UInt32Array::from(rows))?, positions })
    }

    /// The same rows under a [buildable](super::builder::buildable) schema that can hold them.
    pub fn with_schema(self, schema: &SchemaRef) -> Result<Self> {
        let is_alike = |(own, wanted): (&FieldRef, &FieldRef)| {
            own.name() == wanted.name() && own.data_type() == wanted.data_type()
        };
        let (own, wanted) = (self.batch.schema_ref().fields(), schema.fields());
        let batch = if own.len() == wanted.len() && own.iter().zip(wanted).all(is_alike) {
            RecordBatch::try_new(schema.clone(), self.batch.columns().to_vec())?
        } else {
            let mut builder = RowBuilder::new(schema);
            pack_rows(&self.batch)?.iter().try_for_each(|row| builder.push(Value::of(row)))?;
            builder.finish()?
        };
        Ok(Self { batch, ..self })
    }

    /// Appends the number of rows, their positions, and the batch in Arrow's IPC format.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result {
        out.extend_from_slice(&(self.len() as u32).to_le_bytes());
        out.extend(self.positions.iter().flat_map(|position| position.to_le_bytes()));
        pack_batch(&self.batch, out)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        const CUT_SHORT: &str = "a batch of rows is cut short";
        let (count, rest) = bytes.split_first_chunk().ok_or(CUT_SHORT)?;
        let (positions, batch) = rest.split_at_checked(8 * u32::from_le_bytes(*count) as usize).ok_or(CUT_SHORT)?;
        let positions = positions.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Ok(Self { batch: StreamReader::try_new(batch, None)?.next().ok_or(CUT_SHORT)??, positions })
    }

    /// About how many bytes each row takes. The schema must be buildable.
    pub fn row_bytes(&self) -> Vec<usize> {
        let mut sizes = vec![size_of::<u64>(); self.len()];
        self.batch.columns().iter().for_each(|column| add_sizes(column, &mut sizes));
        sizes
    }
}

fn add_sizes(array: &dyn Array, sizes: &mut [usize]) {
    let of_elements = |elements: &dyn Array| {
        let mut sizes = vec![0; elements.len()];
        add_sizes(elements, &mut sizes);
        move |range: Range<usize>| sizes[range].iter().sum()
    };
    let of_bytes = |range: Range<usize>| range.len();
    match array.data_type() {
        DataType::Utf8 => add_spans(array.as_string::<i32>().value_offsets(), sizes, of_bytes),
        DataType::LargeUtf8 => add_spans(array.as_string::<i64>().value_offsets(), sizes, of_bytes),
        DataType::Binary => add_spans(array.as_binary::<i32>().value_offsets(), sizes, of_bytes),
        DataType::LargeBinary => add_spans(array.as_binary::<i64>().value_offsets(), sizes, of_bytes),
        DataType::List(_) => {
            add_spans(array.as_list::<i32>().value_offsets(), sizes, of_elements(array.as_list::<i32>().values()));
        }
        DataType::LargeList(_) => {
            add_spans(array.as_list::<i64>().value_offsets(), sizes, of_elements(array.as_list::<i64>().values()));
        }
        DataType::Map(..) => add_spans(array.as_map().value_offsets(), sizes, of_elements(array.as_map().entries())),
        &DataType::FixedSizeList(_, length) => {
            let offsets = Vec::from_iter((0..=array.len() as i64).map(|row| row * i64::from(length)));
            add_spans(&offsets, sizes, of_elements(array.as_fixed_size_list().values()));
        }
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|member| add_sizes(member, sizes)),
        &DataType::FixedSizeBinary(length) => sizes.iter_mut().for_each(|size| *size += length as usize),
        other => sizes.iter_mut().for_each(|size| *size += other.primitive_width().unwrap_or(1)),
    }
}

fn add_spans<T: OffsetSizeTrait>(offsets: &[T], sizes: &mut [usize], bytes: impl Fn(Range<usize>) -> usize) {
    for (size, ends) in sizes.iter_mut().zip(offsets.windows(2)) {
        *size += size_of::<T>() + bytes(ends[0].as_usize()..ends[1].as_usize());
    }
}
