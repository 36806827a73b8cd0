//! The TCP port, and the bounds on those who connect to it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::{Extension, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::WebConfig;

const MAX_CONNECTIONS: usize = 128;
const HEAD_BYTES: usize = 64 << 10;
/// Also how long an idle connection is kept.
const HEAD_WAIT: Duration = Duration::from_secs(10);
const CONNECTION_LIFE: Duration = Duration::from_secs(60);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// Whatever a job's name or a file's may hold, a browser then runs and loads nothing but our own assets.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

/// Where a request comes from.
#[derive(Clone, Copy)]
pub(super) struct RemoteAddress(pub SocketAddr);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    metrics_token: Option<String>,
}

impl Listener {
    /// By default it takes the number of the daemon's UDP port, on loopback. Files and jobs matter more than pages, so
    /// if that address is taken the daemon uses any port on loopback.
    pub async fn bind(config: Option<&WebConfig>, udp: SocketAddr) -> Option<Self> {
        let WebConfig { listen, metrics_token } = config.cloned().unwrap_or_default();
        let loopback = if udp.ip().is_loopback() { udp.ip() } else { Ipv4Addr::LOCALHOST.into() };
        let wanted = listen.map_or_else(|| SocketAddr::new(loopback, udp.port()).to_string(), |listen| listen.0);
        let socket = match TcpListener::bind(&wanted).await {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!(%error, "cannot serve HTTP on {wanted}; set listen under [web] in daemon.toml");
                TcpListener::bind((loopback, 0)).await.ok()?
            }
        };
        Some(Self { address: socket.local_addr().ok()?, socket, metrics_token: metrics_token.map(|token| token.0) })
    }

    pub(super) async fn on_loopback(port: u16) -> std::io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        Ok(Self { address: socket.local_addr()?, socket, metrics_token: None })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn metrics_token(&self) -> Option<String> {
        self.metrics_token.clone()
    }

    pub(super) fn serve(self, router: Router) {
        tracing::info!(address = %self.address, "serving HTTP");
        tokio::spawn(accept(self.socket, router.layer(middleware::map_response(add_headers))));
    }
}

async fn accept(socket: TcpListener, router: Router) {
    let free_slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = free_slots.clone().acquire_owned().await {
        let Ok((stream, peer)) = socket.accept().await else {
            tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
            continue;
        };
        let _only_slower = stream.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone().layer(Extension(RemoteAddress(peer))));
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEAD_WAIT).max_buf_size(HEAD_BYTES);
            let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
            if tokio::time::timeout(CONNECTION_LIFE, &mut connection).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _too_slow = tokio::time::timeout(HEAD_WAIT, connection).await;
            }
            drop(slot);
        });
    }
}

async fn add_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
