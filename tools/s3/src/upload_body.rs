//! Watches a request's body on its way into `s3s`, which has no bound on a pause or on the size of an aws-chunk.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use s3s::{Body, S3Error, S3Result, StdError, s3_error};

use crate::checksums;

/// The longest that a client may neither send nor take bytes of a body.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// `s3s` holds a whole aws-chunk before it passes any of it on.
pub const MAX_AWS_CHUNK_BYTES: u64 = 64 << 20;
/// One read of the connection may reach this far past a chunk's end.
const OVERSHOOT_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct UploadBody {
    state: Arc<Mutex<BodyState>>,
    /// The connection's body, until it has ended or failed.
    body: Arc<tokio::sync::Mutex<Option<Incoming>>>,
}

#[derive(Default)]
struct BodyState {
    /// The bytes that `s3s` has read since it last passed any on.
    held_bytes: u64,
    most_bytes: u64,
    /// The whole body, which has been read ahead of `s3s`.
    read_ahead: Option<Bytes>,
    fault: Option<S3Error>,
}

impl UploadBody {
    pub fn watch(body: Incoming) -> (Self, Body) {
        if body.is_end_stream() {
            return (Self::default(), Body::empty());
        }
        let state = BodyState { most_bytes: body.size_hint().upper().unwrap_or(u64::MAX), ..BodyState::default() };
        let upload_body = Self { state: Arc::new(Mutex::new(state)), body: Arc::new(Some(body).into()) };
        let frames = stream::unfold(upload_body.clone(), |upload_body| async move {
            let read_ahead = upload_body.state().read_ahead.take();
            let bytes = if read_ahead.is_some() { Ok(read_ahead) } else { upload_body.next().await };
            let frame = bytes.transpose()?.map(Frame::data).map_err(|fault| {
                upload_body.state().fault = Some(fault);
                std::io::Error::other("the body was not taken")
            });
            Some((frame, upload_body))
        });
        (upload_body, Body::http_body_unsync(StreamBody::new(frames.fuse())))
    }

    /// Reads the whole body, which `s3s` then gets as if it had just come.
    pub async fn read_ahead(&self, limit_bytes: usize) -> S3Result<Bytes> {
        let mut whole = Vec::new();
        while let Some(bytes) = self.next().await? {
            if whole.len() + bytes.len() > limit_bytes {
                let limit = limit_bytes >> 20;
                return Err(s3_error!(MaxMessageLengthExceeded, "this request's body may take {limit} MiB; send less"));
            }
            whole.extend_from_slice(&bytes);
        }
        Ok(self.state().read_ahead.insert(whole.into()).clone())
    }

    async fn next(&self) -> S3Result<Option<Bytes>> {
        let mut slot = self.body.lock().await;
        let Some(mut body) = slot.take() else { return Ok(None) };
        let frame = tokio::time::timeout(STALL_TIMEOUT, body.frame()).await;
        let Some(frame) = frame.map_err(|_| s3_error!(RequestTimeout, "no bytes came for {STALL_TIMEOUT:?}"))? else {
            return Ok(None);
        };
        let frame = frame.map_err(|_| s3_error!(IncompleteBody, "the connection ended before the body did"))?;
        let bytes = frame.into_data().map_err(|_| {
            s3_error!(NotImplemented, "HTTP trailers are not read; send a trailer inside an aws-chunked body")
        })?;
        self.count_held(&bytes)?;
        *slot = Some(body);
        Ok(Some(bytes))
    }

    /// The body's length, as far as the request has stated it.
    pub fn most_bytes(&self) -> u64 {
        self.state().most_bytes
    }

    pub fn passed_on(&self) {
        self.state().held_bytes = 0;
    }

    /// Why a body failed. The errors of `s3s` are of private types, so only their names tell them apart.
    pub fn failure_cause(&self, error: &StdError) -> S3Error {
        let name = format!("{error:?}");
        if let Some(fault) = self.state().fault.take() {
            fault
        } else if name.contains("SignatureMismatch") {
            s3_error!(SignatureDoesNotMatch, "a chunk of the body does not have its signature")
        } else if name.contains("Sha256Mismatch") {
            checksums::payload_mismatch()
        } else {
            s3_error!(IncompleteBody, "the body is cut short or malformed: {error}")
        }
    }

    fn count_held(&self, bytes: &Bytes) -> Result<(), S3Error> {
        let mut state = self.state();
        state.held_bytes += bytes.len() as u64;
        if state.held_bytes > MAX_AWS_CHUNK_BYTES + OVERSHOOT_BYTES {
            return Err(s3_error!(
                EntityTooLarge,
                "an aws-chunk may hold {} MiB; send smaller ones",
                MAX_AWS_CHUNK_BYTES >> 20
            ));
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, BodyState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
