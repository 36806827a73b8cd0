//! Tells a job's open uploads from other programs'. A listing of uploads shows little but their keys, and the process that
//! opened one may have died.
//!
//! So before a file's upload is opened, an empty upload is opened whose key holds a hash of the file's name. No such marker
//! is ever completed.

use std::collections::HashSet;

use chunkmill_mapreduce_protocol::cache_keys;

const PREFIX: &str = ".chunkmill-uploads-";
const HASH_DIGITS: usize = 14;
/// A marker's name stays within 255 bytes.
const NAMES_PER_MARKER: usize = 16;

fn hash(name: &str) -> String {
    format!("{:032x}", cache_keys::hash(name))[..HASH_DIGITS].to_owned()
}

/// The names of the markers for these names in an output.
pub fn markers_for(names: &[&str]) -> Vec<String> {
    let marker = |names: &[&str]| names.iter().fold(PREFIX.to_owned(), |marker, name| marker + &hash(name));
    names.chunks(NAMES_PER_MARKER).map(marker).collect()
}

pub fn is_marker(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Given the names of all open uploads in an output, returns a test of whether a marker covers a name.
pub fn marked_among<'a>(names: impl Iterator<Item = &'a str>) -> impl Fn(&str) -> bool + 'static {
    let digits = names.filter_map(|name| name.strip_prefix(PREFIX)).map(str::as_bytes);
    let hashes = HashSet::<Vec<u8>>::from_iter(digits.flat_map(|digits| digits.chunks(HASH_DIGITS)).map(Vec::from));
    move |name| hashes.contains(hash(name).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_cover_their_names_and_no_others() {
        let names = Vec::from_iter((0..40).map(|number| format!("d/{number}")));
        let markers = markers_for(&Vec::from_iter(names.iter().map(String::as_str)));
        assert!(markers.len() == 3 && markers.iter().all(|marker| is_marker(marker) && marker.len() <= 255));
        let is_marked = marked_among(markers.iter().map(String::as_str).chain(["other"]));
        assert!(names.iter().all(|name| is_marked(name)) && !is_marked("other") && !is_marked("d/40"));
    }
}
