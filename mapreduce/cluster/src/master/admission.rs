//! Decides whether a job may start: finds its input, and checks that its output may be written.

use std::collections::HashSet;

use chunkmill_dfs::{EntryKind, is_hidden};

use super::keys::{self, StageMark};
use super::splits::InputFile;
use super::tree::{SUCCESS_FILE, Tree, is_within};
use crate::spec::{JobSpec, MAX_INPUT_FILES, Options, Origin};

/// A job's files, as they are now.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Inputs {
    pub files: Vec<InputFile>,
    /// One for each shipment. An upload's length is not known here.
    pub shipped: Vec<InputFile>,
    /// What the patterns matched.
    pub roots: Vec<String>,
}

pub fn find_inputs(tree: &impl Tree, owner: &str, spec: &JobSpec) -> Result<Inputs, String> {
    let options = &spec.options;
    let stamped = options.needs_stamps();
    let mut inputs = Inputs::default();
    for pattern in &options.inputs {
        for (path, kind) in tree.glob(owner, pattern)? {
            if options.flat_inputs && kind == EntryKind::Folder {
                refuse_subfolders(tree, &path)?;
            }
            inputs.files.extend(tree.files(&path, stamped)?);
            if inputs.files.len() > MAX_INPUT_FILES {
                return Err(format!(
                    "with {path} the input has more than {MAX_INPUT_FILES} files, which is the limit; run several jobs"
                ));
            }
            inputs.roots.push(path);
        }
    }
    if !options.repeat_inputs {
        let mut seen = HashSet::new();
        inputs.files.retain(|file| seen.insert(file.path.clone()));
    }
    for shipment in &spec.shipments {
        inputs.shipped.push(match &shipment.origin {
            Origin::Upload { file_name } => {
                InputFile { path: file_name.clone(), bytes: 0, stamp: keys::hash(file_name) }
            }
            Origin::Local { path, digest } => InputFile { path: path.clone(), bytes: 0, stamp: keys::hash(digest) },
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

fn refuse_subfolders(tree: &impl Tree, folder: &str) -> Result<(), String> {
    let visible_folders =
        tree.children(folder)?.into_iter().filter(|(name, kind)| *kind == EntryKind::Folder && !is_hidden(name));
    visible_folders.map(|(name, _)| name).min().map_or(Ok(()), |name| {
        Err(format!(
            "the input {folder} holds the folder {name}; name it too, or add \
             -D mapreduce.input.fileinputformat.input.dir.recursive=true"
        ))
    })
}

/// What publishing would do to the output's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    Free,
    Replace,
    /// Replace only the sub-folders that this run writes.
    Merge,
}

/// Checked at submission, and again by the entry that publishes.
pub fn check_output(tree: &impl Tree, options: &Options, inputs: &Inputs) -> Result<Landing, String> {
    let output = &options.output;
    tree.check_parents(output)?;
    let Some(kind) = tree.kind(output) else { return Ok(Landing::Free) };
    let mark = options.stage.as_ref().and_then(|_| StageMark::read(tree, output)).filter(|mark| !mark.merged);
    let own = mark
        .as_ref()
        .zip(options.stage.as_ref())
        .is_some_and(|(mark, stage)| mark.pipeline == stage.pipeline && mark.stage == stage.name);
    if kind == EntryKind::File {
        return Err(format!("the output {output} already exists and is a file; choose another path, or remove it"));
    }
    if !own && !options.overwrite {
        return Err(match (&options.stage, mark) {
            (_, Some(StageMark { pipeline, stage, .. })) => format!(
                "the output {output} already exists and this stage did not write it: stage {stage:?} of the pipeline \
                 {pipeline:?} did; remove it, choose another, or put name = {pipeline:?} above the first stage if \
                 this is that pipeline"
            ),
            (Some(_), None) => format!(
                "the output {output} already exists and this stage did not write it all; remove it, or choose another"
            ),
            (None, None) => {
                format!("the output {output} already exists; choose another folder, or replace it with --overwrite")
            }
        });
    }
    let real = tree.resolve(output);
    let stored = inputs.shipped.iter().filter(|file| file.path.starts_with('/'));
    let mut read = inputs.roots.iter().chain(inputs.files.iter().chain(stored).map(|file| &file.path));
    if let Some(input) = read.find(|path| is_within(&tree.resolve(path), &real)) {
        return Err(format!("cannot overwrite {output}: the job reads {input}; choose another output"));
    }
    let finished = tree.kind(&format!("{output}/{SUCCESS_FILE}")).is_some();
    if !own && !finished && !tree.children(output)?.is_empty() {
        return Err(format!(
            "cannot overwrite {output}: it has no {SUCCESS_FILE}, so no job wrote it; remove it yourself, or choose another output"
        ));
    }
    Ok(if options.overwrite && options.setup.output.folders_by_key { Landing::Merge } else { Landing::Replace })
}

/// Whether a pipeline stage's output is still what it would write.
pub fn is_unchanged(tree: &impl Tree, spec: &JobSpec, inputs: &Inputs) -> bool {
    let Some(stage) = spec.options.stage.as_ref().filter(|stage| !stage.force) else { return false };
    let output = &spec.options.output;
    StageMark::read(tree, output).is_some_and(|mark| {
        mark.stage == stage.name
            && mark.key == keys::stage_key(spec, inputs)
            && Some(mark.output) == keys::output_key(tree, output)
    })
}
