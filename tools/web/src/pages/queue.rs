//! Each user's share and use, and the jobs that wait.

use chunkmill_mapreduce_protocol::scheduler_status::{MAX_WAITING_JOBS_LISTED, SchedulerStatus, UserShare};
use chunkmill_mapreduce_server::overview::ListedJob;
use maud::{Markup, html};

use super::components::{ROWS, card, empty, paged_card, pager};
use super::frame::HtmlPage;
use super::jobs;
use super::table::Column::{Gauge, Name, Number, Text, Word};
use super::table::{row, table};
use crate::names::name;
use crate::text::{count, ms, number, size, span};

const ORDER: &str = "by user in turn, each user's oldest first";

/// `waiting` has the reports of the jobs that wait, and `from` is the first of the users to show.
pub fn queue(visitor: &str, scheduler: &SchedulerStatus, waiting: &[ListedJob], from: usize) -> HtmlPage {
    let users = &scheduler.users;
    let slots = users.iter().map(|user| u64::from(user.slots)).sum();
    let tasks = users.iter().map(|user| user.waiting_tasks).sum();
    let pages = pager(from, users.len(), |from| format!("/queue?from={from}"));
    let is_cut = scheduler.waiting.len() == MAX_WAITING_JOBS_LISTED;
    let order = if is_cut { format!("the first {MAX_WAITING_JOBS_LISTED}, {ORDER}") } else { ORDER.to_owned() };
    let content = html! {
        div.title { h1 { "Queue" } }
        p.subtitle { (count(slots, "slot")) " in use · " (count(tasks, "task")) " waiting" }
        (paged_card("Shares", &pages, shares(visitor, users.get(from..).unwrap_or_default())))
        (card("Waiting jobs", order, waiting_jobs(scheduler, waiting)))
    };
    HtmlPage::new("Queue", "Queue", content)
}

fn percent(part: f64) -> String {
    format!("{:.0}%", part * 100.0)
}

fn shares(visitor: &str, users: &[UserShare]) -> Markup {
    if users.is_empty() {
        return empty("Nobody runs a job, so the next one gets the whole cluster.");
    }
    let rows = users.iter().take(ROWS).map(|user| {
        let who = html! { b { (name(&user.name)) } @if user.name == visitor { " " span.chip { "you" } } };
        let (share, used, memory) = (percent(user.share), percent(user.used), size(user.memory_bytes));
        let bar = html! {
            svg.meter.share.map role="img" aria-label={ "uses " (used) ", with a share of " (share) } {
                rect width=(used) height="100%" {}
                @if user.jobs > 0 { line x1=(share) x2=(share) y1="-4" y2="12" {} }
            }
        };
        let waiting = number(user.waiting_tasks);
        row(
            &user.name,
            [&who, &bar, &used, &share, &user.weight, &user.jobs, &user.slots, &memory, &user.gpus, &waiting],
        )
    });
    let columns = [
        Name("User"),
        Gauge("Use and share"),
        Number("Used"),
        Number("Share"),
        Number("Weight"),
        Number("Jobs"),
        Number("Slots"),
        Number("Memory"),
        Number("GPUs"),
        Number("Waiting tasks"),
    ];
    html! {
        (table(columns, rows))
        p.note {
            "A bar is the part of the slots or of the memory that a user's tasks hold, whichever is larger. The line \
             marks the user's share, which goes by the weights of those who have jobs."
        }
    }
}

fn waiting_jobs(scheduler: &SchedulerStatus, reports: &[ListedJob]) -> Markup {
    if scheduler.waiting.is_empty() {
        return empty("No job waits.");
    }
    let rows = scheduler.waiting.iter().filter_map(|job| {
        let report = &reports.iter().find(|listed| listed.report.job == job.job)?.report;
        let (age, reason) = (span(ms(report.seconds)), format!("Waiting for {}.", job.waiting_for));
        Some(row(&job.job, [&jobs::link(report), &name(&job.owner), &job.priority, &age, &reason]))
    });
    table([Name("Job"), Word("User"), Number("Priority"), Number("Age"), Text("Why it waits")], rows)
}
