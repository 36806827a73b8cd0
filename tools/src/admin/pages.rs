//! `chunkmill pages`.

use anyhow::Context;
use chunkmill_common::identity::Role;
use chunkmill_dfs_client::ConnectionExt;

use crate::cli::{ClusterChoice, Interrupts, Stdout, note};

#[derive(clap::Args)]
pub struct PagesArgs {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
}

impl PagesArgs {
    /// Serves until SIGTERM or Ctrl-C.
    pub async fn run(self, cluster: &ClusterChoice) -> anyhow::Result<()> {
        let (client, port) = (cluster.connect()?, self.port.unwrap_or(0));
        let role = client.masters().endpoint().identity().role;
        anyhow::ensure!(
            matches!(role, Role::Admin | Role::User),
            "{} holds a {role}'s credentials, and the pages are for people; give your own folder with --cluster",
            cluster.folder.display()
        );
        // Credentials that do not work are refused here, and not in the browser.
        client.settings().await?;
        let mut interrupts = Interrupts::catch()?;
        let url = chunkmill_web::serve_proxy(client.masters().clone(), port).await;
        Stdout::line(url.with_context(|| format!("cannot serve on 127.0.0.1:{port}; choose another --port"))?)?;
        note("open this address in a browser on this machine; it works until you press Ctrl-C");
        interrupts.next().await;
        Ok(())
    }
}
