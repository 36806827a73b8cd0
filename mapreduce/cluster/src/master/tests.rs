//! The job table and the coordinator, over a real namespace.

use std::sync::{Arc, Mutex};

use chunkmill_common::replicated::{Context, Machine};
use chunkmill_dfs::{ChunkId, IfExists, NodeAddress, Settings};
use chunkmill_job::protocol::{Description, Splitting};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use super::coordinator::{Coordinator, Input};
use super::layout::Sources;
use super::ledger::{Distance, Ledger, Win};
use super::machine::{Answer, Cluster, Command};
use super::record::JobRecord;
use super::scheduler::LinkId;
use super::site::Site;
use super::table::{Ending, JobAnswer, JobCommand, JobTable};
use super::tree::Tree;
use crate::hold::{attempt_place, place};
use crate::ids::{AttemptId, JobId, MapsHash, OutputName, TaskId};
use crate::link::{Hello, Made, Notice, Order, Success};
use crate::portable::Portable;
use crate::report::{AttemptLog, Attempts};
use crate::spec::{JobSpec, Options, PipelineStage};

/// A master whose log is applied at once. Its input is two files, so every job has two maps and no reduces.
#[derive(Clone)]
struct Bench(Arc<Mutex<(Cluster, u64)>>);

fn context(index: u64) -> Context {
    Context { index, time_ms: index, uptime_ms: index, era: 1, generation: 0, random: index }
}

impl Bench {
    fn new() -> Self {
        let mut cluster = Cluster::default();
        cluster.begin_era(context(1));
        for path in ["/in/a", "/in/b"] {
            cluster.namespace.create_empty_file(&place(None, path).unwrap(), IfExists::Refuse).unwrap();
        }
        Self(Arc::new(Mutex::new((cluster, 1))))
    }

    fn with<R>(&self, act: impl FnOnce(&mut Cluster) -> R) -> R {
        act(&mut self.0.lock().unwrap().0)
    }

    fn apply(&self, command: JobCommand) -> JobAnswer {
        let (cluster, index) = &mut *self.0.lock().unwrap();
        *index += 1;
        let Answer::Job(answer) = cluster.apply(context(*index), Command::Job(command)) else { unreachable!() };
        answer
    }

    fn submit(&self, output: &str, change: impl FnOnce(&mut Options)) -> Result<JobId, String> {
        let mut options = Options { inputs: vec!["/in".into()], output: output.into(), ..Options::default() };
        change(&mut options);
        let (name, splitting) = ("test".into(), Splitting::Anywhere);
        let description =
            Description { name, default_reducers: Some(0), ranged: false, splitting, gather: false, positional: false };
        let spec = Portable::new(JobSpec { description, shipments: Vec::new(), options });
        match self.apply(JobCommand::Submit { owner: "me".into(), spec, uploads: None }) {
            JobAnswer::Submitted(job) => Ok(job),
            other => Err(format!("{other:?}")),
        }
    }

    /// Each map writes one part file into `folder` of the output.
    fn finish(&self, job: JobId, folder: &str) {
        for number in 0..2 {
            let (attempt, name) =
                (AttemptId { job, task: TaskId::map(number), serial: 1 }, format!("{folder}/part-{number}"));
            self.with(|cluster| {
                let file = attempt_place(cluster.jobs.get(job).unwrap().hold, &attempt.folder(), &name).unwrap();
                cluster.namespace.create_empty_file(&file, IfExists::Refuse).unwrap();
            });
            let success = success(job, attempt.task, Made::Part, vec![name]);
            let win = Box::new(Win { task: attempt.task, node: "node".into(), distance: Distance::Node, success });
            self.apply(JobCommand::Win { job, win, attempts: Attempts::default() });
        }
        self.apply(JobCommand::Publish { job, attempts: Attempts::default() });
    }

    fn has(&self, path: &str) -> bool {
        self.with(|cluster| cluster.namespace.kind(path).is_some())
    }
}

impl Site for Bench {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R {
        self.with(|cluster| look(&cluster.jobs))
    }

    fn log(&self, command: JobCommand) -> BoxFuture<'static, Option<JobAnswer>> {
        ready(Some(self.apply(command))).boxed()
    }

    fn sources(&self, _: &JobRecord) -> Sources {
        Sources::default()
    }

    fn holders(&self, _: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>> {
        Vec::new()
    }

    fn settings(&self) -> Settings {
        Settings::default()
    }

    fn trash_bytes(&self) -> Option<u64> {
        None
    }

    fn remember(&self, _: AttemptId, _: &AttemptLog) {}
}

fn lead_one_worker(bench: &Bench) -> (Coordinator<Bench>, tokio::sync::mpsc::UnboundedReceiver<Order>) {
    let mut coordinator = Coordinator::new(bench.clone());
    coordinator.follow_table(false);
    let (orders, ordered) = tokio::sync::mpsc::unbounded_channel();
    let hello = Hello { slots: 1, memory_bytes: 1 << 30, running: Vec::new() };
    coordinator.take(Input::Linked {
        link: LinkId(0),
        node: "node".into(),
        rack: "rack".into(),
        address: None,
        hello,
        orders,
    });
    (coordinator, ordered)
}

fn success(job: JobId, task: TaskId, made: Made, files: Vec<String>) -> Success {
    let (counters, skipped) = (Default::default(), Portable::new(Vec::new()));
    Success { attempt: AttemptId { job, task, serial: 1 }, made, counters, skipped, files }
}

#[test]
fn offers_whose_files_are_gone_are_turned_down_once_and_their_tasks_run() {
    let bench = Bench::new();
    let job = bench.submit("/out", |_| {}).unwrap();
    let (mut coordinator, mut ordered) = lead_one_worker(&bench);
    let mut orders = std::iter::from_fn(|| ordered.try_recv().ok());
    let brief =
        orders.find_map(|order| if let Order::Open(brief) = order { Some(brief.serial) } else { None }).unwrap();
    let offers = (0..2).map(|number| success(job, TaskId::map(number), Made::Part, vec!["gone".into()])).collect();
    coordinator.take(Input::Notice { link: LinkId(0), notice: Notice::Offers { job, brief, offers } });
    while coordinator.hear_log().now_or_never() == Some(true) {}
    let orders: Vec<_> = orders.collect();
    assert!(matches!(orders[..], [Order::Start { .. }, Order::Kill(_), Order::Start { .. }]), "{orders:?}");
}

#[test]
fn a_logged_reduce_counts_only_while_the_maps_that_it_read_are_the_winners() {
    let (mut ledger, job, mut read) = (Ledger::default(), JobId { number: 1, era: 1 }, MapsHash::default());
    let mut log = |task, made| {
        let success = success(job, task, made, Vec::new());
        ledger.record(Win { task, node: "node".into(), distance: Distance::Node, success }, false);
        ledger.is_complete(1, 1)
    };
    let output = |digest| Made::MapOutput { name: OutputName { split_key: 0, digest }, bytes: 1 };
    read.add(0, 7);
    assert!(!log(TaskId::map(0), output(7)));
    assert!(log(TaskId::reduce(0), Made::Reduced { read, bytes: 1, heavy_keys: Vec::new() }));
    assert!(!log(TaskId::map(0), output(8)));
}

#[test]
fn two_jobs_may_end_between_two_looks_at_the_table() {
    let bench = Bench::new();
    let jobs = ["/one", "/two"].map(|output| bench.submit(output, |_| {}).unwrap());
    let (mut coordinator, mut ordered) = lead_one_worker(&bench);
    for job in jobs {
        bench.apply(JobCommand::End { job, ending: Ending::Killed { by: "me".into() }, attempts: None });
    }
    coordinator.follow_table(false);
    let orders = std::iter::from_fn(|| ordered.try_recv().ok());
    let closed: Vec<_> =
        orders.filter_map(|order| if let Order::Close(job) = order { Some(job) } else { None }).collect();
    assert_eq!(closed, jobs);
}

#[test]
fn a_stage_that_added_to_a_folder_does_not_own_it() {
    let bench = Bench::new();
    bench.finish(bench.submit("/days", |_| {}).unwrap(), "monday");
    let stage = |options: &mut Options, overwrite| {
        options.stage = Some(PipelineStage { pipeline: "daily".into(), name: "add".into(), force: true });
        (options.overwrite, options.setup.output.folders_by_key) = (overwrite, true);
    };
    bench.finish(bench.submit("/days", |options| stage(options, true)).unwrap(), "tuesday");
    assert!(bench.has("/days/monday/part-0") && bench.has("/days/tuesday/part-1"));
    let refusal = bench.submit("/days", |options| stage(options, false)).unwrap_err();
    assert!(refusal.contains("this stage did not write"), "{refusal}");
}

#[test]
fn a_winner_cannot_name_a_file_outside_the_output() {
    let bench = Bench::new();
    bench.finish(bench.submit("/days", |_| {}).unwrap(), "monday");
    let merge = |options: &mut Options| (options.overwrite, options.setup.output.folders_by_key) = (true, true);
    bench.finish(bench.submit("/days", merge).unwrap(), "../in");
    assert!(bench.has("/in/a") && !bench.has("/in/part-0"));
}

#[test]
fn an_output_that_appears_meanwhile_is_not_replaced() {
    let bench = Bench::new();
    let job = bench.submit("/out", |_| {}).unwrap();
    bench
        .with(|cluster| cluster.namespace.create_empty_file(&place(None, "/out/mine").unwrap(), IfExists::Refuse))
        .unwrap();
    bench.finish(job, "parts");
    assert!(bench.has("/out/mine") && !bench.has("/out/parts"));
    let error = bench.peek(|table| table.get(job).unwrap().report(0).error).unwrap();
    assert!(error.contains("already exists"), "{error}");
}

#[test]
fn the_engines_buffers_leave_room_under_a_memory_limit() {
    let bench = Bench::new();
    let buffers = |output, limit| {
        let job = bench.submit(output, |options| options.memory_limit_bytes = limit).unwrap();
        bench.peek(|table| table.get(job).unwrap().memory_bytes)
    };
    assert_eq!(
        [buffers("/a", None), buffers("/b", Some(200 << 20)), buffers("/c", Some(8 << 30))],
        [256 << 20, 100 << 20, 256 << 20]
    );
}
