//! Listening, TLS, and the life of a connection.

use std::convert::Infallible;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use chunkmill_dfs_client::Objects;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::front::Gateway;
use super::intake::STALL;
use crate::cli::{ClusterChoice, Interrupts, Stdout, Stop};

/// Further clients wait in the kernel's queue. With the process's other files, this fits the usual limit of 1,024.
const MAX_CONNECTIONS: usize = 900;
/// For a handshake, for a request's headers, and between requests.
const IDLE: Duration = Duration::from_secs(30);
/// For what a refused client is still sending, and at shutdown for the requests under way.
const GRACE: Duration = Duration::from_secs(5);
/// Left to itself, rustls makes a system call for each 4 KiB that it reads.
const TLS_READ_BYTES: usize = 128 << 10;

#[derive(clap::Args)]
#[group(id = "server")]
pub struct Options {
    /// Where to serve, such as 127.0.0.1:9000; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", required = true, value_parser = resolve)]
    listen: Option<SocketAddr>,
    /// Serve HTTPS with this certificate, followed by its chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve without TLS beyond loopback, as behind a proxy that adds it
    #[arg(long, conflicts_with = "tls_cert")]
    plain_http: bool,
}

fn resolve(text: &str) -> Result<SocketAddr, String> {
    let first = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    first.ok_or_else(|| "write an address of this machine and a port, such as 127.0.0.1:9000".to_owned())
}

/// Serves until SIGTERM or Ctrl-C.
pub async fn run(options: Options, cluster: ClusterChoice) -> anyhow::Result<()> {
    let address = options.listen.context("--listen is needed")?;
    let tls = options.tls_cert.zip(options.tls_key).map(|(chain, key)| acceptor(&chain, &key)).transpose()?;
    if tls.is_none() && !options.plain_http && !address.ip().to_canonical().is_loopback() {
        let remedy = "give --tls-cert and --tls-key, or --plain-http if the network is trusted";
        return Err(Stop::Usage(format!("on {address} files would cross the network unencrypted; {remedy}")).into());
    }
    crate::daemon::start_log(None)?;
    // Unlike other commands, this one has work for every core: hashing, and two layers of encryption.
    tokio::task::spawn_blocking(move || tokio::runtime::Runtime::new()?.block_on(serve(address, tls, cluster))).await?
}

fn acceptor(chain: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let unusable = |what: &str, file: &Path| format!("cannot read a {what} in PEM from {}", file.display());
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.with_context(|| unusable("certificate", chain))?;
    anyhow::ensure!(!certificates.is_empty(), unusable("certificate", chain));
    let private = PrivateKeyDer::from_pem_file(key).with_context(|| unusable("private key", key))?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, private)
        .with_context(|| format!("{} is not the key of the first certificate in {}", key.display(), chain.display()))?;
    Ok(Arc::new(config).into())
}

async fn serve(address: SocketAddr, tls: Option<TlsAcceptor>, cluster: ClusterChoice) -> anyhow::Result<()> {
    let objects = Objects(cluster.connect()?);
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    // Credentials that cannot serve are refused now, and not at each request.
    objects.buckets(String::new()).await?;
    let (gateway, mut interrupts) = (Arc::new(Gateway::new(objects)), Interrupts::catch()?);
    let scheme = if tls.is_some() { "https" } else { "http" };
    Stdout::line(format_args!("Serving S3 at {scheme}://{}", listener.local_addr()?))?;

    let (stop, stopping) = watch::channel(());
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = interrupts.next() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((socket, _)) => drop(connections.spawn(connect(socket, tls.clone(), gateway.clone(), stopping.clone()))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop((listener, stop));
    let _ = timeout(GRACE, async { while connections.join_next().await.is_some() {} }).await;
    Ok(())
}

async fn connect(socket: TcpStream, tls: Option<TlsAcceptor>, gateway: Arc<Gateway>, stopping: watch::Receiver<()>) {
    // The second ends a connection whose client has stopped reading, which frees the memory of its download.
    let _ = socket.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL.as_millis() as u32);
    match tls {
        None => converse(socket, gateway, stopping).await,
        Some(tls) => match timeout(IDLE, tls.accept(BufReader::with_capacity(TLS_READ_BYTES, socket))).await {
            Ok(Ok(stream)) => converse(stream, gateway, stopping).await,
            Ok(Err(error)) => tracing::debug!(%error, "a handshake failed"),
            Err(_) => {}
        },
    }
}

async fn converse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    gateway: Arc<Gateway>,
    mut stopping: watch::Receiver<()>,
) {
    let service = service_fn(move |request| {
        let gateway = gateway.clone();
        async move { Ok::<_, Infallible>(gateway.answer(request).await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_headers(256);
    {
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(&mut stream), service));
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
