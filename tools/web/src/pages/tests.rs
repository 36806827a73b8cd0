//! Checks the size of a large job's page, the cluster's health, the links between pages, and how numbers are written.

use chunkmill_dfs::{ClusterStatus, MasterStatus, NodeAddress, NodeState, NodeStatus, OtherRelease};
use chunkmill_mapreduce::JobReport;
use chunkmill_mapreduce_master::history::timeline::{JobTimeline, TimelineEvent};
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_server::overview::{JobDetails, JobView};
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};
use chunkmill_task::protocol::{Description, Splitting};

use super::{components, health};
use crate::text::{number, span};

const JOB: JobId = JobId { number: 1, era: 0 };
const STRAGGLER: u32 = 4321;

/// On 100 nodes, with one straggler early on, and one attempt in a hundred failing.
fn large_job(maps: u32, reduces: u32) -> JobView {
    let mut timeline = JobTimeline::default();
    let nodes: Vec<_> = (0..100).map(|node| format!("node-{node}")).collect();
    let attempt = |task| AttemptId { job: JOB, task, serial: 0 };
    let counters = [("task".to_owned(), [("map_input_bytes".to_owned(), 64 << 20)].into())].into();
    let (skipped, files) = (JsonEncoded::new(Vec::new()), Vec::new());
    let success = AttemptSuccess {
        attempt: attempt(TaskId::map(0)),
        output: TaskOutput::PartFile,
        counters,
        skipped,
        files,
        parts: 0,
        columns: None,
        staged: Vec::new(),
    };
    let (succeeded, failed) = (
        AttemptOutcome::Succeeded(success.into()),
        AttemptOutcome::Failed(Failure::new(FailureCause::Task, "x".repeat(9000))),
    );
    let mut now_ms = 0;
    for (index, task) in (0..maps).map(TaskId::map).chain((0..reduces).map(TaskId::reduce)).enumerate() {
        let attempt = attempt(task);
        timeline.note(now_ms, TimelineEvent::Started { attempt, node: &nodes[index % nodes.len()] });
        if index >= maps as usize {
            timeline.note(now_ms, TimelineEvent::Shuffled { attempt, bytes: index as u64 });
            timeline.note(now_ms, TimelineEvent::SlotGranted(attempt));
        }
        now_ms += if task == TaskId::map(STRAGGLER) { 60_000 } else { 50 };
        timeline.note(
            now_ms,
            TimelineEvent::Ended { attempt, outcome: if index % 101 == 0 { &failed } else { &succeeded } },
        );
    }
    let mut report = JobReport::default();
    (report.job, report.maps, report.reduces, report.seconds) =
        (JOB.to_string(), maps, reduces, now_ms as f64 / 1000.0);
    let description = Description {
        name: "large".to_owned(),
        default_reducers: None,
        ranged: false,
        splitting: Splitting::Anywhere,
        gather: true,
        positional: false,
    };
    let spec = JobSpec { description, shipped_files: Vec::new(), options: Default::default() };
    let timeline = Some(timeline.as_of(now_ms));
    JobView { report, details: Ok(JobDetails { id: JOB, spec, running: Vec::new(), timeline }) }
}

#[test]
fn a_job_of_200_000_tasks_has_a_small_record_and_a_small_page_that_still_shows_its_straggler() {
    let job = large_job(180_000, 20_000);
    let record_bytes = chunkmill_common::codec::encode(&job.details.as_ref().unwrap().timeline).len();
    assert!(record_bytes < 256 << 10, "{record_bytes}");
    let page = super::job(&job).content.into_string();
    assert!(page.len() < 256 << 10, "{}", page.len());
    assert!(page.contains(&format!("{}: succeeded after 1 min, straggler", TaskId::map(STRAGGLER))));
}

#[test]
fn a_cluster_is_healthy_only_if_nothing_is_wrong() {
    let address = "127.0.0.1:1".parse().unwrap();
    let mut well = ClusterStatus::new("a".into(), Default::default());
    well.masters = ["a", "b", "c"].map(|name| MasterStatus::new(name.into(), address, true, None)).into();
    well.nodes = vec![NodeStatus::new(NodeAddress::new("n", "r", address), NodeState::Up); 2];
    (well.nodes[0].live, well.nodes[1].live, well.health.complete) = (true, true, true);
    let check = |change: fn(&mut ClusterStatus), tone: &str, summary: &str| {
        let mut status = well.clone();
        change(&mut status);
        let badge = health::badge(&health::problems(&status)).into_string();
        assert!(badge.contains(&format!("badge {tone}")) && badge.contains(&format!(">{summary}<")), "{badge}");
    };
    check(|_| {}, "good", "healthy");
    check(|it| it.masters[1].up = false, "bad", "a master is down");
    check(|it| (it.masters[1].up, it.health.under_replicated) = (false, 1), "bad", "a master is down");
    check(|it| it.masters[1].problem = Some("full".into()), "warn", "a disk is at fault");
    check(|it| it.nodes[0].live = false, "warn", "a node is down");
    check(|it| it.nodes.clear(), "bad", "no node is up");
    check(|it| it.health.missing = 1, "bad", "data missing");
    check(|it| it.health.under_replicated = 1, "warn", "too few copies");
    check(|it| it.health.safe_mode = true, "warn", "safe mode");
    check(|it| it.health.complete = false, "busy", "gathering reports");
    check(|it| it.other_releases = vec![OtherRelease::new("n".into(), "0.1.0".into())], "bad", "mixed releases");
}

#[test]
fn a_list_links_to_the_pages_on_either_side() {
    let starts = |from, total| {
        let links = components::pager(from, total, |from| from.to_string()).into_string();
        Vec::from_iter(links.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned())).join(" ")
    };
    let cases = [(0, 100), (0, 101), (200, 450), (400, 450), (usize::MAX, 450)];
    assert_eq!(cases.map(|(from, total)| starts(from, total)), ["", "100 100", "0 100 300 400", "0 300", "0 400"]);
}

#[test]
fn numbers_and_spans_read_well() {
    assert_eq!([0, 999, 1000, -1234567].map(number), ["0", "999", "1,000", "−1,234,567"]);
    let spans = [40, 1000, 2590, 60_000, 200_000, 7_500_000].map(span);
    assert_eq!(spans, ["40 ms", "1 s", "2.5 s", "1 min", "3 min 20 s", "2 h 5 min"]);
}
