//! The requests of the `object_store` crate, through which jobs, Polars and DataFusion use S3.

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, Checksum, S3CopyIfNotExists};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};

use chunkmill_tests::random_bytes;

use super::start;
use super::wire::{Gateway, Signer};

/// Names that URLs, signatures and XML each escape in their own way, in the order of a listing.
const NAMES: [&str; 8] = [" a ", "a b", "a%2Fb", "a&<b>\"'", "a+b", "a/b", "day=1/é?#[*]", "~"];

fn builder(s3: &Signer) -> AmazonS3Builder {
    AmazonS3Builder::new()
        .with_endpoint(format!("http://{}", s3.address))
        .with_allow_http(true)
        .with_bucket_name("b")
        .with_access_key_id(&s3.access)
        .with_secret_access_key(&s3.secret)
        .with_copy_if_not_exists(S3CopyIfNotExists::Multipart)
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
}

fn path(text: &str) -> Path {
    Path::parse(text).unwrap()
}

async fn content(store: &AmazonS3, key: &Path) -> Vec<u8> {
    store.get(key).await.unwrap().bytes().await.unwrap().into()
}

#[test]
fn the_object_store_crate_gets_what_it_expects_of_s3() {
    let (cluster, _gateway, s3) = start();
    let other_gateway = Gateway::start(cluster.chunkmill([""; 0]));
    let other_key = other_gateway.with(&cluster.chunkmill(["s3", "key"]).json());
    let bytes = random_bytes(1, 200_000);
    cluster.put("/b/native", &bytes);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let store = builder(&s3).build().unwrap();
        ranges_are_read_from_the_listed_version(&store, &bytes).await;
        any_name_is_listed_copied_and_deleted(&store).await;
        writes_are_conditional(&store).await;
        for checksum in [None, Some(Checksum::SHA256), Some(Checksum::CRC64NVME)] {
            let stores = [&s3, &other_key].map(|key| {
                checksum.into_iter().fold(builder(key), AmazonS3Builder::with_checksum_algorithm).build().unwrap()
            });
            another_client_ends_an_upload(&stores, &other_key, &bytes).await;
        }
    });
}

async fn ranges_are_read_from_the_listed_version(store: &AmazonS3, bytes: &[u8]) {
    let listed = store.list(None).next().await.unwrap().unwrap();
    assert_eq!(store.head(&listed.location).await.unwrap(), listed);
    let get = async |range| {
        let options = GetOptions { range: Some(range), if_match: listed.e_tag.clone(), ..GetOptions::default() };
        store.get_opts(&listed.location, options).await?.bytes().await
    };
    for (range, expected) in [
        (GetRange::Bounded(65_000..140_000), &bytes[65_000..140_000]),
        (GetRange::Bounded(0..999_999), bytes),
        (GetRange::Offset(199_999), &bytes[199_999..]),
        (GetRange::Suffix(8), &bytes[199_992..]),
        (GetRange::Suffix(999_999), bytes),
    ] {
        assert!(get(range.clone()).await.unwrap() == expected, "{range}");
    }
    store.put(&listed.location, "shorter".into()).await.unwrap();
    assert!(matches!(get(GetRange::Offset(100)).await, Err(Error::Precondition { .. })));
    store.delete(&listed.location).await.unwrap();
    assert!(matches!(get(GetRange::Offset(0)).await, Err(Error::NotFound { .. })));
}

async fn any_name_is_listed_copied_and_deleted(store: &AmazonS3) {
    let (folder, keys) = (path("in +put"), NAMES.map(|name| path(&format!("in +put/{name}"))));
    for (key, name) in keys.iter().zip(NAMES) {
        store.put(key, name.into()).await.unwrap();
        store.copy(key, &path("copy")).await.unwrap();
        assert_eq!(content(store, &path("copy")).await, name.as_bytes());
    }
    for (index, key) in keys.iter().enumerate() {
        let later = store.list_with_offset(Some(&folder), key).map_ok(|object| object.location);
        assert_eq!(later.try_collect::<Vec<_>>().await.unwrap(), keys[index + 1..]);
    }
    let mut options =
        PaginatedListOptions { offset: Some(keys[1].to_string()), max_keys: Some(3), ..Default::default() };
    for expected in keys[2..].chunks(3) {
        let page = store.list_paginated(Some("in +put/"), options.clone()).await.unwrap();
        assert_eq!(Vec::from_iter(page.result.objects.into_iter().map(|object| object.location)), expected);
        options.page_token = page.page_token;
    }
    assert_eq!(options.page_token, None);
    let prefixes = store.list_with_delimiter(Some(&folder)).await.unwrap().common_prefixes;
    assert_eq!(prefixes, ["in +put/a", "in +put/day=1"].map(path));

    let doomed = stream::iter(keys).chain(stream::iter(["copy", "missing"].map(path))).map(Ok).boxed();
    assert_eq!(store.delete_stream(doomed).try_collect::<Vec<_>>().await.unwrap().len(), NAMES.len() + 2);
    assert_eq!(store.list(None).count().await, 0);
}

async fn writes_are_conditional(store: &AmazonS3) {
    let (key, copy) = (path("out/_SUCCESS"), path("out/copy"));
    let put = async |text: &'static str, mode: PutMode| store.put_opts(&key, text.into(), mode.into()).await;
    let first = UpdateVersion::from(put("", PutMode::Create).await.unwrap());
    assert!(matches!(put("again", PutMode::Create).await, Err(Error::AlreadyExists { .. })));
    store.copy_if_not_exists(&key, &copy).await.unwrap();
    put("second", PutMode::Update(first.clone())).await.unwrap();
    assert!(matches!(put("third", PutMode::Update(first)).await, Err(Error::Precondition { .. })));
    assert!(matches!(store.copy_if_not_exists(&key, &copy).await, Err(Error::AlreadyExists { .. })));
    assert_eq!([content(store, &key).await, content(store, &copy).await], [&b"second"[..], b""]);
}

/// The second client has another key, and uses another gateway, as does `lister`.
async fn another_client_ends_an_upload([first, second]: &[AmazonS3; 2], lister: &Signer, bytes: &[u8]) {
    let key = path("out/day=1/part 0");
    let unfinished = || lister.bare("GET /b?prefix=out%2F&uploads=").is(200).all("UploadId");
    for pieces in [&[bytes, b"end"][..], &[bytes, b""], &[b"small"], &[b""], &[]] {
        let ids = [first.create_multipart(&key).await.unwrap(), first.create_multipart(&key).await.unwrap()];
        let [winner, loser] = &ids;
        let mut parts = Vec::new();
        for (index, piece) in pieces.iter().enumerate() {
            parts.push(first.put_part(&key, winner, index, piece.to_vec().into()).await.unwrap());
        }
        let lost = first.put_part(&key, loser, 0, "lost".into()).await.unwrap();
        assert_eq!(unfinished(), ids);

        let completed = second.complete_multipart(&key, winner, parts).await.unwrap();
        second.abort_multipart(&key, loser).await.unwrap();
        assert!(matches!(first.abort_multipart(&key, winner).await, Err(Error::NotFound { .. })));
        assert!(first.complete_multipart(&key, loser, vec![lost]).await.is_err());
        assert_eq!(first.head(&key).await.unwrap().e_tag, completed.e_tag);
        assert!(content(first, &key).await == pieces.concat());
        assert_eq!(unfinished(), [""; 0]);
    }
}
