//! Runs graphs that are built in code on a local client, with real tasks.

use std::fs;
use std::future::pending;
use std::path::Path;

use chunkmill_mapreduce::{Client, Error, Job, JobState};
use chunkmill_mapreduce_client::{ClientExt, JobExt};
use chunkmill_pipeline::{
    Execution, Pipeline, PipelineError, PipelineEvent, PipelineReport, StageError, StageOutcome, Storage,
};
use chunkmill_streaming::Script;
use tokio::sync::Notify;

fn main() {
    chunkmill_task::runtime::serve_if_task(&chunkmill_builtin::program());
    let root = tempfile::tempdir().unwrap();
    // SAFETY: no other thread has started.
    unsafe { std::env::set_var("XDG_CACHE_HOME", root.path().join("cache")) };
    let folder = |name: &str| {
        let folder = root.path().join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("text"), "b a b\nc b a\n").unwrap();
        folder
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        stages_run_in_order_and_only_when_changed(&folder("order")).await;
        a_failure_blocks_only_its_dependents(&folder("failure")).await;
        cancelling_kills_the_running_job(&folder("cancel")).await;
        a_mistake_in_any_stage_is_found_before_the_first_starts(&folder("mistake")).await;
    });
}

fn client() -> Client {
    Client::local_with(chunkmill_builtin::program)
}

fn built_in(folder: &Path, name: &str, input: &str, output: &str) -> Job {
    Job::built_in(name).input(input).output(output).relative_to(folder)
}

fn script(folder: &Path, mapper: &str, input: &str, output: &str) -> Job {
    let mut job = built_in(folder, "", input, output);
    Script { mapper: Some(mapper.to_owned()), ..Script::default() }.configure(&mut job.options_mut().setup);
    job
}

async fn prepared(pipeline: &Pipeline) -> Execution {
    pipeline.clone().plan(Storage::Local).unwrap().prepare(&client()).await.unwrap()
}

fn outcomes(report: &PipelineReport) -> Vec<String> {
    let word = |outcome: &StageOutcome| match outcome {
        StageOutcome::Succeeded(_) => "succeeded".to_owned(),
        StageOutcome::Failed(StageError::Job(report)) if report.state == JobState::Killed => "killed".to_owned(),
        StageOutcome::Failed(StageError::Job(_)) => "failed".to_owned(),
        StageOutcome::Blocked { by } => format!("blocked by {by}"),
        other => format!("{other:?}"),
    };
    report.stages.iter().map(|stage| format!("{} {}", stage.name, word(&stage.outcome))).collect()
}

async fn stages_run_in_order_and_only_when_changed(folder: &Path) {
    let pipeline = Pipeline::new("order")
        .stage("top", built_in(folder, "top", "counts", "top").param("n", 2))
        .stage("count", built_in(folder, "wordcount", "text", "counts"));
    let plan = pipeline.clone().plan(Storage::Local).unwrap();
    assert_eq!(Vec::from_iter(plan.stages()), [("count", vec![]), ("top", vec!["count"])]);

    let dry = prepared(&pipeline).await.dry_run(pending(), |_| {}).await;
    assert_eq!(outcomes(&dry), ["count WouldRun", "top blocked by count"]);
    assert!(!folder.join("counts").exists());

    let mut events = Vec::new();
    let on_event = |event: PipelineEvent| match event {
        PipelineEvent::Started { stage, .. } => events.push(format!("{stage} started")),
        PipelineEvent::Ended { stage, .. } => events.push(format!("{stage} ended")),
        _ => {}
    };
    let first = prepared(&pipeline).await.run(pending(), on_event).await;
    assert_eq!(outcomes(&first), ["count succeeded", "top succeeded"]);
    assert_eq!(events, ["count started", "count ended", "top started", "top ended"]);
    assert_eq!(fs::read_to_string(folder.join("top/part-00000")).unwrap(), "b\t3\na\t2\n");

    // A pipeline can run as a task of its own.
    let forced = tokio::spawn(async move { pipeline.force("top").run(&client()).await }).await.unwrap().unwrap();
    assert_eq!(outcomes(&forced), ["count Unchanged", "top succeeded"]);
}

async fn a_failure_blocks_only_its_dependents(folder: &Path) {
    let pipeline = Pipeline::new("failure")
        .stage("top", built_in(folder, "top", "text", "top"))
        .stage("after", built_in(folder, "sort", "top", "after"))
        .stage("beside", built_in(folder, "sort", "text", "beside"));
    // The text has no counts, so `top` fails on it.
    let report = pipeline.run(&client()).await.unwrap();
    assert_eq!(outcomes(&report), ["top failed", "after blocked by top", "beside succeeded"]);
    assert!(!report.succeeded() && !report.cancelled);
}

async fn cancelling_kills_the_running_job(folder: &Path) {
    let pipeline = Pipeline::new("cancel")
        .stage("slow", script(folder, "sleep 600", "text", "slow"))
        .stage("after", built_in(folder, "sort", "slow", "after"));
    let early = prepared(&pipeline).await.run(async {}, |event| panic!("{event:?}")).await;
    assert_eq!(outcomes(&early), ["slow Cancelled", "after blocked by slow"]);

    let started = Notify::new();
    let report = prepared(&pipeline).await.run(started.notified(), |_| started.notify_one()).await;
    assert_eq!(outcomes(&report), ["slow killed", "after blocked by slow"]);
    assert!(report.cancelled && !folder.join("slow").exists());
}

async fn a_mistake_in_any_stage_is_found_before_the_first_starts(folder: &Path) {
    let pipeline = Pipeline::new("mistake")
        .stage("count", built_in(folder, "wordcount", "text", "counts"))
        .stage("top", built_in(folder, "top", "counts", "top").param("m", 2));
    let for_cluster = pipeline.clone().plan(Storage::Cluster).unwrap().prepare(&client()).await;
    assert!(matches!(for_cluster, Err(PipelineError::WrongStorage)));
    let error = pipeline.run(&client()).await.unwrap_err();
    assert!(matches!(&error, PipelineError::Stage { stage, source: Error::Usage(_) } if stage == "top"), "{error:?}");
    assert!(!folder.join("counts").exists());
}
