//! The pages, as functions from facts to HTML. maud escapes all that is spliced in, so users' text stays text.

mod cluster;
mod components;
mod failures;
mod files;
mod job;
mod jobs;
mod tasks;
#[cfg(test)]
mod tests;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
pub use cluster::cluster;
pub use files::{file, folder};
pub use job::job;
pub use jobs::jobs;
use maud::{DOCTYPE, Markup, html};
pub use tasks::{task, tasks};

/// The most rows of a list on one page.
pub const ROWS: usize = 100;
const SECTIONS: [(&str, &str); 3] = [("Cluster", "/"), ("Jobs", "/jobs"), ("Files", "/files")];

pub struct HtmlPage {
    status: StatusCode,
    html: String,
}

impl HtmlPage {
    fn new(section: &str, title: &str, content: Markup) -> Self {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · Chunkmill" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/style.css";
                    script defer src="/refresh.js" {}
                    noscript { meta http-equiv="refresh" content="5"; }
                }
                body {
                    header {
                        a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "Chunkmill" }
                        nav {
                            @for (name, address) in SECTIONS {
                                a href=(address) aria-current=[(name == section).then_some("page")] { (name) }
                            }
                        }
                        span #pulse role="status" {}
                    }
                    main { (content) }
                }
            }
        };
        Self { status: StatusCode::OK, html: document.into_string() }
    }
}

impl IntoResponse for HtmlPage {
    fn into_response(self) -> Response {
        (self.status, Html(self.html)).into_response()
    }
}

/// A page that says why there is nothing else to see.
pub fn notice(status: StatusCode, title: &str, advice: Markup) -> HtmlPage {
    HtmlPage { status, ..HtmlPage::new("", title, html! { section.notice { h1 { (title) } p { (advice) } } }) }
}
