//! The S3 gateway, over the wire. Real clients are tried by tests/s3/run.sh.

mod checksums;
mod listing;
mod object_store_client;
mod parts;
mod refusals;
pub mod wire;

use chunkmill_tests::{Cluster, Signal, random_bytes, wait_until};
use wire::{Gateway, Sending, Signer, sha256};

const REPLACE: (&str, &str) = ("x-amz-metadata-directive", "REPLACE");

fn start() -> (Cluster, Gateway, Signer) {
    start_with("")
}

/// A cluster of one node with these further options, a gateway, and the bucket `b`.
fn start_with(options: &str) -> (Cluster, Gateway, Signer) {
    let cluster = Cluster::start(&format!("--nodes 1 --set replicas=1 {options}"));
    let gateway = Gateway::start(cluster.chunkmill([""; 0]));
    let s3 = gateway.with(&cluster.chunkmill(["s3", "key"]).json());
    s3.bare("PUT /b").is(200);
    (cluster, gateway, s3)
}

#[test]
fn objects_are_files() {
    let (cluster, gateway, s3) = start();
    ranges_and_conditions(&cluster, &s3);
    listings_and_folders(&cluster, &s3);
    parts_are_joined_without_a_copy(&cluster, &s3);
    listing::pages_are_those_of_a_sorted_set(&s3);

    // A request waits for a master that is away, and never says that there is no such key.
    cluster.kill("master-1");
    let waiting = s3.begin("GET /b/a0", &[], 0, &sha256(""));
    cluster.up();
    assert_eq!(waiting.reply().is(200).body, b"a0");

    cluster.chunkmill(["s3", "--listen", "0.0.0.0:0"]).misused("unencrypted");
    gateway.process.signal(Signal::TERM);
    gateway.process.wait().expect(0, "");
}

fn ranges_and_conditions(cluster: &Cluster, s3: &Signer) {
    let bytes = random_bytes(1, 200_000);
    let put = s3.ask("PUT /b/x", &[("content-type", "text/csv"), ("x-amz-meta-mtime", "1.5")], &bytes).is(200);
    assert_eq!(cluster.cat("/b/x"), bytes);
    let (tag, head) = (put.header("etag"), s3.bare("HEAD /b/x").is(200));
    let names = ["etag", "content-length", "content-type", "x-amz-meta-mtime"];
    assert_eq!(names.map(|name| head.header(name)), [tag, "200000", "text/csv", "1.5"]);
    assert_eq!(s3.bare("GET /b?list-type=2").all("ETag"), [tag]);
    assert_eq!(s3.bare("GET /b/x?response-content-type=a").header("content-type"), "a");

    let get = |headers: &[(&str, &str)]| s3.ask("GET /b/x", headers, b"");
    let across_chunks = get(&[("range", "bytes=65000-999999"), ("if-match", tag)]).is(206);
    assert_eq!(across_chunks.header("content-range"), "bytes 65000-199999/200000");
    assert_eq!(across_chunks.body, bytes[65_000..]);
    assert_eq!(get(&[("range", "bytes=-3"), ("if-range", "\"other\"")]).is(200).body, bytes);
    get(&[("range", "bytes=200000-")]).refused_with(416, "InvalidRange");
    get(&[("if-match", "\"other\"")]).refused_with(412, "PreconditionFailed");
    get(&[("if-none-match", tag)]).is(304);
    let among_others = &format!("\"{}\", {tag}, W/\"a\"", "0".repeat(32));
    get(&[("if-match", among_others)]).is(200);
    get(&[("if-none-match", among_others)]).is(304);
    get(&[("if-match", &format!("W/{tag}"))]).refused_with(412, "PreconditionFailed");
    let copy = |condition| s3.ask("PUT /b/x", &[("x-amz-copy-source", "b/x"), REPLACE, (condition, among_others)], b"");
    copy("x-amz-copy-source-if-none-match").refused_with(412, "PreconditionFailed");
    copy("x-amz-copy-source-if-match").is(200);
    copy("if-match").is(200);
    assert_eq!(s3.bare("HEAD /b/x?response-content-type=a").header("content-type"), "a");

    // The condition held when this upload began, and no longer does when it ends.
    let mut late = s3.begin("PUT /b/x", &[("if-match", tag)], 4, "UNSIGNED-PAYLOAD");
    late.send("la");
    let replaced = s3.ask("PUT /b/x", &[("if-match", among_others)], b"abc").is(200);
    assert_eq!(replaced.header("etag"), "\"900150983cd24fb0d6963f7d28e17f72\"");
    late.send("te");
    late.reply().refused_with(412, "PreconditionFailed");
    for line in ["PUT /b/x", "DELETE /b/x"] {
        s3.ask(line, &[("if-match", among_others)], b"").refused_with(412, "PreconditionFailed");
        s3.ask(line, &[("if-match", "")], b"").refused_with(412, "PreconditionFailed");
    }
    s3.ask("PUT /b/x", &[("if-none-match", "*")], b"no").refused_with(412, "PreconditionFailed");

    cluster.dfs(["append", "-", "/b/x"]).stdin("def").succeeds();
    let appended = s3.bare("GET /b/x").is(200);
    assert!(appended.body == b"abcdef" && appended.header("etag").ends_with("-1\""));
    s3.bare("DELETE /b/x").is(204);
    s3.bare("DELETE /b/x").is(204);
    s3.bare("GET /b/x").refused_with(404, "NoSuchKey");
    s3.bare("PUT /none/x").refused_with(404, "NoSuchBucket");
    assert_eq!(cluster.dfs(["trash", "ls"]).json().as_array().unwrap().len(), 2);
}

fn listings_and_folders(cluster: &Cluster, s3: &Signer) {
    let keys = ["a%20%2B", "a-b", "a.txt", "a/x", "a0", "d/"];
    for key in keys.iter().rev() {
        s3.ask(&format!("PUT /b/{key}"), &[], if key.ends_with('/') { b"" } else { key.as_bytes() }).is(200);
    }
    let first = s3.bare("GET /b?encoding-type=url&list-type=2&max-keys=4");
    let token = &first.all("NextContinuationToken")[0];
    let second = s3.bare(&format!("GET /b?continuation-token={token}&list-type=2&max-keys=2"));
    assert_eq!([first.all("Key"), second.all("Key"), second.all("NextContinuationToken")].concat(), keys);
    let old = s3.bare("GET /b?delimiter=%2F&max-keys=4&prefix=a");
    assert_eq!([old.all("Key"), old.all("NextMarker")].concat(), ["a +", "a-b", "a.txt", "a/"]);

    s3.ask("PUT /b/Icon%0D", &[], b"\r\n").is(200);
    assert_eq!(s3.bare("GET /b?prefix=Icon").all("Key"), ["Icon&#13;"]);
    assert_eq!(s3.bare("GET /b/Icon%0D").body, b"\r\n");
    s3.bare("DELETE /b/Icon%0D").is(204);

    assert_eq!(
        ["HEAD /b/a/", "HEAD /b/a", "DELETE /b/a/", "HEAD /b/a/x"].map(|line| s3.bare(line).status),
        [200, 404, 204, 200]
    );
    for clash in ["PUT /b/a", "PUT /b/a0/x", "PUT /b/a//x", "PUT /b/a/../x"] {
        s3.bare(clash).is(400);
    }
    s3.ask("PUT /b/moved", &[("x-amz-copy-source", "b/a/x")], b"").is(200);
    assert_eq!(cluster.locate("/b/moved")[0].chunk, cluster.locate("/b/a/x")[0].chunk);
    let list = b"<Delete><Object><Key>a/x</Key></Object><Object><Key>../x</Key></Object></Delete>";
    s3.ask("POST /b?delete=", &[("x-amz-checksum-crc32", "AAAAAA==")], list).refused_with(400, "BadDigest");
    assert!(cluster.exists("/b/a/x"));
    s3.ask("POST /b?delete=", &[], list).refused_with(200, "InvalidArgument");
    assert!(!cluster.exists("/b/a") && cluster.exists("/b/d"));

    let version = |key, id| format!("<Object><Key>{key}</Key><VersionId>{id}</VersionId></Object>");
    let list = format!("<Delete>{}{}</Delete>", version("moved", "null"), version("a0", "7"));
    let even_if_locked = ("x-amz-bypass-governance-retention", "true");
    assert_eq!(s3.ask("POST /b?delete=", &[even_if_locked], list.as_bytes()).is(200).all("VersionId"), ["null", "7"]);
    assert!(!cluster.exists("/b/moved") && cluster.exists("/b/a0"));
}

fn parts_are_joined_without_a_copy(cluster: &Cluster, s3: &Signer) {
    let id = &s3.bare("POST /b/joined?uploads=").all("UploadId")[0];
    let (bytes, part) = (random_bytes(2, 100_000), |number| format!("PUT /b/joined?partNumber={number}&uploadId={id}"));
    let copied = s3.ask(&part(7), &[("x-amz-copy-source", "b/a.txt"), ("x-amz-copy-source-range", "bytes=2-4")], b"");
    let tags =
        [(1, s3.ask(&part(1), &[], &bytes).header("etag").to_owned()), (7, copied.is(200).all("ETag").remove(0))];
    let parts = tags.map(|(number, tag)| format!("<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>"));
    let list = format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", parts.concat());
    assert!(!cluster.exists("/b/joined"));

    let stored = cluster.replica_files("node-1");
    for _repeat in 0..2 {
        assert!(
            s3.ask(&format!("POST /b/joined?uploadId={id}"), &[], list.as_bytes()).is(200).all("ETag")[0]
                .ends_with("-2\"")
        );
    }
    assert_eq!(cluster.cat("/b/joined"), [&bytes[..], b"txt"].concat());
    assert!(
        cluster
            .locate("/b/joined")
            .iter()
            .all(|extent| stored.contains(&cluster.replica_file("node-1", &extent.chunk)))
    );
    s3.ask(&part(2), &[], b"late").refused_with(404, "NoSuchUpload");

    // Its stamp is not the hash of its bytes, and `sync` still knows them.
    cluster.write("local/joined", cluster.cat("/b/joined"));
    assert_eq!(cluster.dfs(["sync", "local", "/b"]).json()["unchanged"], 1);
}

#[test]
fn an_upload_that_is_cut_or_mis_signed_leaves_nothing() {
    let (cluster, _gateway, s3) = start();
    let bytes = random_bytes(3, 200_000);
    let mut cut = s3.begin("PUT /b/x", &[], bytes.len() + 1, "UNSIGNED-PAYLOAD");
    cut.send(&bytes);
    wait_until("a chunk has been stored", || cluster.replica_count() > 0);
    cut.cut();

    let mut forged = s3.begin("PUT /b/x", &[], bytes.len(), &sha256("other"));
    forged.send(&bytes);
    forged.reply().refused_with(400, "XAmzContentSHA256Mismatch");
    s3.ask("PUT /b/x", &[("x-amz-checksum-crc32", "AAAAAA==")], &bytes).refused_with(400, "BadDigest");
    let mut guesser = s3.clone();
    guesser.secret.push('x');
    guesser.ask("PUT /b/x", &[], &bytes).refused_with(403, "SignatureDoesNotMatch");
    guesser.ask("PUT /b/x", &[("x-amz-copy-source", "b/y")], b"").refused_with(403, "SignatureDoesNotMatch");

    // Each chunk is what is signed, and what is sent.
    let in_chunks = |chunks: &[(&[u8], &[u8])]| {
        let length = chunks.iter().map(|(_, sent)| Sending::chunk_bytes(sent.len())).sum();
        let headers = [("x-amz-decoded-content-length", "200003")];
        let mut sending = s3.begin("PUT /b/x", &headers, length, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD");
        chunks.iter().for_each(|(signed, sent)| sending.send_chunk(signed, sent));
        sending.reply()
    };
    in_chunks(&[(&bytes, &bytes)]).refused_with(400, "IncompleteBody");
    in_chunks(&[(&bytes, &bytes), (b"end", b"END"), (b"", b"")]).refused_with(403, "SignatureDoesNotMatch");
    let with_trailer = |body: &[u8]| {
        let headers = [("x-amz-decoded-content-length", "3"), ("x-amz-trailer", "x-amz-checksum-crc32")];
        let mut sending = s3.begin("PUT /b/x", &headers, body.len(), "STREAMING-UNSIGNED-PAYLOAD-TRAILER");
        sending.send(body);
        sending.reply()
    };
    with_trailer(b"3\r\nabc\r\n0\r\n\r\n").refused_with(400, "IncompleteBody");
    with_trailer(b"3\r\nabd\r\n0\r\nx-amz-checksum-crc32:NSRBwg==\r\n\r\n").refused_with(400, "BadDigest");
    with_trailer(&[b"7fffffff\r\n", &vec![0; 66 << 20][..]].concat()).refused_with(400, "EntityTooLarge");

    assert_eq!(cluster.ls("/b"), [""; 0]);
    wait_until("the chunks are collected", || cluster.replica_count() == 0);
    with_trailer(b"3\r\nabc\r\n0\r\nx-amz-checksum-crc32:NSRBwg==\r\n\r\n").is(200);
    in_chunks(&[(&bytes, &bytes), (b"end", b"end"), (b"", b"")]).is(200);
    assert_eq!(cluster.cat("/b/x"), [&bytes[..], b"end"].concat());
}

#[test]
fn a_key_carries_its_owners_grants() {
    let (cluster, gateway, admin) = start();
    for file in ["/b/secret", "/b/shared/x", "/other/x"] {
        cluster.put(file, file);
    }
    let token =
        cluster.chunkmill(["invite", "--role", "user", "--read", "/b/shared", "--write", "/b/ada"]).succeeds().text();
    cluster.chunkmill(["join", token.trim(), "--name", "ada", "--dir", "ada"]).succeeds();
    let as_ada = |arguments: &[&str]| cluster.chunkmill(["--cluster", "ada"]).args(arguments);
    let (key, her_gateway) = (as_ada(&["s3", "key"]).json(), Gateway::start(as_ada(&[])));

    for ada in [gateway.with(&key), her_gateway.with(&key)] {
        ada.ask("PUT /b/ada/x", &[], b"hers").is(200);
        assert_eq!(ada.bare("GET /b/shared/x").is(200).body, b"/b/shared/x");
        assert_eq!(ada.bare("GET /").all("Name"), ["b"]);
        assert_eq!(ada.bare("GET /b?list-type=2").all("Key"), ["ada/x", "shared/x"]);
        let listings = ["/", "/b", "/b?versions=", "/b?fetch-owner=true&list-type=2", "/b?list-type=2"];
        let owners = listings.map(|target| ada.bare(&format!("GET {target}")).is(200).all("ID").join(" "));
        assert_eq!(owners, ["ada", "ada ada", "ada ada", "ada ada", ""]);
        ada.bare("PUT /b").refused_with(409, "BucketAlreadyOwnedByYou");
        for line in [
            "GET /b/secret?tagging=",
            "DELETE /b/shared/x?tagging=",
            "DELETE /b?tagging=",
            "GET /b?tagging=",
            "GET /b/secret",
            "GET /b/missing",
            "GET /other",
            "PUT /b/shared/x",
            "DELETE /b/shared/x",
            "PUT /new",
        ] {
            ada.bare(line).refused_with(403, "AccessDenied");
        }
        ada.ask("PUT /b/ada/y", &[("x-amz-copy-source", "b/secret")], b"").refused_with(403, "AccessDenied");
        let id = &ada.bare("POST /b/ada/y?uploads=").all("UploadId")[0];
        let part = ada.ask(&format!("PUT /b/ada/y?partNumber=1&uploadId={id}"), &[], b"123456789").is(200);
        let list = checksums::list_of(&[(part.header("etag"), "")]);
        ada.ask(&format!("POST /b/ada/y?uploadId={id}"), &[checksums::CRC32], list.as_bytes()).is(200);
        ada.bare("DELETE /b/ada/y").is(204);
    }
    let spare = cluster.chunkmill(["s3", "key"]).json();
    her_gateway.with(&spare).bare("GET /").refused_with(403, "InvalidAccessKeyId");
    let spare_id = spare["access_key"].as_str().unwrap();
    as_ada(&["s3", "remove-key", spare_id]).fails("no access key");
    as_ada(&["s3", "settings", "--key", spare_id]).fails("no access key");
    assert_eq!(as_ada(&["s3", "keys"]).json().as_array().unwrap().len(), 1);

    cluster.chunkmill(["s3", "remove-key", spare_id]).succeeds();
    cluster.chunkmill(["revoke", "ada"]).succeeds();
    for dead in [key, spare] {
        gateway.with(&dead).bare("GET /").refused_with(403, "InvalidAccessKeyId");
    }
    assert_eq!(cluster.chunkmill(["s3", "keys"]).json().as_array().unwrap().len(), 1);
    admin.bare("GET /b/ada/x").is(200);
}
