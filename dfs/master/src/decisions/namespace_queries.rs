//! Answers the queries that need only the replicated state, and matches patterns in the namespace.

use chunkmill_dfs_protocol::{MetadataResponse, NamespaceQuery, pattern};
use chunkmill_dfs_state::{DfsPath, DfsState, Entry, Member, Namespace, Page, PathError, Place, Refusal, abbreviate};

/// Bounds both the time for which a listing holds up changes and, even with the longest paths, its size.
const PAGE_WEIGHT: usize = 2048;
const GLOB_PAGE_BYTES: usize = 2 << 20;

pub(crate) fn answer(dfs: &DfsState, requester: &Member, read: &NamespaceQuery) -> Result<MetadataResponse, Refusal> {
    let namespace = dfs.namespace();
    Ok(match read {
        NamespaceQuery::Stat(place) => MetadataResponse::Entry(namespace.stat(place)?),
        NamespaceQuery::Describe(place) => MetadataResponse::File(namespace.describe(place)?),
        NamespaceQuery::StatEach(paths) => MetadataResponse::Entries(namespace.stat_each(paths)?),
        NamespaceQuery::DescribeEach(paths) => MetadataResponse::Files(namespace.describe_each(paths)?),
        NamespaceQuery::Usage(place) => MetadataResponse::Usage(namespace.usage(place)?),
        NamespaceQuery::List { place, after } => {
            MetadataResponse::Entries(namespace.list(place, after.as_ref(), PAGE_WEIGHT)?)
        }
        NamespaceQuery::Walk { place, hidden, after } => {
            MetadataResponse::Entries(namespace.walk(place, *hidden, after.as_ref(), PAGE_WEIGHT)?)
        }
        NamespaceQuery::WalkFiles { place, hidden, after } => {
            MetadataResponse::Files(namespace.walk_files(place, *hidden, after.as_ref(), PAGE_WEIGHT)?)
        }
        NamespaceQuery::Glob { pattern, after } => {
            MetadataResponse::Entries(page_of(&glob(namespace, pattern)?, after.as_ref()))
        }
        NamespaceQuery::Attribute { place, key } => MetadataResponse::Attribute(namespace.attribute(place, key)?),
        NamespaceQuery::Trash { after } => {
            MetadataResponse::Trash(namespace.trash_for(requester, after.as_ref()).take(PAGE_WEIGHT).collect())
        }
        NamespaceQuery::Object(read) => MetadataResponse::Object(dfs.read_object(&requester.name, read)?),
        NamespaceQuery::Quotas { after } => {
            let items = Vec::from_iter(namespace.quotas_for(requester, after.as_ref()).take(PAGE_WEIGHT));
            let next = items.get(PAGE_WEIGHT - 1).map(|last| last.path.clone());
            MetadataResponse::Quotas(Page::new(items, next))
        }
        NamespaceQuery::Settings => MetadataResponse::Settings(*dfs.settings()),
        NamespaceQuery::Members => MetadataResponse::Members(dfs.members().iter().cloned().collect()),
    })
}

/// What a pattern matches in the main tree, in byte order. An alternative that matches nothing is refused.
pub fn glob(namespace: &Namespace, pattern: &str) -> Result<Vec<Entry>, Refusal> {
    if !pattern::is_pattern(pattern) {
        let entry = namespace.stat(&DfsPath::parse(pattern)?.into())?;
        if needs_folder(pattern) && !entry.is_folder() {
            return Err(Refusal::NotAFolder(entry.path.into()));
        }
        return Ok(vec![entry]);
    }
    if !pattern.starts_with('/') {
        return Err(PathError::Relative(abbreviate(pattern)).into());
    }
    let mut tree = MainTree(namespace);
    let paths = pattern::expand(pattern, &mut tree).map_err(|failure| failure.into_refusal(pattern))?;
    let mut entries: Vec<Entry> = paths.iter().filter_map(|path| tree.stat(path)).collect();
    // Resolving ".." may have brought paths together.
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    entries.dedup();
    Ok(entries)
}

fn needs_folder(path: &str) -> bool {
    path.ends_with('/') || path.ends_with("/.")
}

struct MainTree<'a>(&'a Namespace);

impl MainTree<'_> {
    fn stat(&self, path: &str) -> Option<Entry> {
        self.0.stat(&DfsPath::parse(path).ok()?.into()).ok()
    }
}

impl pattern::Folders for MainTree<'_> {
    fn exists(&mut self, path: &str) -> Result<bool, String> {
        Ok(self.stat(path).is_some_and(|entry| entry.is_folder() || !needs_folder(path)))
    }

    fn names(&mut self, folder: &str, prefix: &str) -> Result<Vec<String>, String> {
        let names = DfsPath::parse(folder).into_iter().flat_map(|folder| self.0.names(&Place::from(folder), prefix));
        Ok(names.take_while(|name| name.starts_with(prefix)).map(str::to_owned).collect())
    }
}

/// A page of matches, which are in order.
pub(crate) fn page_of(matches: &[Entry], after: Option<&DfsPath>) -> Page<Entry> {
    let (rest, mut bytes) = (&matches[matches.partition_point(|entry| Some(&entry.path) <= after)..], 0);
    let fits = |entry: &&Entry| {
        bytes += size_of::<Entry>() + entry.path.as_str().len();
        bytes <= GLOB_PAGE_BYTES
    };
    let items = Vec::from_iter(rest.iter().take_while(fits).cloned());
    let next = items.last().filter(|_| items.len() < rest.len()).map(|last| last.path.clone());
    Page::new(items, next)
}

#[cfg(test)]
mod tests {
    use chunkmill_dfs_state::IfExists;

    use super::*;

    #[test]
    fn a_final_slash_takes_folders_only() {
        let (mut namespace, at) = (Namespace::default(), |path| Place::from(DfsPath::parse(path).unwrap()));
        for path in ["/data/file", "/data/folder/inner"] {
            namespace.create_empty_file(&at(path), IfExists::Refuse).unwrap();
        }
        for pattern in ["/data/*/", "/data/*/.", "/data/{f*,folder}/", "/data/folder/"] {
            let found = glob(&namespace, pattern).unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(|entry| entry.path.as_str())), ["/data/folder"], "{pattern}");
        }
        assert_eq!(glob(&namespace, "/data/file/"), Err(Refusal::NotAFolder(at("/data/file"))));
    }
}
