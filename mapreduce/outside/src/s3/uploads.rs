//! Multipart uploads. One that is not completed shows in no listing, so it can wait for its job to succeed.

use std::collections::VecDeque;

use bytes::Bytes;
use chunkmill_common::task::OwnedTask;
use chunkmill_mapreduce_protocol::outside::{Object, OutsideError};
use chunkmill_mapreduce_state::StagedFile;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::multipart::{MultipartStore, PartId};
use object_store::{PutMultipartOptions, PutPayload};
use percent_encoding::utf8_percent_encode;
use reqwest::Method;

use super::bucket::{Bucket, IN_PATH, child, origin_metadata};
use super::http::RequestError;
use super::upload_markers::{is_marker, marked_among, markers_for};
use crate::{ByteStream, Outcome};

const FIRST_PART_BYTES: usize = 8 << 20;
/// Parts double in size after so many, so that S3's 10,000 parts hold the 5 TB of its largest object.
const PARTS_OF_ONE_SIZE: usize = 1000;
const PARTS_AT_ONCE: usize = 3;
const COPIED_PART_BYTES: u64 = 1 << 30;
const REQUESTS_AT_ONCE: usize = 32;

/// An upload that is aborted if it is dropped.
struct OpenUpload {
    bucket: Bucket,
    key: String,
    id: String,
}

impl OpenUpload {
    fn into_staged(mut self, parts: Vec<String>) -> StagedFile {
        StagedFile::Upload { id: std::mem::take(&mut self.id), parts }
    }

    fn put_part(&self, index: usize, part: PutPayload) -> OwnedTask<Outcome<String>> {
        let (bucket, key, id) = (self.bucket.clone(), self.key.clone(), self.id.clone());
        OwnedTask::spawn(async move {
            let put = bucket.store.put_part(&bucket.path(&key)?, &id, index, part).await;
            put.map(|part| part.content_id).map_err(|error| bucket.failure("write", &key, &error))
        })
    }
}

impl Drop for OpenUpload {
    fn drop(&mut self) {
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !self.id.is_empty()) {
            let (bucket, key, id) = (self.bucket.clone(), self.key.clone(), self.id.clone());
            runtime.spawn(async move { bucket.abort(&key, &id).await });
        }
    }
}

/// Takes bytes until there are `length`, or no more.
async fn next_part(bytes: &mut ByteStream, rest: &mut Bytes, length: usize) -> Outcome<PutPayload> {
    let (mut pieces, mut missing) = (Vec::new(), length);
    while missing > 0 {
        if rest.is_empty() {
            let Some(piece) = bytes.try_next().await? else { break };
            *rest = piece;
        }
        pieces.push(rest.split_to(missing.min(rest.len())));
        missing -= pieces.last().map_or(0, Bytes::len);
    }
    Ok(PutPayload::from_iter(pieces))
}

impl Bucket {
    async fn open_upload(&self, key: &str, origin: &str) -> Outcome<OpenUpload> {
        let options = PutMultipartOptions { attributes: origin_metadata(origin), ..PutMultipartOptions::default() };
        let id = self.store.create_multipart_opts(&self.path(key)?, options).await;
        Ok(OpenUpload {
            bucket: self.clone(),
            key: key.to_owned(),
            id: id.map_err(|it| self.failure("write", key, &it))?,
        })
    }

    /// Uploads the bytes, and leaves the upload open.
    pub async fn stage(&self, key: &str, origin: &str, bytes: ByteStream) -> Outcome<StagedFile> {
        Self::fill(self.open_upload(key, origin).await?, bytes).await
    }

    async fn fill(upload: OpenUpload, bytes: ByteStream) -> Outcome<StagedFile> {
        let (mut bytes, mut rest) = (bytes.fuse().boxed(), Bytes::new());
        let (mut sending, mut parts) = (VecDeque::new(), Vec::new());
        for index in 0.. {
            let part = next_part(&mut bytes, &mut rest, FIRST_PART_BYTES << (index / PARTS_OF_ONE_SIZE)).await?;
            if part.content_length() == 0 && index > 0 {
                break;
            }
            sending.push_back(upload.put_part(index, part));
            if sending.len() == PARTS_AT_ONCE {
                parts.push(sending.pop_front().expect("it is not empty").await?);
            }
        }
        for part in sending {
            parts.push(part.await?);
        }
        Ok(upload.into_staged(parts))
    }

    /// As [`Self::stage`], for the bytes of another object. The server copies them, whichever version they are of.
    pub async fn stage_copy(&self, key: &str, origin: &str, source: &Object, from: &str) -> Outcome<StagedFile> {
        if source.bytes == 0 {
            return self.stage(key, origin, stream::empty().boxed()).await;
        }
        let (upload, mut parts) = (self.open_upload(key, origin).await?, Vec::new());
        for start in (0..source.bytes).step_by(COPIED_PART_BYTES as usize) {
            let mut headers = vec![("x-amz-copy-source", utf8_percent_encode(from, IN_PATH).to_string())];
            let range = format!("bytes={start}-{}", source.bytes.min(start + COPIED_PART_BYTES) - 1);
            headers.extend((source.bytes > COPIED_PART_BYTES).then_some(("x-amz-copy-source-range", range)));
            let number = (parts.len() + 1).to_string();
            let query = [("partNumber", &number[..]), ("uploadId", &upload.id)];
            let answer = self
                .request((Method::PUT, key), &query, &headers)
                .await
                .map_err(|it| self.failure("write", key, &it))?;
            let document = roxmltree::Document::parse(&answer).map_err(|error| self.failure("write", key, &error))?;
            parts.push(child(document.root_element(), "ETag").ok_or_else(OutsideError::unexpected)?.to_owned());
        }
        Ok(upload.into_staged(parts))
    }

    /// Makes a staged object appear, unless it has.
    pub async fn complete(&self, key: &str, origin: &str, file: StagedFile) -> Outcome<()> {
        let (id, parts) = match file {
            StagedFile::Upload { id, parts } => {
                (id, parts.into_iter().map(|content_id| PartId { content_id }).collect())
            }
            StagedFile::InPlace { version } => {
                let is_there = self.head(key).await?.is_some_and(|(object, _)| object.version == version);
                return if is_there { Ok(()) } else { Err(OutsideError::Changed(self.uri(key))) };
            }
            StagedFile::InFolder(_) => return Err(OutsideError::unexpected()),
        };
        let Err(error) = self.store.complete_multipart(&self.path(key)?, &id, parts).await else { return Ok(()) };
        // An earlier leader may have completed it, or a request whose answer was lost.
        match self.head(key).await {
            Ok(Some((_, Some(found)))) if found == origin => Ok(()),
            _ => Err(self.failure("write", key, &error)),
        }
    }

    /// Writes an object, which appears whole. `length` is what the bytes add up to.
    pub async fn upload(&self, key: &str, origin: &str, mut bytes: ByteStream, length: u64) -> Outcome<()> {
        if length < FIRST_PART_BYTES as u64 {
            return self
                .put(key, next_part(&mut bytes, &mut Bytes::new(), FIRST_PART_BYTES).await?, Some(origin))
                .await;
        }
        let upload = self.open_upload(key, origin).await?;
        // A request whose answer was lost has opened one too, and so has a node that died.
        for (_, id) in self.open_uploads(key).await.iter().flatten().filter(|it| it.0 == key && it.1 != upload.id) {
            let _left_to_the_bucket = self.abort(key, id).await;
        }
        let staged = Self::fill(upload, bytes).await?;
        let completed = self.complete(key, origin, staged.clone()).await;
        if let (Err(_), StagedFile::Upload { id, .. }) = (&completed, &staged) {
            let _left_to_the_bucket = self.abort(key, id).await;
        }
        completed
    }

    pub async fn abort(&self, key: &str, id: &String) -> Outcome<()> {
        match self.store.abort_multipart(&self.path(key)?, id).await {
            Err(error) if RequestError::within(&error).status != 404 => {
                Err(self.failure("abort the upload of", key, &error))
            }
            _ => Ok(()),
        }
    }

    /// Notes that uploads of these names under a prefix are about to be opened, so that they can be found again.
    pub async fn mark(&self, prefix: &str, names: &[&str]) -> Outcome<()> {
        let open = |marker: String| async move {
            let opened = self.store.create_multipart(&self.path(&format!("{prefix}{marker}"))?).await;
            opened.map(drop).map_err(|error| self.failure("write", prefix, &error))
        };
        stream::iter(markers_for(names)).map(open).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }

    /// Aborts the marked uploads under a prefix. The markers go last, so that a second try finds what the first has left.
    pub async fn abort_marked(&self, prefix: &str) -> Outcome<()> {
        let uploads = self.open_uploads(prefix).await?;
        let is_marked = marked_among(uploads.iter().map(|(key, _)| &key[prefix.len()..]));
        let (markers, mut files): (_, Vec<_>) =
            uploads.into_iter().partition(|(key, _)| is_marker(&key[prefix.len()..]));
        files.retain(|(key, _)| is_marked(&key[prefix.len()..]));
        for uploads in [files, markers] {
            let aborts = stream::iter(uploads).map(|(key, id)| async move { self.abort(&key, &id).await });
            aborts.buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
        }
        Ok(())
    }

    /// The keys and the ids of the open uploads under a prefix.
    async fn open_uploads(&self, prefix: &str) -> Outcome<Vec<(String, String)>> {
        let (mut uploads, mut after) = (Vec::new(), None::<(String, String)>);
        loop {
            // If it is asked to encode these keys, SeaweedFS says that it has, and has not.
            let mut query = vec![("prefix", prefix), ("uploads", "")];
            query.extend(after.iter().flat_map(|(key, id)| [("key-marker", &key[..]), ("upload-id-marker", id)]));
            let unlisted =
                |error: &(dyn std::error::Error + 'static)| self.failure("list the uploads in", prefix, error);
            let answer = self.request((Method::GET, ""), &query, &[]).await.map_err(|error| unlisted(&error))?;
            let document = roxmltree::Document::parse(&answer).map_err(|error| unlisted(&error))?;
            let root = document.root_element();
            let pair = |it, key, id| Some((child(it, key)?.to_owned(), child(it, id).unwrap_or_default().to_owned()));
            let listed =
                root.children().filter(|it| it.has_tag_name("Upload")).filter_map(|it| pair(it, "Key", "UploadId"));
            uploads.extend(listed.filter(|(key, _)| key.starts_with(prefix)));
            let next = pair(root, "NextKeyMarker", "NextUploadIdMarker");
            if child(root, "IsTruncated") != Some("true") || next.is_none() || next == after {
                return Ok(uploads);
            }
            after = next;
        }
    }
}
