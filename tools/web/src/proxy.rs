//! Brings the leader's pages to a member's own machine, over that member's connection to the cluster.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use chunkmill_common::rpc::{Masters, RpcError, within};

use crate::assets;
use crate::listener::Listener;
use crate::pages::notices;
use crate::relay::RelayProtocol;
use crate::session::{self, Session};
use crate::tokens::TokenKey;

/// A little longer than the leader gives itself for a page.
const RELAY_WAIT: Duration = Duration::from_secs(12);

struct Proxy {
    masters: Masters,
    /// Other accounts on this machine reach the port too, so it has a token of its own.
    key: TokenKey,
}

/// Serves on a loopback port in the background, and returns the URL with its token. Port 0 takes a free one.
pub async fn serve_proxy(masters: Masters, port: u16) -> io::Result<String> {
    let (listener, key) = (Listener::on_loopback(port).await?, TokenKey::random());
    let url = format!("http://{}/?token={}", listener.address(), key.token(masters.endpoint().identity()));
    listener.serve(assets::router().fallback(get(forward).with_state(Arc::new(Proxy { masters, key }))));
    Ok(url)
}

async fn forward(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let Some(session) = Session::of(&request, &proxy.key) else {
        return notices::needs_token("chunkmill pages").render(None);
    };
    let page = session::page_of(request.uri());
    let response = match within(RELAY_WAIT, proxy.masters.call::<RelayProtocol>(&page)).await {
        Ok(page) => page.into_response(),
        Err(error @ (RpcError::Revoked | RpcError::Expired)) => notices::shut_out(error).render(None),
        Err(RpcError::TimedOut) => notices::no_leader().render(Some(&session.visitor)),
        Err(error) => notices::unreachable(error).render(Some(&session.visitor)),
    };
    session.finish(response)
}
