//! Checks the size of a large job's page, and how numbers are written.

use chunkmill_mapreduce::JobReport;
use chunkmill_mapreduce_master::history::timeline::{JobTimeline, TimelineEvent};
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_server::overview::JobView;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};
use chunkmill_task::protocol::{Description, Splitting};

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
    let spec = JsonEncoded::new(JobSpec { description, shipped_files: Vec::new(), options: Default::default() });
    let timeline = Some(timeline.as_of(now_ms));
    JobView { id: JOB, report, spec, running: Vec::new(), timeline }
}

#[test]
fn a_job_of_200_000_tasks_has_a_small_record_and_a_small_page_that_still_shows_its_straggler() {
    let job = large_job(180_000, 20_000);
    let record_bytes = chunkmill_common::codec::encode(&job.timeline).len();
    assert!(record_bytes < 256 << 10, "{record_bytes}");
    let page = super::job(&job).html;
    assert!(page.len() < 256 << 10, "{}", page.len());
    assert!(page.contains(&format!("{}: succeeded after 1 min, straggler", TaskId::map(STRAGGLER))));
}

#[test]
fn numbers_and_spans_read_well() {
    assert_eq!([0, 999, 1000, -1234567].map(number), ["0", "999", "1,000", "−1,234,567"]);
    let spans = [40, 1000, 2590, 60_000, 200_000, 7_500_000].map(span);
    assert_eq!(spans, ["40 ms", "1 s", "2.5 s", "1 min", "3 min 20 s", "2 h 5 min"]);
}
