//! An object keeps its parts, its checksums and its tags while compaction moves it into full chunks.

use chunkmill_tests::{random_bytes, wait_until};
use data_encoding::BASE64;

use super::checksums::list_of;
use super::{REPLACE, start_with};

const PART_BYTES: usize = 5 << 20;

#[test]
fn parts_of_5_mib_end_up_in_full_chunks_and_are_still_read_by_number() {
    let (cluster, _gateway, s3) = start_with("--set chunk-size=64MiB");
    let bytes = random_bytes(1, 1_000_003).repeat(70);
    let chosen =
        [("x-amz-checksum-algorithm", "CRC32"), ("x-amz-checksum-type", "FULL_OBJECT"), ("x-amz-tagging", "a=b")];
    let id = &s3.ask("POST /b/x?uploads=", &chosen, b"").is(200).all("UploadId")[0];
    let send = |(number, part)| s3.ask(&format!("PUT /b/x?partNumber={number}&uploadId={id}"), &[], part).is(200);
    let sent = Vec::from_iter((1..).zip(bytes.chunks(PART_BYTES)).map(send));
    let list = list_of(&Vec::from_iter(sent.iter().map(|part| (part.header("etag"), ""))));
    let crc32 = |bytes| BASE64.encode(&crc32fast::hash(bytes).to_be_bytes());
    let completed = s3.ask(&format!("POST /b/x?uploadId={id}"), &[], list.as_bytes()).is(200);
    assert_eq!(completed.all("ChecksumCRC32"), [crc32(&bytes)]);

    let full = 12 * PART_BYTES;
    let lengths = || Vec::from_iter(cluster.locate("/b/x").iter().map(|extent| extent.length as usize));
    wait_until("the parts have been joined", || lengths() == [full, bytes.len() - full]);
    wait_until("the parts' chunks are collected", || cluster.replica_count() == 2);

    for (number, part) in (1..).zip(bytes.chunks(PART_BYTES)) {
        let got = s3.ask(&format!("GET /b/x?partNumber={number}"), &[("x-amz-checksum-mode", "ENABLED")], b"").is(206);
        assert!(got.body == part, "part {number}");
        let names = ["etag", "x-amz-checksum-crc32", "x-amz-mp-parts-count", "x-amz-tagging-count"];
        assert_eq!(names.map(|name| got.header(name)), [&completed.all("ETag")[0], &crc32(part), "14", "1"]);
    }
    s3.bare("GET /b/x?partNumber=15").refused_with(400, "InvalidPart");

    cluster.dfs(["append", "-", "/b/x"]).stdin("more").succeeds();
    let appended = s3.bare("HEAD /b/x?partNumber=1").is(206);
    assert_eq!(appended.header("content-length"), (bytes.len() + 4).to_string());
    assert_eq!(s3.bare("GET /b/x?tagging=").all("Value"), ["b"]);
    assert!(!s3.ask("HEAD /b/x", &[("x-amz-checksum-mode", "ENABLED")], b"").has("x-amz-checksum-crc32"));
    s3.ask("PUT /b/x", &[("x-amz-copy-source", "b/x"), REPLACE], b"").is(200);
    assert_eq!(s3.bare("GET /b/x?tagging=").all("Value"), ["b"]);
}
