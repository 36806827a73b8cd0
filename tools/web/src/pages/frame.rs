//! The document around every page's content.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use chunkmill_common::identity::{Identity, Role};
use maud::{DOCTYPE, Markup, html};

use crate::names;

const SECTIONS: [(&str, &str); 5] =
    [("Cluster", "/"), ("Jobs", "/jobs"), ("Queue", "/queue"), ("Files", "/files"), ("Quotas", "/quotas")];

#[derive(Clone)]
pub struct HtmlPage {
    pub(super) status: StatusCode,
    section: &'static str,
    title: String,
    pub(super) content: Markup,
}

impl HtmlPage {
    pub(super) fn new(section: &'static str, title: &str, content: Markup) -> Self {
        Self { status: StatusCode::OK, section, title: names::plain(title), content }
    }

    pub fn render(self, visitor: Option<&Identity>) -> Response {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Chunkmill" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/style.css";
                    script type="module" src="/refresh.js" {}
                }
                body {
                    a.skip href="#content" { "Skip to the content" }
                    (top_bar(self.section, visitor))
                    div #outage role="alert" {}
                    main #content tabindex="-1" { (self.content) }
                }
            }
        };
        let mut response = (self.status, Html(document.into_string())).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

fn top_bar(section: &str, visitor: Option<&Identity>) -> Markup {
    html! {
        header {
            a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "Chunkmill" }
            nav aria-label="Sections" {
                @for (name, address) in SECTIONS {
                    a href=(address) aria-current=[(name == section).then_some("page")] { (name) }
                }
            }
            span #visitor {
                @if let Some(Identity { name, role }) = visitor {
                    b { (names::name(name)) } " " @if *role == Role::Admin { "administrator" } @else { "user" }
                }
            }
            span #pulse role="status" { noscript { "Reload to update" } }
        }
    }
}

/// A handler's page travels in the response until [`render_for`] puts it in its frame.
impl IntoResponse for HtmlPage {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self), ()).into_response()
    }
}

pub fn render_for(visitor: &Identity, mut response: Response) -> Response {
    response.extensions_mut().remove::<HtmlPage>().map_or(response, |page| page.render(Some(visitor)))
}
