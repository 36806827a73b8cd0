//! What people type, and what S3 clients send.

use chunkmill::fuzz::{hadoop_shell, pipeline, s3_request};
use chunkmill_common::identity::{Authority, InvitationSecret, JoinToken, Role};
use chunkmill_dfs::{ChunkId, DfsPath, Settings};
use chunkmill_dfs_protocol::pattern;
use chunkmill_fuzz::Fuzz;
use chunkmill_mapreduce_state::ids::TaskId;

use crate::Parser;

const PIPELINE: &str = r#"name = "daily-${day}"
[[stage]]
name = "count"
mapper = "cut -f1 $${x}"
input = ["/in/${day}/*", "/{a,b}/../c"]
output = "/counts"
delimiter = '\x1e\n'
split-size = "1MiB"
task-timeout = "5s"
archive = "env.zip#env"
[[stage]]
name = "top"
job = "top"
params = { n = 5 }
input = "/c[n-p]unts/part-*"
output = "/top"
"#;

const S3_REQUESTS: [&str; 2] = [
    "PUT /b/a/k?partNumber=1&uploadId=00ff\nauthorization:AWS4-HMAC-SHA256 Credential=k/s3/aws4_request,\
     SignedHeaders=host;x-amz-checksum-crc32;x-amz-meta-a,Signature=0\nx-amz-checksum-crc32:y/Q5Jg==\nx-amz-meta-a:b\n\
     content-encoding:aws-chunked, gzip",
    "GET /b/d/?X-Amz-Signature=0&X-Amz-SignedHeaders=host&X-Amz-Credential=k/s3/aws4_request&X-Amz-Expires=9\n\
     if-match:W/\"a,b\", \"c\"\nrange:bytes=2-\netag:900150983cd24fb0d6963f7d28e17f72-2",
];

pub fn parsers() -> Vec<Parser> {
    let settings: Vec<_> = Settings::default().pairs().iter().map(|(key, value)| format!("{key}={value}")).collect();
    let chunk = ChunkId::from_u128(u128::MAX / 7).to_string();
    let shell = ["-D a=b -put -f - x /y", "-fs hdfs://h:1 -ls -R -h /a", "-rm -r -skipTrash a", "-test -d /b"];
    vec![
        Parser::text(Fuzz::cases(2000), &["/logs//2024/./é.txt", "/a/b/", "/"], path),
        Parser::text(Fuzz::cases(500), &["/*/[!a-c]?{-1,{x,\\,}}", "/[]a]*/**/", "/{a,é*}/\\[a"], expand),
        Parser::text(Fuzz::cases(2000), &settings, setting),
        Parser::text(Fuzz::cases(500), &[chunk], |text| text.parse::<ChunkId>().is_ok()),
        Parser::text(Fuzz::cases(500), &["map-3", "REDUCE-00001"], |text| text.parse::<TaskId>().is_ok()),
        Parser::text(Fuzz::cases(500), &[sample_token().to_string()], |text| text.parse::<JoinToken>().is_ok()),
        Parser::text(Fuzz::cases(300), &[PIPELINE], pipeline),
        Parser::text(Fuzz::cases(1000), &shell, hadoop_shell),
        Parser::bytes(Fuzz::cases(1000), &S3_REQUESTS, s3_request),
    ]
}

fn path(text: &str) -> bool {
    let Ok(path) = DfsPath::parse(text) else { return false };
    assert!(path.names().all(|name| !matches!(name, "" | "." | "..") && !name.contains('\0')));
    assert_eq!(DfsPath::parse(path.as_str()).as_ref(), Ok(&path));
    assert!(path.parent().is_none_or(|parent| path.relative_to(&parent) == path.name()));
    true
}

/// Every path exists, and short ones are folders.
struct Everything;

impl pattern::Folders for Everything {
    fn exists(&mut self, path: &str) -> Result<bool, String> {
        Ok(!pattern::is_pattern(path))
    }

    fn names(&mut self, folder: &str, _: &str) -> Result<Vec<String>, String> {
        Ok(if folder.len() < 8 { ["a", "é-1", "_b"].map(String::from).into() } else { Vec::new() })
    }
}

fn expand(text: &str) -> bool {
    match pattern::expand(text, &mut Everything) {
        Ok(paths) => assert!(!paths.is_empty() && paths.is_sorted()),
        Err(failure) => return matches!(failure, pattern::PatternError::NoMatch(_)),
    }
    true
}

fn setting(text: &str) -> bool {
    let Ok(settings) = Settings::parse([text]) else { return false };
    // A master stores them as text.
    let stored = settings.pairs().into_iter().map(|(key, value)| format!("{key}={value}"));
    assert_eq!(Settings::parse(stored).unwrap(), settings);
    true
}

pub(crate) fn sample_token() -> JoinToken {
    let (cluster, masters) = (Authority::generate().unwrap().cluster_id(), vec!["[fd00::2]:7070".parse().unwrap()]);
    JoinToken { cluster, secret: InvitationSecret::generate(), role: Role::Node, masters }
}
