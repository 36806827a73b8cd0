//! Serves the pages over the cluster's own protocol, to a member who is known by a certificate.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use chunkmill_common::codec::Format;
use chunkmill_common::identity::{Identity, Role};
use chunkmill_common::rpc::{MAX_FRAME_BYTES, Protocol};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};

use crate::MasterContext;

const MAX_PAGE_BYTES: usize = MAX_FRAME_BYTES - (1 << 10);

pub struct RelayProtocol;

impl Protocol for RelayProtocol {
    const FORMAT: Format = Format::protocol("page relay protocol", *b"CMpr");
    const CALLERS: &'static [Role] = &[Role::Admin, Role::User];
    /// A page's path and query.
    type Request = String;
    type Response = RelayedPage;
}

#[derive(Serialize, Deserialize)]
pub struct RelayedPage {
    status: u16,
    media_type: String,
    text: String,
}

impl RelayedPage {
    fn error(status: StatusCode, text: &str) -> Self {
        Self { status: status.as_u16(), media_type: "text/plain".to_owned(), text: text.to_owned() }
    }
}

impl IntoResponse for RelayedPage {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        (status, [(header::CONTENT_TYPE, self.media_type)], self.text).into_response()
    }
}

pub fn serve(context: Arc<MasterContext>, pages: Router) {
    context.endpoint.clone().serve_leader::<RelayProtocol, _>(move |caller, _, page| {
        let (context, pages) = (context.clone(), pages.clone());
        async move {
            if !context.leads() {
                return Err(context.master.log().not_leader());
            }
            Ok(fetch(pages, Identity::clone(&caller), page).await)
        }
    });
}

async fn fetch(pages: Router, visitor: Identity, page: String) -> RelayedPage {
    let Ok(request) = Request::get(page).extension(visitor).body(Body::empty()) else {
        return RelayedPage::error(StatusCode::BAD_REQUEST, "this is not the address of a page\n");
    };
    let answer = TowerToHyperService::new(pages).call(request);
    let Ok(response) = answer.await;
    let (head, body) = response.into_parts();
    let Ok(bytes) = axum::body::to_bytes(body, MAX_PAGE_BYTES).await else {
        return RelayedPage::error(StatusCode::BAD_GATEWAY, "this page is too large to relay; use the commands\n");
    };
    let media_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    RelayedPage {
        status: head.status.as_u16(),
        media_type: media_type.unwrap_or("text/plain").to_owned(),
        text: String::from_utf8_lossy(&bytes).into_owned(),
    }
}
