//! Paths in the file system, and places: a path in the main tree or inside a hold.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::HoldId;

/// An absolute path in its one normal spelling. Paths sort in byte order.
///
/// ```
/// # use chunkmill_dfs_state::{DfsPath, PathError};
/// let path: DfsPath = "/logs//today/./a.txt".parse()?;
/// assert_eq!(path.as_str(), "/logs/today/a.txt");
/// # Ok::<(), PathError>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct DfsPath(String);

/// Why some text is not a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    #[error("\"{0}\" is not a DFS path: paths are absolute; start it with /")]
    Relative(String),
    #[error("the path {0}... is longer than {limit} bytes; use a shorter one", limit = DfsPath::MAX_BYTES)]
    TooLong(String),
    #[error("the path {0}... is more than {limit} folders deep; use a flatter one", limit = DfsPath::MAX_DEPTH)]
    TooDeep(String),
    #[error("the name {0}... is longer than {limit} bytes; use a shorter one", limit = DfsPath::MAX_NAME_BYTES)]
    NameTooLong(String),
    #[error("the path {0:?} holds a NUL character; leave it out")]
    Nul(String),
    #[error("the path {0} climbs out of its folder with \"..\"; spell it without")]
    Escapes(String),
}

/// Enough of an oversized text to recognise it in a message.
pub fn abbreviate(text: &str) -> String {
    text.chars().take(60).collect()
}

impl DfsPath {
    pub const MAX_BYTES: usize = 4096;
    /// Linux's limit, so that any tree can be downloaded.
    pub const MAX_NAME_BYTES: usize = 255;
    pub const MAX_DEPTH: usize = 128;

    pub fn root() -> Self {
        Self("/".to_owned())
    }

    /// Drops repeated and final slashes and `.`, and resolves `..`.
    pub fn parse(text: &str) -> Result<Self, PathError> {
        if !text.starts_with('/') {
            return Err(PathError::Relative(abbreviate(text)));
        }
        Self::root().join(text)
    }

    /// The path of `relative`, which may have several names, below this one.
    pub fn join(&self, relative: &str) -> Result<Self, PathError> {
        let mut names: Vec<&str> = self.names().collect();
        let floor = names.len();
        for name in relative.split('/') {
            match name {
                "" | "." => {}
                ".." if names.len() == floor => return Err(PathError::Escapes(abbreviate(relative))),
                ".." => drop(names.pop()),
                _ if name.len() > Self::MAX_NAME_BYTES => return Err(PathError::NameTooLong(abbreviate(name))),
                _ if name.contains('\0') => return Err(PathError::Nul(abbreviate(relative))),
                _ => names.push(name),
            }
        }
        let path = format!("/{}", names.join("/"));
        if names.len() > Self::MAX_DEPTH {
            Err(PathError::TooDeep(abbreviate(&path)))
        } else if path.len() > Self::MAX_BYTES {
            Err(PathError::TooLong(abbreviate(&path)))
        } else {
            Ok(Self(path))
        }
    }

    /// Appends a name without checking the limits. Use it only for a name that was found in the folder at this path.
    pub fn child(&self, name: &str) -> Self {
        Self([self.0.trim_end_matches('/'), "/", name].concat())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// The names from the root down.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|name| !name.is_empty())
    }

    /// The last name; the root has none.
    pub fn name(&self) -> Option<&str> {
        self.names().next_back()
    }

    pub fn parent(&self) -> Option<Self> {
        let end = self.0.len() - self.name()?.len() - 1;
        Some(Self(self.0[..end.max(1)].to_owned()))
    }

    /// What follows `ancestor`, with no leading slash, and empty for the path itself.
    pub fn relative_to(&self, ancestor: &Self) -> Option<&str> {
        let rest = self.0.strip_prefix(&ancestor.0)?;
        if ancestor.is_root() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    /// Whether this is `ancestor` or lies under it.
    pub fn starts_with(&self, ancestor: &Self) -> bool {
        self.relative_to(ancestor).is_some()
    }
}

/// Whether patterns and jobs pass over this name. As in Spark, a partition such as `_day=1` is data.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

impl FromStr for DfsPath {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        Self::parse(text)
    }
}

impl TryFrom<String> for DfsPath {
    type Error = PathError;

    fn try_from(text: String) -> Result<Self, PathError> {
        Self::parse(&text)
    }
}

impl fmt::Display for DfsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for DfsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A path in the main tree or in a hold: a hidden folder for work that is not yet, or no longer, in the main tree.
///
/// A `DfsPath` or a reference to one converts into the place in the main tree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Place {
    pub hold: Option<HoldId>,
    pub path: DfsPath,
}

impl Place {
    /// Starts the spelling of a place in a hold.
    pub const HOLD_PREFIX: &str = "hold:";

    /// Reads a job's path: `/PATH` in the main tree, or `hold:ID/PATH`.
    pub fn parse(text: &str) -> Result<Self, PathError> {
        let in_hold = text.strip_prefix(Self::HOLD_PREFIX).map(|rest| rest.split_once('/').unwrap_or((rest, "")));
        match in_hold.and_then(|(id, path)| Some((HoldId::parse(id)?, path))) {
            Some((hold, path)) => Ok(Self::in_hold(hold, DfsPath::root().join(path)?)),
            None => DfsPath::parse(text).map(Self::from),
        }
    }

    /// The text that [`Self::parse`] reads.
    pub fn spelling(&self) -> String {
        self.hold.map_or_else(|| self.path.to_string(), |hold| format!("{}{hold}{}", Self::HOLD_PREFIX, self.path))
    }

    pub fn new(hold: Option<HoldId>, path: DfsPath) -> Self {
        Self { hold, path }
    }

    pub fn in_hold(hold: HoldId, path: DfsPath) -> Self {
        Self { hold: Some(hold), path }
    }

    pub fn join(&self, relative: &str) -> Result<Self, PathError> {
        Ok(self.with_path(self.path.join(relative)?))
    }

    /// Another path in the same tree.
    pub fn with_path(&self, path: DfsPath) -> Self {
        Self { hold: self.hold, path }
    }

    pub fn starts_with(&self, ancestor: &Self) -> bool {
        self.hold == ancestor.hold && self.path.starts_with(&ancestor.path)
    }
}

impl From<DfsPath> for Place {
    fn from(path: DfsPath) -> Self {
        Self { hold: None, path }
    }
}

impl From<&DfsPath> for Place {
    fn from(path: &DfsPath) -> Self {
        path.clone().into()
    }
}

impl From<&Place> for Place {
    fn from(place: &Place) -> Self {
        place.clone()
    }
}

impl From<HoldId> for Place {
    fn from(hold: HoldId) -> Self {
        Self::in_hold(hold, DfsPath::root())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.hold {
            None => self.path.fmt(f),
            Some(hold) => write!(f, "{} (in hold {hold})", self.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> DfsPath {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_are_normalised() {
        assert_eq!(path("//a/./b/../ü ñ/").as_str(), "/a/ü ñ");
        assert_eq!(path("/a").parent(), Some(DfsPath::root()));
        assert_eq!(path("/a/b").parent(), Some(path("/a")));
        assert_eq!(path("/").parent(), None);
        assert_eq!(path("/a/b/c").relative_to(&path("/a")), Some("b/c"));
        assert_eq!(path("/a").relative_to(&path("/")), Some("a"));
        assert!(!path("/ab").starts_with(&path("/a")));
    }

    #[test]
    fn a_place_has_one_spelling() {
        let spelling = |text| Place::parse(text).map(|place| place.spelling());
        assert_eq!(spelling("hold:00000000000000ab-7//a/./b/").unwrap(), "hold:00000000000000ab-7/a/b");
        assert_eq!(spelling("hold:00000000000000ab-7").unwrap(), "hold:00000000000000ab-7/");
        assert_eq!(Place::parse("/hold:00000000000000ab-7").unwrap().hold, None);
        for text in ["hold:ab-7/a", "hold:/a", "hold:00000000000000ab-7/../a"] {
            assert!(spelling(text).is_err(), "{text}");
        }
    }

    #[test]
    fn limits_are_exact() {
        assert!(matches!(DfsPath::parse("a"), Err(PathError::Relative(_))));
        assert!(matches!(DfsPath::parse("/a\0"), Err(PathError::Nul(_))));
        assert!(matches!(path("/a").join("../b"), Err(PathError::Escapes(_))));
        assert!(matches!(path(&"/a".repeat(128)).join("a"), Err(PathError::TooDeep(_))));
        assert!(matches!(DfsPath::root().join(&"n".repeat(256)), Err(PathError::NameTooLong(_))));
        let longest = path(&format!("/{}", "n".repeat(255)).repeat(16));
        assert!(matches!(longest.join("a"), Err(PathError::TooLong(_))));
    }
}
