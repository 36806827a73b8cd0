//! Picks out the words of a job that may name a file. It does no I/O.

use crate::job::{CommandInvocation, Job};

/// Tools whose arguments are patterns or programs, in which a `/` is common. Only the argument after
/// `-f` is taken for a plain path.
const PATTERN_TOOLS: [&str; 9] = ["awk", "gawk", "mawk", "sed", "grep", "egrep", "fgrep", "tr", "cut"];
/// Tools that do not read the files that they are given.
const WRITERS: [&str; 5] = ["tee", "touch", "mkdir", "mktemp", "rm"];
const SHELL_BUILT_INS: [&str; 36] = [
    ".",
    ":",
    "[",
    "[[",
    "((",
    "alias",
    "break",
    "cd",
    "continue",
    "declare",
    "eval",
    "exit",
    "export",
    "getopts",
    "hash",
    "jobs",
    "kill",
    "let",
    "local",
    "mapfile",
    "read",
    "readarray",
    "readonly",
    "return",
    "set",
    "shift",
    "shopt",
    "source",
    "times",
    "trap",
    "type",
    "typeset",
    "ulimit",
    "umask",
    "unset",
    "wait",
];
const EXPANSIONS: [char; 6] = ['$', '`', '*', '?', '[', '{'];

#[derive(Debug, PartialEq, Eq)]
pub enum PathCandidate {
    /// A whole word that is a path outside the task's folder.
    Path(String),
    /// What looks like an absolute path inside a longer word. It may be a pattern or other text.
    WithinText(String),
    /// A program to look for on `PATH`.
    Program(String),
    /// A word that may be a shipped script.
    Shipped(String),
}

pub fn names(job: &Job) -> Vec<PathCandidate> {
    let mut names = Vec::new();
    job.invocations.iter().for_each(|invocation| of_invocation(invocation, &mut names));
    // A script may import or run any other that is shipped.
    let shipped = job.attachments.iter().filter_map(|file| file.name.as_deref().or(file.source.file_name()?.to_str()));
    names.extend(shipped.map(|name| PathCandidate::Shipped(name.to_owned())));
    // A built-in job opens no file of its own.
    if job.program.is_some() || !job.invocations.is_empty() {
        let env = job.options.env.iter().filter(|(key, _)| *key != "PATH" && !is_only_written(job, key));
        env.chain(&job.options.setup.params).for_each(|(_, value)| of_word(value, &mut names));
    }
    names
}

/// Whether the variable only names a file to write to, as `LOG` does in `echo started >>$LOG`.
fn is_only_written(job: &Job, variable: &str) -> bool {
    let mentions = |word: &String| word.contains(variable);
    let reads = |it: &CommandInvocation| it.program.iter().chain(&it.arguments).chain(&it.other_words).any(mentions);
    job.invocations.iter().any(|it| it.written.iter().any(mentions)) && !job.invocations.iter().any(reads)
}

fn of_invocation(
    CommandInvocation { program, arguments, other_words, .. }: &CommandInvocation,
    names: &mut Vec<PathCandidate>,
) {
    let program = program.as_deref().unwrap_or(":");
    if !program.contains(['/', '$', '`']) && !SHELL_BUILT_INS.contains(&program) {
        names.push(PathCandidate::Program(program.to_owned()));
    }
    of_word(program, names);
    other_words.iter().for_each(|word| of_word(word, names));
    let tool = program.rsplit('/').next().unwrap_or_default();
    for (index, argument) in arguments.iter().enumerate().filter(|_| !WRITERS.contains(&tool)) {
        let follows_file_option =
            index > 0 && arguments[index - 1].starts_with('-') && arguments[index - 1].ends_with('f');
        if PATTERN_TOOLS.contains(&tool) && !follows_file_option {
            // The word may also be one path with spaces in it.
            let paths = paths_within(argument).chain(argument.starts_with('/').then_some(&argument[..]));
            names.extend(paths.map(|path| PathCandidate::WithinText(before_expansion(path).to_owned())));
        } else {
            of_word(argument, names);
        }
    }
}

fn of_word(word: &str, names: &mut Vec<PathCandidate>) {
    let value = word.split_once('=').filter(|(key, _)| !key.contains([' ', '/'])).map_or(word, |(_, value)| value);
    // A bare `~` is the task's own empty home. If the job sets HOME, that whole folder is counted instead.
    let is_others_home = value.strip_prefix('~').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    if value.starts_with('/') || value.starts_with("../") || is_others_home {
        let fixed = before_expansion(value);
        names.extend(fixed.contains(|character| character != '/').then(|| PathCandidate::Path(fixed.to_owned())));
    } else {
        names.push(PathCandidate::Shipped(value.trim_start_matches("./").to_owned()));
    }
    names.extend(
        paths_within(word).filter(|path| *path != value).map(|path| PathCandidate::WithinText(path.to_owned())),
    );
}

/// Cuts a path back to the folder before its first wildcard or variable, which holds whatever that expands to.
fn before_expansion(path: &str) -> &str {
    path.find(EXPANSIONS).and_then(|at| path[..at].rfind('/')).map_or(path, |end| &path[..end])
}

/// The absolute paths in a piece of code, a list such as `a:/b/c`, or an option such as `-I/b/c`. One that follows
/// `>` or is opened with the mode `w` or `a` is only written, and is left out.
pub fn paths_within(text: &str) -> impl Iterator<Item = &str> {
    let is_boundary = |character: char| character.is_whitespace() || "'\"`=:,;|&<>()".contains(character);
    let is_quote = |character: char| "'\"".contains(character);
    text.match_indices('/').filter_map(move |(start, _)| {
        let (before, rest) = text.split_at(start);
        let is_after_option = before
            .strip_prefix('-')
            .is_some_and(|letters| !letters.is_empty() && letters.chars().all(char::is_alphabetic));
        if !(before.is_empty() || before.ends_with(is_boundary) || is_after_option) {
            return None;
        }
        let quoted = before.chars().next_back().filter(|&last| is_quote(last)).and_then(|quote| rest.split_once(quote));
        let path = quoted.map_or_else(|| rest.split(is_boundary).next().unwrap_or(rest), |(path, _)| path);
        let is_padding = |character: char| character == ' ' || is_quote(character);
        let mode = rest[path.len()..].trim_start_matches(is_padding).strip_prefix(',').unwrap_or_default().trim_start();
        let is_written = before.trim_end_matches(is_padding).ends_with('>')
            || mode.strip_prefix(is_quote).is_some_and(|mode| mode.starts_with(['w', 'a']));
        let is_web_address = before.ends_with(':') && path.starts_with("//") && !path.starts_with("///");
        (!is_written && !is_web_address).then_some(path)
    })
}
