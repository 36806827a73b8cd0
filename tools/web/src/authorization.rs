//! Lets only current members see a page, and only the leader's. What each may see is checked where the facts are read.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use chunkmill_common::identity::Identity;

use crate::pages::{self, notices};
use crate::session::{self, Session};
use crate::{MasterContext, PagesLink};

const PAGE_WAIT: Duration = Duration::from_secs(10);

/// Leaves the visitor's [`Identity`] on the request. A relayed request comes with it.
pub async fn authorize(State(context): State<Arc<MasterContext>>, mut request: Request, next: Next) -> Response {
    let relayed = request.extensions().get().cloned().map(Session::without_token);
    let Some(session) = relayed.or_else(|| Session::of(&request, &context.key)) else {
        return notices::needs_token("chunkmill status").render(None);
    };
    if let Err(refusal) = context.identify(&session.visitor) {
        return notices::shut_out(refusal).render(None);
    }
    request.extensions_mut().insert(session.visitor.clone());
    let answer = async {
        if context.leads() {
            next.run(request).await
        } else {
            point_to_leader(&context, &session.visitor, session::page_of(request.uri())).await
        }
    };
    let response =
        tokio::time::timeout(PAGE_WAIT, answer).await.unwrap_or_else(|_| notices::no_leader().into_response());
    let response = pages::render_for(&session.visitor, response);
    session.finish(response)
}

async fn point_to_leader(context: &MasterContext, visitor: &Identity, page: String) -> Response {
    let link = PagesLink::ask(&context.masters(), visitor).await;
    let point =
        |link: PagesLink| notices::other_leader(context.name(), &link.leader, &link.url(&page), link.is_local_only());
    link.map_or_else(notices::no_leader, point).into_response()
}
