//! The rules on what a job may find at its output's path.

use chunkmill_dfs::EntryKind;
use chunkmill_mapreduce_protocol::cache_keys::{self, StageMark};
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::outside::location::served_path;
use chunkmill_mapreduce_protocol::spec::{JobSpec, SubmitOptions};
use chunkmill_mapreduce_state::{Inputs, OutputState, is_outside, is_within};

use crate::file_tree::FileTree;

/// Whether a job may write its output, and if so whether it replaces what is there. It is asked at submission, and
/// again when the job is complete.
pub fn check_output(
    tree: &dyn FileTree,
    seen: &OutputState,
    options: &SubmitOptions,
    inputs: &Inputs,
) -> Result<bool, PlanError> {
    let output = &options.output;
    tree.check_ancestors(output)?;
    let Some(kind) = seen.kind else { return Ok(false) };
    let mark = options.stage.as_ref().and_then(|_| StageMark::on(seen)).filter(|mark| !mark.merged);
    let own = mark
        .as_ref()
        .zip(options.stage.as_ref())
        .is_some_and(|(mark, stage)| mark.pipeline == stage.pipeline && mark.stage == stage.name);
    if kind == EntryKind::File {
        return Err(PlanError::OutputIsFile(output.clone()));
    }
    if !own && !options.overwrite {
        return Err(match (&options.stage, mark) {
            (_, Some(StageMark { pipeline, stage, .. })) => {
                PlanError::OutputOfOtherStage { output: output.clone(), pipeline, stage }
            }
            (Some(_), None) => PlanError::OutputNotOfStage(output.clone()),
            (None, None) => PlanError::OutputExists(output.clone()),
        });
    }
    let is_own_gateway = options.outside.as_ref().is_some_and(|outside| outside.is_own_gateway);
    let served = |path: &str| served_path(path).filter(|_| is_own_gateway);
    let is_foreign = |path: &str| is_outside(path) && served(path).is_none();
    let resolve = |path: &str| served(path).unwrap_or_else(|| tree.resolve(path));
    let real = resolve(output);
    let stored = inputs.stored_shipped_files().map(|(_, file)| file);
    let read = inputs.roots.iter().chain(inputs.files.iter().chain(stored).map(|file| &file.path));
    let mut read = read.filter(|path| is_foreign(path) == is_foreign(output));
    if let Some(input) = read.find(|path| is_within(&resolve(path), &real)) {
        return Err(PlanError::OutputHoldsInput { output: output.clone(), input: input.clone() });
    }
    if !own && !seen.is_finished && !seen.is_empty {
        return Err(PlanError::OutputNotOfJob(output.clone()));
    }
    Ok(true)
}

/// Whether a pipeline stage's output is still what it would write.
pub fn is_unchanged(tree: &dyn FileTree, seen: &OutputState, spec: &JobSpec, inputs: &Inputs) -> bool {
    let may_skip = spec.options.unseen_changes().is_none();
    let Some(stage) = spec.options.stage.as_ref().filter(|stage| !stage.force && may_skip) else { return false };
    StageMark::on(seen).filter(|_| seen.is_finished).is_some_and(|mark| {
        mark.stage == stage.name
            && mark.key == cache_keys::stage_key(spec, inputs)
            && tree.files(&spec.options.output, true).is_ok_and(|files| mark.output == cache_keys::output_key(&files))
    })
}
