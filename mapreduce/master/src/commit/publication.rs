//! Decides how a complete job's files become its output folder.

use std::collections::BTreeSet;

use chunkmill_dfs::EntryKind;
use chunkmill_mapreduce_protocol::cache_keys::{self, StageMark};
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::output_names::SKIPPED_FOLDER;
use chunkmill_mapreduce_protocol::spec::{JobSpec, SubmitOptions};
use chunkmill_mapreduce_state::ids::TaskKind;
use chunkmill_mapreduce_state::{Inputs, JobRecord, Publication, PublishMode, SUCCESS_FILE, is_within};
use chunkmill_task::protocol::counter_overflow;
use chunkmill_task::table::partitions::EMPTY_PART;

use super::kept_parts::check_kept_parts;
use super::output_rules;
use crate::file_tree::FileTree;

/// `inferred` is the schema that the tasks of a table have settled on, or else empty.
pub fn plan_publication(
    tree: &dyn FileTree,
    record: &JobRecord,
    spec: &JobSpec,
    inferred: &str,
) -> Result<Publication, PlanError> {
    if let Some((group, name)) = record.results.overflowed_counter() {
        return Err(PlanError::CounterOverflow(counter_overflow(group, name)));
    }
    let options = &spec.options;
    let seen = tree.output_state(&options.output);
    // Outside the cluster, each input would cost a request, and the submission has seen that none lies in the output.
    let no_inputs = Inputs::default();
    let inputs = if record.writes_outside() { &no_inputs } else { &record.inputs };
    let mode = match output_rules::check_output(tree, &seen, options, inputs)? {
        false => PublishMode::Create,
        true if options.keeps_other_folders() => merge(tree, record, options, inferred)?,
        true => PublishMode::Replace,
    };
    let mark = options.stage.as_ref().filter(|_| !record.writes_outside()).map(|stage| {
        let content = content_after(tree, record, &mode).unwrap_or(0);
        StageMark::encode(
            stage,
            cache_keys::stage_key(spec, &record.inputs),
            content,
            matches!(mode, PublishMode::Merge { .. }),
        )
    });
    Ok(Publication { commit_count: record.run.commit_count, seen, mode, mark })
}

/// Replaces the folders that hold this run's part files, and leaves all others. A side file replaces only its namesake.
fn merge(
    tree: &dyn FileTree,
    record: &JobRecord,
    options: &SubmitOptions,
    inferred: &str,
) -> Result<PublishMode, PlanError> {
    let committed =
        record.results.committed_attempts(TaskKind::Map).chain(record.results.committed_attempts(TaskKind::Reduce));
    let (mut parts, mut written, mut single_files) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (_, committed) in committed {
        for (index, name) in committed.files.iter().enumerate() {
            match name.rsplit_once('/').filter(|_| index < committed.parts as usize) {
                Some((folder, _)) => {
                    parts.extend((!is_within(name, SKIPPED_FOLDER)).then_some(&name[..]));
                    written.insert(folder)
                }
                None => single_files.insert(&name[..]),
            };
        }
    }
    written.extend(&single_files);
    let mut tops: Vec<&str> = written.into_iter().collect();
    tops.sort_by_key(|folder| std::path::Path::new(*folder));
    tops.dedup_by(|later, earlier| is_within(later, earlier));
    let mut paths =
        tops.iter().filter(|top| single_files.contains(*top)).map(|top| format!("{}/{top}", record.plan.output));
    if let Some(folder) = paths.find(|path| tree.kind(path) == Some(EntryKind::Folder)) {
        return Err(PlanError::SideFileOverFolder(folder));
    }
    let mut removed = vec![SKIPPED_FOLDER.to_owned()];
    check_kept_parts(tree, options, (&parts, &tops), inferred)?;
    if !parts.is_empty() && tree.kind(&format!("{}/{EMPTY_PART}", record.plan.output)) == Some(EntryKind::File) {
        removed.push(EMPTY_PART.to_owned());
    }
    let replaced = tops.into_iter().chain([SUCCESS_FILE]).map(str::to_owned).collect();
    Ok(PublishMode::Merge { removed, replaced })
}

/// The cache key of the output as it will be once published. If a concurrent change makes the key wrong, the only cost
/// is that the stage runs again.
fn content_after(tree: &dyn FileTree, record: &JobRecord, mode: &PublishMode) -> Result<u128, PlanError> {
    let output = &record.plan.output;
    let mut files = tree.collected(record.hold, output)?;
    if let PublishMode::Merge { removed, replaced } = mode {
        let replaced =
            BTreeSet::from_iter(replaced.iter().chain(removed).map(|name| std::path::Path::new(output).join(name)));
        let stays = |path: &str| !std::path::Path::new(path).ancestors().any(|folder| replaced.contains(folder));
        files.extend(tree.files(output, true)?.into_iter().filter(|file| stays(&file.path)));
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    }
    Ok(cache_keys::output_key(&files))
}
