//! Keeps a row group's dictionaries within what their indexes can count.
//!
//! A column whose Arrow type has an index of 8 or 16 bits, as pandas' categories do, cannot be read from a row group
//! with more distinct values than that. The writer would make one of batches that bring different dictionaries.

use arrow_array::RecordBatch;
use arrow_data::ArrayData;
use arrow_schema::DataType;

/// Those of the latest batch.
#[derive(Default)]
pub struct NarrowDictionaries(Vec<ArrayData>);

impl NarrowDictionaries {
    /// Notes the next batch. Returns whether it must start a row group.
    pub fn change_with(&mut self, batch: &RecordBatch) -> bool {
        let mut found = Vec::new();
        batch.columns().iter().for_each(|column| collect(&column.to_data(), &mut found));
        std::mem::replace(&mut self.0, found) != self.0
    }
}

fn collect(array: &ArrayData, found: &mut Vec<ArrayData>) {
    match array.data_type() {
        DataType::Dictionary(index, _) if index.primitive_width() < Some(4) => {
            found.extend_from_slice(array.child_data())
        }
        _ => array.child_data().iter().for_each(|child| collect(child, found)),
    }
}
