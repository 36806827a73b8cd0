//! The end of a task that writes the job's output, but for tables.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use chunkmill_task::error::Result;
use chunkmill_task::output::Output;
use chunkmill_task::protocol::{Fault, OUTPUT_VARIABLE};
use chunkmill_task::raw;
use pyo3::prelude::*;

use super::context::Context;
use super::flow::Flow;
use crate::part_file::{self, Summary};
use crate::table::TextSchema;
use crate::table::batch::Rows;
use crate::table::builder::buildable;
use crate::table::inference::Inferred;
use crate::value::Value;
use crate::value::objects::{Purpose, without_pickles};

/// `names` are the columns that the rows are known to have. `schema` is asked for at the end, when it is
/// known what the functions have returned.
pub fn part(
    py: Python,
    context: &Arc<Context>,
    (flow, infer, names): (Flow, bool, Vec<String>),
    schema: impl FnOnce() -> Result<Option<SchemaRef>>,
    output: &mut Output,
) -> Result {
    let (mut summary, mut packed, mut frame) = (Summary::default(), Vec::new(), Vec::new());
    summary.inferred = infer.then(Inferred::default);
    part_file::write_start(&mut frame);
    flow.for_each(py, context, |element| {
        packed.clear();
        element.pack(py, Purpose::Exact, &mut packed)?;
        part_file::write_element(context.position(), &packed, &mut frame)?;
        summary.count += 1;
        if let Some(inferred) = &mut summary.inferred {
            inferred
                .add(Value::of(&packed), &|it| Ok(without_pickles(py, &it.to_packed(), Purpose::Table)?.into_owned()));
        }
        raw::write_encoded(output, &frame, 1).map(|()| frame.clear())
    })?;
    summary.schema = schema()?.map(TextSchema);
    summary.names = names;
    part_file::write_end(&summary, &mut frame)?;
    raw::write_encoded(output, &frame, 0)
}

pub fn batches(py: Python, context: &Arc<Context>, flow: Flow, schema: SchemaRef, output: &mut Output) -> Result {
    let (mut next, mut count, mut frames) = (flow.into_batches(context, buildable(&schema)), 0, Vec::new());
    part_file::write_start(&mut frames);
    while let Some(rows) = next(py)?.map(Rows::from) {
        part_file::write_batch(&rows, &mut frames)?;
        raw::write_encoded(output, &frames, rows.len())?;
        frames.clear();
        count += rows.len() as u64;
    }
    part_file::write_end(&Summary { count, schema: Some(TextSchema(schema)), ..Summary::default() }, &mut frames)?;
    raw::write_encoded(output, &frames, 0)
}

pub fn count(py: Python, context: &Arc<Context>, flow: Flow) -> Result {
    let counter = context.task.counter("task", "counted_records");
    match flow {
        Flow::Batches(mut next) => {
            while let Some(batch) = next(py)? {
                counter.add(batch.rows.num_rows() as i64);
            }
            Ok(())
        }
        elements => elements.for_each(py, context, |_| {
            counter.add(1);
            Ok(())
        }),
    }
}

/// The worker stores what is in the folder when the task has succeeded.
pub fn files(py: Python, context: &Arc<Context>, flow: Flow) -> Result {
    let folder = PathBuf::from(std::env::var_os(OUTPUT_VARIABLE).ok_or("the worker has given no folder for files")?);
    let check = py.import("chunkmill._file")?.getattr("name_and_bytes")?;
    flow.for_each(py, context, |element| {
        let checked = check.call1((element.object(py)?,))?;
        let (name, bytes): (&str, &[u8]) = checked.extract()?;
        let path = folder.join(name);
        let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&path));
        made.and_then(|mut file| file.write_all(bytes)).map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory => {
                Fault::Usage(format!("two elements take the name {name:?}; give each file a name of its own"))
            }
            ErrorKind::InvalidFilename => Fault::Usage(format!("the name {name:?} is too long for a file")),
            _ => Fault::io(format_args!("cannot write {name}"), &cause),
        })?;
        context.task.count("task", "output_files", 1);
        Ok(())
    })
}
