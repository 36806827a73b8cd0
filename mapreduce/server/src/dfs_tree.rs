//! The DFS's namespace as the tree in which a cluster's jobs are planned.

use chunkmill_dfs::{DfsPath, EntryKind, Hidden, HoldId, IfExists, Place};
use chunkmill_dfs_state::{DfsState, Namespace, is_hidden};
use chunkmill_mapreduce_master::file_tree::{FileTree, FoundFile, FoundFiles};
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_state::hold::collected;
use chunkmill_mapreduce_state::{JobFile, OutputCommitter, OutputState};

use crate::access;

fn place(path: &str) -> Result<Place, PlanError> {
    Ok(Place::parse(path)?)
}

/// What stands before each path that is found under `top`: the spelling of its hold, if it is in one.
fn hold_prefix(top: &str) -> &str {
    top.split('/').next().filter(|first| first.starts_with(Place::HOLD_PREFIX)).unwrap_or_default()
}

fn files_under(namespace: &Namespace, top: &Place) -> Result<Vec<JobFile>, PlanError> {
    let files = namespace.walk_files(top, Hidden::Skip, None, usize::MAX)?.items;
    Ok(files.into_iter().map(JobFile::from).collect())
}

/// The file system as planning sees it.
pub struct DfsTree<'a>(pub &'a DfsState);

impl DfsTree<'_> {
    fn stamp_at(&self, place: &Place) -> Option<u128> {
        Some(JobFile::from(self.0.namespace().describe(place).ok()?).stamp)
    }
}

impl FileTree for DfsTree<'_> {
    fn output_state(&self, output: &str) -> OutputState {
        self.0.namespace().inspect_output(output)
    }

    fn check_ancestors(&self, path: &str) -> Result<(), PlanError> {
        Ok(self.0.namespace().can_create_folder(&place(path)?, IfExists::ReplaceAnything)?)
    }

    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.0.namespace().stat(&place(path).ok()?).ok().map(|entry| entry.kind)
    }

    fn children(&self, folder: &str) -> Result<Vec<(String, EntryKind)>, PlanError> {
        let entries = self.0.namespace().list(&place(folder)?, None, usize::MAX)?.items;
        Ok(entries.iter().map(|entry| (entry.path.name().unwrap_or_default().to_owned(), entry.kind)).collect())
    }

    fn glob(&self, owner: &str, pattern: &str) -> Result<Vec<(String, EntryKind)>, PlanError> {
        let entries = access::matches(self.0, owner, pattern)?;
        Ok(entries.iter().map(|entry| (format!("{}{}", hold_prefix(pattern), entry.path), entry.kind)).collect())
    }

    fn find(&self, path: &str, _stamped: bool) -> Result<FoundFiles, PlanError> {
        let (top, mut found) = (place(path)?, FoundFiles::default());
        let depth = top.path.names().count();
        for file in self.0.namespace().walk_files(&top, Hidden::Include, None, usize::MAX)?.items {
            let first_hidden = file.path.names().skip(depth).position(is_hidden);
            match first_hidden {
                None => found.files.push(FoundFile { file: file.into(), real_path: None }),
                Some(below) if file.length > 0 => {
                    found.hidden.push(file.path.names().take(depth + below + 1).flat_map(|name| ["/", name]).collect());
                }
                Some(_) => {}
            }
        }
        found.hidden.dedup();
        let paths = found.files.iter_mut().map(|found| &mut found.file.path).chain(&mut found.hidden);
        paths.for_each(|found| found.insert_str(0, hold_prefix(path)));
        Ok(found)
    }

    fn collected(&self, hold: Option<HoldId>, output: &str) -> Result<Vec<JobFile>, PlanError> {
        let (top, output) = (collected(hold, "").expect("the path is short and plain"), place(output)?.spelling());
        let files =
            if self.0.namespace().stat(&top).is_ok() { files_under(self.0.namespace(), &top)? } else { Vec::new() };
        let moved = |file: JobFile| JobFile { path: file.path.replacen(top.path.as_str(), &output, 1), ..file };
        Ok(files.into_iter().map(moved).collect())
    }

    fn stamp(&self, path: &str) -> Option<u128> {
        self.stamp_at(&place(path).ok()?)
    }

    fn collected_stamp(&self, hold: Option<HoldId>, name: &str) -> Option<u128> {
        self.stamp_at(&collected(hold, name).ok()?)
    }

    fn absolute(&self, path: &str) -> Option<String> {
        Some(place(path).ok()?.spelling())
    }

    fn upload(&self, hold: HoldId, name: &str) -> Result<JobFile, PlanError> {
        let path = DfsPath::root().join(name.trim_start_matches('/'))?;
        Ok(self.0.namespace().describe(&Place::in_hold(hold, path))?.into())
    }

    fn resolve(&self, path: &str) -> String {
        path.to_owned()
    }
}
