//! The schema that rows have after each step. They have one until a function makes new elements of them.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use chunkmill_parquet::internal::{TableSelection, plain_type, unite_fields};
use chunkmill_task::error::Result;
use chunkmill_task::protocol::Fault;
use chunkmill_task::raw;

use super::context::Context;
use super::join::tables::Schemas;
use crate::join_rows::{is_shared_key, name_on_right};
use crate::stage::{Aggregate, FileFormat, Join, JoinKind, Operator, Shuffle, Side, Source, Stage, Step};
use crate::table::builder::buildable;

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
        (Step::Broadcast { join, side, .. }, schema) => joined(join, Some((side.other(), schema)))?,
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
        (Shuffle::Join(join), _) => joined(join, None)?,
        (_, schema) => schema,
    })
}

/// The columns that the stage's rows have even if there is none, where only their names are known.
pub fn names(context: &Context, stage: &Stage) -> Result<Vec<String>> {
    let after = |names: Vec<String>, step: &Step| match step {
        Step::Filter(_) | Step::Sample { .. } | Step::Limit(_) => names,
        Step::Select(selected) => selected.clone(),
        _ => Vec::new(),
    };
    let read = match &stage.source {
        Source::Files { format: FileFormat::Csv { .. }, .. } => raw::csv_columns(&context.task)?.unwrap_or_default(),
        Source::Files { .. } => Vec::new(),
        Source::Parts { columns, .. } => columns.clone(),
    };
    let shuffled = match &stage.shuffle {
        Some(Shuffle::Aggregate { keys, aggregates }) => {
            keys.iter().chain(aggregates.iter().map(|it| &it.name)).cloned().collect()
        }
        Some(Shuffle::Reduce { .. } | Shuffle::Count(_) | Shuffle::Group { .. } | Shuffle::Join(_)) => Vec::new(),
        _ => stage.map.iter().fold(read, after),
    };
    Ok(stage.reduce.iter().fold(shuffled, after))
}

fn schema_of(fields: impl Iterator<Item = Result<Field>>) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}

/// No other attempt would find the column, so its absence fails the job.
fn field(schema: &Schema, name: &str) -> Result<Field> {
    let missing = |_| {
        let known = Vec::from_iter(schema.fields().iter().take(40).map(|field| field.name().as_str())).join(", ");
        Fault::Usage(format!("the rows have no column {name:?}; their columns include {known}"))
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

/// A side that a map streams by a broadcast one, and its schema.
type Streamed = Option<(Side, Option<SchemaRef>)>;

fn of_side(join: &Join, side: Side, streamed: &Streamed) -> Option<SchemaRef> {
    match streamed {
        Some((streamed, schema)) if *streamed == side => schema.clone(),
        _ => join.side(side).schema.as_ref().map(|schema| schema.0.clone()),
    }
}

/// `None` unless it is a join of tables.
pub fn of_tables(join: &Join, streamed: Streamed) -> Result<Option<Schemas>> {
    let [left, right] = [Side::Left, Side::Right].map(|side| of_side(join, side, &streamed).map(|it| buildable(&it)));
    let (true, Some(left), Some(right)) = (join.of_tables, left, right) else { return Ok(None) };
    for (side, schema) in [(&join.left, &left), (&join.right, &right)] {
        side.key.columns().unwrap_or_default().iter().try_for_each(|name| field(schema, name).map(drop))?;
    }
    let joined = if join.filters() { left.clone() } else { merged(join, &left, &right)? };
    Ok(Some(Schemas { left, right, joined }))
}

fn joined(join: &Join, streamed: Streamed) -> Result<Option<SchemaRef>> {
    match join.filters() && !join.of_tables {
        true => Ok(of_side(join, Side::Left, &streamed)),
        false => Ok(of_tables(join, streamed)?.map(|schemas| schemas.joined)),
    }
}

fn merged(join: &Join, left: &Schema, right: &Schema) -> Result<SchemaRef> {
    let mut fields = Vec::new();
    for own in left.fields() {
        let from_both =
            matches!(join.how, JoinKind::Right | JoinKind::Full) && is_shared_key(join, own.name().as_bytes());
        let other = if from_both { field(right, own.name())?.into() } else { own.clone() };
        let united = unite_fields(&Fields::from([own.clone()]), &Fields::from([other]));
        fields.push(Field::clone(&united.map_err(|error| Fault::Usage(format!("cannot join: {error}")))?[0]));
    }
    let [left_names, right_names] =
        [left, right].map(|it| Vec::from_iter(it.fields().iter().map(|it| it.name().as_bytes())));
    let renamed = |field: &FieldRef| {
        let name = name_on_right(field.name().as_bytes(), &left_names, &right_names);
        Field::clone(field).with_name(String::from_utf8_lossy(&name))
    };
    fields.extend(right.fields().iter().filter(|field| !is_shared_key(join, field.name().as_bytes())).map(renamed));
    schema_of(fields.into_iter().map(|field| Ok(field.with_nullable(true))))
}
