//! What flows between two steps: single elements, or Arrow's batches where both steps can use them.

use std::sync::Arc;

use arrow_array::RecordBatch;
use chunkmill_task::error::Result;
use pyo3::Python;

use super::context::Context;
use super::element::Element;
use super::position;
use crate::table::rows::pack_rows;

/// Gives the next element and sets the context's position. Once it has given `None`, it gives nothing else.
pub type Elements = Box<dyn FnMut(Python) -> Result<Option<Element>> + Send>;
pub type Batches = Box<dyn FnMut(Python) -> Result<Option<Batch>> + Send>;

pub struct Batch {
    pub rows: RecordBatch,
    /// A row's position is the child of `parent` that has the row's number as its index.
    pub parent: u64,
    pub row_numbers: Vec<u64>,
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
        let (context, mut parent, mut rows) = (context.clone(), 0, Vec::new().into_iter().zip(Vec::new()));
        Box::new(move |py| {
            loop {
                if let Some((packed, number)) = rows.next() {
                    context.set_position(position::child(parent, number));
                    return Ok(Some(Element::Packed(packed)));
                }
                let Some(batch) = batches(py)? else { return Ok(None) };
                (parent, rows) = (batch.parent, pack_rows(&batch.rows)?.into_iter().zip(batch.row_numbers));
            }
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
