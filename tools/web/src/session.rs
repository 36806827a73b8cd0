//! How a request shows its token: in the URL at first, and from then on in a cookie, or as a bearer token.

use axum::extract::Request;
use axum::http::{HeaderValue, Uri, header};
use axum::response::Response;
use chunkmill_common::identity::Identity;

use crate::tokens::{self, TokenKey};

pub struct Session {
    pub visitor: Identity,
    /// To be set, if the token came in the URL.
    cookie: Option<HeaderValue>,
}

impl Session {
    pub fn of(request: &Request, key: &TokenKey) -> Option<Self> {
        let cookie_name = key.cookie_name();
        let from_url = pairs(request.uri()).find(|(key, _)| key == "token").map(|(_, token)| token.into_owned());
        let headers = request.headers();
        let shown = [from_url.as_deref(), tokens::bearer(headers), tokens::cookie(headers, &cookie_name)];
        let visitor = shown.into_iter().flatten().find_map(|token| key.holder(token))?;
        let cookie = from_url.map(|_| format!("{cookie_name}={}; Path=/; HttpOnly; SameSite=Lax", key.token(&visitor)));
        Some(Self { visitor, cookie: cookie.and_then(|cookie| cookie.try_into().ok()) })
    }

    /// For a visitor who is known by a certificate.
    pub fn without_token(visitor: Identity) -> Self {
        Self { visitor, cookie: None }
    }

    /// The page comes at once rather than after a redirect, so that the URL also works for a client without cookies.
    pub fn finish(self, mut response: Response) -> Response {
        response.headers_mut().extend(self.cookie.map(|cookie| (header::SET_COOKIE, cookie)));
        response
    }
}

/// The path and the query, without the token.
pub fn page_of(uri: &Uri) -> String {
    let kept = pairs(uri).filter(|(key, _)| key != "token");
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish() {
        query if query.is_empty() => uri.path().to_owned(),
        query => format!("{}?{query}", uri.path()),
    }
}

fn pairs(uri: &Uri) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}
