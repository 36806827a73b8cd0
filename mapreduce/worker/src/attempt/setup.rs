//! What a task process starts with: its folder, its environment and its assignment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use chunkmill_mapreduce_protocol::link::TaskInput;
use chunkmill_mapreduce_protocol::spec::Packing;
use chunkmill_task::protocol::{EachFileWork, FileNames, MapWork, OUTPUT_VARIABLE, Selection, TaskSpec, Work};

use crate::confinement::{Confinement, Scope};
use crate::context::AttemptContext;
use crate::job_files;
use crate::process::TaskLaunch;
use crate::scratch::remove_tree;
use crate::shuffle::ShuffledInput;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Made anew for each run, so that a run sees nothing of the one before.
fn run_folder(attempt: &AttemptContext) -> PathBuf {
    attempt.folder.join("run")
}

fn map_output_path(attempt: &AttemptContext) -> PathBuf {
    run_folder(attempt).join("output")
}

/// What the task knows as `$CHUNKMILL_OUTPUT`.
pub fn side_files_folder(attempt: &AttemptContext) -> PathBuf {
    run_folder(attempt).join("files")
}

/// Moves a map's output out of the task's reach.
pub fn take_map_output(attempt: &AttemptContext) -> io::Result<PathBuf> {
    let taken = attempt.folder.join("output");
    take_plain_file(&map_output_path(attempt), &taken).map(|()| taken)
}

/// Refuses a link, through which the worker would write to and serve a file that the task may not touch. A file that is
/// missing counts as empty.
fn take_plain_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(()) if !to.symlink_metadata()?.is_file() => Err(io::Error::other("it is not a plain file")),
        moved => moved,
    }
}

/// Makes the run's folders, and says how to start its process. `number` is the attempt number that the task is told.
pub fn prepare_folder(attempt: &AttemptContext, number: u32) -> io::Result<TaskLaunch> {
    let run = run_folder(attempt);
    remove_tree(&run)?;
    let [folder, home, scratch] = ["task", "home", "scratch"].map(|name| run.join(name));
    [&folder, &home, &scratch, &side_files_folder(attempt)].into_iter().try_for_each(fs::create_dir_all)?;
    let options = &attempt.description.spec.options;
    let mut program = attempt.worker.config.built_ins.clone();
    for shipped_file in &attempt.description.spec.shipped_files {
        let path = job_files::path_of(&attempt.job.shipped_folder(), shipped_file);
        match shipped_file.packing {
            Packing::Program => program = path,
            // Kept map outputs outlive a change to such a file, so no map may depend on it.
            _ if !matches!(attempt.task_input, TaskInput::Reduce) && options.is_reducer_file(&shipped_file.name) => {}
            _ => std::os::unix::fs::symlink(path, folder.join(&shipped_file.name))?,
        }
    }
    let mut env: Vec<(OsString, OsString)> = vec![
        ("PATH".into(), std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())),
        ("HOME".into(), home.clone().into()),
        ("TMPDIR".into(), home.into()),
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
    env.retain(|(key, _)| key != OUTPUT_VARIABLE);
    env.push((OUTPUT_VARIABLE.into(), side_files_folder(attempt).into()));
    let watched = attempt.worker.config.watched.clone().filter(|(task, _)| *task == attempt.id.task);
    let confinement = confinement(attempt);
    confinement.iter().flat_map(|confinement| &confinement.tmp).try_for_each(fs::create_dir)?;
    Ok(TaskLaunch {
        program,
        folder,
        env,
        console: watched.map(|(_, console)| console).unwrap_or_default(),
        confinement,
    })
}

pub fn confinement(attempt: &AttemptContext) -> Option<Confinement> {
    let (confiner, run) = (attempt.worker.config.confiner.clone()?, run_folder(attempt));
    let scope = confiner.scope(attempt.description.owner_is_admin);
    let tmp = (scope == Scope::AllowList).then(|| run.join("tmp"));
    let shipped = (!attempt.description.shipped.is_empty()).then(|| attempt.job.shipped_folder());
    let own = [run].into_iter().chain(shipped).collect();
    Some(Confinement { confiner, scope, own, tmp, program: attempt.worker.config.built_ins.clone() })
}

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
        TaskInput::Map { .. } => Work::Map(MapWork {
            file_splits,
            boundaries: description.boundaries.clone(),
            output: map_output_path(attempt),
        }),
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
        scratch: run_folder(attempt).join("scratch"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_not_taken_for_an_output() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link, taken] = ["file", "link", "taken"].map(|name| folder.path().join(name));
        fs::write(&file, "").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        assert!(take_plain_file(&link, &taken).is_err());
        assert!(take_plain_file(&file, &taken).is_ok());
    }
}
