//! How a member learns where the pages are, and how a follower learns where to send a visitor.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::{Identity, Role};
use chunkmill_common::rpc::{Masters, Protocol, within};
use serde::{Deserialize, Serialize};

use crate::MasterContext;

const WAIT: Duration = Duration::from_secs(3);

struct PagesLinkProtocol;

impl Protocol for PagesLinkProtocol {
    const FORMAT: Format = Format::protocol("pages protocol", *b"CMpl");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::User, Role::Master];
    /// The visitor whom a master has authenticated. Anyone else gets a token in their own name, whatever this says.
    type Request = Identity;
    type Response = PagesLink;
}

/// The address of the leader's pages, with a token for them.
#[derive(Serialize, Deserialize)]
pub struct PagesLink {
    pub(super) leader: String,
    address: SocketAddr,
    token: String,
    /// The pages are on the leader's loopback interface, and that may not be ours.
    is_local_only: bool,
}

impl PagesLink {
    /// Asks the leader for a link. Only users and administrators get one.
    pub async fn of_leader(masters: &Masters) -> Option<Self> {
        let caller = masters.endpoint().identity();
        if matches!(caller.role, Role::Admin | Role::User) { Self::ask(masters, caller).await } else { None }
    }

    pub(super) async fn ask(masters: &Masters, visitor: &Identity) -> Option<Self> {
        let mut link = within(WAIT, masters.call::<PagesLinkProtocol>(visitor)).await.ok()?;
        let leader = masters.leader()?;
        if link.address.ip().is_unspecified() {
            link.address.set_ip(leader.ip().to_canonical());
        } else if link.address.ip().is_loopback() {
            link.is_local_only = !leader.ip().to_canonical().is_loopback();
        }
        Some(link)
    }

    /// `page` is a path, perhaps with a query.
    pub fn url(&self, page: &str) -> String {
        format!("http://{}{page}{}token={}", self.address, if page.contains('?') { '&' } else { '?' }, self.token)
    }

    /// Whether the URL works only on the leader's machine, which may be another than this.
    pub fn is_local_only(&self) -> bool {
        self.is_local_only
    }
}

pub(super) fn serve(context: Arc<MasterContext>, address: SocketAddr) {
    context.endpoint.clone().serve_leader::<PagesLinkProtocol, _>(move |caller, _, visitor| {
        let token = context.key.token(if caller.role == Role::Master { &visitor } else { &caller });
        let link = PagesLink { leader: context.name().to_owned(), address, token, is_local_only: false };
        std::future::ready(if context.leads() { Ok(link) } else { Err(context.master.log().not_leader()) })
    });
}
