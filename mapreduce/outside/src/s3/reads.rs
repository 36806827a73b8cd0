//! Reads one version of an object, in ranges that are fetched side by side and ahead of the reader.

use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chunkmill_common::task::OwnedTask;
use chunkmill_mapreduce_protocol::outside::{Object, OutsideError};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, ObjectStore};
use tokio::sync::mpsc::{self, UnboundedSender};

use super::bucket::{Bucket, version_of};
use super::http::{Backoff, RequestError};
use crate::{ByteStream, Outcome};

/// Ranges end at multiples of this, as the parts of most uploads do. A server may have to read all of a part for any of it.
const RANGE_BYTES: u64 = 16 << 20;
const RANGES_AT_ONCE: usize = 2;

fn ranges(whole: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let mut start = whole.start;
    std::iter::from_fn(move || {
        let range = start..whole.end.min((start - start % RANGE_BYTES).saturating_add(RANGE_BYTES));
        start = range.end;
        Some(range).filter(|range| !range.is_empty())
    })
}

impl Bucket {
    pub fn read(self, key: String, object: Object, range: Range<u64>) -> ByteStream {
        let shared = Arc::new((self, key, object));
        let start = move |range| {
            // The range's size bounds what waits in the channel.
            let (shared, (sender, mut pieces)) = (shared.clone(), mpsc::unbounded_channel());
            let fetch = OwnedTask::spawn(async move { shared.0.fetch(&shared.1, &shared.2, range, sender).await });
            let failure = stream::once(fetch).try_filter_map(|()| ready(Ok(None)));
            ready(stream::poll_fn(move |context| pieces.poll_recv(context)).map(Ok).chain(failure))
        };
        stream::iter(ranges(range)).map(start).buffered(RANGES_AT_ONCE).flatten().boxed()
    }

    /// If a connection is cut, it goes on from the byte that it has reached.
    async fn fetch(
        &self,
        key: &str,
        object: &Object,
        mut range: Range<u64>,
        pieces: UnboundedSender<Bytes>,
    ) -> Outcome<()> {
        let (path, changed) = (self.path(key)?, || OutsideError::Changed(object.path.clone()));
        let mut backoff = Backoff::new();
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
                        let _reader_has_left = pieces.send(piece);
                        backoff = Backoff::new();
                    }
                    _ if range.is_empty() => return Ok(()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_end_where_parts_do() {
        let part = RANGE_BYTES;
        let cut = Vec::from_iter(ranges(part - 1..2 * part + 5));
        assert_eq!(cut, [part - 1..part, part..2 * part, 2 * part..2 * part + 5]);
        assert_eq!(ranges(7..7).count(), 0);
    }
}
