//! What flows between two steps: single elements, or Arrow's batches where both steps can use them.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use chunkmill_task::error::Result;
use pyo3::Python;

use super::context::Context;
use super::element::Element;
use super::position;
use crate::table::batch::Rows;
use crate::table::builder::RowBuilder;
use crate::table::rows::pack_rows;
use crate::value::Value;
use crate::value::objects::Purpose;

/// A batch that is being made ends at so many rows, or so many bytes.
pub const BATCH_ROWS: usize = 4096;
pub const BATCH_BYTES: usize = 1 << 20;

/// Gives the next element and sets the context's position. Once it has given `None`, it gives nothing else.
pub type Elements = Box<dyn FnMut(Python) -> Result<Option<Element>> + Send>;
pub type Batches = Box<dyn FnMut(Python) -> Result<Option<Batch>> + Send>;

pub struct Batch {
    pub rows: RecordBatch,
    /// A row's position is the child of `parent` that has the row's number as its index. Without a parent, it is the
    /// number itself.
    pub parent: Option<u64>,
    pub row_numbers: Vec<u64>,
}

impl From<Rows> for Batch {
    fn from(Rows { batch, positions }: Rows) -> Self {
        Self { rows: batch, parent: None, row_numbers: positions }
    }
}

impl From<Batch> for Rows {
    fn from(batch: Batch) -> Self {
        Self { positions: batch.positions().collect(), batch: batch.rows }
    }
}

impl Batch {
    pub fn positions(&self) -> impl Iterator<Item = u64> {
        self.row_numbers.iter().map(|&number| self.parent.map_or(number, |parent| position::child(parent, number)))
    }
}

pub enum Flow {
    Elements(Elements),
    Batches(Batches),
}

impl Flow {
    pub fn of_elements(next: impl FnMut(Python) -> Result<Option<Element>> + Send + 'static) -> Self {
        Self::Elements(Box::new(next))
    }

    pub fn of_batches(next: impl FnMut(Python) -> Result<Option<Batch>> + Send + 'static) -> Self {
        Self::Batches(Box::new(next))
    }

    pub fn into_elements(self, context: &Arc<Context>) -> Elements {
        let mut batches = match self {
            Self::Elements(elements) => return elements,
            Self::Batches(batches) => batches,
        };
        let (context, mut rows) = (context.clone(), Vec::new().into_iter().zip(Vec::new()));
        Box::new(move |py| {
            loop {
                if let Some((packed, position)) = rows.next() {
                    context.set_position(position);
                    return Ok(Some(Element::Packed(packed)));
                }
                let Some(batch) = batches(py)? else { return Ok(None) };
                rows = pack_rows(&batch.rows)?.into_iter().zip(Vec::from_iter(batch.positions()));
            }
        })
    }

    /// Batches of a buildable schema that holds the rows.
    pub fn into_batches(self, context: &Arc<Context>, schema: SchemaRef) -> Batches {
        let mut elements = match self {
            Self::Elements(elements) => elements,
            Self::Batches(mut next) => {
                let convert = move |batch| Rows::from(batch).with_schema(&schema).map(Batch::from);
                return Box::new(move |py| next(py)?.map(&convert).transpose());
            }
        };
        let (context, mut builder, mut packed) = (context.clone(), RowBuilder::new(&schema), Vec::new());
        Box::new(move |py| {
            let (mut positions, mut bytes) = (Vec::new(), 0);
            while positions.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(row) = elements(py)?
            {
                packed.clear();
                row.pack(py, Purpose::Table, &mut packed)?;
                builder.push(Value::of(&packed)).map_err(|error| row.blame(py, error))?;
                positions.push(context.position());
                bytes += packed.len();
            }
            let batch = builder.finish()?;
            Ok((!positions.is_empty()).then(|| Rows { batch, positions }.into()))
        })
    }

    /// An error of `take` is said to be about its element.
    #[inline]
    pub fn for_each(self, py: Python, context: &Arc<Context>, mut take: impl FnMut(&Element) -> Result) -> Result {
        let mut next = self.into_elements(context);
        while let Some(element) = next(py)? {
            take(&element).map_err(|error| element.blame(py, error))?;
        }
        Ok(())
    }
}
