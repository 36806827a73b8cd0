//! Reads one version of an object, in ranges that are fetched side by side and ahead of the reader.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chunkmill_common::task::OwnedTask;
use chunkmill_mapreduce_protocol::outside::{Object, OutsideError};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, ObjectStore};

use super::bucket::{Bucket, version_of};
use super::http::{Backoff, RequestError};
use crate::{ByteStream, Outcome};

/// Ranges start small, so that the reader starts soon, and double.
const FIRST_RANGE_BYTES: u64 = 1 << 20;
const LARGEST_RANGE_BYTES: u64 = 8 << 20;
const RANGES_AT_ONCE: usize = 4;

fn ranges(whole: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let (mut start, mut length) = (whole.start, FIRST_RANGE_BYTES);
    std::iter::from_fn(move || {
        let range = start..whole.end.min(start.saturating_add(length));
        (start, length) = (range.end, LARGEST_RANGE_BYTES.min(length * 2));
        Some(range).filter(|range| !range.is_empty())
    })
}

impl Bucket {
    pub fn read(self, key: String, object: Object, range: Range<u64>) -> ByteStream {
        let shared = Arc::new((self, key, object));
        let fetch = move |range| {
            let shared = shared.clone();
            OwnedTask::spawn(async move { shared.0.fetch(&shared.1, &shared.2, range).await })
        };
        let fetched = stream::iter(ranges(range)).map(fetch).buffered(RANGES_AT_ONCE);
        fetched.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten().boxed()
    }

    /// If a connection is cut, it goes on from the byte that it has reached.
    async fn fetch(&self, key: &str, object: &Object, mut range: Range<u64>) -> Outcome<Vec<Bytes>> {
        let (path, changed) = (self.path(key)?, || OutsideError::Changed(object.path.clone()));
        let (mut pieces, mut backoff) = (Vec::new(), Backoff::new());
        loop {
            let if_match = (!object.version.is_empty()).then(|| format!("\"{}\"", object.version));
            let options = GetOptions { if_match, range: Some(range.clone().into()), ..GetOptions::default() };
            let found = self.store.get_opts(&path, options).await.map_err(|error| {
                match RequestError::within(&error).status {
                    404 | 412 | 416 => changed(),
                    _ => self.failure("read", key, &error),
                }
            })?;
            // Not every server heeds the condition.
            let is_same = object.version.is_empty() || version_of(found.meta.e_tag.as_deref()) == object.version;
            let is_newer =
                object.version_id.as_ref().zip(found.meta.version.as_ref()).is_some_and(|(old, now)| old != now);
            if !is_same || is_newer || found.meta.size != object.bytes {
                return Err(changed());
            }
            let mut body = found.into_stream();
            let cut = loop {
                match body.next().await {
                    Some(Ok(piece)) if piece.len() as u64 <= range.end - range.start => {
                        range.start += piece.len() as u64;
                        pieces.push(piece);
                        backoff = Backoff::new();
                    }
                    _ if range.is_empty() => return Ok(pieces),
                    Some(Err(error)) => break RequestError::within(&error),
                    _ => break RequestError { status: 0, is_transient: true, message: "its length is wrong".into() },
                }
            };
            if !backoff.wait().await {
                return Err(self.failure("read", key, &cut));
            }
        }
    }
}
