//! Buckets and keys as paths. A key that is not a path as it stands is refused, never tidied.

use chunkmill_dfs::DfsPath;
use chunkmill_dfs_state::s3::ObjectKey;
use s3s::validation::NameValidation;
use s3s::{S3Result, s3_error};

use crate::error::ToS3Result;

/// Lets every top-level folder be a bucket, though some clients keep to Amazon's narrower rules.
pub struct AnyFolder;

impl NameValidation for AnyFolder {
    fn validate_bucket_name(&self, name: &str) -> bool {
        bucket(name).is_ok()
    }
}

fn is_name(name: &str) -> bool {
    !["", ".", ".."].contains(&name)
}

pub fn bucket(name: &str) -> S3Result<DfsPath> {
    let path = DfsPath::root().join(name).ok().filter(|_| is_name(name) && !name.contains('/'));
    path.ok_or_else(|| s3_error!(InvalidBucketName, "{name:?} cannot name a folder"))
}

pub fn key(bucket_name: &str, key: &str) -> S3Result<ObjectKey> {
    let names = key.strip_suffix('/').unwrap_or(key);
    if !names.split('/').all(is_name) {
        let rule = "a key is a path, so no part between its slashes may be empty, \".\" or \"..\"";
        return Err(s3_error!(InvalidArgument, "{key:?} cannot be stored: {rule}"));
    }
    Ok(ObjectKey { path: bucket(bucket_name)?.join(names).to_s3()?, is_folder: names != key })
}

/// For operations that need content, which a folder cannot have.
pub fn file(key: ObjectKey) -> S3Result<DfsPath> {
    match key {
        ObjectKey { path, is_folder: false } => Ok(path),
        ObjectKey { path, .. } => {
            Err(s3_error!(InvalidArgument, "\"{path}/\" ends in a slash, so it is a folder and has no content"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_taken_as_it_is_or_refused() {
        let odd = key("My_Data", "a b/+%=&*/中.. ").unwrap();
        assert_eq!((odd.path.as_str(), odd.is_folder), ("/My_Data/a b/+%=&*/中.. ", false));
        assert!(key("in", "d/").unwrap().is_folder);
        for bad in ["", "/", "/a", "a//b", "a//", "./a", "a/../b", "..", "a/.", "a\0", &"n".repeat(256)] {
            assert_eq!(key("b", bad).unwrap_err().status_code(), Some(hyper::StatusCode::BAD_REQUEST), "{bad:?}");
        }
        assert!(["", ".", "..", "a/b"].iter().all(|name| key(name, "k").is_err()));
    }
}
