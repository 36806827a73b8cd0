//! Decides whether the parts of a table have one schema, and if not, which tasks must write theirs again.

use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::TaskId;
use chunkmill_mapreduce_state::{JobCommand, JobRecord, PartSchema};
use chunkmill_task::table::InferredType;

/// For a complete job, the entry that reruns each task that inferred another schema than all rows together need.
pub fn plan_reruns(record: &JobRecord, spec: &JobSpec) -> Result<Option<JobCommand>, PlanError> {
    if inferred_types(record).next().is_none() {
        return Ok(None);
    }
    // Once there is a schema, a task that infers one is an earlier attempt that ended late.
    let schema = spec.options.table.inferred_schema.clone().map_or_else(|| united_schema(record), Ok)?;
    let mut tasks = Vec::new();
    for (task, inferred) in inferred_types(record) {
        tasks.extend((inferred?.schema().map_err(no_schema)?.to_string() != schema).then_some(task));
    }
    if tasks.is_empty() {
        return Ok(None);
    }
    let warning = format!(
        "other parts need more columns or wider types, so {} of the tasks ran again; --schema avoids that",
        tasks.len()
    );
    let mut spec = spec.clone();
    spec.options.table.inferred_schema = Some(schema);
    let spec = serde_json::to_string(&spec).expect("a spec is made of plain fields");
    Ok(Some(JobCommand::RerunTasks { job: record.id, commit_count: record.run.commit_count, tasks, spec, warning }))
}

fn united_schema(record: &JobRecord) -> Result<String, PlanError> {
    let (mut all, mut columns) = (InferredType::default(), 0);
    for (_, inferred) in inferred_types(record) {
        all.unite(&inferred?, &mut columns).map_err(no_schema)?;
    }
    let schema = Some(all.schema().map_err(no_schema)?).filter(|schema| !schema.0.is_empty());
    Ok(schema.ok_or_else(|| no_schema("its rows have no columns"))?.to_string())
}

fn inferred_types(record: &JobRecord) -> impl Iterator<Item = (TaskId, Result<InferredType, PlanError>)> {
    let reports = record.run.columns.distinct();
    let own = record.run.columns.tasks().filter(|(_, report)| report.written_with == PartSchema::Own);
    own.map(move |(task, report)| (task, serde_json::from_str(reports[report.number as usize]).map_err(no_schema)))
}

fn no_schema(cause: impl ToString) -> PlanError {
    PlanError::NoTableSchema(cause.to_string())
}
