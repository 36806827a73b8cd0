//! `--listen` and `--advertise`, for the commands that set up a daemon.

use chunkmill_cluster_admin::DaemonAddresses;

#[derive(clap::Args)]
pub struct NetworkArgs {
    /// The address and UDP port to listen on [default: all addresses; port 7070 for a master, 7071 for a node,
    /// and on loopback any free one]
    #[arg(long, value_name = "HOST[:PORT]")]
    listen: Option<String>,
    /// Where the other machines reach this one [default: found from its network]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
}

impl From<NetworkArgs> for DaemonAddresses {
    fn from(NetworkArgs { listen, advertise }: NetworkArgs) -> Self {
        Self { listen, advertise }
    }
}
