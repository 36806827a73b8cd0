//! `chunkmill s3 --listen`, which runs a gateway.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::Context;
use chunkmill_s3::{GatewayServer, Tls};

use crate::cli::{ClusterChoice, Interrupts, Stdout, Stop};

#[derive(clap::Args)]
#[group(id = "server")]
pub struct ServeArgs {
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
pub async fn run(options: ServeArgs, cluster: ClusterChoice) -> anyhow::Result<()> {
    let address = options.listen.context("--listen is needed")?;
    let tls = options.tls_cert.zip(options.tls_key).map(|(chain, key)| Tls::load(&chain, &key)).transpose()?;
    if tls.is_none() && !options.plain_http && !address.ip().to_canonical().is_loopback() {
        let remedy = "give --tls-cert and --tls-key, or --plain-http if the network is trusted";
        return Err(Stop::Usage(format!("on {address} files would cross the network unencrypted; {remedy}")).into());
    }
    chunkmill_daemon::start_log(None)?;
    chunkmill_daemon::keep_freed_buffers();
    // Unlike other commands, this one has work for every core: hashing, and two layers of encryption.
    tokio::task::spawn_blocking(move || tokio::runtime::Runtime::new()?.block_on(serve(address, tls, cluster))).await?
}

async fn serve(address: SocketAddr, tls: Option<Tls>, cluster: ClusterChoice) -> anyhow::Result<()> {
    let server = GatewayServer::bind(cluster.connect()?, address, tls).await?;
    let mut interrupts = Interrupts::catch()?;
    Stdout::line(format_args!("Serving S3 at {}", server.url()))?;
    server.serve(interrupts.next()).await;
    Ok(())
}
