//! Lets only administrators see a page, and only the leader's.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use chunkmill_common::identity::{Identity, Role};
use maud::html;

use crate::pages::{self, HtmlPage};
use crate::{MasterContext, PagesLink, tokens};

pub async fn authorize(State(context): State<Arc<MasterContext>>, request: Request, next: Next) -> Response {
    let cookie_name = context.key.cookie_name();
    let from_url = pairs(request.uri()).find(|(key, _)| key == "token").map(|(_, token)| token.into_owned());
    let headers = request.headers();
    let shown = [from_url.as_deref(), tokens::cookie(headers, &cookie_name), tokens::bearer(headers)];
    let Some(visitor) = shown.into_iter().flatten().find_map(|token| context.visitor(token)) else {
        let advice =
            html! { "Run " code { "chunkmill status" } " as an administrator, and open the address that it prints." };
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        return (challenge, pages::notice(StatusCode::UNAUTHORIZED, "These pages need a token", advice))
            .into_response();
    };
    // The page comes at once rather than after a redirect, so that the URL also works for a client without cookies.
    let mut response = if context.leads() {
        next.run(request).await
    } else {
        point_to_leader(&context, &visitor, request.uri().clone()).await
    };
    if from_url.is_some() {
        let cookie = format!("{cookie_name}={}; Path=/; HttpOnly; SameSite=Lax", context.key.token(&visitor));
        response.headers_mut().extend(HeaderValue::try_from(cookie).map(|cookie| (header::SET_COOKIE, cookie)));
    }
    response
}

impl MasterContext {
    /// The administrator who holds a token. A token stops working once its holder is revoked or is no administrator.
    fn visitor(&self, token: &str) -> Option<String> {
        let holder = Identity { name: self.key.holder(token)?, role: Role::Admin };
        self.master.log().peek(|cluster| cluster.dfs.members().identify(&holder, None).is_ok()).then_some(holder.name)
    }
}

fn pairs(uri: &Uri) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

async fn point_to_leader(context: &MasterContext, visitor: &str, uri: Uri) -> Response {
    let Some(link) = PagesLink::ask(&context.masters(), visitor).await else { return no_leader().into_response() };
    let kept = pairs(&uri).filter(|(key, _)| key != "token");
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish();
    let page = format!("{}?{query}", uri.path());
    let page = page.trim_end_matches('?');
    let (tunnel, url) = link.tunnel(page).map_or_else(|| (None, link.url(page)), |(tunnel, url)| (Some(tunnel), url));
    let advice = html! {
        (context.name()) " does not lead. " a href=(url) { "Open this page on " (link.leader) } "."
        @if let Some(tunnel) = tunnel { " It serves only its own machine, so first run " code { (tunnel) } "." }
    };
    pages::notice(StatusCode::SERVICE_UNAVAILABLE, "Another master leads", advice).into_response()
}

pub fn no_leader() -> HtmlPage {
    let advice = html! { "The masters may be electing one, which takes a majority of them. This page keeps trying." };
    pages::notice(StatusCode::SERVICE_UNAVAILABLE, "No leader answers", advice)
}
