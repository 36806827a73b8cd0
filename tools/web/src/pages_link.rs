//! How an administrator learns where the pages are, and how a follower learns where to send a visitor.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Masters, Protocol, within};
use serde::{Deserialize, Serialize};

use crate::MasterContext;

const WAIT: Duration = Duration::from_secs(3);
/// The local port of a suggested SSH tunnel. It differs from the pages' own, which is taken if the visitor is on
/// another master.
const TUNNEL_PORT: u16 = 7080;

struct PagesLinkProtocol;

impl Protocol for PagesLinkProtocol {
    const FORMAT: Format = Format::protocol("pages protocol", *b"CMpl");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::Master];
    /// The visitor whom a master has authenticated. An administrator gets a token in their own name, whatever this says.
    type Request = String;
    type Response = PagesLink;
}

/// The address of the leader's pages, with a token for them.
#[derive(Serialize, Deserialize)]
pub struct PagesLink {
    pub(super) leader: String,
    address: SocketAddr,
    token: String,
    /// The leader's own address, if the pages are on its loopback interface and that may not be ours.
    only_on: Option<IpAddr>,
}

impl PagesLink {
    /// Asks the leader for a link. Only administrators get one.
    pub async fn of_leader(masters: &Masters) -> Option<Self> {
        let caller = masters.endpoint().identity();
        if caller.role == Role::Admin { Self::ask(masters, &caller.name).await } else { None }
    }

    pub(super) async fn ask(masters: &Masters, visitor: &str) -> Option<Self> {
        let mut link = within(WAIT, masters.call::<PagesLinkProtocol>(&visitor.to_owned())).await.ok()?;
        let leader = masters.leader()?;
        if link.address.ip().is_unspecified() {
            link.address.set_ip(leader.ip().to_canonical());
        } else if link.address.ip().is_loopback() {
            link.only_on = Some(leader.ip().to_canonical()).filter(|ip| !ip.is_loopback());
        }
        Some(link)
    }

    /// `page` is a path, perhaps with a query.
    pub fn url(&self, page: &str) -> String {
        self.url_at(self.address, page)
    }

    /// The command that brings the pages to another machine, and the URL that then works there.
    pub fn tunnel(&self, page: &str) -> Option<(String, String)> {
        let near_end = SocketAddr::from((Ipv4Addr::LOCALHOST, TUNNEL_PORT));
        self.only_on
            .map(|host| (format!("ssh -N -L {TUNNEL_PORT}:{} {host}", self.address), self.url_at(near_end, page)))
    }

    fn url_at(&self, address: SocketAddr, page: &str) -> String {
        format!("http://{address}{page}{}token={}", if page.contains('?') { '&' } else { '?' }, self.token)
    }
}

pub(super) fn serve(context: Arc<MasterContext>, address: SocketAddr) {
    context.endpoint.clone().serve_leader::<PagesLinkProtocol, _>(move |caller, _, visitor| {
        let token = context.key.token(if caller.role == Role::Master { &visitor } else { &caller.name });
        let link = PagesLink { leader: context.name().to_owned(), address, token, only_on: None };
        std::future::ready(if context.leads() { Ok(link) } else { Err(context.master.log().not_leader()) })
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tunnel_ends_on_a_port_that_no_master_holds() {
        let (address, only_on) = ("127.0.0.1:7070".parse().unwrap(), "10.0.0.2".parse().ok());
        let link = PagesLink { leader: "ash".into(), address, token: "t".into(), only_on };
        let (command, url) = link.tunnel("/jobs?a=1").unwrap();
        assert_eq!(command, "ssh -N -L 7080:127.0.0.1:7070 10.0.0.2");
        assert_eq!(url, "http://127.0.0.1:7080/jobs?a=1&token=t");
    }
}
