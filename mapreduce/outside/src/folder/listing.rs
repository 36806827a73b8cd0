//! Lists a shared folder as S3 lists a bucket: in the byte order of whole paths, a page at a time.

use std::fs::{self, DirEntry, Metadata};
use std::path::{Path, PathBuf};

use chunkmill_mapreduce_protocol::outside::Object;

use super::guard::{Opened, SharedFolders, cannot, uri_of, version_of};
use crate::Outcome;

/// The most that the texts of one page add up to.
const PAGE_BYTES: usize = 6 << 20;
const MAX_DEPTH: usize = 200;

fn object(path: String, real: &Path, metadata: &Metadata) -> Object {
    let real_path = Some(uri_of(real)).filter(|real| real != path.trim_end_matches('/'));
    match metadata.file_type() {
        kind if kind.is_dir() => Object { path, real_path, ..Object::default() },
        kind if kind.is_file() => {
            Object { path, bytes: metadata.len(), version: version_of(metadata), real_path, ..Object::default() }
        }
        _ => flawed(path, "it is a pipe or a device, and a task may run twice; save it to a file"),
    }
}

fn flawed(path: String, flaw: &str) -> Object {
    Object { flaw: Some(format!("cannot read {path}: {flaw}")), path, ..Object::default() }
}

struct PageWalk<'a> {
    folders: &'a SharedFolders,
    /// The last path of the page before.
    after: &'a str,
    most: usize,
    objects: Vec<Object>,
    bytes: usize,
    /// The real paths of the folders that are being walked.
    ancestors: Vec<PathBuf>,
}

impl SharedFolders {
    pub fn stat(&self, uri: &str) -> Outcome<Option<Object>> {
        let opened = self.open(self.path_of(uri)?, uri)?.filter(|opened| !opened.metadata.is_dir());
        Ok(opened.map(|opened| object(uri.to_owned(), &opened.real, &opened.metadata)))
    }

    pub fn list(&self, prefix: &str, cursor: Option<&str>, most: u32) -> Outcome<(Vec<Object>, Option<String>)> {
        let (uri, start) = prefix.split_at(prefix.rfind('/').map_or(0, |slash| slash + 1));
        let (after, most) = (cursor.unwrap_or_default(), most.max(1) as usize);
        let mut walk = PageWalk { folders: self, after, most, objects: Vec::new(), bytes: 0, ancestors: Vec::new() };
        if let Some(folder) = self.open(self.path_of(uri)?, uri)?.filter(|opened| opened.metadata.is_dir()) {
            walk.visit_folder(uri, folder, start)?;
        }
        let next = walk.objects.last().filter(|_| walk.is_full()).map(|last| last.path.clone());
        Ok((walk.objects, next))
    }
}

impl PageWalk<'_> {
    fn is_full(&self) -> bool {
        self.objects.len() >= self.most || self.bytes >= PAGE_BYTES
    }

    fn add(&mut self, object: Object) {
        if *object.path > *self.after {
            self.bytes += object.path.len()
                + [&object.real_path, &object.flaw].into_iter().flatten().map(String::len).sum::<usize>();
            self.objects.push(object);
        }
    }

    /// Visits the entries whose names begin with `start`. `uri` ends in a slash.
    fn visit_folder(&mut self, uri: &str, folder: Opened, start: &str) -> Outcome<()> {
        let entries = fs::read_dir(folder.handle.path()).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.map_err(|error| cannot("list", uri, &error))?;
        if start.is_empty() {
            self.add(object(uri.to_owned(), &folder.real, &folder.metadata));
        }
        let with_path = |entry: DirEntry| {
            let is_folder =
                entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir());
            (format!("{uri}{}{}", entry.file_name().to_string_lossy(), if is_folder { "/" } else { "" }), entry)
        };
        let is_due = |path: &str| path > self.after || path.ends_with('/') && self.after.starts_with(path);
        let entries =
            entries.into_iter().map(with_path).filter(|(path, _)| path[uri.len()..].starts_with(start) && is_due(path));
        let mut entries = Vec::from_iter(entries);
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.ancestors.push(folder.real.clone());
        for (path, entry) in entries {
            if self.is_full() {
                break;
            } else if let Err(error) = self.visit(&path, &entry, &folder.real) {
                self.add(Object { path, flaw: Some(error.to_string()), ..Object::default() });
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn visit(&mut self, path: &str, entry: &DirEntry, real_folder: &Path) -> Outcome<()> {
        let own = match entry.metadata() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            own => own.map_err(|error| cannot("read", path, &error))?,
        };
        let found = if entry.file_name().to_str().is_none() {
            flawed(path.to_owned(), "its name is not UTF-8; rename it")
        } else if own.is_file() {
            let real = real_folder.join(entry.file_name());
            self.folders.check_real(&real, path)?;
            object(path.to_owned(), &real, &own)
        } else {
            match self.folders.open(&entry.path(), path)? {
                None => flawed(path.to_owned(), "it is a link to nothing; remove it"),
                Some(opened) if opened.metadata.is_dir() != path.ends_with('/') => {
                    flawed(path.to_owned(), "it is changing")
                }
                Some(opened) if !opened.metadata.is_dir() => object(path.to_owned(), &opened.real, &opened.metadata),
                // The link leads back to a folder that is being listed.
                Some(opened) if self.ancestors.contains(&opened.real) => return Ok(()),
                Some(_) if self.ancestors.len() >= MAX_DEPTH => flawed(path.to_owned(), "it lies too deep"),
                Some(opened) => return self.visit_folder(path, opened, ""),
            }
        };
        self.add(found);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn pages_of_any_size_give_one_sorted_listing_in_which_no_link_leads_out() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for file in ["in/a.b", "in/a/x", "in/a/y/z", "in/a0", "in/node/key", "other/secret"] {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), file).unwrap();
        }
        for (target, link) in [("..", "in/a/loop"), ("a0", "in/same"), ("../other", "in/out"), ("node/key", "in/key")] {
            symlink(target, top.join(link)).unwrap();
        }
        let prefix = format!("{}/", uri_of(&top.join("in")));
        let folders = SharedFolders::new(Some(&[top.join("in").display().to_string()]), vec![top.join("in/node")]);
        for most in [1, 2, 3, 100] {
            let (mut all, mut cursor) = folders.list(&prefix, None, most).unwrap();
            while let Some(after) = cursor {
                let page;
                (page, cursor) = folders.list(&prefix, Some(&after), most).unwrap();
                all.extend(page);
            }
            let shown =
                all.iter().map(|it| [&it.path[prefix.len()..], if it.flaw.is_some() { "!" } else { "" }].concat());
            assert_eq!(Vec::from_iter(shown).join(" "), " a.b a/ a/x a/y/ a/y/z a0 key! node/! out/! same");
        }
        for path in ["out/secret", "../other/secret", "key"] {
            assert!(folders.stat(&format!("{prefix}{path}")).is_err(), "{path}");
        }
    }
}
