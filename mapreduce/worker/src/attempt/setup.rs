//! What a task process starts with: its folder, its environment and its assignment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use chunkmill_mapreduce_protocol::link::TaskInput;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_protocol::spec::{Packing, ShippedFile};
use chunkmill_task::protocol::{EachFileWork, FileNames, MapWork, OUTPUT_VARIABLE, Selection, TaskSpec, Work};

use crate::confinement::{Confinement, Confiner, Scope};
use crate::context::AttemptContext;
use crate::job_files;
use crate::limits::Demand;
use crate::process::{Console, KernelLimits, TaskLaunch};
use crate::process_folder::{HOME, Links, MAP_OUTPUT, SCRATCH, SIDE_FILES, WORKING};
use crate::shuffle::ShuffledInput;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Where the worker keeps what the attempt's latest run has left.
pub fn results_folder(attempt: &AttemptContext) -> PathBuf {
    attempt.folder.join("results")
}

fn path_of(attempt: &AttemptContext, shipped_file: &ShippedFile) -> PathBuf {
    match shipped_file.packing {
        Packing::Package(digest) => attempt.worker.packages.content_of(&attempt.description.owner, digest),
        _ => job_files::path_of(&attempt.job.shipped_folder(), shipped_file),
    }
}

/// The shipped files that the task finds in its working folder.
pub fn links(attempt: &AttemptContext) -> Links {
    let spec = &attempt.description.spec;
    // Kept map outputs outlive a change to a reducer's file, so no map may depend on it.
    let is_shown = |file: &&ShippedFile| {
        file.packing != Packing::Program
            && (matches!(attempt.task_input, TaskInput::Reduce) || !spec.options.is_reducer_file(&file.name))
    };
    spec.shipped_files.iter().filter(is_shown).map(|file| (file.name.clone(), path_of(attempt, file))).collect()
}

/// A run's variables, but for those that name its process's folder. `number` is the attempt number that it is told.
pub fn environment(attempt: &AttemptContext, number: u32) -> Vec<(OsString, OsString)> {
    let options = &attempt.description.spec.options;
    let mut env: Vec<(OsString, OsString)> = vec![
        ("PATH".into(), std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())),
        ("CHUNKMILL_NODE".into(), attempt.worker.config.name.clone().into()),
        ("CHUNKMILL_ATTEMPT".into(), number.to_string().into()),
    ];
    // Each parameter is there in capitals and as typed. One that is typed in capitals wins that name.
    for spell in [str::to_ascii_uppercase, str::to_owned] {
        for (key, value) in &options.setup.params {
            let key = spell(key).replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            env.push((format!("CHUNKMILL_PARAM_{key}").into(), value.into()));
        }
    }
    env.extend(options.env.iter().map(|(key, value)| (key.into(), value.into())));
    env.extend(attempt.gpus.variables(attempt.worker.config.confiner.as_deref().is_some_and(Confiner::hides_files)));
    env
}

pub fn console(attempt: &AttemptContext) -> Console {
    let watched = attempt.worker.config.watched.clone().filter(|(task, _)| *task == attempt.id.task);
    watched.map(|(_, console)| console).unwrap_or_default()
}

/// Says how to start a process in its new `folder`, with the variables that [`environment`] gave.
pub fn launch(
    attempt: &AttemptContext,
    folder: &Path,
    variables: &[(OsString, OsString)],
    limits: KernelLimits,
) -> io::Result<TaskLaunch> {
    let own_program = attempt.description.spec.shipped_files.iter().find(|file| file.packing == Packing::Program);
    let program = own_program.map_or_else(|| attempt.worker.config.built_ins.clone(), |file| path_of(attempt, file));
    // Of two with one name, the later counts.
    let mut env = Vec::from(["HOME", "TMPDIR"].map(|key| (key.into(), folder.join(HOME).into())));
    env.extend_from_slice(variables);
    env.push((OUTPUT_VARIABLE.into(), folder.join(SIDE_FILES).into()));
    let confinement = confinement(attempt, folder);
    confinement.iter().flat_map(|confinement| &confinement.tmp).try_for_each(fs::create_dir)?;
    Ok(TaskLaunch { program, folder: folder.join(WORKING), env, console: console(attempt), confinement, limits })
}

pub fn demand(attempt: &AttemptContext) -> Demand {
    let options = &attempt.description.spec.options;
    let Resources { cores, memory_bytes, .. } = options.demand(attempt.description.memory_bytes);
    Demand { cores, memory_bytes, is_reserved: options.memory_limit_bytes.is_some() }
}

/// For a process that has this folder.
pub fn confinement(attempt: &AttemptContext, folder: &Path) -> Option<Confinement> {
    let confiner = attempt.worker.config.confiner.clone()?;
    let scope = confiner.scope(attempt.description.owner_is_admin);
    let tmp = (scope == Scope::AllowList).then(|| folder.join("tmp"));
    let shipped = (!attempt.description.shipped.is_empty()).then(|| attempt.job.shipped_folder());
    let own = [folder.to_owned()].into_iter().chain(shipped).collect();
    let has_packages =
        attempt.description.spec.shipped_files.iter().any(|it| matches!(it.packing, Packing::Package(_)));
    let packages = has_packages.then(|| attempt.worker.packages.folder_of(&attempt.description.owner));
    let (gpus, program) = (attempt.gpus.devices(), attempt.worker.config.built_ins.clone());
    Some(Confinement { confiner, scope, own, packages, gpus, tmp, program })
}

/// Gives a task the paths in the folder of the process that is to run it.
pub fn place_in(folder: &Path, task: &mut TaskSpec) {
    task.scratch = folder.join(SCRATCH);
    if let Work::Map(work) = &mut task.work {
        work.output = folder.join(MAP_OUTPUT);
    }
}

/// Its paths are empty until [`place_in`] sets them.
pub fn task(
    attempt: &AttemptContext,
    number: u32,
    reduce_input: Option<&ShuffledInput>,
    selection: Selection,
) -> TaskSpec {
    let description = &attempt.description;
    let file_splits = attempt.inputs().iter().map(|input| input.piece.clone()).collect();
    let work = match &attempt.task_input {
        TaskInput::Scan { input, split_bytes } => {
            Work::Scan { file_split: input.piece.clone(), split_bytes: *split_bytes }
        }
        TaskInput::Sample { .. } => Work::Sample { file_splits },
        TaskInput::Map { .. } => {
            Work::Map(MapWork { file_splits, boundaries: description.boundaries.clone(), output: PathBuf::new() })
        }
        TaskInput::Reduce => Work::Reduce(reduce_input.map(ShuffledInput::work).unwrap_or_default()),
    };
    TaskSpec {
        setup: description.spec.options.setup.clone(),
        job_id: description.job.to_string(),
        output_path: description.spec.options.output.clone(),
        local: description.hold.is_none(),
        number: attempt.id.task.number,
        attempt: number,
        maps: description.maps,
        reducers: description.reducers,
        memory_bytes: description.memory_bytes,
        compress_shuffle: description.compress_shuffle,
        scratch: PathBuf::new(),
        selection,
        work,
    }
}

/// It is absent unless the job runs a command for each file. `skipped` files are left out already.
pub fn each_file_work(attempt: &AttemptContext, skipped: usize) -> Option<EachFileWork> {
    let options = &attempt.description.spec.options;
    let each = options.each_file.as_ref()?;
    let files = attempt.inputs().iter().map(|input| {
        let name = input.piece.path.get(input.name_start as usize..).unwrap_or_default();
        FileNames { input: name.to_owned(), result: each.result_name(name) }
    });
    Some(EachFileWork { files: files.collect(), may_skip: options.skip_bad_files.saturating_sub(skipped as u64) })
}
