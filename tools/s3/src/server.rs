//! Accepts connections and speaks HTTP on each, within limits on their number and on idle time.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_dfs::Client;
use chunkmill_dfs_client::Objects;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::LOG_TARGET;
use crate::context::Gateway;
use crate::tls::Tls;
use crate::upload_body::STALL_TIMEOUT;

/// Further clients wait in the kernel's queue. With the process's other files, this fits the usual limit of 1,024.
const MAX_CONNECTIONS: usize = 900;
/// The timeout for a handshake, for a request's headers, and between requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for what a refused client is still sending, and at shutdown for the requests under way.
const GRACE: Duration = Duration::from_secs(5);
/// Left to itself, rustls makes a system call for each 4 KiB that it reads.
const TLS_READ_BYTES: usize = 128 << 10;

/// Why a gateway cannot start.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen on {address}")]
    Listen { address: SocketAddr, source: io::Error },
    /// The cluster cannot be reached, or refuses the gateway's credentials.
    #[error(transparent)]
    Cluster(#[from] chunkmill_dfs::Error),
}

/// A gateway that has its port, and has yet to accept connections.
pub struct GatewayServer {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    gateway: Arc<Gateway>,
}

impl GatewayServer {
    /// Takes the port, and checks that `client` may list buckets. Without `tls` the gateway speaks plain HTTP.
    pub async fn bind(client: Client, address: SocketAddr, tls: Option<Tls>) -> Result<Self, BindError> {
        let cannot_listen = |source| BindError::Listen { address, source };
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let objects = Objects(client);
        // Credentials that cannot serve are refused now, and not at each request.
        objects.buckets(String::new()).await?;
        Ok(Self { listener, address, tls: tls.map(|tls| tls.0), gateway: Arc::new(Gateway::new(objects)) })
    }

    /// Where the gateway serves, with the port that it got if it asked for port 0.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until `shutdown` completes, and then gives the requests under way a few seconds to end.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        accept(self, pin!(shutdown)).await;
    }
}

async fn accept(
    GatewayServer { listener, tls, gateway, .. }: GatewayServer,
    mut shutdown: impl Future<Output = ()> + Unpin,
) {
    let (stop, stopping) = watch::channel(());
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = &mut shutdown => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((socket, _)) => drop(connections.spawn(serve_connection(socket, tls.clone(), gateway.clone(), stopping.clone()))),
                Err(error) => {
                    tracing::warn!(target: LOG_TARGET, %error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop((listener, stop));
    let _ = timeout(GRACE, async { while connections.join_next().await.is_some() {} }).await;
}

async fn serve_connection(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    gateway: Arc<Gateway>,
    stopping: watch::Receiver<()>,
) {
    // The user timeout ends a connection whose client has stopped reading, which frees the memory of its download.
    let _ = socket.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL_TIMEOUT.as_millis() as u32);
    match tls {
        None => serve_http(socket, gateway, stopping).await,
        Some(tls) => match timeout(IDLE_TIMEOUT, tls.accept(BufReader::with_capacity(TLS_READ_BYTES, socket))).await {
            Ok(Ok(stream)) => serve_http(stream, gateway, stopping).await,
            Ok(Err(error)) => tracing::debug!(target: LOG_TARGET, %error, "a handshake failed"),
            Err(_) => {}
        },
    }
}

async fn serve_http(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    gateway: Arc<Gateway>,
    mut stopping: watch::Receiver<()>,
) {
    let service = service_fn(move |request| {
        let gateway = gateway.clone();
        async move { Ok::<_, Infallible>(gateway.answer(request).await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_headers(256);
    {
        let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            _ = connection.as_mut() => {}
            _ = stopping.changed() => {
                connection.as_mut().graceful_shutdown();
                return drop(connection.await);
            }
        }
    }
    // Closing with bytes unread would reset the connection, and a refused client might never see why it was refused.
    let linger = async { stream.shutdown().await.and(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await) };
    let _ = timeout(GRACE, linger).await;
}
