//! Finds the files that a job's commands name but do not ship. Earlier work is reused whatever happens to them.

use std::collections::BTreeSet;
use std::path::Path;

use super::options::JobOptions;

/// One for each file that a command names by its absolute path. Installed programs are passed over.
pub fn warnings(options: &JobOptions) -> impl Iterator<Item = String> {
    let words =
        options.commands().flat_map(|command| command.split(|c: char| c.is_whitespace() || "'\"=<|;&()".contains(c)));
    let shipped = |path: &Path| options.shipping.file.iter().any(|file| path.starts_with(file));
    let unseen =
        |path: &&Path| path.is_absolute() && path.iter().all(|name| name != "bin") && !shipped(path) && path.is_file();
    let files: BTreeSet<_> = words.map(Path::new).filter(unseen).collect();
    files
        .into_iter()
        .map(|file| format!("{} is not shipped, so a change to it goes unnoticed; ship it with --file", file.display()))
}
