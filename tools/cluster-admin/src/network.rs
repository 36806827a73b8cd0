//! Works out where a new daemon listens, and where the others find it.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::Context;
use chunkmill_common::identity::Role;
use chunkmill_daemon::{DaemonConfig, address};

const MASTER_PORT: u16 = 7070;
const NODE_PORT: u16 = 7071;

/// A new daemon's addresses, each written `HOST[:PORT]`.
#[derive(Clone, Debug, Default)]
pub struct DaemonAddresses {
    /// By default all addresses, and the usual port for the role.
    pub listen: Option<String>,
    /// Where the other machines reach this one. By default it is found from the machine's network.
    pub advertise: Option<String>,
}

impl DaemonAddresses {
    pub fn is_given(&self) -> bool {
        self.listen.is_some() || self.advertise.is_some()
    }

    /// A daemon's configuration, and its advertised address. `master` is one that it is to reach, if there is any yet.
    pub(crate) fn configure(
        &self,
        role: Role,
        master: Option<SocketAddr>,
    ) -> anyhow::Result<(DaemonConfig, SocketAddr)> {
        let given = self.listen.as_deref().map(|text| address::resolve(text, 0)).transpose()?;
        let given_ip = given.map(|given| given.ip()).filter(|ip| !ip.is_unspecified());
        let ip = match (&self.advertise, given_ip) {
            (Some(text), _) => address::resolve_advertised(text, MASTER_PORT)?.ip(),
            (None, Some(ip)) => ip,
            (None, None) => master.map_or_else(address::own, address::toward)?,
        };
        let listen_ip = given.map_or_else(|| address::listen_for(ip), |given| given.ip());
        let advertised_port = self.advertise.as_deref().map(|text| address::resolve(text, 0)).transpose()?;
        let port = given.into_iter().chain(advertised_port).map(|address| address.port()).find(|&port| port != 0);
        let listen = claim(listen_ip, port, role)?;
        // A node that is not told its address finds it at each start, so that it may change.
        let advertise = self.advertise.clone().or_else(|| (role == Role::Master).then(|| ip.to_string()));
        let config = DaemonConfig { advertise, ..DaemonConfig::new(listen) };
        let advertised = config.advertised(master)?;
        Ok((config, advertised))
    }

    /// The addresses for a node on the same machine as this master.
    pub(crate) fn beside(master: &DaemonConfig, advertised: SocketAddr) -> Self {
        let host = if master.listen.port() == MASTER_PORT { None } else { master.listen.port().checked_add(1) };
        let listen = SocketAddr::new(master.listen.ip(), host.unwrap_or(0));
        Self { listen: Some(listen.to_string()), advertise: Some(advertised.ip().to_string()) }
    }
}

/// Makes sure that the address is free now. Many daemons may share the loopback address, so there any port will do.
fn claim(ip: IpAddr, port: Option<u16>, role: Role) -> anyhow::Result<SocketAddr> {
    let usual = if role == Role::Master { MASTER_PORT } else { NODE_PORT };
    let wanted = SocketAddr::new(ip, port.unwrap_or(if ip.is_loopback() { 0 } else { usual }));
    let bound = UdpSocket::bind(wanted).and_then(|socket| socket.local_addr());
    bound.with_context(|| format!("the {role} cannot listen on {wanted} (choose another address with --listen)"))
}
