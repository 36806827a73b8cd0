//! Searches a folder's names a page at a time, in either direction and with bounded work.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::Namespace;
use super::inode::Inode;
use crate::{DfsPath, Entry, Place, Refusal, Usage};

/// The most names that are looked at for one page. It is tiny in unit tests, to cut many searches short.
pub const NAMES_SEARCHED_PER_PAGE: usize = if cfg!(test) { 8 } else { 100_000 };

/// Which of a folder's names are wanted.
#[derive(Clone, Debug)]
pub enum NameFilter {
    /// In either case.
    Contains(String),
    /// The names are in order, so this looks at no others.
    StartsWith(String),
}

/// Where a page lies in a folder. The names need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FolderCursor {
    First,
    After(String),
    Before(String),
    Last,
}

#[derive(Debug)]
pub struct FolderPage {
    /// By name, each with its totals.
    pub entries: Vec<(Entry, Usage)>,
    pub previous: Option<FolderCursor>,
    pub next: Option<FolderCursor>,
    /// The first and last names that were looked at, if the search stopped at [`NAMES_SEARCHED_PER_PAGE`].
    pub cut_short: Option<[String; 2]>,
}

impl Namespace {
    pub fn browse(
        &self,
        place: &Place,
        filter: &NameFilter,
        cursor: &FolderCursor,
        limit: usize,
    ) -> Result<FolderPage, Refusal> {
        let Inode::Folder(folder) = self.find(place)? else { return Err(Refusal::NotAFolder(place.clone())) };
        let (prefix, part) = match filter {
            NameFilter::Contains(part) => ("", fold_case(part)),
            NameFilter::StartsWith(prefix) => (prefix.as_str(), String::new()),
        };
        // No name holds a NUL, and none is as long as the upper bound.
        let (lowest, above_all) = (prefix, format!("{prefix}{}", "\u{10ffff}".repeat(DfsPath::MAX_NAME_BYTES / 4 + 1)));
        let (start, is_backward) = match cursor {
            FolderCursor::First => (lowest.to_owned(), false),
            FolderCursor::After(name) => (format!("{name}\0").max(lowest.to_owned()), false),
            FolderCursor::Before(name) => (name.clone().min(above_all), true),
            FolderCursor::Last => (above_all, true),
        };
        let is_in_range = |(name, _): &(&str, &Inode)| name.starts_with(prefix);
        let mut forward = self.tree.children(folder, &start).take_while(is_in_range);
        let mut backward = self.tree.children_before(folder, &start).take_while(is_in_range);
        let (ahead, behind): (&mut dyn Iterator<Item = _>, &mut dyn Iterator<Item = _>) =
            if is_backward { (&mut backward, &mut forward) } else { (&mut forward, &mut backward) };

        let (mut entries, mut searched, mut has_more, mut is_cut_short) = (Vec::new(), None, false, false);
        for (count, (name, inode)) in ahead.enumerate() {
            let is_wanted = contains(name, &part);
            is_cut_short = count == NAMES_SEARCHED_PER_PAGE;
            has_more = is_cut_short || (is_wanted && entries.len() == limit.max(1));
            if has_more {
                break;
            } else if is_wanted {
                entries.push((self.tree.entry(place.path.child(name), inode), self.tree.usage(inode)));
            }
            searched.get_or_insert([name; 2])[1] = name;
        }
        let mut are_more = [behind.next().is_some(), has_more];
        if is_backward {
            entries.reverse();
            are_more.reverse();
            searched.iter_mut().for_each(|ends| ends.reverse());
        }
        let searched = searched.map(|ends| ends.map(str::to_owned));
        let (previous, next) = match searched.clone() {
            Some([first, last]) => (FolderCursor::Before(first), FolderCursor::After(last)),
            None => (FolderCursor::Last, FolderCursor::First),
        };
        Ok(FolderPage {
            entries,
            previous: are_more[0].then_some(previous),
            next: are_more[1].then_some(next),
            cut_short: searched.filter(|_| is_cut_short),
        })
    }
}

/// Letter by letter, so that a final sigma is like any other.
fn fold_case(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

fn contains(name: &str, folded_part: &str) -> bool {
    let part = folded_part.as_bytes();
    match name.is_ascii() {
        _ if part.is_empty() => true,
        true => name.as_bytes().windows(part.len()).any(|window| window.eq_ignore_ascii_case(part)),
        false => fold_case(name).contains(folded_part),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::IfExists;

    fn at(path: &str) -> Place {
        DfsPath::parse(path).unwrap().into()
    }

    #[test]
    fn the_pages_in_either_direction_hold_each_match_once() {
        for seed in 0..40 {
            let (mut rng, mut namespace) = (fastrand::Rng::with_seed(seed), Namespace::default());
            let mut word = |most| {
                String::from_iter(
                    (0..rng.usize(1..=most)).map(|_| rng.choice("aAbÉé ".chars().collect::<Vec<_>>()).unwrap()),
                )
            };
            let names = BTreeSet::from_iter((0..=seed * 2).map(|_| word(4)));
            for (folder, name) in ["e", "f", "g"].iter().flat_map(|folder| names.iter().map(move |it| (folder, it))) {
                namespace.create_empty_file(&at(&format!("/{folder}/{name}")), IfExists::Refuse).unwrap();
            }
            let text = word(2);
            let matching = |is_wanted: &dyn Fn(&str) -> bool| Vec::from_iter(names.iter().filter(|it| is_wanted(it)));
            for (filter, expected) in [
                (NameFilter::Contains(String::new()), matching(&|_| true)),
                (NameFilter::Contains(text.clone()), matching(&|it| it.to_lowercase().contains(&text.to_lowercase()))),
                (NameFilter::StartsWith(text.clone()), matching(&|it| it.starts_with(&text))),
            ] {
                for start in [FolderCursor::First, FolderCursor::Last] {
                    let (mut cursor, mut found) = (Some(start.clone()), Vec::new());
                    while let Some(here) = cursor {
                        let page = namespace.browse(&at("/f"), &filter, &here, 3).unwrap();
                        let is_forward = start == FolderCursor::First;
                        let (onward, back) =
                            if is_forward { (page.next, page.previous) } else { (page.previous, page.next) };
                        assert_eq!(back.is_some(), here != start, "seed {seed}");
                        assert!(page.entries.len() <= 3 && (page.cut_short.is_none() || onward.is_some()));
                        let names = page.entries.iter().map(|(entry, _)| entry.path.name().unwrap().to_owned());
                        let place = if is_forward { found.len() } else { 0 };
                        found.splice(place..place, names);
                        cursor = onward;
                    }
                    assert_eq!(Vec::from_iter(&found), expected, "seed {seed}, {filter:?}");
                }
            }
        }
    }

    #[test]
    fn a_search_looks_at_a_bounded_number_of_names_and_a_prefix_at_no_others() {
        let mut namespace = Namespace::default();
        for number in 10..99 {
            namespace.create_empty_file(&at(&format!("/{number}")), IfExists::Refuse).unwrap();
        }
        let first_page = |filter| namespace.browse(&at("/"), &filter, &FolderCursor::First, 3).unwrap();
        let page = first_page(NameFilter::Contains("98".into()));
        assert_eq!((page.entries.len(), page.cut_short), (0, Some(["10".into(), "17".into()])));
        let page = first_page(NameFilter::StartsWith("98".into()));
        assert_eq!((page.entries.len(), page.cut_short, page.previous, page.next), (1, None, None, None));
    }
}
