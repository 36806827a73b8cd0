//! The pages that say why there is nothing else to see.

use axum::http::StatusCode;
use chunkmill_common::rpc::NotLeader;
use chunkmill_dfs::Refusal;
use chunkmill_mapreduce_protocol::error::JobServiceError;
use chunkmill_mapreduce_server::overview::OverviewError;
use maud::{Markup, html};

use super::frame::HtmlPage;
use crate::names::{name, prose};

fn notice(status: StatusCode, title: &str, advice: Markup) -> HtmlPage {
    let mut page = HtmlPage::new("", title, html! { section.notice { h1 { (title) } p { (advice) } } });
    page.status = status;
    page
}

pub fn needs_token(command: &str) -> HtmlPage {
    let advice = html! { "Run " code { (command) } ", and open the address that it prints." };
    notice(StatusCode::UNAUTHORIZED, "These pages need a token", advice)
}

pub fn shut_out(why: impl ToString) -> HtmlPage {
    notice(StatusCode::UNAUTHORIZED, "You have no access", prose(&why.to_string()))
}

pub fn not_found(what: impl ToString) -> HtmlPage {
    notice(StatusCode::NOT_FOUND, "Not found", prose(&what.to_string()))
}

fn not_allowed(why: impl ToString) -> HtmlPage {
    notice(StatusCode::FORBIDDEN, "Not allowed", prose(&why.to_string()))
}

pub fn cannot_draw() -> HtmlPage {
    notice(StatusCode::INTERNAL_SERVER_ERROR, "Cannot draw this", html! { "See the master's log." })
}

pub fn no_leader() -> HtmlPage {
    let advice = html! { "The masters may be electing one, which takes a majority of them. This page keeps trying." };
    notice(StatusCode::SERVICE_UNAVAILABLE, "No leader answers", advice)
}

pub fn unreachable(why: impl ToString) -> HtmlPage {
    notice(StatusCode::SERVICE_UNAVAILABLE, "Cannot reach the cluster", prose(&why.to_string()))
}

pub fn other_leader(own: &str, leader: &str, url: &str, is_local_only: bool) -> HtmlPage {
    let advice = html! {
        (name(own)) " does not lead. " a href=(url) { "Open this page on " (name(leader)) } "."
        @if is_local_only { " It serves only its own machine, so elsewhere run " code { "chunkmill pages" } "." }
    };
    notice(StatusCode::SERVICE_UNAVAILABLE, "Another master leads", advice)
}

impl From<NotLeader> for HtmlPage {
    fn from(_: NotLeader) -> Self {
        no_leader()
    }
}

impl From<Refusal> for HtmlPage {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Revoked(_) | Refusal::OtherMember(_) => shut_out(refusal),
            Refusal::MayNotRead { .. } | Refusal::NotAllowed => not_allowed(refusal),
            _ => not_found(refusal),
        }
    }
}

impl From<OverviewError> for HtmlPage {
    fn from(error: OverviewError) -> Self {
        match error {
            OverviewError::NotLeader(_) => no_leader(),
            OverviewError::Refused(JobServiceError::Denied(refusal)) => refusal.into(),
            OverviewError::Refused(JobServiceError::NotOwner { .. }) => not_allowed(error),
            OverviewError::Refused(JobServiceError::NoSuchJob(job)) => {
                not_found(format!("There is no job {job}. Only the latest finished jobs are remembered."))
            }
            OverviewError::Refused(_) => {
                notice(StatusCode::INTERNAL_SERVER_ERROR, "Cannot draw this", prose(&error.to_string()))
            }
        }
    }
}
