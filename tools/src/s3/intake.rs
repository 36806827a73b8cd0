//! Watches a request's body on its way into `s3s`, which has no bound on a pause or on the size of an aws-chunk.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Incoming};
use s3s::{Body, S3Error, S3ErrorCode, StdError, s3_error};

/// The longest that a client may neither send nor take bytes of a body.
pub const STALL: Duration = Duration::from_secs(60);
/// `s3s` holds a whole aws-chunk before it passes any of it on.
pub const MAX_AWS_CHUNK_BYTES: u64 = 64 << 20;
/// One read of the connection may reach this far past a chunk's end.
const OVERSHOOT_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Intake(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Taken by `s3s` since it last passed something on.
    held_bytes: u64,
    most_bytes: u64,
    kept: Vec<Bytes>,
    fault: Option<S3Error>,
}

impl Intake {
    /// With `keep`, the bytes can be had again after `s3s` has parsed them.
    pub fn watch(body: Incoming, keep: bool) -> (Self, Body) {
        let intake = Self::default();
        if body.is_end_stream() {
            return (intake, Body::empty());
        }
        intake.state().most_bytes = body.size_hint().upper().unwrap_or(u64::MAX);
        let frames = stream::unfold((body, intake.clone()), move |(mut body, intake)| async move {
            let frame = match tokio::time::timeout(STALL, body.frame()).await {
                Ok(frame) => frame?.map_err(|_| s3_error!(IncompleteBody, "the connection ended before the body did")),
                Err(_) => Err(s3_error!(RequestTimeout, "no bytes came for {STALL:?}")),
            };
            let frame = frame
                .and_then(|frame| frame.data_ref().map_or(Ok(()), |bytes| intake.note(bytes, keep)).map(|()| frame));
            let frame = frame.map_err(|fault| {
                intake.state().fault = Some(fault);
                std::io::Error::other("the body was not taken")
            });
            Some((frame, (body, intake)))
        });
        (intake, Body::http_body_unsync(StreamBody::new(futures_util::StreamExt::fuse(frames))))
    }

    /// The body's length, as far as the request has stated it.
    pub fn most_bytes(&self) -> u64 {
        self.state().most_bytes
    }

    pub fn passed_on(&self) {
        self.state().held_bytes = 0;
    }

    pub fn take_kept(&self) -> Vec<Bytes> {
        std::mem::take(&mut self.state().kept)
    }

    /// Why a body failed. The errors of `s3s` are of private types, so only their names tell them apart.
    pub fn explain(&self, error: &StdError) -> S3Error {
        let name = format!("{error:?}");
        if let Some(fault) = self.state().fault.take() {
            fault
        } else if name.contains("SignatureMismatch") {
            s3_error!(SignatureDoesNotMatch, "a chunk of the body does not have its signature")
        } else if name.contains("Sha256Mismatch") {
            let code = S3ErrorCode::Custom("XAmzContentSHA256Mismatch".into());
            let mut error = S3Error::with_message(code, "the body does not have the SHA-256 that was signed");
            error.set_status_code(hyper::StatusCode::BAD_REQUEST);
            error
        } else {
            s3_error!(IncompleteBody, "the body is cut short or malformed: {error}")
        }
    }

    fn note(&self, bytes: &Bytes, keep: bool) -> Result<(), S3Error> {
        let mut state = self.state();
        state.held_bytes += bytes.len() as u64;
        if state.held_bytes > MAX_AWS_CHUNK_BYTES + OVERSHOOT_BYTES {
            return Err(s3_error!(
                EntityTooLarge,
                "an aws-chunk may hold {} MiB; send smaller ones",
                MAX_AWS_CHUNK_BYTES >> 20
            ));
        }
        state.kept.extend(keep.then(|| bytes.clone()));
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
