//! Lets only current members see a page, and only the leader's. What each may see is checked where the facts are read.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use chunkmill_common::identity::Identity;
use chunkmill_dfs_master::RequestClass;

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
    let member = match context.identify(&session.visitor) {
        Ok(member) => member,
        Err(refusal) => return notices::shut_out(refusal).render(None),
    };
    request.extensions_mut().insert(session.visitor.clone());
    let answer = async {
        let Ok(leading) = context.leading() else {
            return point_to_leader(&context, &session.visitor, session::page_of(request.uri())).await;
        };
        let permit = leading.admit(&member, RequestClass::Page).await;
        // Work on other threads cannot be cancelled, so it keeps its permit even if the visitor leaves.
        let drawing = tokio::spawn(async move {
            let _permit = permit;
            next.run(request).await
        });
        drawing.await.unwrap_or_else(|_| notices::cannot_draw().into_response())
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
