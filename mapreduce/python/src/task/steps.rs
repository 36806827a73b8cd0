//! The steps on single elements, which are fused into a map or a reduce.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use chunkmill_task::error::Result;
use chunkmill_task::table::{Cells, InferredType};
use pyo3::prelude::*;

use super::context::{Context, Function, raised};
use super::element::{Element, no_column};
use super::flow::{Batch, Batches, Elements, Flow};
use super::user_iterator::{Expansion, GivenIterator, Results};
use super::{batches, join, position, schemas};
use crate::stage::{Join, Side, Step};
use crate::value::objects::Purpose;
use crate::value::{Container, Value, json};

/// `schema` is that of the flow's rows, if they have one.
pub fn apply(
    py: Python,
    context: &Arc<Context>,
    steps: &'static [Step],
    mut flow: Flow,
    mut schema: Option<SchemaRef>,
) -> Result<Flow> {
    let load = |index: &usize| Function::load(py, *index);
    for step in steps {
        let elements = |flow: Flow| flow.into_elements(context);
        flow = match step {
            Step::Map(function) => map(load(function)?, elements(flow)),
            Step::FlatMap(function) => flat_map(context.clone(), load(function)?, elements(flow)),
            Step::Filter(function) => {
                // These rows keep their columns' types, so what the function does to its copy must not count.
                filter(load(function)?, schema.is_some() || matches!(flow, Flow::Batches(_)), elements(flow))
            }
            Step::MapPartitions(function) => map_partitions(context.clone(), load(function)?, elements(flow)),
            Step::MapBatches { function, rows, format } => {
                batches::map_batches(py, context, (*function, *rows, format), flow, schema.clone())?
            }
            Step::Select(names) => match flow {
                Flow::Batches(next) if !names.is_empty() => select_in_batches(names, next),
                rows => select(names, elements(rows)),
            },
            Step::Sample { fraction, seed } => sample(context.clone(), *fraction, *seed, elements(flow)),
            Step::Limit(most) => limit(*most, elements(flow)),
            Step::Fold(function) => fold(load(function)?, elements(flow)),
            Step::InferFromText => infer_from_text(elements(flow)),
            Step::Broadcast { join, side, files } => {
                broadcast(py, context, (join, *side, files), flow, schema.clone())?
            }
        };
        schema = schemas::after_step(context, step, schema)?;
    }
    Ok(flow)
}

fn map(function: Function, mut next: Elements) -> Flow {
    Flow::of_elements(move |py| {
        next(py)?.map(|element| Ok(function.call(&element.into_object(py)?)?.into())).transpose()
    })
}

fn flat_map(context: Arc<Context>, function: Function, mut next: Elements) -> Flow {
    let (mut expansion, mut parent, mut index) = (Expansion::empty(), 0, 0);
    Flow::of_elements(move |py| {
        loop {
            if let Some(element) = expansion.next(py)? {
                context.set_position(position::child(parent, index));
                index += 1;
                return Ok(Some(element));
            }
            expansion = Expansion::empty();
            let Some(element) = next(py)? else { return Ok(None) };
            let object = element.into_object(py)?;
            (expansion, parent, index) = (Expansion::new(function.call(&object)?, object)?, context.position(), 0);
        }
    })
}

fn filter(function: Function, keeps_original: bool, mut next: Elements) -> Flow {
    Flow::of_elements(move |py| {
        while let Some(element) = next(py)? {
            let (object, original) =
                if keeps_original { (element.object(py)?, Some(element)) } else { (element.into_object(py)?, None) };
            if function.call(&object)?.is_truthy().map_err(|error| raised(error, &object))? {
                return Ok(Some(original.unwrap_or_else(|| object.into())));
            }
        }
        Ok(None)
    })
}

fn map_partitions(context: Arc<Context>, function: Function, next: Elements) -> Flow {
    let (mut unread, mut results) = (Some(next), None);
    Flow::of_elements(move |py| {
        if let Some(elements) = unread.take() {
            let given = GivenIterator::new(py, elements)?;
            let returned = function.object(py).call1((&given,));
            results = Some(Results::new(given, returned, None)?);
        }
        let element = results.as_mut().map_or(Ok(None), |results: &mut Results| results.next(py))?;
        // It goes by the element that the function took last, or else by its own last result.
        context.set_position(position::child(context.position(), 0));
        Ok(element)
    })
}

fn select(names: &'static [String], mut next: Elements) -> Flow {
    Flow::of_elements(move |py| {
        let Some(row) = next(py)? else { return Ok(None) };
        let mut packed = Vec::new();
        let dict = Container::dict(&mut packed);
        for name in names {
            Value::Str(name.as_bytes()).pack(&mut packed);
            let column = row.column(py, name).map_err(|error| row.blame(py, error))?;
            column.pack(py, Purpose::Exact, &mut packed).map_err(|error| row.blame(py, error))?;
        }
        dict.close(&mut packed);
        Ok(Some(Element::Packed(packed)))
    })
}

fn select_in_batches(names: &'static [String], mut next: Batches) -> Flow {
    Flow::of_batches(move |py| {
        let Some(batch) = next(py)? else { return Ok(None) };
        let index = |name: &String| batch.rows.schema_ref().index_of(name).map_err(|_| no_column(name));
        let rows = batch.rows.project(&names.iter().map(index).collect::<Result<Vec<_>>>()?)?;
        Ok(Some(Batch { rows, ..batch }))
    })
}

fn broadcast(
    py: Python,
    context: &Arc<Context>,
    (join, small, files): (&'static Join, Side, &[String]),
    flow: Flow,
    schema: Option<SchemaRef>,
) -> Result<Flow> {
    match (schemas::of_tables(join, Some((small.other(), schema)))?, flow) {
        (Some(schemas), Flow::Batches(next)) => join::tables::broadcast(context, (join, small, files), schemas, next),
        (schemas, flow) => {
            let schema = schemas.as_ref().map(|schemas| schemas.of(small));
            join::elements::broadcast(py, context, (join, small, files), schema, flow.into_elements(context))
        }
    }
}

fn sample(context: Arc<Context>, fraction: f64, seed: u64, mut next: Elements) -> Flow {
    let below = (fraction * 2_f64.powi(64)) as u128;
    Flow::of_elements(move |py| {
        while let Some(element) = next(py)? {
            let random = position::child(context.position(), seed);
            if u128::from(random) < below {
                // Otherwise a later sample with the same seed would draw the same numbers.
                context.set_position(position::child(random, 0));
                return Ok(Some(element));
            }
        }
        Ok(None)
    })
}

fn limit(mut most: u64, mut next: Elements) -> Flow {
    Flow::of_elements(move |py| {
        let Some(left) = most.checked_sub(1) else { return Ok(None) };
        most = left;
        next(py)
    })
}

fn fold(function: Function, mut next: Elements) -> Flow {
    Flow::of_elements(move |py| {
        let Some(first) = next(py)? else { return Ok(None) };
        let mut total = first.into_object(py)?;
        while let Some(element) = next(py)? {
            total = function.call_with_two([&total, &element.into_object(py)?], 1)?;
        }
        Ok(Some(total.into()))
    })
}

/// Gives the engine's [`InferredType`] as JSON, so that CSV has the types here that `convert` gives it.
fn infer_from_text(mut next: Elements) -> Flow {
    Flow::of_elements(move |py| {
        let (mut inferred, mut columns, mut rows) = (InferredType::default(), 0, 0_u64);
        let (mut packed, mut text) = (Vec::new(), Vec::new());
        while let Some(row) = next(py)? {
            packed.clear();
            row.pack(py, Purpose::Table, &mut packed)?;
            text.clear();
            let mut object = chunkmill_task::table::json::ObjectWriter::new(&mut text);
            for (name, field) in crate::table::columns_of(Value::of(&packed))?.pairs() {
                let field = if matches!(field, Value::Str(b"")) { Value::None } else { field };
                json::write(field, object.member(&json::shown(name)))?;
            }
            object.end();
            inferred.add_row(&text, Cells::Text, &mut columns)?;
            rows += 1;
        }
        let json = serde_json::to_vec(&inferred)?;
        Ok((rows > 0).then(|| Element::Packed(Value::Str(&json).to_packed())))
    })
}
