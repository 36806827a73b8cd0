//! Finds the shipped files that only a script's reducer uses, so that a change to one of them runs no map again.
//!
//! A file counts as the reducer's if it is a script which that command names, and nothing else that a map is given
//! mentions it or might come upon it. Maps are not given such a file, so in any doubt it is not the reducer's.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::job::{Attachment, CommandInvocation, DFS_PREFIX, Job};
use crate::unshipped::{MAX_SCRIPT_BYTES, may_be_script};

/// A larger folder is not searched.
const MAX_FILES_PER_FOLDER: usize = 1000;
/// The extensions of code that is not text.
const PACKED_CODE: [&str; 7] = ["zip", "pyz", "egg", "whl", "jar", "class", "so"];
/// On a line with one of these words, a file may be named without its extension.
const IMPORT_WORDS: [&str; 9] =
    ["import", "import_module", "__import__", "from", "require", "require_relative", "use", "include", "load"];
/// Code with one of these words may find files without naming them.
const SEARCH_WORDS: [&str; 17] = [
    "glob",
    "iglob",
    "rglob",
    "listdir",
    "scandir",
    "iterdir",
    "walk",
    "opendir",
    "readdir",
    "readdirSync",
    "Dir",
    "list.files",
    "ls",
    "find .",
    "iter_modules",
    "import_module",
    "__import__",
];

/// Returns the job as its maps see it, and the names of the shipped files that this leaves out. It blocks.
pub fn without_reducer(job: &Job) -> (Job, Vec<String>) {
    let (reducer, maps): (Vec<_>, Vec<_>) = job.invocations.iter().cloned().partition(|it| it.is_reducer);
    let settings = job.options.env.values().chain(job.options.setup.params.values());
    let map_words = Vec::from_iter(maps.iter().flat_map(words).chain(settings));
    let is_named = |name: &str| map_words.iter().any(|word| may_name(word, name) || mentions(word, name));
    let (mut unused, mut used): (Vec<_>, Vec<_>) = job.attachments.iter().cloned().partition(|file| {
        let name = name_of(file);
        let is_script = may_be_script(name.as_ref()) && !file.unpack && !job.base.join(&file.source).is_dir();
        let is_program = |it: &CommandInvocation| it.program.iter().any(|program| has_word(program, name));
        let is_reducers = match name.contains('.') {
            true => reducer.iter().flat_map(words).any(|word| has_word(word, name)),
            false => reducer.iter().any(is_program),
        };
        is_script && is_reducers && !name.is_empty() && !is_named(name)
    });
    let mut searched = 0;
    while searched < used.len() && !unused.is_empty() {
        let texts = texts_in(job, &used[searched]);
        let may_use = |name: &str| texts.as_ref().is_none_or(|texts| texts.iter().any(|text| mentions(text, name)));
        used.extend(unused.extract_if(.., |file| may_use(name_of(file))));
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

/// The text of a shipped file, or of each file in a folder, except large files of data. It is `None` if there may be
/// code that cannot be searched: in an archive, in the DFS, or in a large or compiled program.
fn texts_in(job: &Job, file: &Attachment) -> Option<Vec<String>> {
    let may_be_code = |path: &Path| {
        may_be_script(path) || path.extension().is_some_and(|kind| PACKED_CODE.iter().any(|code| kind == *code))
    };
    if file.unpack || is_stored(file) {
        return (!file.unpack && !may_be_code(name_of(file).as_ref())).then(Vec::new);
    }
    let mut texts = Vec::new();
    for (count, entry) in WalkDir::new(job.base.join(&file.source)).follow_links(true).into_iter().enumerate() {
        let entry = entry.ok().filter(|_| count < MAX_FILES_PER_FOLDER)?;
        let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_file) else { continue };
        let bytes = (metadata.len() <= MAX_SCRIPT_BYTES).then(|| fs::read(entry.path()).ok()).flatten();
        match bytes.filter(|bytes| !bytes.contains(&0)) {
            Some(bytes) => texts.push(String::from_utf8_lossy(&bytes).into_owned()),
            None if may_be_code(entry.path()) => return None,
            None => {}
        }
    }
    Some(texts)
}

/// Whether a word of a command may stand for the file: by its name, as a module, or as a pattern.
fn may_name(word: &str, name: &str) -> bool {
    let is_pattern = word.contains(['*', '?']) && !word.contains([' ', '(', '{']);
    is_pattern || word == "." || has_word(word, stem(name))
}

/// Whether a script names the file, or may come upon it, outside its comment lines.
fn mentions(script: &str, name: &str) -> bool {
    let mut code = script.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    let has_any = |line: &str, words: &[&str]| words.iter().any(|word| has_word(line, word));
    let (stem, extension) = name.split_at(stem(name).len());
    let quoted = ['"', '\''].map(|quote| format!("{quote}{stem}{quote}"));
    code.any(|line| {
        has_word(line, name)
            || (has_word(line, stem) && has_any(line, &IMPORT_WORDS))
            || quoted.iter().any(|stem| line.contains(stem))
            || has_any(line, &SEARCH_WORDS)
            || builds_name(line, extension)
    })
}

/// Whether a line has a pattern for any file, or puts the extension after a pattern or a variable, as in `*.py`,
/// `$step.py` or `step + ".py"`.
fn builds_name(line: &str, extension: &str) -> bool {
    let is_any_file = ["in *;", "./*", "cat *"].iter().any(|pattern| line.contains(pattern)) || line.ends_with("in *");
    let follows_no_name = |(start, _): (usize, &str)| {
        let before = line[..start].trim_end_matches(is_in_word);
        (before.len() == start || before.ends_with(['$', '%', '*', '?']))
            && !line[start + extension.len()..].starts_with(is_in_word)
    };
    is_any_file || !extension.is_empty() && line.match_indices(extension).any(follows_no_name)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn stem(name: &str) -> &str {
    name.rsplit_once('.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty()).unwrap_or(name)
}

fn has_word(text: &str, word: &str) -> bool {
    let mut starts = text.match_indices(word).map(|(start, _)| start);
    starts.any(|start| !text[..start].ends_with(is_in_word) && !text[start + word.len()..].starts_with(is_in_word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reducer_files(mapper: &str, map_py: &str, util_py: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let mut job = Job::built_in("script");
        for (name, text) in [("en.txt", ""), ("map.py", map_py), ("util.py", util_py), ("sum.py", "import util")] {
            fs::write(folder.path().join(name), text).unwrap();
            job = job.file(folder.path().join(name));
        }
        job.invocations.extend([(mapper, false), ("python3 sum.py en.txt", true)].map(|(command, is_reducer)| {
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
            ("python3 map.py", "for name in os.listdir():", ""),
            ("python3 map.py", "open(step + '.py')", ""),
            ("python3 map.py", "os.system('python3 $STEP.py')", ""),
            ("python3 map.py", "run('sum')", ""),
            ("python3 map.py", "", "compiled\0code"),
        ] {
            assert!(reducer_files(mapper, map_py, util_py).is_empty(), "{mapper}: {map_py}");
        }
    }
}
