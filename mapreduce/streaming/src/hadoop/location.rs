//! Hadoop's paths and URIs: lists of inputs, and files to ship.

use super::error::{Parsed, invalid};

/// The file system that a path is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Local,
    Dfs,
}

/// A file or an archive that every task finds in its folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shipped {
    pub store: Store,
    pub path: String,
    pub name: String,
}

impl Shipped {
    /// Parses `URI` or `URI#name`. A path with no scheme is taken to be in `store`.
    pub(super) fn parse(text: &str, store: Store) -> Parsed<Self> {
        let (uri, link) = text.rsplit_once('#').unwrap_or((text, ""));
        let (named_store, path) = locate(uri)?;
        let name = if link.is_empty() { path.trim_end_matches('/').rsplit('/').next().unwrap_or(path) } else { link };
        Ok(Self { store: named_store.unwrap_or(store), path: path.into(), name: name.into() })
    }
}

/// Splits a URI into the store that its scheme names, if it has one, and its path. Any host is ignored.
pub fn locate(uri: &str) -> Parsed<(Option<Store>, &str)> {
    let is_scheme = |text: &str| {
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    let Some((scheme, rest)) = uri.split_once(':').filter(|(scheme, rest)| is_scheme(scheme) && rest.starts_with('/'))
    else {
        return Ok((None, uri));
    };
    let store = match scheme.to_ascii_lowercase().as_str() {
        "file" => Store::Local,
        "hdfs" | "dfs" | "viewfs" => Store::Dfs,
        _ => return Err(invalid(format!("cannot use {uri}: {scheme}: is not supported; copy it in with \"dfs put\""))),
    };
    let path = rest.strip_prefix("//").map_or(rest, |rest| rest.find('/').map_or("/", |slash| &rest[slash..]));
    Ok((Some(store), path))
}

/// Whether a job's input or output lies in S3.
pub fn is_s3(uri: &str) -> bool {
    uri.split_once("://").is_some_and(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "s3" | "s3a" | "s3n"))
}

/// Cuts a list at the commas that are not inside a pattern's braces.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    let items = list.split(move |character| {
        match character {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0
    });
    items.filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uris_give_their_store_and_path() {
        for uri in ["hdfs:///a/b", "hdfs://name-node:8020/a/b", "hdfs:/a/b", "dfs:/a/b"] {
            assert_eq!(locate(uri).unwrap(), (Some(Store::Dfs), "/a/b"));
        }
        assert_eq!(locate("file:///a b").unwrap(), (Some(Store::Local), "/a b"));
        assert_eq!(locate("logs/12:/x").unwrap(), (None, "logs/12:/x"));
        assert!(locate("s3a://bucket/x").unwrap_err().to_string().contains("s3a:"));
    }

    #[test]
    fn commas_in_braces_belong_to_the_pattern() {
        assert_eq!(split_list("a,/{b,{c,d}}/e,,f").collect::<Vec<_>>(), ["a", "/{b,{c,d}}/e", "f"]);
    }
}
