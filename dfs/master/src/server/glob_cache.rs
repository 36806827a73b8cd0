//! Caches the matches of patterns that are being fetched page by page, so that a pattern is expanded only once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chunkmill_dfs_state::{DfsPath, Entry, Member, Namespace, Page, Refusal};

use crate::decisions::namespace_queries;

/// A client whose matches have been evicted only has the pattern expanded again.
const MAX_CACHED: usize = 4;

#[derive(Default)]
pub(crate) struct GlobCache(Mutex<VecDeque<CachedGlob>>);

/// A member, with the grants that it had, and its pattern.
type GlobKey = (Arc<Member>, String);
type CachedGlob = (GlobKey, Arc<Vec<Entry>>);

impl GlobCache {
    /// A first page is always of the namespace as it is now.
    pub fn page(&self, namespace: &Namespace, asked: GlobKey, after: Option<&DfsPath>) -> Result<Page<Entry>, Refusal> {
        let cached =
            self.all().iter().find(|(other, _)| after.is_some() && *other == asked).map(|(_, all)| all.clone());
        let is_new = cached.is_none();
        let entries = cached.map_or_else(|| namespace_queries::glob(namespace, &asked.1).map(Arc::new), Ok)?;
        let (page, mut all) = (namespace_queries::page_of(&entries, after), self.all());
        if is_new || page.next.is_none() {
            all.retain(|(other, _)| *other != asked);
        }
        if is_new && page.next.is_some() {
            all.push_front((asked, entries));
            all.truncate(MAX_CACHED);
        }
        Ok(page)
    }

    fn all(&self) -> MutexGuard<'_, VecDeque<CachedGlob>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use chunkmill_common::identity::Role;
    use chunkmill_dfs_state::IfExists;

    use super::*;

    #[test]
    fn later_pages_come_from_the_first_ones_expansion_which_is_then_forgotten() {
        let (mut namespace, matches) = (Namespace::default(), GlobCache::default());
        let folder = format!("/{}", "n".repeat(255)).repeat(15);
        for number in 0..1500 {
            let file = DfsPath::parse(&format!("{folder}/{number}")).unwrap();
            namespace.create_empty_file(&file.into(), IfExists::Refuse).unwrap();
        }
        let asked = (Arc::new(Member::new("ada", Role::Admin, Default::default())), format!("{folder}/*"));
        let mut pages = vec![matches.page(&namespace, asked.clone(), None).unwrap()];
        while let Some(after) = pages.last().unwrap().next.clone() {
            pages.push(matches.page(&Namespace::default(), asked.clone(), Some(&after)).unwrap());
        }
        assert_eq!(pages.len(), 3);
        assert!(
            pages.into_iter().flat_map(|page| page.items).eq(namespace_queries::glob(&namespace, &asked.1).unwrap())
        );
        assert!(matches.all().is_empty());
    }
}
