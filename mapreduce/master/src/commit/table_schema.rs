//! Decides whether the parts of a table have one schema, and if not, which tasks must write theirs again.

use chunkmill_mapreduce_protocol::cache_keys::hash;
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::output_names::SKIPPED_FOLDER;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::TaskId;
use chunkmill_mapreduce_state::{ColumnReports, JobCommand, JobRecord, PartSchema, is_within};
use chunkmill_task::table::InferredType;

use crate::file_tree::FileTree;

/// An entry ends with the task that brings it to so many tasks and files.
const ITEMS_PER_ENTRY: usize = 2048;

/// What remains to be done for the table of a complete job.
pub struct TablePlan {
    /// The inferred schema, which is empty if the tasks inferred none.
    pub text: String,
    /// A hash of it.
    pub schema: u128,
    /// The entries that make tasks run again. With none, the job can be published.
    pub reruns: Vec<JobCommand>,
}

pub fn plan_table(tree: &dyn FileTree, record: &JobRecord, spec: &JobSpec) -> Result<TablePlan, PlanError> {
    let (reports, options) = (&record.run.columns, &spec.options);
    let (united, own_schemas) = unite(reports)?;
    // Once there is a schema, a task that infers one is an earlier attempt that ended late.
    let text = options.table.inferred_schema.clone().filter(|schema| !schema.is_empty()).unwrap_or(united);
    let (schema, mut tasks, mut warning) = (hash(&text), Vec::new(), None);
    if text.is_empty() {
        // Readers refuse a folder without parts. One that is added to keeps those that it has.
        let adds = options.keeps_other_folders() && tree.kind(&options.output).is_some();
        let first = reports.tasks().next().map(|(task, _)| TaskId { number: 0, ..task });
        let is_written =
            |kind| record.results.committed_attempts(kind).any(|(number, _)| has_part(record, TaskId { kind, number }));
        tasks.extend(first.filter(|first| !adds && !is_written(first.kind)));
    } else {
        for (task, report) in reports.tasks() {
            let own = own_schemas[report.number as usize].flatten();
            let written = match report.written_with {
                PartSchema::Own => own,
                PartSchema::Earlier => Some(record.run.manifest.reused_schema),
                PartSchema::United => continue,
            };
            tasks.extend((written != Some(schema) && (own.is_some() || has_part(record, task))).then_some(task));
        }
        warning = Some(format!(
            "other parts need more columns or wider types, so {} of the tasks ran again; --schema avoids that",
            tasks.len()
        ));
    }
    let mut new_spec = spec.clone();
    new_spec.options.table.inferred_schema = Some(text.clone());
    let is_new = new_spec.options.table != options.table;
    let mut new_spec = is_new.then(|| serde_json::to_string(&new_spec).expect("a spec is made of plain fields"));
    let files = |task| record.results.committed_attempt(task).map_or(0, |committed| committed.files.len());
    let reruns = (record.run.commit_count..).zip(batches(tasks, files)).map(|(commit_count, tasks)| {
        JobCommand::RerunTasks { job: record.id, commit_count, tasks, spec: new_spec.take(), warning: warning.take() }
    });
    Ok(TablePlan { text, schema, reruns: reruns.collect() })
}

/// For each distinct report that is in use, a hash of its own schema if its task had rows.
type OwnSchemas = Vec<Option<Option<u128>>>;

/// The schema that holds all rows, which is empty if there are none.
fn unite(reports: &ColumnReports) -> Result<(String, OwnSchemas), PlanError> {
    let distinct = reports.distinct();
    let (mut all, mut columns, mut own_schemas) = (InferredType::default(), 0, vec![None; distinct.len()]);
    let text_of = |inferred: &InferredType| match inferred {
        InferredType::Null => Ok(None),
        rows => rows.schema().map(|schema| Some(schema.to_string())).map_err(no_schema),
    };
    for number in reports.tasks().map(|(_, report)| report.number as usize) {
        if own_schemas[number].is_none() {
            let inferred = serde_json::from_str(distinct[number]).map_err(no_schema)?;
            all.unite(&inferred, &mut columns).map_err(no_schema)?;
            own_schemas[number] = Some(text_of(&inferred)?.map(|text| hash(&text)));
        }
    }
    match text_of(&all)? {
        Some(text) if text.is_empty() => Err(no_schema("its rows have no columns")),
        text => Ok((text.unwrap_or_default(), own_schemas)),
    }
}

fn has_part(record: &JobRecord, task: TaskId) -> bool {
    let Some(committed) = record.results.committed_attempt(task) else { return false };
    committed.files.iter().take(committed.parts as usize).any(|name| !is_within(name, SKIPPED_FOLDER))
}

fn batches(tasks: Vec<TaskId>, files: impl Fn(TaskId) -> usize) -> Vec<Vec<TaskId>> {
    let (mut batches, mut items) = (Vec::new(), ITEMS_PER_ENTRY);
    for task in tasks {
        if items >= ITEMS_PER_ENTRY {
            batches.push(Vec::new());
            items = 0;
        }
        items += 1 + files(task);
        batches.last_mut().expect("there is one").push(task);
    }
    batches
}

fn no_schema(cause: impl ToString) -> PlanError {
    PlanError::NoTableSchema(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_drops_a_bounded_number_of_tasks_and_files() {
        let lengths = |tasks, files| {
            Vec::from_iter(batches((0..tasks).map(TaskId::map).collect(), |_| files).iter().map(Vec::len))
        };
        assert_eq!([lengths(0, 1), lengths(2500, 1), lengths(2, 20_000)], [vec![], vec![1024, 1024, 452], vec![1, 1]]);
    }
}
