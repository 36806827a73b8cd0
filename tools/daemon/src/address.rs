//! Addresses as an administrator writes them, and the one by which others reach this machine.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use anyhow::{Context, bail, ensure};

/// Takes a host name or an IP address, with or without a port. IPv4 comes first among a name's addresses.
pub fn resolve(text: &str, default_port: u16) -> anyhow::Result<SocketAddr> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    if let Ok(ip) = bare.parse() {
        return Ok(SocketAddr::new(ip, default_port));
    }
    let found = if text.contains(':') { text.to_socket_addrs() } else { (text, default_port).to_socket_addrs() };
    let address = found.map_err(anyhow::Error::from).and_then(|found| {
        found.min_by_key(|address| (address.ip().is_loopback(), address.is_ipv6())).context("it has no address")
    });
    address
        .with_context(|| format!("{text:?} is not a known host or an address such as 10.0.0.1:7070 or [fd00::1]:7070"))
}

/// [`resolve`], for an address that other machines are to use.
pub fn resolve_advertised(text: &str, default_port: u16) -> anyhow::Result<SocketAddr> {
    let address = resolve(text, default_port)?;
    ensure!(
        !address.ip().is_unspecified() && address.port() != 0,
        "nobody can reach {address}; advertise one address of this machine, and a port other than 0"
    );
    let host = text.trim().trim_start_matches('[').to_lowercase();
    ensure!(
        !address.ip().is_loopback() || host.starts_with("localhost") || host.starts_with(&address.ip().to_string()),
        "{text} means {} on this machine, which no other can reach; advertise an IP address, or mend /etc/hosts",
        address.ip()
    );
    Ok(address)
}

/// The address from which this machine sends to `peer`. Nothing is sent.
pub fn toward(peer: SocketAddr) -> anyhow::Result<IpAddr> {
    let ask = || {
        let socket = UdpSocket::bind((any_like(peer.ip()), 0))?;
        socket.connect(peer)?;
        socket.local_addr()
    };
    Ok(ask().with_context(|| format!("this machine has no route to {peer}; check its network"))?.ip())
}

/// What to listen on, to be reached at `advertised`. A machine with IPv6 listens for both kinds.
pub fn listen_for(advertised: IpAddr) -> IpAddr {
    if advertised.is_loopback() {
        advertised
    } else if own_addresses().iter().any(|(_, ip)| ip.is_ipv6()) {
        Ipv6Addr::UNSPECIFIED.into()
    } else {
        any_like(advertised)
    }
}

/// The address that others most likely know this machine by.
pub fn own() -> anyhow::Result<IpAddr> {
    choose(&own_addresses(), &std::fs::read_to_string("/proc/net/route").unwrap_or_default())
}

fn any_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

fn own_addresses() -> Vec<(String, IpAddr)> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces.filter(|it| !it.is_loopback() && !it.is_link_local()).map(|it| (it.name.clone(), it.ip())).collect()
}

/// Prefers IPv4, and then the interface with the default route. `routes` is the kernel's table, in which a default
/// route has a destination of zero.
fn choose(addresses: &[(String, IpAddr)], routes: &str) -> anyhow::Result<IpAddr> {
    let is_default = |name: &str| routes.lines().any(|route| route.split_whitespace().take(2).eq([name, "00000000"]));
    let rank = |(name, ip): &(String, IpAddr)| (ip.is_ipv6(), !is_default(name));
    let best = addresses.iter().map(rank).min();
    match Vec::from_iter(addresses.iter().filter(|address| Some(rank(address)) == best).map(|(_, ip)| *ip))[..] {
        [] => bail!("this machine has no network address; for a cluster on it alone, run \"chunkmill local up\""),
        [only] => Ok(only),
        ref several => bail!(
            "this machine has several addresses ({}); give the one that the others reach with --advertise",
            Vec::from_iter(several.iter().map(IpAddr::to_string)).join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_kinds_of_address_are_taken_with_or_without_a_port() {
        let cases = [
            (" 10.0.0.1 ", "10.0.0.1:7"),
            ("10.0.0.1:9", "10.0.0.1:9"),
            ("FD00::1", "[fd00::1]:7"),
            ("[fd00::1]", "[fd00::1]:7"),
            ("[fd00::1]:9", "[fd00::1]:9"),
            ("localhost", "127.0.0.1:7"),
            ("localhost:9", "127.0.0.1:9"),
        ];
        for (text, address) in cases {
            assert_eq!(resolve_advertised(text, 7).unwrap().to_string(), address);
        }
        for text in ["0.0.0.0", "[::]:9", "10.0.0.1:0", "10.0.0.1:port"] {
            assert!(resolve_advertised(text, 7).is_err(), "{text}");
        }
    }

    #[test]
    fn the_default_route_decides_between_addresses() {
        let on = |name: &str, ip: &str| (name.to_owned(), ip.parse().unwrap());
        let addresses = [on("docker0", "172.17.0.1"), on("eth0", "fd00::1"), on("eth0", "10.0.0.1")];
        let routes = "Iface\tDestination\ndocker0\t000011AC\t00000000\neth0\t00000000\t0100000A\n";
        assert_eq!(choose(&addresses, routes).unwrap().to_string(), "10.0.0.1");
        assert!(choose(&addresses, "").unwrap_err().to_string().contains("172.17.0.1, 10.0.0.1"));
        assert_eq!(choose(&addresses[1..2], "").unwrap().to_string(), "fd00::1");
    }
}
