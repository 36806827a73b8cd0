//! The schema that rows have after each step. They have one until a function makes new elements of them.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use chunkmill_parquet::internal::{TableSelection, plain_type, unite_fields};
use chunkmill_task::error::Result;
use chunkmill_task::protocol::Fault;
use chunkmill_task::raw;

use super::context::Context;
use crate::join_rows::{is_shared_key, name_on_right};
use crate::stage::{Aggregate, FileFormat, Join, JoinKind, Operator, Shuffle, Source, Step};

pub fn of_source(context: &Context, source: &Source) -> Result<Option<SchemaRef>> {
    match source {
        Source::Files { format: FileFormat::Parquet, .. } => {
            TableSelection::of_job(raw::table_options(&context.task)?)?.map(|it| it.schema()).transpose()
        }
        Source::Files { .. } => Ok(None),
        Source::Parts { schema, .. } => Ok(schema.as_ref().map(|schema| schema.0.clone())),
    }
}

pub fn after_steps(context: &Context, steps: &[Step], schema: Option<SchemaRef>) -> Result<Option<SchemaRef>> {
    steps.iter().try_fold(schema, |schema, step| after_step(context, step, schema))
}

/// For `map_batches` it is the schema of what the function has returned so far.
pub fn after_step(context: &Context, step: &Step, schema: Option<SchemaRef>) -> Result<Option<SchemaRef>> {
    Ok(match (step, schema) {
        (Step::Filter(_) | Step::Sample { .. } | Step::Limit(_), schema) => schema,
        (Step::Select(names), Some(schema)) => Some(schema_of(names.iter().map(|name| field(&schema, name)))?),
        (Step::MapBatches { function, .. }, _) => {
            let returned = context.returned_columns.lock().expect("not poisoned");
            returned.get(function).cloned().flatten().map(|fields| Schema::new(fields).into())
        }
        (Step::Broadcast { join, side, .. }, schema) => {
            let [left, right] = [&join.left, &join.right].map(|it| it.schema.as_ref().map(|schema| schema.0.clone()));
            if *side == crate::stage::Side::Right { joined(join, schema, right)? } else { joined(join, left, schema)? }
        }
        _ => None,
    })
}

pub fn after_shuffle(shuffle: &Shuffle, schema: Option<SchemaRef>) -> Result<Option<SchemaRef>> {
    Ok(match (shuffle, schema) {
        (Shuffle::Reduce { .. } | Shuffle::Count(_) | Shuffle::Group { .. }, _) => None,
        (Shuffle::Aggregate { keys, aggregates }, Some(schema)) => {
            let keys = keys.iter().map(|name| field(&schema, name));
            Some(schema_of(keys.chain(aggregates.iter().map(|aggregate| aggregated(&schema, aggregate))))?)
        }
        (Shuffle::Join(join), _) => {
            let [left, right] = [&join.left, &join.right].map(|it| it.schema.as_ref().map(|schema| schema.0.clone()));
            joined(join, left, right)?
        }
        (_, schema) => schema,
    })
}

fn schema_of(fields: impl Iterator<Item = Result<Field>>) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}

/// No other attempt would find the column, so its absence fails the job.
fn field(schema: &Schema, name: &str) -> Result<Field> {
    let missing = |_| {
        let known = Vec::from_iter(schema.fields().iter().take(40).map(|field| field.name().as_str())).join(", ");
        Fault::Usage(format!("the rows have no column {name:?}; their columns are {known}"))
    };
    Ok(schema.field_with_name(name).map_err(missing)?.clone())
}

fn aggregated(schema: &Schema, Aggregate { name, operator, column }: &Aggregate) -> Result<Field> {
    let source = column.as_ref().map(|column| field(schema, column)).transpose()?;
    let data_type = match (operator, source) {
        (Operator::Min | Operator::Max, Some(source)) => return Ok(source.with_name(name).with_nullable(true)),
        (Operator::Mean, _) => DataType::Float64,
        (Operator::Sum, Some(source)) => match plain_type(source.data_type()) {
            DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
                DataType::Decimal128(38, scale)
            }
            DataType::Decimal256(_, scale) => DataType::Decimal256(76, scale),
            other if other.is_floating() => DataType::Float64,
            _ => DataType::Int64,
        },
        _ => DataType::Int64,
    };
    Ok(Field::new(name, data_type, true))
}

fn joined(join: &Join, left: Option<SchemaRef>, right: Option<SchemaRef>) -> Result<Option<SchemaRef>> {
    if matches!(join.how, JoinKind::Semi | JoinKind::Anti) {
        return Ok(left);
    }
    let (Some(left), Some(right), Some(_), Some(_)) = (left, right, join.left.key.columns(), join.right.key.columns())
    else {
        return Ok(None);
    };
    let mut fields = Vec::new();
    for own in left.fields() {
        let from_both =
            matches!(join.how, JoinKind::Right | JoinKind::Full) && is_shared_key(join, own.name().as_bytes());
        let other = if from_both { field(&right, own.name())?.into() } else { own.clone() };
        let united = unite_fields(&Fields::from([own.clone()]), &Fields::from([other]));
        fields.push(Field::clone(&united.map_err(|error| Fault::Usage(format!("cannot join: {error}")))?[0]));
    }
    let [left_names, right_names] =
        [&left, &right].map(|it| Vec::from_iter(it.fields().iter().map(|it| it.name().as_bytes())));
    let renamed = |field: &FieldRef| {
        let name = name_on_right(field.name().as_bytes(), &left_names, &right_names);
        Field::clone(field).with_name(String::from_utf8_lossy(&name))
    };
    fields.extend(right.fields().iter().filter(|field| !is_shared_key(join, field.name().as_bytes())).map(renamed));
    schema_of(fields.into_iter().map(|field| Ok(field.with_nullable(true)))).map(Some)
}
