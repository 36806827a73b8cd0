//! Decides whether a job starts: finds its input, checks its output, and chooses its split size and its reducers.

use chunkmill_dfs::{EntryKind, HoldId, Settings};
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::outside::location::flaw_in_output;
use chunkmill_mapreduce_protocol::spec::{JobSpec, MAX_COUNTERS, ShippedFileOrigin};
use chunkmill_mapreduce_protocol::{RELEASE, cache_keys};
use chunkmill_mapreduce_state::{Inputs, JobFile, JobLimits, JobPlan, JobTable, PlannedJob};

use super::input_files::InputFiles;
use super::warnings::find_warnings;
use super::{each_file, lineage, splits, tasks};
use crate::commit::output_rules;
use crate::file_tree::FileTree;

/// `None` means a pipeline stage that need not run. Without `uploads`, the plan serves only to tell that.
pub fn plan_submission(
    (table, tree, settings): (&JobTable, &dyn FileTree, &Settings),
    owner: &str,
    spec: &JobSpec,
    uploads: Option<HoldId>,
) -> Result<Option<(PlannedJob, Inputs)>, PlanError> {
    let options = &spec.options;
    if let Some(flaw) = flaw_in_output(&options.output) {
        return Err(PlanError::BadOutputName { output: options.output.clone(), flaw: flaw.to_owned() });
    }
    table.check_can_start(owner, &options.output)?;
    let found = InputFiles::find(tree, owner, options)?;
    let passed_over = found.warning();
    let inputs = with_shipped_files(tree, found, spec, uploads)?;
    options.each_file.as_ref().map_or(Ok(()), |each| each_file::check_names(each, &inputs.files, &options.output))?;
    let seen = tree.output_state(&options.output);
    if output_rules::is_unchanged(tree, &seen, spec, &inputs) {
        return Ok(None);
    }
    output_rules::check_output(tree, &seen, options, &inputs)?;
    let (small_splits, spread_reducers) = options.spread.map(|tasks| splits::spread(&inputs.files, tasks)).unzip();
    let usual_split_bytes = small_splits.unwrap_or(u64::MAX).min(settings.chunk_size.into());
    let split_bytes = options.split_bytes.unwrap_or(usual_split_bytes).max(1);
    tasks::check_maps(splits::count_cuts(&inputs.files, &spec.description, split_bytes))?;

    let (chosen, fresh) = (
        options.reducers.or(spec.description.default_reducers),
        splits::default_reducers(&inputs.files).max(spread_reducers.unwrap_or(0)),
    );
    let trace = || lineage::trace(&table.lineages, cache_keys::lineage_key(owner, spec, &inputs), &inputs);
    let (earlier, lineage) = options.incremental.then(trace).unzip();
    let (reducers, boundaries) = match earlier.flatten().filter(|earlier| lineage::fits(earlier, chosen, fresh)) {
        Some(earlier) => (earlier.reducers, Some(earlier.boundaries.clone())),
        None => {
            let reducers = chosen.unwrap_or(fresh);
            let samples = spec.description.ranged && reducers > 1 && inputs.files.iter().any(|file| file.bytes > 0);
            (reducers, (!samples).then(Vec::new))
        }
    };
    let plan = JobPlan {
        owner: owner.to_owned(),
        name: spec.name().to_owned(),
        output: options.output.clone(),
        spec: serde_json::to_string(spec).expect("a spec is made of plain fields"),
        split_bytes,
        memory_bytes: options.effective_task_memory(settings.task_memory),
        reducers,
        limits: JobLimits {
            bad_records: options.skip_bad_records,
            bad_files: options.skip_bad_files,
            counters: MAX_COUNTERS,
        },
        lineage: lineage.filter(|_| reducers > 0),
        warnings: find_warnings(spec, &inputs, split_bytes).into_iter().chain(passed_over).collect(),
    };
    Ok(Some((PlannedJob { plan, release: RELEASE.to_owned(), boundaries, inputs: inputs.count(), seen }, inputs)))
}

fn with_shipped_files(
    tree: &dyn FileTree,
    found: InputFiles,
    spec: &JobSpec,
    uploads: Option<HoldId>,
) -> Result<Inputs, PlanError> {
    let (mut inputs, stamped) = (Inputs::default(), spec.options.needs_stamps());
    inputs.files.extend(found.files);
    inputs.roots.extend(found.roots);
    for shipped_file in &spec.shipped_files {
        inputs.shipped.push(match &shipped_file.origin {
            ShippedFileOrigin::Upload { file_name } => {
                let stamp = cache_keys::hash(file_name);
                JobFile {
                    path: file_name.clone(),
                    stamp,
                    ..uploads.map_or(Ok(JobFile::default()), |hold| tree.upload(hold, file_name))?
                }
            }
            ShippedFileOrigin::Local { path, digest } => {
                JobFile { path: path.clone(), stamp: cache_keys::hash(digest), ..JobFile::default() }
            }
            ShippedFileOrigin::Stored { path } if tree.kind(path) == Some(EntryKind::Folder) => {
                return Err(PlanError::ShippedFolder(path.clone()));
            }
            ShippedFileOrigin::Stored { path } => {
                tree.files(path, stamped)?.pop().ok_or_else(|| PlanError::ShippedFileGone(path.clone()))?
            }
        });
    }
    Ok(inputs)
}
