//! The names of output files: those that Chunkmill gives, and those that a job's own code may.

use chunkmill_dfs::DfsPath;
use chunkmill_mapreduce_state::SUCCESS_FILE;
use chunkmill_mapreduce_state::hold::is_output_name;

/// Where an output holds the records that were skipped.
pub const SKIPPED_FOLDER: &str = "_skipped";
/// Where a pipeline stage marks its output under `--local`.
pub const STAGE_MARK_FILE: &str = ".pipeline-stage";

/// The name of a task's part file, without any extension.
pub fn part_name(number: u32) -> String {
    format!("part-{number:05}")
}

/// Why a job's own code may not write a file of this name into the output, if it may not.
pub fn flaw_in_name(name: &str) -> Option<&'static str> {
    let top = name.split('/').next().unwrap_or_default();
    if !is_output_name(name) {
        Some("it leads outside the output")
    } else if [SUCCESS_FILE, SKIPPED_FOLDER, STAGE_MARK_FILE].contains(&top) {
        Some("Chunkmill keeps that name for itself")
    } else if name.split('/').any(|part| part.len() > DfsPath::MAX_NAME_BYTES) {
        Some("a name in it has more than 255 bytes")
    } else {
        None
    }
}

/// The indexes of two names that cannot both be files, because they are equal or the second lies under the first.
pub fn find_clash<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Option<(usize, usize)> {
    let mut indexes = std::collections::HashMap::new();
    let equal = names.clone().enumerate().find_map(|(index, name)| Some((indexes.insert(name, index)?, index)));
    let folder_of = |name: &'a str| name.match_indices('/').find_map(|(end, _)| indexes.get(&name[..end]).copied());
    equal.or_else(|| names.enumerate().find_map(|(index, name)| Some((folder_of(name)?, index))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_clashes_with_its_double_and_with_a_folder_of_its_name() {
        let clash = |names: &[&str]| find_clash(names.iter().copied());
        assert_eq!(clash(&["a", "a.b/c", "b/a", "b/c"]), None);
        assert_eq!([clash(&["a", "b", "a"]), clash(&["a/b/c", "a.", "a/b"])], [Some((0, 2)), Some((2, 0))]);
    }
}
