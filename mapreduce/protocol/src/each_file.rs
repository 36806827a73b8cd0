//! The options of `--each-file`, and how its results are named.

use chunkmill_dfs::DfsPath;
use serde::{Deserialize, Serialize};

use crate::error::SpecError;

pub const MAX_FILES_PER_TASK: u32 = 10_000;

/// Makes a job run a command for each input file. The command itself is in the job's settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EachFile {
    /// Takes the place of each name's last extension. If it is empty, that is only removed.
    pub extension: Option<String>,
    /// Is added to each name.
    pub suffix: String,
    pub files_per_task: Option<u32>,
}

impl EachFile {
    pub(crate) fn check(&self) -> Result<(), SpecError> {
        let is_unfit = |text: &&String| text.contains(['/', '\0']) || text.len() >= DfsPath::MAX_NAME_BYTES;
        if let Some(text) = self.extension.iter().chain([&self.suffix]).find(is_unfit) {
            return Err(SpecError::BadExtension(chunkmill_dfs_state::abbreviate(text)));
        }
        let fits = self.files_per_task.is_none_or(|files| (1..=MAX_FILES_PER_TASK).contains(&files));
        if fits { Ok(()) } else { Err(SpecError::BadFilesPerTask(MAX_FILES_PER_TASK)) }
    }

    /// The name of a file's result, given the file's own name relative to its input.
    pub fn result_name(&self, name: &str) -> String {
        let Some(extension) = &self.extension else { return format!("{name}{}", self.suffix) };
        let stem = match name.rsplit_once('.') {
            Some((stem, old)) if !old.contains('/') && !stem.is_empty() && !stem.ends_with('/') => stem,
            _ => name,
        };
        let extension = extension.trim_start_matches('.');
        format!("{stem}{}{extension}{}", if extension.is_empty() { "" } else { "." }, self.suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_extension_of_the_last_name_is_replaced() {
        let name = |extension: &str, name| {
            EachFile { extension: Some(extension.into()), ..EachFile::default() }.result_name(name)
        };
        assert_eq!([name("txt", "a.b.pdf"), name(".txt", "a"), name("", "a.txt.gz")], ["a.b.txt", "a.txt", "a.txt"]);
        assert_eq!([name("x", "v1.2/a"), name("x", "d/.rc"), name("x", ".rc")], ["v1.2/a.x", "d/.rc.x", ".rc.x"]);
        assert_eq!(EachFile { suffix: ".gz".into(), ..EachFile::default() }.result_name("a.txt"), "a.txt.gz");
    }
}
