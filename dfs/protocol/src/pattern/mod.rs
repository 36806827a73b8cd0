//! Patterns in paths: `*`, `**`, `?`, `[a-z]` and `{a,b}`, expanded over any tree.

mod braces;
mod name;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use chunkmill_dfs_state::{Refusal, abbreviate};

use name::{Descent, NamePattern};

pub use braces::alternatives;

pub const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_MATCHES: usize = 1 << 20;
/// Each `**` may double the work of expanding a pattern.
const MAX_DOUBLE_STARS: usize = 8;

/// Whether `text` has any character with a meaning in patterns.
pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '[', '{', '\\'])
}

/// Whether the pattern has a `**`, and so may match both a folder and what is in it.
pub fn is_recursive(pattern: &str) -> bool {
    double_stars(pattern) > 0
}

fn double_stars(pattern: &str) -> usize {
    pattern.split('/').map(|part| NamePattern::parse(part).double_stars()).sum()
}

/// The tree that a pattern is expanded over. An error is a complete message, and means that the tree could not be read.
pub trait Folders {
    /// As in a shell, a final `/` takes folders only, so a file whose path ends so does not exist.
    fn exists(&mut self, path: &str) -> Result<bool, String>;

    /// Lists a folder, or nothing if it is none. It may leave out names without the prefix.
    fn names(&mut self, folder: &str, prefix: &str) -> Result<Vec<String>, String>;

    /// Whether `**` goes down into a path that has been listed.
    fn enters(&mut self, path: &str) -> Result<bool, String> {
        self.exists(&format!("{path}/"))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum PatternError {
    /// The pattern, or the first of its alternatives that matches nothing.
    NoMatch(String),
    TooWide,
    Unreadable(String),
}

impl PatternError {
    pub fn into_refusal(self, pattern: &str) -> Refusal {
        match self {
            Self::NoMatch(alternative) => Refusal::NoMatch(alternative),
            Self::TooWide => Refusal::PatternTooWide(abbreviate(pattern)),
            Self::Unreadable(message) => Refusal::Invalid(message),
        }
    }
}

impl From<String> for PatternError {
    fn from(message: String) -> Self {
        Self::Unreadable(message)
    }
}

type Paths = BTreeSet<String>;

/// The paths that `pattern` stands for, in byte order. One that exists as typed stands for itself.
///
/// Each alternative in braces is taken as if it had been typed alone, so each must match something.
pub fn expand(pattern: &str, tree: &mut impl Folders) -> Result<Vec<String>, PatternError> {
    if tree.exists(pattern)? {
        return Ok(vec![pattern.to_owned()]);
    }
    let mut matches = Paths::new();
    for alternative in alternatives(pattern).ok_or(PatternError::TooWide)? {
        let found = expand_alternative(&alternative, tree)?;
        if found.is_empty() {
            return Err(PatternError::NoMatch(alternative));
        }
        add(&mut matches, found)?;
    }
    Ok(matches.into_iter().collect())
}

fn expand_alternative(pattern: &str, tree: &mut impl Folders) -> Result<Vec<String>, PatternError> {
    if is_pattern(pattern) && tree.exists(pattern)? {
        return Ok(vec![pattern.to_owned()]);
    }
    if double_stars(pattern) > MAX_DOUBLE_STARS {
        return Err(PatternError::TooWide);
    }
    let mut paths = Paths::from([if pattern.starts_with('/') { "/" } else { "" }.to_owned()]);
    let mut parts = pattern.split('/').filter(|part| !part.is_empty()).map(NamePattern::parse).peekable();
    while let Some(part) = parts.next() {
        let stands_for_folders = part.is_double_star() && parts.peek().is_some();
        paths = if stands_for_folders { descend(paths, tree)? } else { step(&paths, &part, tree)? };
    }
    let ending = if pattern.ends_with('/') { "/" } else { "" };
    let mut found = Vec::new();
    for path in paths {
        if tree.exists(&format!("{path}{ending}"))? {
            found.push(path);
        }
    }
    Ok(found)
}

/// The paths that one part of a pattern leads to from these folders. A literal name need not exist.
fn step(folders: &Paths, part: &NamePattern, tree: &mut impl Folders) -> Result<Paths, PatternError> {
    let mut found = Paths::new();
    if let Some(Descent { start, end }) = part.descent() {
        let tops = match start {
            Some((here, tops)) => {
                found = step(folders, &here, tree)?;
                step(folders, &tops, tree)?
            }
            None => folders.clone(),
        };
        add(&mut found, step(&descend(tops, tree)?, &end, tree)?)?;
    } else {
        for folder in folders {
            add(&mut found, matches_in(folder, part, tree)?)?;
        }
    }
    Ok(found)
}

/// These paths, and all the folders under them that are not hidden.
fn descend(mut found: Paths, tree: &mut impl Folders) -> Result<Paths, PatternError> {
    let (any_name, mut unlisted) = (NamePattern::parse("*"), Vec::from_iter(found.iter().cloned()));
    while let Some(folder) = unlisted.pop() {
        for path in matches_in(&folder, &any_name, tree)? {
            if !found.contains(&path) && tree.enters(&path)? {
                add(&mut found, [path.clone()])?;
                unlisted.push(path);
            }
        }
    }
    Ok(found)
}

fn matches_in(folder: &str, part: &NamePattern, tree: &mut impl Folders) -> Result<Vec<String>, PatternError> {
    let slash = if matches!(folder, "" | "/") { "" } else { "/" };
    let path_of = |name: &str| [folder, slash, name].concat();
    if part.is_literal() {
        return Ok(vec![path_of(&part.prefix)]);
    }
    let names = tree.names(if folder.is_empty() { "." } else { folder }, &part.prefix)?;
    Ok(names.iter().filter(|name| part.matches(name)).map(|name| path_of(name)).collect())
}

fn add(paths: &mut Paths, more: impl IntoIterator<Item = String>) -> Result<(), PatternError> {
    paths.extend(more);
    if paths.len() > MAX_MATCHES { Err(PatternError::TooWide) } else { Ok(()) }
}
