//! Reads the side of a join that is shipped to every task.

use std::sync::{Arc, Mutex};

use arrow_schema::SchemaRef;
use chunkmill_task::error::Result;
use chunkmill_task::formats::Frame;
use chunkmill_task::protocol::Fault;

use crate::part_file::{self, Contents};
use crate::table::batch::Rows;
use crate::table::builder::RowBuilder;
use crate::task::context::Context;
use crate::value::Value;

/// What a process has made of small sides, each by its first file. It serves one job, so it reads each once.
pub struct Loaded<T>(Mutex<Vec<(Option<String>, Arc<T>)>>);

impl<T> Loaded<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn get_or_load(&self, files: &[String], load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let loaded = || self.0.lock().expect("not poisoned");
        if let Some((_, side)) = loaded().iter().find(|(first, _)| first.as_ref() == files.first()) {
            return Ok(side.clone());
        }
        let side = Arc::new(load()?);
        loaded().push((files.first().cloned(), side.clone()));
        Ok(side)
    }
}

pub fn for_each_frame(context: &Context, files: &[String], mut take: impl FnMut(Contents) -> Result) -> Result {
    for file in files {
        let bytes = std::fs::read(context.task.side_file(file))
            .map_err(|cause| Fault::io(format!("cannot read {file}"), &cause))?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let length = match part_file::next_frame(rest) {
                Frame::Skip(length) => length,
                Frame::Record { body, length } => take(part_file::contents(&rest[body])?).map(|()| length)?,
                _ => return Err(format!("{file} is cut short").into()),
            };
            rest = &rest[length..];
        }
        context.task.progress();
    }
    Ok(())
}

/// All rows of a side that is a table. Its files hold either batches or single rows.
pub fn table(context: &Context, files: &[String], schema: &SchemaRef) -> Result<Rows> {
    let (mut pieces, mut builder, mut positions) = (Vec::new(), RowBuilder::new(schema), Vec::new());
    for_each_frame(context, files, |contents| match contents {
        Contents::Element { position, packed } => builder.push(Value::of(packed)).map(|()| positions.push(position)),
        Contents::Batch(rows) => rows.with_schema(schema).map(|rows| pieces.push(rows)),
    })?;
    pieces.push(Rows { batch: builder.finish()?, positions });
    Rows::concatenate(schema, &pieces)
}
