//! A list that grows at its end, in copy-on-write pages and with a digest.

use core::fmt;
use core::ops::Index;

use serde::{Deserialize, Serialize};

use crate::{Digest, DigestHasher, DigestedMap};

#[derive(Clone, Serialize, Deserialize)]
pub struct PagedList<T: Clone + Digest>(DigestedMap<u32, T>);

impl<T: Clone + Digest> PagedList<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(&index.try_into().ok()?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, item)| item)
    }

    pub fn push(&mut self, item: T) {
        self.0.insert(self.len() as u32, item);
    }
}

impl<T: Clone + Digest> Default for PagedList<T> {
    fn default() -> Self {
        Self(DigestedMap::default())
    }
}

impl<T: Clone + Digest> Index<usize> for PagedList<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the index is within the list")
    }
}

impl<T: Clone + Digest> Extend<T> for PagedList<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T: Clone + Digest> FromIterator<T> for PagedList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::default();
        list.extend(items);
        list
    }
}

impl<T: Clone + Digest> Digest for PagedList<T> {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.0.feed(hasher);
    }
}

impl<T: Clone + Digest + fmt::Debug> fmt::Debug for PagedList<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
