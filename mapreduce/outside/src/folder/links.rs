//! Finds which of a pipeline's outputs an input leads to, through any links, and whether or not they exist yet.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use chunkmill_dfs_protocol::pattern;
use chunkmill_dfs_state::is_hidden;

use super::guard::{Opened, SharedFolders};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

impl SharedFolders {
    /// The indexes of the outputs that a path or a pattern could read. `base` is absolute, and the outputs' paths have
    /// no links. What cannot be looked at is passed over, since a job that reads it fails.
    pub fn outputs_reached(&self, base: &Path, input: &str, outputs: &[Option<PathBuf>]) -> Vec<usize> {
        let outputs = outputs.iter().enumerate().filter_map(|(index, path)| Some((index, path.as_deref()?))).collect();
        let mut search = OutputSearch { folders: self, base, outputs, reached: BTreeSet::new() };
        let mut roots = vec![input.to_owned()];
        for alternative in pattern::alternatives(input).unwrap_or_default() {
            roots.extend(pattern::expand(&alternative, &mut search).unwrap_or_default());
        }
        search.walk(roots.iter().map(|root| self.follow(&base.join(root))).collect());
        search.reached.into_iter().collect()
    }

    /// The path without links. Unlike the kernel, this also follows a link to nothing.
    fn follow(&self, path: &Path) -> PathBuf {
        let (mut real, mut links) = (PathBuf::new(), 0..MAX_LINKS);
        let mut rest = Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
        while let Some(name) = rest.pop() {
            if name == ".." {
                real.pop();
            } else if let Some(target) = self.target_of(&real, &name).filter(|_| links.next().is_some()) {
                rest.extend(target.iter().rev().map(OsStr::to_owned));
            } else if name != "." {
                real.push(name);
            }
        }
        real
    }

    /// Reads only the links in the allowed folders, and those on the way to them.
    fn target_of(&self, folder: &Path, name: &OsStr) -> Option<PathBuf> {
        let path = Some(folder.join(name)).filter(|path| path.is_symlink())?;
        match self.open_folder(folder) {
            Some(folder) => fs::read_link(folder.handle.path().join(name)).ok(),
            None => fs::canonicalize(&path).ok().filter(|_| self.is_above_allowed(&path)),
        }
    }

    fn open_folder(&self, path: &Path) -> Option<Opened> {
        self.open(path, "").ok()?.filter(|opened| opened.metadata.is_dir())
    }

    fn entries(&self, path: &Path) -> Vec<(OsString, fs::FileType)> {
        let Some(folder) = self.open_folder(path) else { return Vec::new() };
        let entries = fs::read_dir(folder.handle.path()).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?))).collect()
    }
}

/// The folders as they will be once every output exists, as far as pattern matching needs to know.
struct OutputSearch<'a> {
    folders: &'a SharedFolders,
    base: &'a Path,
    outputs: Vec<(usize, &'a Path)>,
    reached: BTreeSet<usize>,
}

impl<'a> OutputSearch<'a> {
    /// Notes the output that a path lies in, and returns whether there is one.
    fn reach(&mut self, real: &Path) -> bool {
        let found = self.outputs.iter().find(|(_, output)| real.starts_with(output));
        self.reached.extend(found.map(|(index, _)| index));
        found.is_some()
    }

    /// The outputs under a folder, each with its path from there.
    fn below(&self, real: &Path) -> Vec<(usize, &'a Path)> {
        self.outputs.iter().filter_map(|&(index, output)| Some((index, output.strip_prefix(real).ok()?))).collect()
    }

    /// Visits all that a job reads of these files and folders.
    fn walk(&mut self, mut unvisited: Vec<PathBuf>) {
        let (mut visited, is_visible) = (HashSet::new(), |name: &OsStr| !is_hidden(&name.to_string_lossy()));
        while let Some(real) = unvisited.pop() {
            if self.reach(&real) || visited.contains(&real) {
                continue;
            }
            let below = self.below(&real).into_iter().filter(|(_, names)| names.iter().all(is_visible));
            self.reached.extend(below.map(|(index, _)| index));
            let entries = self.folders.entries(&real);
            let deeper = entries.iter().filter(|(name, kind)| !kind.is_file() && is_visible(name));
            unvisited.extend(deeper.map(|(name, _)| self.folders.follow(&real.join(name))));
            visited.extend((!entries.is_empty()).then_some(real));
        }
    }
}

impl pattern::Folders for OutputSearch<'_> {
    fn exists(&mut self, path: &str) -> Result<bool, String> {
        let real = self.folders.follow(&self.base.join(path));
        let is_there = |opened: Opened| opened.metadata.is_dir() || !path.ends_with('/');
        Ok(self.reach(&real)
            || !self.below(&real).is_empty()
            || self.folders.open(&real, "").ok().flatten().is_some_and(is_there))
    }

    fn names(&mut self, folder: &str, _: &str) -> Result<Vec<String>, String> {
        let real = self.folders.follow(&self.base.join(folder));
        if self.reach(&real) {
            return Ok(Vec::new());
        }
        let coming = self.below(&real).into_iter().filter_map(|(_, names)| Some(names.iter().next()?.to_owned()));
        let present = self.folders.entries(&real).into_iter().map(|(name, _)| name);
        Ok(present.chain(coming).filter_map(|name| name.into_string().ok()).collect())
    }

    /// A link that leads back to a folder above it is not entered.
    fn enters(&mut self, path: &str) -> Result<bool, String> {
        let located = self.base.join(path);
        let leads_back = located.is_symlink() && {
            let target = self.folders.follow(&located);
            located.ancestors().skip(1).any(|above| self.folders.follow(above) == target)
        };
        Ok(!leads_back && self.exists(&format!("{path}/"))?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn an_output_that_does_not_exist_yet_is_reached_through_any_link() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for (link, target) in [
            ("alias", "work"),
            ("in/d/latest", "../../alias/a/part-00000"),
            ("in/loop", "."),
            ("in/.hidden", "../work/b"),
            ("far/near", "../in"),
            ("endless", "endless"),
            ("b", "work/b"),
        ] {
            fs::create_dir_all(top.join(link).parent().unwrap()).unwrap();
            symlink(target, top.join(link)).unwrap();
        }
        let outputs = [Some(top.join("work/a")), None, Some(top.join("work/b"))];
        let reached = |allowed: &Path, input| {
            SharedFolders::new(Some(&[allowed.display().to_string()]), Vec::new())
                .outputs_reached(&top, input, &outputs)
        };
        for (input, expected) in [
            ("alias", &[0, 2][..]),
            ("alias/{b,c}/part-*", &[2]),
            ("b/part-*", &[2]),
            ("al*/a", &[0]),
            ("in", &[0]),
            ("far", &[0]),
            ("far/**/lat*", &[0]),
            ("in/*/*.txt", &[]),
            ("alias/c", &[]),
            ("endless", &[]),
        ] {
            assert_eq!(reached(&top, input), expected, "{input}");
        }
        assert_eq!(reached(&top.join("far"), "far"), [0; 0], "a folder that is not allowed is not listed");
    }
}
