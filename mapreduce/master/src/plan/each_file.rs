//! Plans a job that runs a command for each file: what its results are named, and which files share a task.

use chunkmill_dfs::EntryKind;
use chunkmill_dfs_protocol::pattern::is_pattern;
use chunkmill_mapreduce_protocol::each_file::EachFile;
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::output_names::{find_clash, flaw_in_name};
use chunkmill_mapreduce_protocol::outside::location::flaw_in_key;
use chunkmill_mapreduce_state::{FileRange, JobFile, Split};
use chunkmill_state::PagedList;

use super::splits::{DESCRIPTION_BYTES_PER_FILE, MAX_DESCRIPTION_BYTES};
use crate::file_tree::FileTree;

/// A command's time is unknown, so there are many more tasks than slots, and a slow one holds up little.
const TASKS_PER_SLOT: u64 = 8;
const MIN_TASKS: u64 = 64;
const MAX_DEFAULT_FILES_PER_TASK: u32 = 1000;
/// Starting a command costs about as much as reading this many bytes.
const COMMAND_BYTES: u64 = 64 << 10;

/// The folder that a pattern names before its first wildcard. It is absent for a plain path.
pub fn folder_before_wildcards(tree: &dyn FileTree, input: &str) -> Option<String> {
    let folder: String = input.split_inclusive('/').take_while(|name| !is_pattern(name)).collect();
    if is_pattern(input) && tree.kind(input).is_none() { tree.absolute(&folder) } else { None }
}

/// Where relative names start in the paths of the files at or under `root`, which an input matched. `top` is that
/// input's [`folder_before_wildcards`].
pub fn name_start(top: Option<&str>, root: &str, kind: EntryKind) -> u32 {
    let is_above = |top: &&str| root.strip_prefix(top).is_some_and(|rest| rest.starts_with('/'));
    let folder = match top.map(|top| top.trim_end_matches('/')).filter(is_above) {
        Some(top) => top,
        None if kind == EntryKind::Folder => root.trim_end_matches('/'),
        None => root.rsplit_once('/').map_or("", |(parent, _)| parent),
    };
    folder.len() as u32 + 1
}

/// Refuses a job in which some result could not be stored under its name.
pub fn check_names(each: &EachFile, files: &PagedList<JobFile>, output: &str) -> Result<(), PlanError> {
    let names = Vec::from_iter(files.iter().map(|file| each.result_name(file.relative_name())));
    let path = |index: usize| files[index].path.clone();
    let flaw = |name: &String| flaw_in_name(name).or_else(|| flaw_in_key(&format!("{output}/{name}")));
    if let Some((index, flaw)) = names.iter().enumerate().find_map(|(index, name)| Some((index, flaw(name)?))) {
        return Err(PlanError::BadResultName { input: path(index), name: names[index].clone(), flaw: flaw.to_owned() });
    }
    find_clash(names.iter().map(String::as_str)).map_or(Ok(()), |(first, second)| {
        Err(PlanError::ResultNamesClash { first: path(first), second: path(second), name: names[first].clone() })
    })
}

/// Divides files, each given with its index among the job's, into tasks of about equal cost.
pub fn group(files: &[(usize, &JobFile)], each: &EachFile, split_bytes: u64, slots: u32) -> Vec<Split> {
    let cost = |file: &JobFile| file.bytes.saturating_add(COMMAND_BYTES);
    let (most_files, most_cost) = match each.files_per_task {
        Some(files) => (files, u64::MAX),
        None => {
            let total = files.iter().fold(0, |sum: u64, (_, file)| sum.saturating_add(cost(file)));
            let tasks = MIN_TASKS.max(u64::from(slots) * TASKS_PER_SLOT);
            (MAX_DEFAULT_FILES_PER_TASK, split_bytes.min(total / tasks))
        }
    };
    // The entry that commits a task lists its results' names, which may be longer than the files' paths.
    let added_bytes = (each.suffix.len() + each.extension.as_ref().map_or(0, String::len)) as u64;
    let (mut splits, mut open) = (Vec::<Split>::new(), (0_u64, 0));
    for &(index, file) in files {
        let own = (cost(file), file.path.len() as u64 + added_bytes + DESCRIPTION_BYTES_PER_FILE);
        let joined = (open.0.saturating_add(own.0), open.1 + own.1);
        let fits = joined.0 <= most_cost && joined.1 <= MAX_DESCRIPTION_BYTES;
        match splits.last_mut().filter(|split| fits && split.len() < most_files as usize) {
            Some(split) => {
                split.push(FileRange::whole(index, file));
                open = joined;
            }
            None => {
                splits.push(vec![FileRange::whole(index, file)]);
                open = own;
            }
        }
    }
    splits
}

#[cfg(test)]
mod tests {
    use chunkmill_mapreduce_protocol::each_file::MAX_FILES_PER_TASK;
    use chunkmill_mapreduce_protocol::limits::{MAX_TASK_FILES, MAX_TASK_NAME_BYTES};
    use chunkmill_mapreduce_protocol::spec::MAX_INPUT_FILES;

    use super::*;

    /// The number of files in each task.
    fn tasks(sizes: &[u64], files_per_task: Option<u32>, slots: u32) -> Vec<usize> {
        let files = Vec::from_iter(sizes.iter().map(|&bytes| JobFile { bytes, ..JobFile::default() }));
        let each = EachFile { files_per_task, ..EachFile::default() };
        group(&Vec::from_iter(files.iter().enumerate()), &each, 64 << 20, slots).iter().map(Vec::len).collect()
    }

    #[test]
    fn work_is_spread_over_all_slots_however_small_the_files() {
        assert_eq!(tasks(&[0; 5], None, 4), [1; 5]);
        assert_eq!(tasks(&[9; 6400], None, 2), [100; 64]);
        assert_eq!(tasks(&[9; 6400], None, 400), [2; 3200]);
        assert_eq!(tasks(&vec![9; 100_000], None, 2), [1000; 100]);
        assert_eq!(tasks(&[9, 9, 1 << 30, 9], None, 2), [2, 1, 1]);
        assert_eq!(tasks(&[9, 9, 1 << 30, 9], Some(3), 2), [3, 1]);
    }

    #[test]
    fn no_task_has_more_results_or_longer_names_than_it_may_write() {
        for (path_bytes, suffix_bytes) in [(10, 0), (290, 250), (4000, 0)] {
            let file = JobFile { path: "p".repeat(path_bytes), ..JobFile::default() };
            let each = EachFile {
                files_per_task: Some(MAX_FILES_PER_TASK),
                suffix: "s".repeat(suffix_bytes),
                extension: None,
            };
            let tasks = group(&Vec::from_iter((0..MAX_INPUT_FILES).map(|index| (index, &file))), &each, 64 << 20, 2);
            let most = tasks.iter().map(Vec::len).max().unwrap();
            assert!(most <= MAX_TASK_FILES && most * each.result_name(&file.path).len() <= MAX_TASK_NAME_BYTES);
            assert_eq!(tasks.iter().map(Vec::len).sum::<usize>(), MAX_INPUT_FILES);
        }
    }

    #[test]
    fn a_name_is_relative_to_the_folder_that_the_input_names() {
        use EntryKind::{File, Folder};
        let name = |top, root, kind| &"/in/a/b"[name_start(top, root, kind) as usize..];
        assert_eq!(
            [name(None, "/in", Folder), name(None, "/", Folder), name(None, "/in/a/b", File)],
            ["a/b", "in/a/b", "b"]
        );
        assert_eq!([name(Some("/in"), "/in/a/b", File), name(Some("/"), "/in/a", Folder)], ["a/b", "in/a/b"]);
        assert_eq!(name(Some("/i"), "/in/a/b", File), "b");
    }
}
