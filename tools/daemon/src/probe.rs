//! Serves `chunkmill doctor`: a daemon reports on its machine, and tries to reach other daemons on request.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{self, CONNECT_TIMEOUT, Endpoint, Protocol, RpcError};
use chunkmill_mapreduce_worker::process::available_protection;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

/// The most peers that one request may have a daemon call.
pub const MAX_PEERS: usize = 32;
const CALL_WAIT: Duration = CONNECT_TIMEOUT.saturating_mul(2);

struct ProbeProtocol;

impl Protocol for ProbeProtocol {
    const FORMAT: Format = Format::protocol("examination protocol", *b"CMdx");
    const CALLERS: &'static [Role] = Role::ALL;
    type Request = ();
    type Response = MachineFacts;
}

/// Has a daemon call these addresses. For each, the answer is the name of who is there, or why nobody is.
struct ReachProtocol;

impl Protocol for ReachProtocol {
    const FORMAT: Format = Format::protocol("reach protocol", *b"CMdr");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::Master, Role::Node];
    type Request = Vec<SocketAddr>;
    type Response = Vec<Result<String, String>>;
}

/// What a daemon reports about its machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MachineFacts {
    pub name: String,
    pub time_ms: i64,
    /// By the cluster's date, which need not be this clock's.
    pub certificate_left: Duration,
    pub socket_buffer_bytes: usize,
    /// Why a node cannot confine its tasks.
    pub unconfined: Option<String>,
    /// The file system of the daemon's own folder.
    pub folder: String,
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// A daemon's facts, as they arrived here.
#[derive(Clone, Debug, Default)]
pub struct ProbeResult {
    pub facts: MachineFacts,
    /// How far its clock is ahead of this machine's, give or take `uncertainty_ms`.
    pub ahead_ms: i64,
    pub uncertainty_ms: i64,
}

pub(crate) fn serve(endpoint: &Endpoint, folder: PathBuf) {
    let own = endpoint.clone();
    endpoint.serve::<ProbeProtocol, _>(move |_, ()| {
        let (own, folder) = (own.clone(), folder.clone());
        async move {
            // A disk that hangs must not hold up the daemon.
            tokio::task::spawn_blocking(move || gather(&own, &folder)).await.unwrap_or_default()
        }
    });
    let own = endpoint.clone();
    endpoint.serve::<ReachProtocol, _>(move |_, peers| {
        let own = own.clone();
        async move {
            let name_at = async |peer| ask(&own, peer).await.map(|probed| probed.facts.name).map_err(reason);
            join_all(peers.into_iter().take(MAX_PEERS).map(name_at)).await
        }
    });
}

fn gather(endpoint: &Endpoint, folder: &Path) -> MachineFacts {
    let space = rustix::fs::statvfs(folder).map(|it| (it.f_bavail * it.f_frsize, it.f_blocks * it.f_frsize));
    let (free_bytes, total_bytes) = space.unwrap_or_default();
    let (identity, credentials) = (endpoint.identity(), endpoint.credentials());
    MachineFacts {
        name: identity.name.clone(),
        certificate_left: credentials.expires().duration_since(credentials.date().earliest()).unwrap_or_default(),
        socket_buffer_bytes: rpc::socket_buffer_limit(),
        unconfined: (identity.role == Role::Node).then(|| available_protection().shortfall()).flatten(),
        folder: folder.display().to_string(),
        free_bytes,
        total_bytes,
        time_ms: unix_ms(SystemTime::now()),
    }
}

fn unix_ms(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// Fetches a daemon's facts. It asks twice, since a handshake would blur the reading of the clock.
pub async fn query(endpoint: &Endpoint, peer: SocketAddr) -> Result<ProbeResult, RpcError> {
    ask(endpoint, peer).await?;
    ask(endpoint, peer).await
}

async fn ask(endpoint: &Endpoint, peer: SocketAddr) -> Result<ProbeResult, RpcError> {
    let (sent, sent_ms) = (Instant::now(), unix_ms(SystemTime::now()));
    let facts = endpoint.call::<ProbeProtocol>(peer, &(), CALL_WAIT).await?;
    let uncertainty_ms = sent.elapsed().as_millis() as i64 / 2;
    Ok(ProbeResult { ahead_ms: facts.time_ms.saturating_sub(sent_ms + uncertainty_ms), uncertainty_ms, facts })
}

/// Why a daemon could not be probed, in words for a finding.
pub fn reason(error: RpcError) -> String {
    if error.is_transient() { "no answer".to_owned() } else { error.to_string() }
}

/// Has the daemon at `from` call each peer, and returns the name that answered there or why none did. The list is empty
/// if `from` itself cannot be asked.
pub async fn reach(endpoint: &Endpoint, from: SocketAddr, peers: Vec<SocketAddr>) -> Vec<Result<String, String>> {
    endpoint.call::<ReachProtocol>(from, &peers, 2 * CALL_WAIT).await.unwrap_or_default()
}
