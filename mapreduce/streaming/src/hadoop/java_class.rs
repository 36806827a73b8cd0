//! Finds Chunkmill's equivalents of the Java classes that Hadoop's arguments name.

use super::error::{ArgumentError, Parsed};

/// The equivalent of one of Hadoop's own classes, which may be named with its package or without.
pub fn find_class<T: Clone>(class: &str, known: &[(&str, T)]) -> Option<T> {
    let class = class.trim();
    let name = class.strip_prefix("org.apache.hadoop.").and_then(|rest| rest.rsplit('.').next()).unwrap_or(class);
    known.iter().find(|(known, _)| *known == name).map(|(_, equivalent)| equivalent.clone())
}

/// As [`find_class`], refusing any other class by name.
pub fn choose_class<T: Clone>(setting: &str, class: &str, known: &[(&str, T)]) -> Parsed<T> {
    find_class(class, known).ok_or_else(|| ArgumentError::JavaClass {
        setting: setting.into(),
        class: class.into(),
        known: known.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or "),
    })
}
