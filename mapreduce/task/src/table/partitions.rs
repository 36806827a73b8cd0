//! The `name=value` folders of a partitioned table, as Hive writes them and most readers of Parquet expect.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::error::{ColumnError, abridged};
use super::json::{self, ObjectWriter};
use crate::error::Result;

/// The only file of a partitioned table that has no rows, and so no folders.
pub const EMPTY_PART: &str = "part-empty.parquet";
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_FOLDER_BYTES: usize = 255;

/// A column's name and its value, or `None` for null.
pub type PartitionValue<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

/// Appends a folder's name and a slash.
pub fn push_folder(name: &str, value: Option<&str>, path: &mut String) -> Result<(), ColumnError> {
    let start = path.len();
    // A name that starts with a dot would hide the folder.
    let visible = name.strip_prefix('.').inspect(|_| path.push_str("%2E")).unwrap_or(name);
    push_escaped(visible, path);
    path.push('=');
    match value {
        None => path.push_str(NULL),
        Some(NULL) => path.extend(["%5F", &NULL[1..]]),
        Some(value) => push_escaped(value, path),
    }
    if path.len() - start > MAX_FOLDER_BYTES {
        let problem = format!("makes the folder {}, but a name's limit is 255 bytes", abridged(&path[start..]));
        return Err(ColumnError::new(problem).within(name));
    }
    path.push('/');
    Ok(())
}

fn push_escaped(text: &str, path: &mut String) {
    for character in text.chars() {
        match character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            true => path.push_str(&format!("%{:02X}", u32::from(character))),
            false => path.push(character),
        }
    }
}

/// The values that the folders of a file's path give, outermost first.
pub fn values_in(path: &str) -> impl Iterator<Item = PartitionValue<'_>> {
    let decode = |text| percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text));
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty());
    pairs.map(move |(name, value)| (decode(name), (value != NULL).then(|| decode(value))))
}

/// The folders for a job's key. Each TAB-separated field is one, and is `name=value` or only a value.
pub(crate) fn folders_of_key(key: &[u8]) -> Result<String> {
    let key = str::from_utf8(key).map_err(|_| format!("the key {} is not UTF-8", key.escape_ascii()))?;
    let mut path = String::new();
    for (index, field) in key.split('\t').enumerate() {
        let unnamed = if index == 0 { "key".to_owned() } else { format!("key{}", index + 1) };
        let (name, value) = field.split_once('=').filter(|(name, _)| !name.is_empty()).unwrap_or((&unnamed, field));
        push_folder(name, Some(value).filter(|value| *value != NULL), &mut path)?;
    }
    Ok(path)
}

/// Appends a row without the columns that `take` claims by returning true.
pub fn remove_columns<'a>(
    row: &'a [u8],
    rest: &mut Vec<u8>,
    mut take: impl FnMut(&str, &'a str) -> Result<bool, ColumnError>,
) -> Result {
    let mut object = ObjectWriter::new(rest);
    json::for_each_column(row, |name, value| {
        if !take(name, value)? {
            object.member(name).extend_from_slice(value.as_bytes());
        }
        Ok(())
    })?;
    object.end();
    Ok(())
}

/// Appends a row without the columns that its folders hold. Readers refuse a column that is in both.
pub(crate) fn remove_folder_columns(folders: &str, row: &[u8], rest: &mut Vec<u8>) -> Result {
    let values = Vec::from_iter(values_in(folders));
    remove_columns(row, rest, |name, value| match values.iter().find(|(folder_name, _)| folder_name == name) {
        None => Ok(false),
        Some((_, expected)) if *expected == json::text_of(value)? => Ok(true),
        Some(_) => Err(ColumnError::new(format!("is {} in a row for the folder {folders}", abridged(value)))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_makes_one_folder_and_is_read_back() {
        for value in [None, Some(""), Some("../a=b/%2F\n é"), Some(NULL)] {
            let mut path = String::new();
            push_folder(".a/b", value, &mut path).unwrap();
            assert!(!path.starts_with('.') && path.matches(['/', '=']).count() == 2, "{path}");
            assert_eq!(Vec::from_iter(values_in(&path)), [(".a/b".into(), value.map(Cow::from))]);
        }
        assert_eq!(folders_of_key(b"x\tday=1\t=").unwrap(), "key=x/day=1/key3=%3D/");
        assert!(folders_of_key(&[b'x'; 252]).is_err());
    }
}
