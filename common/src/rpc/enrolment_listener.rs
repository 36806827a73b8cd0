//! Accepts the connections of callers that have no certificate yet, apart from all others.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::Release;
use super::error::ResetCode;
use super::quotas::Quotas;
use super::request_header::{Greeting, names_release, release_in};
use crate::task::lock;

/// An enrolling caller's first connection id starts with this. Other callers' ids are wholly random.
pub(super) const MARK: &[u8] = b"cm-enrol";
pub(super) const ALPN: &[u8] = b"chunkmill-enrol/1";
pub(super) const MAX_REQUEST_BYTES: u32 = 1024;
pub(super) const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The code with which a master closes a connection whose request is unreadable, or comes from the first release.
pub(super) const UNREADABLE: u32 = 1;

/// Turns an encoded request into an encoded answer, or returns `None` if the request cannot be read.
type EnrolmentHandler = dyn Fn(&[u8]) -> Option<BoxFuture<'static, Vec<u8>>> + Send + Sync;

/// Accepts an endpoint's callers that have no certificate. It refuses them until it is given a handler.
#[derive(Default)]
pub(super) struct EnrolmentListener(Mutex<Option<EnrolmentService>>);

pub(super) struct EnrolmentService {
    pub config: Arc<quinn::ServerConfig>,
    pub handle: Arc<EnrolmentHandler>,
}

impl EnrolmentListener {
    /// Takes a connection that is marked as an enrolment, and gives any other back.
    pub fn divert(&self, incoming: quinn::Incoming, bounds: &Quotas) -> Option<quinn::Incoming> {
        if !incoming.orig_dst_cid().starts_with(MARK) {
            return Some(incoming);
        }
        // Dropping the connection refuses it.
        let service = lock(&self.0);
        let open = service.as_ref()?;
        if !incoming.remote_address_validated() {
            // Validate the address first, so that a forged one cannot use up the quota.
            let _ = incoming.retry();
            return None;
        }
        let (place, handle) = (bounds.enrolment(incoming.remote_address().ip())?, open.handle.clone());
        let connecting = incoming.accept_with(open.config.clone()).ok()?;
        tokio::spawn(timeout(EXCHANGE_TIMEOUT, answer(connecting, handle)).map(move |_| drop(place)));
        None
    }

    pub fn open(&self, service: EnrolmentService) {
        *lock(&self.0) = Some(service);
    }

    pub fn close(&self) {
        lock(&self.0).take();
    }
}

async fn answer(connecting: quinn::Connecting, handle: Arc<EnrolmentHandler>) -> Option<()> {
    let connection = connecting.await.ok()?;
    let (mut send, mut receive) = connection.accept_bi().await.ok()?;
    let request = receive.read_to_end(MAX_REQUEST_BYTES as usize).await.unwrap_or_default();
    let greeted = request.split_first_chunk().filter(|(greeting, _): &(&Greeting, _)| names_release(*greeting));
    if greeted.is_some_and(|(greeting, _)| release_in(greeting) != Release::OWN) {
        connection.close(ResetCode::OtherRelease(Release::OWN).code(), b"");
        return None;
    }
    let Some(answer) = greeted.and_then(|(_, body)| handle(body)) else {
        connection.close(UNREADABLE.into(), b"");
        return None;
    };
    send.write_all(&answer.await).await.ok()?;
    send.finish().ok()?;
    send.stopped().await.ok().map(drop)
}
