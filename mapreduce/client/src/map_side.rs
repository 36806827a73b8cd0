//! Finds the shipped files that only a script's reducer uses, so that a change to one of them runs no map again.
//!
//! A file counts as the reducer's if that command names it, and nothing else that a map is given mentions it.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::job::{Attachment, CommandInvocation, DFS_PREFIX, Job};

/// A larger file is taken for data, and is not searched for names. Nor are a folder's files beyond so many.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;
const MAX_FILES_PER_FOLDER: usize = 1000;
/// On a line with one of these words, a file may be named without its extension.
const IMPORT_WORDS: [&str; 9] =
    ["import", "import_module", "__import__", "from", "require", "require_relative", "use", "include", "load"];

/// Returns the job as its maps see it, and the names of the shipped files that this leaves out. It blocks.
pub fn without_reducer(job: &Job) -> (Job, Vec<String>) {
    let (reducer, maps): (Vec<_>, Vec<_>) = job.invocations.iter().cloned().partition(|it| it.is_reducer);
    let settings = job.options.env.values().chain(job.options.setup.params.values());
    let map_words = Vec::from_iter(maps.iter().flat_map(words).chain(settings));
    let is_named = |name: &str| map_words.iter().any(|word| may_name(word, name));
    // A script in the DFS cannot be searched from here.
    let is_unsearchable = |file: &Attachment| is_stored(file) && !file.unpack && is_named(name_of(file));
    let can_tell = !job.attachments.iter().any(is_unsearchable);
    let (mut unused, mut used): (Vec<_>, Vec<_>) = job.attachments.iter().cloned().partition(|file| {
        let name = name_of(file);
        let is_reducers = reducer.iter().flat_map(words).any(|word| has_word(word, name));
        can_tell && is_reducers && !name.is_empty() && !is_named(name)
    });
    let mut searched = 0;
    while searched < used.len() && !unused.is_empty() {
        for text in scripts(&job.base.join(&used[searched].source)) {
            used.extend(unused.extract_if(.., |file| mentions(&text, name_of(file))));
        }
        searched += 1;
    }
    let mut map_side = Job { invocations: maps.clone(), ..job.clone() };
    map_side.attachments.retain(|file| !unused.contains(file));
    (map_side, unused.iter().map(|file| name_of(file).to_owned()).collect())
}

fn words(invocation: &CommandInvocation) -> impl Iterator<Item = &String> {
    invocation.program.iter().chain(&invocation.arguments).chain(&invocation.other_words)
}

fn name_of(file: &Attachment) -> &str {
    file.name.as_deref().or_else(|| file.source.file_name()?.to_str()).unwrap_or_default()
}

fn is_stored(file: &Attachment) -> bool {
    file.source.to_str().is_some_and(|source| source.starts_with(DFS_PREFIX))
}

/// The text of a file, or of each file in a folder.
fn scripts(top: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = WalkDir::new(top).follow_links(true).into_iter().flatten().take(MAX_FILES_PER_FOLDER);
    let small = entries.filter(|entry| entry.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_SCRIPT_BYTES));
    small.filter_map(|entry| Some(String::from_utf8_lossy(&fs::read(entry.path()).ok()?).into_owned()))
}

/// Whether a word of a command may stand for the file: by its name, as a module, or as a pattern.
fn may_name(word: &str, name: &str) -> bool {
    let is_pattern = word.contains(['*', '?']) && !word.contains([' ', '(', '{']);
    is_pattern || word == "." || has_word(word, stem(name))
}

/// Whether a script names the file outside its comment lines.
fn mentions(script: &str, name: &str) -> bool {
    let mut code = script.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    let imports = |line: &str| IMPORT_WORDS.iter().any(|word| has_word(line, word));
    code.any(|line| has_word(line, name) || (has_word(line, stem(name)) && imports(line)))
}

fn stem(name: &str) -> &str {
    name.rsplit_once('.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty()).unwrap_or(name)
}

fn has_word(text: &str, word: &str) -> bool {
    let is_inside = |character: char| character.is_alphanumeric() || character == '_';
    let mut starts = text.match_indices(word).map(|(start, _)| start);
    starts.any(|start| !text[..start].ends_with(is_inside) && !text[start + word.len()..].starts_with(is_inside))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reducer_files(mapper: &str, map_py: &str, util_py: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let mut job = Job::built_in("script");
        for (name, text) in [("map.py", map_py), ("util.py", util_py), ("sum.py", "import util")] {
            fs::write(folder.path().join(name), text).unwrap();
            job = job.file(folder.path().join(name));
        }
        job.invocations.extend([(mapper, false), ("python3 sum.py", true)].map(|(command, is_reducer)| {
            let arguments = command.split(' ').map(str::to_owned).collect();
            CommandInvocation { arguments, is_reducer, ..CommandInvocation::default() }
        }));
        without_reducer(&job).1
    }

    #[test]
    fn a_file_is_the_reducers_only_if_nothing_of_the_maps_mentions_it() {
        assert_eq!(reducer_files("python3 map.py", "# input for sum.py\nprint(sum(counts))", ""), ["sum.py"]);
        for (mapper, map_py, util_py) in [
            ("python3 map.py", "from sum import add", ""),
            ("python3 map.py", "import util", "exec(open('sum.py').read())"),
            ("python3 -m sum", "", ""),
            ("cat *.py", "", ""),
        ] {
            assert!(reducer_files(mapper, map_py, util_py).is_empty(), "{mapper}: {map_py}");
        }
    }
}
