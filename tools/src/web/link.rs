//! How an administrator learns where the pages are, and how a follower learns where to send a visitor.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Masters, Protocol, within};
use serde::{Deserialize, Serialize};

use super::Site;

const WAIT: Duration = Duration::from_secs(3);

struct Links;

impl Protocol for Links {
    const FORMAT: Format = Format::new("pages protocol", *b"CMpl", 1);
    const CALLERS: &'static [Role] = &[Role::Admin, Role::Master];
    /// The visitor whom a master vouches for. An administrator gets a token in their own name, whatever this says.
    type Request = String;
    type Response = Link;
}

/// The way into the leader's pages.
#[derive(Serialize, Deserialize)]
pub struct Link {
    pub(super) leader: String,
    address: SocketAddr,
    token: String,
    /// The leader's own address, if the pages are on its loopback interface and that may not be ours.
    only_on: Option<std::net::IpAddr>,
}

impl Link {
    /// Only administrators get one.
    pub async fn of_leader(masters: &Masters) -> Option<Self> {
        let caller = masters.endpoint().identity();
        if caller.role == Role::Admin { Self::ask(masters, &caller.name).await } else { None }
    }

    pub(super) async fn ask(masters: &Masters, visitor: &str) -> Option<Self> {
        let mut link = within(WAIT, masters.call::<Links>(&visitor.to_owned())).await.ok()?;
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
        format!("http://{}{page}{}token={}", self.address, if page.contains('?') { '&' } else { '?' }, self.token)
    }

    /// The command that makes the URL work on another machine.
    pub fn tunnel(&self) -> Option<String> {
        self.only_on.map(|host| format!("ssh -N -L {}:{} {host}", self.address.port(), self.address))
    }
}

pub(super) fn serve(site: Arc<Site>, address: SocketAddr) {
    site.endpoint.clone().serve_leader::<Links, _>(move |caller, _, visitor| {
        let token = site.key.token(if caller.role == Role::Master { &visitor } else { &caller.name });
        let link = Link { leader: site.name().to_owned(), address, token, only_on: None };
        std::future::ready(if site.leads() { Ok(link) } else { Err(site.master.log().not_leader()) })
    });
}
