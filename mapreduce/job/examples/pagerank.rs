//! PageRank, iterated by a driver until it settles. One executable is both the driver and the jobs that it ships.
//!
//! `pagerank CLUSTER_FOLDER /links /pagerank`, or `pagerank --local links pagerank`
//!
//! Each line of the input names a page and then pages that it links to. The result is `page TAB rank` in the folder
//! `ranks` of the output. The mean rank is 1.

use chunkmill_job::{Emitter, Format, Job, Output, Program, Record, Result, Setup, Values};
use chunkmill_mapreduce::{self as mapreduce, Client, JobReport};
use serde::{Deserialize, Serialize};

const DAMPING: f64 = 0.85;
/// The mean change of a rank at which the driver stops.
const TOLERANCE: f64 = 1e-3;
const MAX_ROUNDS: u32 = 100;
/// Counters are whole numbers, so ranks are counted in billionths.
const UNIT: f64 = 1e9;

#[derive(Default, Serialize, Deserialize)]
struct Page {
    rank: f64,
    links: Vec<String>,
}

/// Writes a page for the next round, and counts what the driver needs to set that round up.
fn write_page(name: &str, page: &Page, out: &mut Output) -> Result {
    out.task().count("pagerank", "pages", 1);
    if page.links.is_empty() {
        out.task().count("pagerank", "stranded", (page.rank * UNIT).round() as i64);
    }
    out.write(name, page)
}

/// Turns the text into typed pages of rank 1.
struct Parse;

impl Job for Parse {
    type Key<'a> = &'a str;
    type Value = Option<String>;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.output(Format::Kv).require_reduce();
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        let mut names = line.text()?.split_whitespace();
        let Some(page) = names.next() else { return Ok(()) };
        out.emit(page, None);
        for target in names {
            out.emit(page, Some(target.to_owned()));
            out.emit(target, None);
        }
        Ok(())
    }

    fn reduce(&mut self, name: &str, links: Values<Option<String>>, out: &mut Output) -> Result {
        write_page(name, &Page { rank: 1.0, links: links.flatten().collect() }, out)
    }
}

/// Each page shares its rank among its links.
struct Round {
    /// What every page gets of the rank of those that have no links.
    stranded_share: f64,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Page(Page),
    Share(f64),
}

impl Job for Round {
    type Key<'a> = &'a str;
    type Value = Message;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.input(Format::Kv).output(Format::Kv).require_reduce();
        Ok(Self { stranded_share: setup.required("stranded-share")? })
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        let (name, page): (&str, Page) = record.pair()?;
        for link in &page.links {
            out.emit(link, Message::Share(page.rank / page.links.len() as f64));
        }
        out.emit(name, Message::Page(page));
        Ok(())
    }

    fn reduce(&mut self, name: &str, messages: Values<Message>, out: &mut Output) -> Result {
        let (mut old, mut received) = (Page::default(), self.stranded_share);
        for message in messages {
            match message {
                Message::Page(page) => old = page,
                Message::Share(share) => received += share,
            }
        }
        let rank = 1.0 - DAMPING + DAMPING * received;
        out.task().count("pagerank", "change", ((rank - old.rank).abs() * UNIT).round() as i64);
        write_page(name, &Page { rank, ..old }, out)
    }
}

/// Writes the ranks as text.
struct Show;

impl Job for Show {
    type Key<'a> = &'a str;
    type Value = f64;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.input(Format::Kv).default_reducers(0);
        Ok(Self)
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        let (name, page): (&str, Page) = record.pair()?;
        out.emit(name, page.rank);
        Ok(())
    }
}

async fn drive(client: Client, links: &str, output: &str) -> Result {
    let program = std::env::current_exe()?;
    let job = |name, input: &str, folder: &str| {
        mapreduce::Job::program(&program).job(name).input(input).output(format!("{output}/{folder}")).overwrite(true)
    };
    let run = async |job| -> Result<JobReport> {
        let report = client.run(job).await?;
        report.error.clone().map_or(Ok(report), |error| Err(error.into()))
    };
    let mean = |report: &JobReport, counter| {
        report.counter("pagerank", counter) as f64 / UNIT / report.counter("pagerank", "pages").max(1) as f64
    };

    let mut last = run(job("parse", links, "pages-0")).await?;
    for round in 1..=MAX_ROUNDS {
        // Two folders take turns, since a job cannot replace its own input.
        let next = job("round", &last.output, &format!("pages-{}", round % 2));
        last = run(next.param("stranded-share", mean(&last, "stranded"))).await?;
        eprintln!("round {round}: ranks moved by {:.6}", mean(&last, "change"));
        if mean(&last, "change") < TOLERANCE {
            return run(job("show", &last.output, "ranks")).await.map(drop);
        }
    }
    Err(format!("the ranks did not settle in {MAX_ROUNDS} rounds").into())
}

fn main() -> Result {
    Program::new().job::<Parse>("parse").job::<Round>("round").job::<Show>("show").serve_if_task();

    let Ok([cluster, links, output]) = <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1))) else {
        eprintln!("usage: pagerank CLUSTER_FOLDER|--local LINKS OUTPUT");
        std::process::exit(2);
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let client = if cluster == "--local" { Client::local() } else { Client::connect(cluster)? };
        drive(client, &links, &output).await
    })
}
