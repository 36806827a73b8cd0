//! `map_batches`: gathers rows into batches of one size, and takes apart what the function returns.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;
use chunkmill_parquet::internal::unite_fields;
use chunkmill_task::error::Result;
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::context::{Context, Function, explain, raised};
use super::flow::{Batch, Batches, Elements, Flow};
use super::position;
use super::user_iterator::{Expansion, checked_results};
use crate::table::builder::RowBuilder;
use crate::table::capsule::{ArrowStream, import_stream};
use crate::table::inference::Inferred;
use crate::value::objects::Purpose;

/// A batch, and the position of each of its rows.
type Gathered = Option<(RecordBatch, Vec<u64>)>;

/// A result goes by the element that stood at its place, so that a function that gives one for each makes positions that
/// do not depend on where batches end.
fn result_position(taken: &[u64], index: usize) -> u64 {
    let place = index.min(taken.len() - 1);
    position::child(taken[place], (index - place) as u64)
}

pub fn map_batches(
    py: Python,
    context: &Arc<Context>,
    (index, rows, format): (usize, usize, &'static str),
    flow: Flow,
    schema: Option<SchemaRef>,
) -> Result<Flow> {
    let (function, context) = (Function::load(py, index)?, context.clone());
    let mut gather: Box<dyn FnMut(Python) -> Result<Gathered> + Send> = match flow {
        _ if format == "list" => return Ok(map_lists(context.clone(), function, rows, flow.into_elements(&context))),
        Flow::Batches(batches) => Box::new(resized(rows, batches)),
        Flow::Elements(elements) => Box::new(built(context.clone(), rows, schema, elements)),
    };
    let (mut returned, mut taken, mut given) = (VecDeque::new(), Vec::new(), 0);
    Ok(Flow::of_batches(move |py| {
        loop {
            if let Some(rows) = returned.pop_front() {
                note_columns(&context, index, &rows);
                let row_numbers =
                    Vec::from_iter((given..given + rows.num_rows()).map(|it| result_position(&taken, it)));
                given += rows.num_rows();
                return Ok(Some(Batch { rows, parent: None, row_numbers }));
            }
            let Some((batch, positions)) = gather(py)? else { return Ok(None) };
            let stream = ArrowStream::new(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()));
            let result = py.import("chunkmill._batches")?.call_method1("apply", (function.object(py), stream, format));
            let result = result.map_err(|error| explain(py, error.into(), None))?;
            (returned, taken, given) = (import_stream(&result)?.collect::<Result<_, _>>()?, positions, 0);
        }
    }))
}

fn note_columns(context: &Context, function: usize, batch: &RecordBatch) {
    let (fields, mut returned) = (batch.schema_ref().fields(), context.returned_columns.lock().expect("not poisoned"));
    let known = returned.entry(function).or_insert_with(|| Some(fields.clone()));
    *known = known.take().and_then(|known| unite_fields(&known, fields).ok());
}

fn resized(rows: usize, mut next: Batches) -> impl FnMut(Python) -> Result<Gathered> + Send {
    let (mut waiting, mut positions) = (VecDeque::<RecordBatch>::new(), VecDeque::new());
    move |py| {
        let (mut pieces, mut wanted) = (Vec::<RecordBatch>::new(), rows);
        while wanted > 0 {
            let Some(piece) = waiting.pop_front() else {
                let Some(batch) = next(py)? else { break };
                positions.extend(batch.positions());
                waiting.extend(Some(batch.rows).filter(|rows| rows.num_rows() > 0));
                continue;
            };
            // An earlier function may return other columns for each batch.
            if pieces.first().is_some_and(|first| first.schema_ref() != piece.schema_ref()) {
                waiting.push_front(piece);
                break;
            }
            let taken = wanted.min(piece.num_rows());
            waiting.extend((taken < piece.num_rows()).then(|| piece.slice(taken, piece.num_rows() - taken)));
            pieces.push(piece.slice(0, taken));
            wanted -= taken;
        }
        let whole = pieces.first().map(|first| concat_batches(first.schema_ref(), &pieces)).transpose()?;
        Ok(whole.map(|whole| (whole, positions.drain(..rows - wanted).collect())))
    }
}

/// Without a schema, each batch gets the one that its own rows need.
fn built(
    context: Arc<Context>,
    rows: usize,
    schema: Option<SchemaRef>,
    mut next: Elements,
) -> impl FnMut(Python) -> Result<Gathered> + Send {
    move |py| {
        let (mut packed, mut positions) = (Vec::new(), Vec::new());
        while positions.len() < rows
            && let Some(row) = next(py)?
        {
            row.pack(py, Purpose::Table, &mut packed).map_err(|error| row.blame(py, error))?;
            positions.push(context.position());
        }
        if positions.is_empty() {
            return Ok(None);
        }
        let (mut all, mut inferred) = (crate::value::Items(&packed), Inferred::default());
        let mut builder = match &schema {
            Some(schema) => RowBuilder::new(schema),
            None => {
                all.for_each(|row| inferred.add(row, &|_| Err("it is pickled".into())));
                RowBuilder::new(&inferred.schema().map_err(|error| format!("{error}; or use format=\"list\""))?)
            }
        };
        all.try_for_each(|row| builder.push(row))?;
        Ok(Some((builder.finish()?, positions)))
    }
}

fn map_lists(context: Arc<Context>, function: Function, rows: usize, mut next: Elements) -> Flow {
    let (mut results, mut taken, mut index) = (Expansion::empty(), Vec::new(), 0);
    Flow::of_elements(move |py| {
        loop {
            if let Some(element) = results.next(py)? {
                context.set_position(result_position(&taken, index));
                index += 1;
                return Ok(Some(element));
            }
            results = Expansion::empty();
            taken.clear();
            let batch = PyList::empty(py);
            while batch.len() < rows
                && let Some(element) = next(py)?
            {
                batch.append(element.into_object(py)?)?;
                taken.push(context.position());
            }
            if batch.is_empty() {
                return Ok(None);
            }
            let returned = checked_results(function.call(&batch)?).map_err(|error| raised(error, &batch))?;
            (results, index) = (Expansion::new(returned, batch.into_any())?, 0);
        }
    })
}
