//! Tells a URI such as `s3://bucket/key` from a path, so that it is never taken for a folder named `s3:`.

/// Refuses a text that starts with a scheme. One slash after it is enough, since tools that tidy paths leave just one.
pub fn refuse(text: &str) -> Result<(), String> {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|next| next.is_ascii_alphanumeric() || "+-.".contains(next))
    };
    let Some((scheme, _)) = text.split_once(":/").filter(|(scheme, _)| is_scheme(scheme)) else { return Ok(()) };
    let remedy = match scheme.to_ascii_lowercase().as_str() {
        "file" | "dfs" => "write the path alone",
        "hdfs" => "write the path alone, or use \"chunkmill hadoop\", which takes Hadoop's URIs",
        "s3" | "s3a" | "s3n" => "only a job's --input and --output, and \"dfs sync\", take it",
        _ => "give a path, and copy the data to or from it with another tool, such as rclone",
    };
    Err(format!("the scheme {scheme}: is not supported here; {remedy}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn uris_are_refused_and_paths_with_colons_are_not() {
        for uri in ["s3://b/k", "S3A://b", "s3:/b/k", "file:///a", "git+ssh://host/a", "C:/data"] {
            assert!(super::refuse(uri).is_err(), "{uri}");
        }
        for path in ["./s3://b", "/s3://b", "logs/at:/a", "12:/a", "at:12", ":/", ""] {
            assert_eq!(super::refuse(path), Ok(()), "{path}");
        }
    }
}
