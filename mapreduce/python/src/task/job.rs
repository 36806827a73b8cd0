//! Sets a stage up as a job, and joins its source, steps and sink in each task.

use std::sync::{Arc, Mutex, OnceLock};

use arrow_schema::SchemaRef;
use chunkmill_task::error::Result;
use chunkmill_task::formats::Splitting;
use chunkmill_task::input::MapInput;
use chunkmill_task::job_registry::JobRegistry;
use chunkmill_task::output::Output;
use chunkmill_task::protocol::JobConfig;
use chunkmill_task::raw::{GroupCursor, JobSetup, MapSink, RawJob};
use chunkmill_task::shuffle::ReduceInput;
use chunkmill_task::task::Task;
use pyo3::Python;

use super::context::{Context, Function};
use super::flow::Flow;
use super::groups::{self, Groups};
use super::lent::lend;
use super::sources::{self, OpenSource};
use super::{aggregate, buckets, join, schemas, shuffle_out, sinks, steps, table_sink};
use crate::part_file::PartFormat;
use crate::stage::{Shuffle, Sink, Source, Stage, Step};
use crate::value::{Items, json, key};

pub fn registry() -> JobRegistry {
    JobRegistry::new().with_parquet(chunkmill_parquet::internal::SUPPORT).raw_job("python", new_job)
}

struct PythonJob {
    stage: Option<Stage>,
    reads_parquet_by_row: bool,
}

fn new_job(config: &JobConfig, setup: &mut JobSetup) -> Result<Box<dyn RawJob>> {
    let stage: Stage = serde_json::from_slice(&config.config)?;
    if let Source::Parts { whole_files, gathers, .. } = stage.source {
        let splitting = if whole_files { Splitting::Never } else { Splitting::ByScan };
        setup.input_choices.custom = Some(Arc::new(PartFormat(splitting)));
        setup.gather = gathers;
    }
    // A run that must name the row on which a function fails needs a record for each.
    let reads_parquet_by_row = setup.is_careful && (stage.map_calls_functions || stage.skips);
    setup.input_choices.parquet_as_batches = !reads_parquet_by_row;
    setup.ranged = matches!(stage.shuffle, Some(Shuffle::Sort { .. }));
    setup.lazy_output = matches!(stage.sink, Sink::Count | Sink::Files);
    setup.output.folders_by_key = matches!(stage.sink, Sink::Table { partition_by: Some(_), .. });
    setup.default_reducers = match &stage.shuffle {
        None => Some(0),
        Some(Shuffle::Aggregate { keys, .. }) if keys.is_empty() => Some(1),
        Some(_) => None,
    };
    Ok(Box::new(PythonJob { stage: Some(stage), reads_parquet_by_row }))
}

impl PythonJob {
    /// A process serves the tasks of one job, so the stage lasts as long as it does.
    fn stage(&mut self) -> &'static Stage {
        static STAGE: OnceLock<Stage> = OnceLock::new();
        STAGE.get_or_init(|| self.stage.take().expect("a job is made anew for each task"))
    }
}

impl RawJob for PythonJob {
    fn map(&mut self, task: &Task, input: &mut MapInput, sink: &mut MapSink) -> Result {
        let stage = self.stage();
        Context::run(task, (stage.map.iter().any(Step::reads_ahead), stage.skips), |py, context| {
            let schema = schemas::of_source(context, &stage.source)?;
            lend(input, |input| {
                let OpenSource { flow, origin } =
                    sources::open(py, context, &stage.source, input, self.reads_parquet_by_row)?;
                let flow = steps::apply(py, context, &stage.map, flow, schema.clone())?;
                let schema = || schemas::after_steps(context, &stage.map, schema.clone());
                match (&stage.shuffle, sink.direct()) {
                    (None, Some(output)) => write(py, context, stage, flow, schema, output),
                    (Some(shuffle), None) => {
                        // This refuses a missing column before any row is read.
                        schemas::after_shuffle(shuffle, schema()?)?;
                        shuffle_out::write(py, context, shuffle, (flow, &origin), sink)
                    }
                    _ => Err("the job's reducers do not fit its stage".into()),
                }
            })
        })
    }

    fn reduce(&mut self, task: &Task, input: &mut ReduceInput, output: &mut Output) -> Result {
        let stage = self.stage();
        let (shuffle, reads_ahead) =
            (stage.shuffle.as_ref().ok_or("the stage has no shuffle")?, stage.reduce.iter().any(Step::reads_ahead));
        input.show_keys_with(match shuffle {
            _ if shuffle.uses_buckets() => buckets::show,
            // These sort by bytes that are no key.
            Shuffle::Random(_) | Shuffle::Balance(_) | Shuffle::Sort { descending: true, .. } => |_| String::new(),
            _ => |record| key::show(record.group()),
        });
        let as_text = |payload: &[u8]| Vec::from_iter(Items(payload).map(json::shown)).join("\t");
        let cursor = Arc::new(Mutex::new(GroupCursor::new(task, reads_ahead, as_text)));
        Context::run(task, (reads_ahead, stage.skips), |py, context| {
            let mapped = schemas::after_steps(context, &stage.map, schemas::of_source(context, &stage.source)?)?;
            let schema = schemas::after_shuffle(shuffle, mapped)?;
            lend(input, |input| {
                let groups = Groups::new(context, input, cursor.clone());
                let flow = match shuffle {
                    Shuffle::Reduce { function, .. } => groups::reduced(groups, Function::load(py, *function)?),
                    Shuffle::Group { function, .. } => groups::grouped(groups, Function::load(py, *function)?),
                    Shuffle::Count(_) => groups::counts(groups),
                    Shuffle::Aggregate { keys, aggregates } => aggregate::reduce(context, keys, aggregates, groups),
                    Shuffle::Join(join) => match schemas::of_tables(join, None)? {
                        Some(schemas) => join::tables::reduce(context, join, schemas, groups),
                        None => join::elements::reduce(context, join, groups),
                    },
                    _ => groups::elements(groups, matches!(shuffle, Shuffle::Distinct(_))),
                };
                let flow = steps::apply(py, context, &stage.reduce, flow, schema.clone())?;
                write(py, context, stage, flow, || schemas::after_steps(context, &stage.reduce, schema.clone()), output)
            })
        })?;
        Ok(cursor.lock().expect("not poisoned").finish()?)
    }
}

fn write(
    py: Python,
    context: &Arc<Context>,
    stage: &Stage,
    flow: Flow,
    schema: impl FnOnce() -> Result<Option<SchemaRef>>,
    output: &mut Output,
) -> Result {
    let names = || schemas::names(context, stage);
    match &stage.sink {
        Sink::Elements => sinks::part(py, context, (flow, false, names()?), schema, output),
        Sink::InferredRows => sinks::part(py, context, (flow, true, names()?), schema, output),
        Sink::Batches => match schema()? {
            Some(schema) => sinks::batches(py, context, flow, schema, output),
            // No Parquet file could be read.
            None => sinks::part(py, context, (flow, true, names()?), || Ok(None), output),
        },
        Sink::Count => sinks::count(py, context, flow),
        Sink::Files => sinks::files(py, context, flow),
        Sink::Table { schema: None, partition_by } => {
            table_sink::write(py, context, (flow, schema()?), partition_by.as_ref(), output)
        }
        // Batches may have another schema than the given one, so their rows are converted.
        Sink::Table { schema: Some(given), partition_by } => {
            let rows = (Flow::Elements(flow.into_elements(context)), Some(given.0.clone()));
            table_sink::write(py, context, rows, partition_by.as_ref(), output)
        }
    }
}
