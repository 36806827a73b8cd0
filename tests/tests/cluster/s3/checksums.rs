//! Every checksum that a request states is checked, wherever it stands.

use super::wire::{Signer, sha256};
use super::{REPLACE, start};

/// Those of "123456789".
pub const CRC32: (&str, &str) = ("x-amz-checksum-crc32", "y/Q5Jg==");
const SHA1: (&str, &str) = ("x-amz-checksum-sha1", "98O8HYCOBHMq32eZZczDTKeuNEE=");
const MD5: (&str, &str) = ("content-md5", "JfnnlDI7RTiF9RgfG2JNCw==");
const ENABLED: (&str, &str) = ("x-amz-checksum-mode", "ENABLED");

/// The body of a completion, from each part's ETag and further elements.
pub fn list_of(parts: &[(&str, &str)]) -> String {
    let part = |(number, (tag, more)): (u32, &(&str, &str))| {
        format!("<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag>{more}</Part>")
    };
    format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", String::from_iter((1..).zip(parts).map(part)))
}

#[test]
fn no_request_passes_with_a_wrong_checksum() {
    let (cluster, _gateway, s3) = start();
    s3.ask("PUT /b/x", &[CRC32], b"123456789").is(200);
    let id = &s3.bare("POST /b/y?uploads=").all("UploadId")[0];
    let part = s3.ask(&format!("PUT /b/y?partNumber=1&uploadId={id}"), &[], b"a").is(200);
    for (line, body) in [
        ("PUT /new", "<CreateBucketConfiguration></CreateBucketConfiguration>"),
        ("PUT /new", ""),
        ("PUT /b/y", "other"),
        ("PUT /b/folder/", ""),
        ("POST /b?delete=", "<Delete><Object><Key>x</Key></Object></Delete>"),
        ("DELETE /b/x", ""),
        (&format!("PUT /b/y?partNumber=1&uploadId={id}"), "other"),
        (&format!("POST /b/y?uploadId={id}"), &list_of(&[(part.header("etag"), "")])),
    ] {
        for wrong in [CRC32, SHA1, MD5] {
            s3.ask(line, &[wrong], body.as_bytes()).refused_with(400, "BadDigest");
        }
        let mut mis_signed = s3.begin(line, &[], body.len(), &sha256("123456789"));
        mis_signed.send(body);
        mis_signed.reply().refused_with(400, "XAmzContentSHA256Mismatch");
    }
    s3.ask("PUT /b/y?x-amz-checksum-crc32=y%2FQ5Jg%3D%3D", &[], b"other").refused_with(400, "BadDigest");
    assert_eq!(cluster.dfs(["ls", "-R", "/"]).succeeds().text(), "/b\n/b/x\n");

    an_objects_checksum_is_kept(&s3);
    a_completion_is_held_to_its_checksums(&s3);
    the_longest_headers_leave_space_for_checksums(&s3);
}

fn the_longest_headers_leave_space_for_checksums(s3: &Signer) {
    let value = "v".repeat((7 << 10) - "x-amz-meta-a:\n".len());
    let longest = ("x-amz-meta-a", value.as_str());
    let all = [
        CRC32,
        SHA1,
        ("x-amz-checksum-crc32c", "4waSgw=="),
        ("x-amz-checksum-crc64nvme", "rosUhgp5mIg="),
        ("x-amz-checksum-sha256", "FeKw08M4keuw8e9gnsQZQgwg4yDOlMZfvIwzEkSOsiU="),
    ];
    s3.ask("PUT /b/long", &[longest, ("x-amz-tagging", "a=b")], b"").refused_with(400, "MetadataTooLarge");
    s3.ask("PUT /b/long", &[&all[..], &[longest]].concat(), b"123456789").is(200);
    s3.bare("DELETE /b/long?tagging=").is(204);
    let head = s3.ask("HEAD /b/long", &[ENABLED], b"");
    assert_eq!(all.map(|(name, _)| (name, head.header(name))), all);

    let id = &s3.ask("POST /b/long?uploads=", &[longest, ("x-amz-checksum-algorithm", "SHA1")], b"").all("UploadId")[0];
    let part = s3.ask(&format!("PUT /b/long?partNumber=1&uploadId={id}"), &[], b"123456789").is(200);
    s3.ask(&format!("POST /b/long?uploadId={id}"), &[], list_of(&[(part.header("etag"), "")]).as_bytes()).is(200);
    assert!(s3.ask("HEAD /b/long", &[ENABLED], b"").header(SHA1.0).ends_with("-1"));
}

fn an_objects_checksum_is_kept(s3: &Signer) {
    assert_eq!(s3.ask("GET /b/x", &[ENABLED], b"").header(CRC32.0), CRC32.1);
    assert!(!s3.ask("GET /b/x", &[ENABLED, ("range", "bytes=1-2")], b"").is(206).has(CRC32.0));
    s3.ask("PUT /b/copy", &[("x-amz-copy-source", "b/x"), REPLACE], b"").is(200);
    assert_eq!(s3.ask("HEAD /b/copy", &[ENABLED], b"").header(CRC32.0), CRC32.1);
    let copied = s3.ask("PUT /b/copy", &[("x-amz-copy-source", "b/x"), ("x-amz-checksum-algorithm", "SHA1")], b"");
    assert_eq!(copied.is(200).all("ChecksumSHA1"), [SHA1.1]);
    assert_eq!(s3.ask("HEAD /b/copy", &[ENABLED], b"").header(SHA1.0), SHA1.1);
}

fn a_completion_is_held_to_its_checksums(s3: &Signer) {
    let id = &s3.bare("POST /b/z?uploads=").all("UploadId")[0];
    // One part comes with its checksum, and the other must be read for it.
    let sent = s3.ask(&format!("PUT /b/z?partNumber=1&uploadId={id}"), &[CRC32], b"123456789").is(200);
    let copied = s3.ask(&format!("PUT /b/z?partNumber=2&uploadId={id}"), &[("x-amz-copy-source", "b/x")], b"");
    let (first, second) = (sent.header("etag"), &copied.is(200).all("ETag")[0]);
    let complete = |sums: [&str; 2], headers: &[(&str, &str)]| {
        let [one, two] = sums.map(|sum| format!("<ChecksumCRC32>{sum}</ChecksumCRC32>"));
        s3.ask(&format!("POST /b/z?uploadId={id}"), headers, list_of(&[(first, &one), (second, &two)]).as_bytes())
    };
    complete(["AAAAAA==", CRC32.1], &[]).refused_with(400, "InvalidPart");
    complete([CRC32.1, "AAAAAA=="], &[]).refused_with(400, "InvalidPart");
    let whole = (CRC32.0, "S4N65A==");
    complete([CRC32.1; 2], &[whole, ("x-amz-checksum-type", "COMPOSITE")]).refused_with(400, "BadDigest");
    complete([CRC32.1; 2], &[whole, ("x-amz-checksum-type", "FULL_OBJECT")]).is(200);
}
