//! Decides whether a job starts: finds its input, checks its output, and chooses its split size and its reducers.

use std::collections::HashSet;

use chunkmill_dfs::{EntryKind, HoldId, Settings, is_hidden};
use chunkmill_mapreduce_state::{InputFile, Inputs, JobRefusal, JobTable, Limits, Plan, PlannedJob};

use super::warnings::find_warnings;
use super::{RELEASE, Tree, keys, lineage, output, splits, tasks};
use crate::spec::{JobSpec, MAX_COUNTERS, MAX_INPUT_FILES, Origin};

/// `None` means a pipeline stage that need not run. Without `uploads`, the plan serves only to tell that.
pub fn plan_submission(
    (table, tree, settings): (&JobTable, &dyn Tree, &Settings),
    owner: &str,
    spec: &JobSpec,
    uploads: Option<HoldId>,
) -> Result<Option<(PlannedJob, Inputs)>, JobRefusal> {
    let options = &spec.options;
    table.check_room(&options.output)?;
    let inputs = find_inputs(tree, owner, spec, uploads).map_err(JobRefusal::Unplanned)?;
    let seen = tree.look_at(&options.output);
    if output::is_unchanged(tree, &seen, spec, &inputs) {
        return Ok(None);
    }
    output::check_output(tree, &seen, options, &inputs).map_err(JobRefusal::Unplanned)?;
    let split_bytes = options.split_bytes.unwrap_or(settings.chunk_size.into()).max(1);
    tasks::check_maps(splits::count_cuts(&inputs.files, &spec.description, split_bytes))
        .map_err(JobRefusal::Unplanned)?;

    let (chosen, fresh) =
        (options.reducers.or(spec.description.default_reducers), splits::default_reducers(&inputs.files));
    let trace = || lineage::trace(&table.lineages, keys::lineage_key(owner, spec, &inputs), &inputs);
    let (earlier, lineage) = options.incremental.then(trace).unzip();
    let (reducers, boundaries) = match earlier.flatten().filter(|earlier| lineage::fits(earlier, chosen, fresh)) {
        Some(earlier) => (earlier.reducers, Some(earlier.boundaries.clone())),
        None => {
            let reducers = chosen.unwrap_or(fresh);
            let samples = spec.description.ranged && reducers > 1 && inputs.files.iter().any(|file| file.bytes > 0);
            (reducers, (!samples).then(Vec::new))
        }
    };
    let plan = Plan {
        owner: owner.to_owned(),
        name: spec.name().to_owned(),
        output: options.output.clone(),
        spec: serde_json::to_string(spec).expect("a spec is made of plain fields"),
        split_bytes,
        memory_bytes: options.effective_task_memory(settings.task_memory),
        reducers,
        limits: Limits {
            bad_records: options.skip_bad_records,
            bad_files: options.skip_bad_files,
            counters: MAX_COUNTERS,
        },
        lineage: lineage.filter(|_| reducers > 0),
        warnings: find_warnings(spec, &inputs, split_bytes, reducers),
    };
    Ok(Some((PlannedJob { plan, release: RELEASE.to_owned(), boundaries, inputs: inputs.count(), seen }, inputs)))
}

fn find_inputs(tree: &dyn Tree, owner: &str, spec: &JobSpec, uploads: Option<HoldId>) -> Result<Inputs, String> {
    let options = &spec.options;
    let stamped = options.needs_stamps();
    let (mut inputs, mut seen) = (Inputs::default(), HashSet::new());
    for pattern in &options.inputs {
        for (path, kind) in tree.glob(owner, pattern)? {
            if options.flat_inputs && kind == EntryKind::Folder {
                refuse_subfolders(tree, &path)?;
            }
            let is_new = |file: &InputFile| options.repeat_inputs || seen.insert(file.path.clone());
            inputs.files.extend(tree.files(&path, stamped)?.into_iter().filter(is_new));
            if inputs.files.len() > MAX_INPUT_FILES {
                return Err(format!(
                    "with {path} the input has more than {MAX_INPUT_FILES} files, which is the limit; run several jobs"
                ));
            }
            inputs.roots.push(path);
        }
    }
    for shipment in &spec.shipments {
        inputs.shipped.push(match &shipment.origin {
            Origin::Upload { file_name } => {
                let stamp = keys::hash(file_name);
                InputFile {
                    path: file_name.clone(),
                    stamp,
                    ..uploads.map_or(Ok(InputFile::default()), |hold| tree.upload(hold, file_name))?
                }
            }
            Origin::Local { path, digest } => {
                InputFile { path: path.clone(), stamp: keys::hash(digest), ..InputFile::default() }
            }
            Origin::Stored { path } if tree.kind(path) == Some(EntryKind::Folder) => {
                return Err(format!(
                    "cannot ship dfs:{path}: it is a folder; put an archive of it there and use --archive"
                ));
            }
            Origin::Stored { path } => tree.files(path, stamped)?.pop().ok_or_else(|| format!("{path} is gone"))?,
        });
    }
    Ok(inputs)
}

fn refuse_subfolders(tree: &dyn Tree, folder: &str) -> Result<(), String> {
    let visible_folders =
        tree.children(folder)?.into_iter().filter(|(name, kind)| *kind == EntryKind::Folder && !is_hidden(name));
    visible_folders.map(|(name, _)| name).min().map_or(Ok(()), |name| {
        Err(format!(
            "the input {folder} holds the folder {name}; name it too, or add \
             -D mapreduce.input.fileinputformat.input.dir.recursive=true"
        ))
    })
}
