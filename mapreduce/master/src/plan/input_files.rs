//! Finds the files that a job's paths and patterns stand for.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};

use chunkmill_dfs::EntryKind;
use chunkmill_dfs_protocol::pattern;
use chunkmill_dfs_state::is_hidden;
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::spec::{MAX_INPUT_FILES, SubmitOptions};
use chunkmill_mapreduce_state::JobFile;

use super::each_file::{folder_before_wildcards, name_start};
use crate::file_tree::{FileTree, FoundFile};

/// The name prefixes of the metadata files that Chunkmill, Hadoop, Spark and their like keep beside the data.
const BOOKKEEPING: [&str; 11] = [
    ".",
    "_SUCCESS",
    "_skipped",
    "_logs",
    "_temporary",
    "_metadata",
    "_common_metadata",
    "_spark_metadata",
    "_delta_log",
    "_started",
    "_committed",
];

#[derive(Default)]
pub struct InputFiles {
    pub files: Vec<JobFile>,
    /// What the patterns matched.
    pub roots: Vec<String>,
    /// The position in `files` of each real path.
    positions: HashMap<String, usize>,
    /// Hidden files and folders that may well be data.
    passed_over: BTreeSet<String>,
}

impl InputFiles {
    pub fn find(tree: &dyn FileTree, owner: &str, options: &SubmitOptions) -> Result<Self, PlanError> {
        let mut input = Self::default();
        for pattern in &options.inputs {
            if options.repeat_inputs {
                input.positions.clear();
            }
            let (is_flat, mut folders) = (options.flat_inputs && !pattern::is_recursive(pattern), HashSet::new());
            let before_wildcards = options.each_file.as_ref().map(|_| folder_before_wildcards(tree, pattern));
            for (path, kind) in tree.glob(owner, pattern)? {
                if is_read_with(&folders, &path) {
                    continue;
                }
                if kind == EntryKind::Folder {
                    if is_flat {
                        refuse_subfolders(tree, &path)?;
                    }
                    folders.insert(path.clone());
                }
                let name_start = before_wildcards.as_ref().map(|top| name_start(top.as_deref(), &path, kind));
                input.add_root(tree, path, options.needs_stamps(), name_start)?;
            }
            let hidden = for_underscores(pattern).and_then(|pattern| tree.glob(owner, &pattern).ok());
            let hidden = hidden.into_iter().flatten().map(|(path, _)| path);
            let has_bytes =
                |path: &String| tree.files(path, false).is_ok_and(|all| all.iter().any(|file| file.bytes > 0));
            input.passed_over.extend(hidden.filter(|path| may_be_hidden_data(path)).filter(has_bytes));
        }
        Ok(input)
    }

    /// `name_start` is present under `--each-file`, where a link to a file gets a result of its own.
    fn add_root(
        &mut self,
        tree: &dyn FileTree,
        path: String,
        stamped: bool,
        name_start: Option<u32>,
    ) -> Result<(), PlanError> {
        let found = tree.find(&path, stamped)?;
        for found in found.files {
            self.add_file(match name_start {
                Some(name_start) => FoundFile { file: JobFile { name_start, ..found.file }, real_path: None },
                None => found,
            });
        }
        self.passed_over.extend(found.hidden.into_iter().filter(|path| may_be_hidden_data(path)));
        if self.files.len() > MAX_INPUT_FILES {
            return Err(PlanError::TooManyFiles { path, limit: MAX_INPUT_FILES });
        }
        self.roots.push(path);
        Ok(())
    }

    /// A file that is reached in several ways goes by its real path, if that is one of them.
    fn add_file(&mut self, FoundFile { file, real_path }: FoundFile) {
        let is_real = real_path.is_none();
        match self.positions.entry(real_path.unwrap_or_else(|| file.path.clone())) {
            Entry::Occupied(earlier) if is_real => self.files[*earlier.get()] = file,
            Entry::Occupied(_) => {}
            Entry::Vacant(first) => {
                first.insert(self.files.len());
                self.files.push(file);
            }
        }
    }

    /// Names what may be data and is not read.
    pub fn warning(&self) -> Option<String> {
        let mut unread = self.passed_over.clone();
        if !unread.is_empty() {
            self.roots.iter().flat_map(|root| self_and_ancestors(root)).for_each(|named| _ = unread.remove(named));
        }
        let others = match unread.len() {
            ..2 => String::new(),
            2 => " (nor is one more like it)".to_owned(),
            count => format!(" (nor are {} more like it)", count - 1),
        };
        let first = unread.first()?;
        Some(format!("{first} is not read, since its name starts with _{others}; to read it, name it in the input"))
    }
}

fn self_and_ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}

fn name_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

fn may_be_hidden_data(path: &str) -> bool {
    is_hidden(name_of(path)) && !BOOKKEEPING.iter().any(|start| name_of(path).starts_with(start))
}

/// For a pattern whose last part starts with `*`, the pattern for the names starting with `_` that the `*` skips.
fn for_underscores(pattern: &str) -> Option<String> {
    let name = Some(name_of(pattern)).filter(|name| name.starts_with('*'))?;
    let descent = if name.starts_with("**") { "**/" } else { "" };
    Some(format!("{}{descent}_*{}", pattern.strip_suffix(name)?, name.trim_start_matches('*')))
}

/// Whether the path is read as a part of one of these folders.
fn is_read_with(folders: &HashSet<String>, path: &str) -> bool {
    let visible = self_and_ancestors(path).take_while(|path| !is_hidden(name_of(path)));
    !folders.is_empty() && visible.filter_map(|path| path.rsplit_once('/')).any(|(parent, _)| folders.contains(parent))
}

fn refuse_subfolders(tree: &dyn FileTree, folder: &str) -> Result<(), PlanError> {
    let visible_folders =
        tree.children(folder)?.into_iter().filter(|(name, kind)| *kind == EntryKind::Folder && !is_hidden(name));
    visible_folders
        .map(|(name, _)| name)
        .min()
        .map_or(Ok(()), |name| Err(PlanError::NestedInputFolder { folder: folder.to_owned(), name }))
}
