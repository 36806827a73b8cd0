//! A request that cannot be carried out as it stands gets its own code, and changes nothing.

use chunkmill_tests::random_bytes;

use super::checksums::list_of;
use super::{start, start_with};

#[test]
fn what_is_not_done_is_refused_with_its_code() {
    let (cluster, _gateway, s3) = start();
    s3.ask("PUT /b/x", &[], b"old").is(200);
    s3.bare("PUT /bucket").is(200);
    s3.ask("PUT /bucket/y", &[], b"other").is(200);
    let before = cluster.dfs(["ls", "-R", "/"]).json();
    let directory_bucket =
        "<CreateBucketConfiguration><Bucket><Type>Directory</Type></Bucket></CreateBucketConfiguration>";
    let (none, range) = (("a", "b"), ("x-amz-copy-source-range", "bytes=0-1"));
    for (line, headers, body, status, code) in [
        ("PUT /b/x", &[("content-range", "bytes 0-0/3")][..], "n", 400, "InvalidRequest"),
        ("PUT /b/x", &[("content-encoding", "aws-chunked")], "1\r\nn\r\n0\r\n\r\n", 400, "InvalidArgument"),
        ("PUT /b/x", &[("if-unmodified-since", "Thu, 01 Jan 1970 00:00:00 GMT")], "n", 501, "NotImplemented"),
        ("PUT /b/x", &[("x-amz-copy-source", "bucket/y")], "n", 400, "InvalidRequest"),
        ("PUT /b/x", &[("x-amz-copy-source", "bucket/y"), range], "", 501, "NotImplemented"),
        ("PUT /bucket/y", &[("x-amz-copy-source", "b/x"), range], "", 501, "NotImplemented"),
        ("PUT /b/x?acl=", &[none], "", 501, "NotImplemented"),
        ("PUT /b/x", &[("x-amz-tagging", "a=1&a=2")], "n", 400, "InvalidTag"),
        ("PUT /b/d/", &[("x-amz-tagging", "a=1")], "", 501, "NotImplemented"),
        ("PUT /b/x", &[("x-amz-copy-source", "bucket/y"), ("x-amz-tagging", "a=1")], "", 400, "InvalidRequest"),
        ("GET /b/x?partNumber=1", &[("range", "bytes=0-1")], "", 400, "InvalidRequest"),
        ("GET /b/x?partNumber=0", &[none], "", 400, "InvalidArgument"),
        ("GET /b/x?attributes=", &[("x-amz-object-attributes", "Colour")], "", 400, "InvalidArgument"),
        ("GET /b?key-marker=a&version-id-marker=7&versions=", &[none], "", 400, "InvalidArgument"),
        ("PUT /new", &[("x-amz-copy-source", "b/x")], "", 400, "InvalidRequest"),
        ("PUT /new", &[none], directory_bucket, 501, "NotImplemented"),
        ("DELETE /b/x", &[("if-none-match", "*")], "", 501, "NotImplemented"),
        ("POST /b/x?uploads=", &[("x-amz-checksum-algorithm", "SHA512")], "", 501, "NotImplemented"),
        ("POST /b/x?uploads=", &[("x-amz-checksum-type", "OTHER")], "", 400, "InvalidRequest"),
        ("POST /b?delete=", &[none], "<Delete>", 400, "MalformedXML"),
        ("POST /b?delete=", &[none], &" ".repeat(9 << 20), 400, "MaxMessageLengthExceeded"),
        ("GET /?max-buckets=0", &[none], "", 400, "InvalidArgument"),
        ("GET /b?abac=", &[none], "", 501, "NotImplemented"),
        ("GET /b?upload-id-marker=x&uploads=", &[none], "", 400, "InvalidArgument"),
    ] {
        let reply = s3.ask(line, headers, body.as_bytes());
        assert_eq!(reply.all("RequestId"), [reply.header("x-amz-request-id")], "{line}");
        reply.refused_with(status, code);
    }
    let mut cut = s3.begin("POST /b?delete=", &[], 100, "UNSIGNED-PAYLOAD");
    cut.send("<Delete>");
    cut.stop_sending();
    cut.reply().refused_with(400, "IncompleteBody");
    assert_eq!(cluster.dfs(["ls", "-R", "/"]).json(), before);
}

#[test]
fn a_full_cluster_answers_507() {
    let (cluster, _gateway, s3) = start_with("--capacity 1MiB");
    s3.ask("PUT /b/x", &[], &random_bytes(1, 2 << 20)).refused_with(507, "InsufficientStorage");
    assert!(!cluster.exists("/b/x"));
}

#[test]
fn a_quota_holds_for_objects_copies_parts_and_markers() {
    let (cluster, _gateway, s3) = start();
    cluster.dfs(["quota", "set", "/b", "--space", "1000", "--files", "2"]).succeeds();
    let is_over = |reply: super::wire::Reply| {
        assert!(reply.all("Message")[0].contains("the quota of /b would be exceeded"));
        reply.refused_with(403, "QuotaExceeded");
    };
    let id = &s3.bare("POST /b/joined?uploads=").all("UploadId")[0];
    let part = |number| s3.ask(&format!("PUT /b/joined?partNumber={number}&uploadId={id}"), &[], &[0; 600]);
    part(1).is(200);
    let list = list_of(&[(part(1).is(200).header("etag"), "")]);
    is_over(part(2));

    s3.ask("PUT /b/x", &[], &[0; 600]).is(200);
    s3.ask("PUT /b/x", &[], &[1; 1000]).is(200);
    let complete = || s3.ask(&format!("POST /b/joined?uploadId={id}"), &[], list.as_bytes());
    is_over(complete());
    is_over(s3.ask("PUT /b/y", &[], b"1"));
    is_over(s3.ask("PUT /b/y", &[("x-amz-copy-source", "b/x")], b""));
    is_over(s3.bare("PUT /b/d/e/"));
    // The stated length is enough for the refusal, so no body need be sent.
    is_over(s3.begin("PUT /b/y", &[("expect", "100-continue")], 1 << 30, "UNSIGNED-PAYLOAD").reply());
    assert_eq!(cluster.ls("/b"), ["/b/x"]);

    s3.bare("DELETE /b/x").is(204);
    complete().is(200);
    assert_eq!(cluster.cat("/b/joined"), [0; 600]);
}
