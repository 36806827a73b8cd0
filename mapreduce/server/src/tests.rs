//! The job table and the coordinator, over a real namespace.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use chunkmill_dfs::{ChunkId, IfExists, NodeAddress, Removal, Settings};
use chunkmill_dfs_state as dfs;
use chunkmill_dfs_state::{Change, ChangeOutcome, ChunkState, Commit, WriteTarget, WrittenChunk};
use chunkmill_mapreduce_master::commit::plan_publication;
use chunkmill_mapreduce_master::coordinator::backend::{CommandError, CoordinatorBackend};
use chunkmill_mapreduce_master::coordinator::{Coordinator, CoordinatorInput};
use chunkmill_mapreduce_master::file_tree::FileTree;
use chunkmill_mapreduce_master::incremental::plan_manifest;
use chunkmill_mapreduce_master::plan::plan_tasks;
use chunkmill_mapreduce_master::schedule::LinkId;
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, WorkerCommand, WorkerRegistration, WorkerUpdate};
use chunkmill_mapreduce_protocol::report::{AttemptLog, JobReport, JobReportExt};
use chunkmill_mapreduce_protocol::spec::{JobSpec, PipelineStage, SubmitOptions};
use chunkmill_mapreduce_state::hold::{Pin, attempt_place, place};
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, MapOutputId, MapOutputsDigest, TaskId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{
    AttemptCommit, AttemptSuccess, Attempts, Cluster, ClusterAnswer, ClusterCommand, DraftId, JobAnswer, JobCommand,
    JobOutcome, JobPlan, JobRecord, JobTable, LocalityLevel, OutputCommitter, PlannedJob, SubmissionCommand,
    TaskOutput, TaskResults,
};
use chunkmill_state::{Context, Machine};
use chunkmill_task::protocol::{Description, Splitting};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use crate::DfsTree;
use crate::submission::{SubmissionLog, submit};

/// A master whose log is applied at once. Its input is two files, so every job has two maps and no reduces.
#[derive(Clone)]
struct TestMaster(Arc<Mutex<(Cluster, u64)>>);

fn context(index: u64) -> Context {
    Context { index, time_ms: index, uptime_ms: index, era: 1, generation: 0, random: index }
}

impl TestMaster {
    fn new() -> Self {
        let mut cluster = Cluster::default();
        cluster.begin_era(context(1));
        for path in ["/in/a", "/in/b"] {
            cluster.dfs.namespace_mut().create_empty_file(&place(None, path).unwrap(), IfExists::Refuse).unwrap();
        }
        Self(Arc::new(Mutex::new((cluster, 1))))
    }

    fn with<R>(&self, act: impl FnOnce(&mut Cluster) -> R) -> R {
        act(&mut self.0.lock().unwrap().0)
    }

    fn apply(&self, command: JobCommand) -> JobAnswer {
        let ClusterAnswer::Job(answer) = self.apply_any(ClusterCommand::Job(command)) else { unreachable!() };
        answer
    }

    fn apply_any(&self, command: ClusterCommand) -> ClusterAnswer {
        let (cluster, index) = &mut *self.0.lock().unwrap();
        *index += 1;
        cluster.apply(context(*index), command)
    }

    fn apply_to_files(&self, command: dfs::DfsCommand) -> ChangeOutcome {
        let ClusterAnswer::Dfs(answer) = self.apply_any(ClusterCommand::Dfs(command)) else { unreachable!() };
        answer.unwrap()
    }

    fn put(&self, path: &str) -> ChunkId {
        let target =
            WriteTarget { place: place(None, path).unwrap(), if_exists: IfExists::ReplaceFile, replicas: None };
        let open = dfs::DfsCommand::OpenWrite { caller: "me".into(), target: target.clone() };
        let ChangeOutcome::Write(write) = self.apply_to_files(open) else { unreachable!() };
        let chunks = vec![WrittenChunk { number: 0, length: 10, crc: 0, nodes: Vec::new() }];
        self.apply_to_files(dfs::DfsCommand::Commit(Commit { write, target, stamp: 1.into(), chunks }));
        write.first_chunk()
    }

    fn remove(&self, path: &str, skip_trash: bool) {
        let (place, removal) = (place(None, path).unwrap(), Removal::default().skip_trash(skip_trash));
        self.change(Change::Remove { place, removal });
    }

    fn change(&self, change: Change) {
        self.apply_to_files(dfs::DfsCommand::Change { caller: "me".into(), change });
        while self.with(|cluster| cluster.dfs.namespace().needs_sweep(cluster.dfs.namespace().uptime())) {
            self.apply_to_files(dfs::DfsCommand::Sweep);
        }
    }

    fn record(&self, job: JobId) -> (JobRecord, JobSpec) {
        let record = self.with(|cluster| cluster.jobs.get(job).unwrap().clone());
        (record.clone(), JobSpec::of(&record).unwrap())
    }

    fn publication(&self, job: JobId) -> JobCommand {
        let (record, spec) = self.record(job);
        match self.with(|cluster| plan_publication(&DfsTree(&cluster.dfs), &record, &spec, "")) {
            Ok(publication) => {
                JobCommand::Publish { job, attempts: Attempts::default(), publication: publication.into() }
            }
            Err(error) => JobCommand::End { job, outcome: JobOutcome::failure(error.to_string()), attempts: None },
        }
    }

    fn submit(&self, output: &str, change: impl FnOnce(&mut SubmitOptions)) -> Result<JobId, String> {
        self.submit_amid(output, change, |_| {})
    }

    /// `interfere` is called before each entry of the submission. The job's tasks are listed too.
    fn submit_amid(
        &self,
        output: &str,
        change: impl FnOnce(&mut SubmitOptions),
        interfere: impl Fn(&SubmissionCommand),
    ) -> Result<JobId, String> {
        let mut options =
            SubmitOptions { inputs: vec!["/in".into()], output: output.into(), ..SubmitOptions::default() };
        change(&mut options);
        let (name, splitting) = ("test".into(), Splitting::Anywhere);
        let description =
            Description { name, default_reducers: Some(0), ranged: false, splitting, gather: false, positional: false };
        let spec = JobSpec { description, shipped_files: Vec::new(), options };
        let Some(Ok(answer)) = submit(&InterferingLog(self, interfere), DraftId(0), "me", &spec, None).now_or_never()
        else {
            unreachable!()
        };
        let JobAnswer::Submitted(job) = answer else { return Err(format!("{answer:?}")) };
        self.task_entries(job).into_iter().for_each(|entry| drop(self.apply(entry)));
        Ok(job)
    }

    fn task_entries(&self, job: JobId) -> Vec<JobCommand> {
        let (record, spec) = self.record(job);
        self.with(|cluster| plan_tasks((&cluster.jobs, &DfsTree(&cluster.dfs), None), &record, &spec, 1)).unwrap()
    }

    fn finish(&self, job: JobId, folder: &str) {
        self.run_maps(job, folder);
        self.apply(self.publication(job));
    }

    /// Each map writes one part file into `folder` of the output.
    fn run_maps(&self, job: JobId, folder: &str) {
        self.run_maps_as(job, folder, TaskOutput::PartFile);
    }

    fn run_maps_as(&self, job: JobId, folder: &str, output: TaskOutput) {
        for number in 0..2 {
            let (attempt, name) =
                (AttemptId { job, task: TaskId::map(number), serial: 1 }, format!("{folder}/part-0000{number}"));
            self.with(|cluster| {
                let file = attempt_place(cluster.jobs.get(job).unwrap().hold, &attempt.folder(), &name).unwrap();
                cluster.dfs.namespace_mut().create_empty_file(&file, IfExists::Refuse).unwrap();
            });
            let success = success(job, attempt.task, output.clone(), vec![name]);
            let commit = Box::new(AttemptCommit {
                task: attempt.task,
                node: "node".into(),
                locality: LocalityLevel::Node,
                success,
            });
            self.apply(JobCommand::CommitAttempt { job, commit, attempts: Attempts::default() });
        }
    }

    fn has(&self, path: &str) -> bool {
        self.with(|cluster| DfsTree(&cluster.dfs).kind(path).is_some())
    }
}

impl CoordinatorBackend for TestMaster {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R {
        self.with(|cluster| look(&cluster.jobs))
    }

    fn log(&self, command: JobCommand) -> BoxFuture<'static, Result<JobAnswer, CommandError>> {
        ready(Ok(self.apply(command))).boxed()
    }

    fn plan<R: Send + 'static>(&self, work: impl FnOnce(&JobTable, &dyn FileTree) -> R) -> BoxFuture<'static, R> {
        ready(self.with(|cluster| work(&cluster.jobs, &DfsTree(&cluster.dfs)))).boxed()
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

    fn record_attempt(&self, _: AttemptId, _: &AttemptOutcome, _: &AttemptLog) {}
}

struct InterferingLog<'a, F>(&'a TestMaster, F);

impl<F: Fn(&SubmissionCommand)> SubmissionLog for InterferingLog<'_, F> {
    type Error = Infallible;

    async fn plan<R: Send + 'static>(&self, work: impl FnOnce(&Cluster) -> R) -> Result<R, Infallible> {
        Ok(self.peek(work))
    }

    fn peek<R>(&self, look: impl FnOnce(&Cluster) -> R) -> R {
        self.0.with(|cluster| look(cluster))
    }

    async fn propose(&self, command: SubmissionCommand, _: bool) -> Result<JobAnswer, Infallible> {
        self.1(&command);
        let ClusterAnswer::Job(answer) = self.0.apply_any(ClusterCommand::Submission(command)) else { unreachable!() };
        Ok(answer)
    }

    fn send(&self, command: SubmissionCommand) {
        self.0.apply_any(ClusterCommand::Submission(command));
    }
}

fn lead_one_worker(
    master: &TestMaster,
) -> (Coordinator<TestMaster>, tokio::sync::mpsc::UnboundedReceiver<WorkerCommand>) {
    let mut coordinator = Coordinator::new(master.clone());
    coordinator.follow_table(false);
    let (commands, queued) = tokio::sync::mpsc::unbounded_channel();
    let registration = WorkerRegistration { slots: 1, memory_bytes: 1 << 30, ..WorkerRegistration::default() };
    coordinator.handle(CoordinatorInput::Linked {
        link: LinkId(0),
        node: "node".into(),
        rack: "rack".into(),
        address: None,
        registration,
        commands,
    });
    (coordinator, queued)
}

fn success(job: JobId, task: TaskId, output: TaskOutput, files: Vec<String>) -> AttemptSuccess {
    let (counters, skipped) = (Default::default(), JsonEncoded::new(Vec::new()));
    AttemptSuccess {
        attempt: AttemptId { job, task, serial: 1 },
        output,
        counters,
        skipped,
        parts: files.len() as u32,
        files,
        columns: None,
        staged: Vec::new(),
    }
}

#[test]
fn recovered_attempts_whose_files_are_gone_are_turned_down_once_and_their_tasks_run() {
    let master = TestMaster::new();
    let job = master.submit("/out", |_| {}).unwrap();
    let (mut coordinator, mut queued) = lead_one_worker(&master);
    let mut commands = std::iter::from_fn(|| queued.try_recv().ok());
    let description_serial = commands
        .find_map(
            |command| if let WorkerCommand::Open(description) = command { Some(description.serial) } else { None },
        )
        .unwrap();
    let successes =
        (0..2).map(|number| success(job, TaskId::map(number), TaskOutput::PartFile, vec!["gone".into()])).collect();
    coordinator.handle(CoordinatorInput::WorkerUpdate {
        link: LinkId(0),
        update: WorkerUpdate::FinishedAttempts { job, description_serial, successes },
    });
    while coordinator.process_log_answer().now_or_never() == Some(true) {}
    let commands: Vec<_> = commands.collect();
    assert!(
        matches!(commands[..], [WorkerCommand::Start { .. }, WorkerCommand::Kill(_), WorkerCommand::Start { .. }]),
        "{commands:?}"
    );
}

#[test]
fn a_logged_reduce_counts_only_while_the_maps_that_it_read_are_the_committed_ones() {
    let (mut results, job, mut read) =
        (TaskResults::default(), JobId { number: 1, era: 1 }, MapOutputsDigest::default());
    let mut log = |task, output| {
        let success = success(job, task, output, Vec::new());
        results.record(AttemptCommit { task, node: "node".into(), locality: LocalityLevel::Node, success }, false);
        results.is_complete(1, 1)
    };
    let map_output = |digest| TaskOutput::MapOutput { name: MapOutputId { split_key: 0, digest }, bytes: 1 };
    read.add(0, 7);
    assert!(!log(TaskId::map(0), map_output(7)));
    assert!(log(TaskId::reduce(0), TaskOutput::Reduced { read, bytes: 1, heavy_keys: Vec::new() }));
    assert!(!log(TaskId::map(0), map_output(8)));
}

#[test]
fn two_jobs_may_end_between_two_looks_at_the_table() {
    let master = TestMaster::new();
    let jobs = ["/one", "/two"].map(|output| master.submit(output, |_| {}).unwrap());
    let (mut coordinator, mut queued) = lead_one_worker(&master);
    for job in jobs {
        master.apply(JobCommand::End { job, outcome: JobOutcome::Killed { by: "me".into() }, attempts: None });
    }
    coordinator.follow_table(false);
    let commands = std::iter::from_fn(|| queued.try_recv().ok());
    let closed: Vec<_> =
        commands.filter_map(|command| if let WorkerCommand::Close(job) = command { Some(job) } else { None }).collect();
    assert_eq!(closed, jobs);
}

#[test]
fn a_stage_that_added_to_a_folder_does_not_own_it() {
    let master = TestMaster::new();
    master.finish(master.submit("/days", |_| {}).unwrap(), "monday");
    let stage = |options: &mut SubmitOptions, overwrite| {
        options.stage = Some(PipelineStage { pipeline: "daily".into(), name: "add".into(), force: true });
        (options.overwrite, options.setup.output.folders_by_key) = (overwrite, true);
    };
    master.finish(master.submit("/days", |options| stage(options, true)).unwrap(), "tuesday");
    assert!(master.has("/days/monday/part-00000") && master.has("/days/tuesday/part-00001"));
    let refusal = master.submit("/days", |options| stage(options, false)).unwrap_err();
    assert!(refusal.contains("this stage did not write"), "{refusal}");
}

#[test]
fn a_committed_attempt_cannot_name_a_file_outside_the_output() {
    let master = TestMaster::new();
    master.finish(master.submit("/days", |_| {}).unwrap(), "monday");
    let merge = |options: &mut SubmitOptions| (options.overwrite, options.setup.output.folders_by_key) = (true, true);
    master.finish(master.submit("/days", merge).unwrap(), "../in");
    assert!(master.has("/in/a") && !master.has("/in/part-00000"));
}

#[test]
fn an_output_that_appears_meanwhile_is_not_replaced() {
    let master = TestMaster::new();
    let job = master.submit("/out", |_| {}).unwrap();
    master
        .with(|cluster| {
            cluster.dfs.namespace_mut().create_empty_file(&place(None, "/out/mine").unwrap(), IfExists::Refuse)
        })
        .unwrap();
    master.finish(job, "parts");
    assert!(master.has("/out/mine") && !master.has("/out/parts"));
    let error = JobReport::of(&master.record(job).0, 0).error.unwrap();
    assert!(error.contains("already exists"), "{error}");
}

#[test]
fn the_engines_buffers_leave_memory_free_under_a_memory_limit() {
    let master = TestMaster::new();
    let buffers = |output, limit| {
        let job = master.submit(output, |options| options.memory_limit_bytes = limit).unwrap();
        master.peek(|table| table.get(job).unwrap().plan.memory_bytes)
    };
    assert_eq!(
        [buffers("/a", None), buffers("/b", Some(200 << 20)), buffers("/c", Some(8 << 30))],
        [256 << 20, 100 << 20, 256 << 20]
    );
}

#[test]
fn a_job_reads_its_files_as_they_were_planned_or_is_planned_again() {
    for (skip_trash, expected) in [(false, &["/in/a", "/in/b", "/in/c"][..]), (true, &["/in/a", "/in/b"])] {
        let (master, is_first) = (TestMaster::new(), Cell::new(true));
        master.put("/in/c");
        let remove = |_: &SubmissionCommand| _ = is_first.replace(false).then(|| master.remove("/in/c", skip_trash));
        let job = master.submit_amid("/out", |_| {}, remove).unwrap();
        assert!(master.record(job).0.inputs.files.iter().map(|file| &file.path).eq(expected));
        assert_eq!(master.with(|cluster| cluster.dfs.namespace().space().scratch.files), expected.len() as u64);
    }
}

#[test]
fn a_plan_whose_output_or_draft_has_changed_admits_nothing() {
    let interferences: [fn(&TestMaster); 2] = [
        |master| _ = master.put("/out/mine"),
        |master| master.with(|cluster| cluster.begin_era(Context { era: 2, ..context(9) })),
    ];
    for interfere in interferences {
        let master = TestMaster::new();
        let at_the_end = |entry: &_| _ = matches!(entry, SubmissionCommand::Admit { .. }).then(|| interfere(&master));
        assert!(master.submit_amid("/out", |_| {}, at_the_end).is_err());
        assert_eq!(
            master.with(|cluster| (cluster.jobs.all().count(), cluster.dfs.namespace().space().scratch.files)),
            (0, 0)
        );
    }
}

#[test]
fn a_publication_is_rejected_once_the_output_or_a_committed_attempt_has_changed() {
    let interferences: [fn(&TestMaster, JobId); 2] =
        [|master, _| _ = master.put("/out/mine"), |master, job| master.run_maps(job, "other")];
    for interfere in interferences {
        let master = TestMaster::new();
        let job = master.submit("/out", |_| {}).unwrap();
        master.run_maps(job, "parts");
        let publication = master.publication(job);
        interfere(&master, job);
        assert!(matches!(master.apply(publication), JobAnswer::Rejected));
        assert!(!master.has("/out/_SUCCESS"));
    }
}

#[test]
fn a_failed_job_can_be_replayed_from_the_trash_and_keeps_no_bytes_alive() {
    let master = TestMaster::new();
    let chunk = master.put("/in/a");
    let job = master.submit("/out", |_| {}).unwrap();
    master.apply(JobCommand::End { job, outcome: JobOutcome::failure("no room".into()), attempts: None });
    let extents = || {
        master.with(|it| {
            chunkmill_mapreduce_master::history::replay_inputs::extents(
                it.dfs.namespace(),
                it.jobs.get(job).unwrap(),
                Pin::Input(0),
            )
        })
    };
    master.remove("/in/a", false);
    assert_eq!(extents().unwrap()[0].chunk, chunk);
    let same_content = master.put("/in/a");
    assert_eq!(extents().unwrap()[0].chunk, same_content);
    master.remove("/in/a", true);
    master.change(Change::EmptyTrash);
    assert_eq!(master.with(|cluster| cluster.dfs.namespace().chunk_state(chunk)), ChunkState::Dead);
    assert!(extents().unwrap_err().to_string().contains("its input /in/a has been removed"));

    master.0.lock().unwrap().1 += Settings::default().trash_for.as_millis() as u64;
    master.change(Change::EmptyTrash);
    assert_eq!(master.record(job).0.inputs.count(), 0);
}

#[test]
fn reuse_may_be_logged_again_by_a_new_leader_and_takes_no_file_that_has_changed() {
    let master = TestMaster::new();
    let incremental = |output| master.submit(output, |options| options.incremental = true).unwrap();
    let first = incremental("/first");
    master.run_maps_as(first, "parts", TaskOutput::ReusableParts { used_number: false });
    let (record, spec) = master.record(first);
    let manifest = master.with(|cluster| plan_manifest(&cluster.jobs, &DfsTree(&cluster.dfs), &record, &spec, 0));
    for entry in manifest.iter().chain(&manifest).cloned().chain([master.publication(first)]) {
        master.apply(entry);
    }
    assert_eq!(master.with(|cluster| cluster.jobs.earlier_runs.all().next().unwrap().manifest.results().count()), 2);

    let second = incremental("/second");
    let list_anew = |release: &str| {
        master.apply(JobCommand::StartOver { job: second, release: release.into() });
        master.task_entries(second)
    };
    let entries = list_anew("1");
    master.apply(entries[0].clone());
    entries.into_iter().for_each(|entry| drop(master.apply(entry)));
    let (record, _) = master.record(second);
    assert!(record.is_complete() && record.results.totals().maps_reused == 2 && record.run.manifest.reused.len() == 2);

    let entries = list_anew("2");
    master.put("/first/parts/part-00001");
    entries.into_iter().for_each(|entry| drop(master.apply(entry)));
    let (record, _) = master.record(second);
    assert!(matches!(record.outcome(), Some(JobOutcome::Failed { error, .. }) if error.contains("just been changed")));
}

#[test]
fn a_job_of_another_release_starts_over_and_takes_none_of_its_earlier_work() {
    let master = TestMaster::new();
    let job = master.submit("/out", |_| {}).unwrap();
    master.apply(JobCommand::StartOver { job, release: "0.0.1".into() });
    master.task_entries(job).into_iter().for_each(|entry| drop(master.apply(entry)));
    master.run_maps(job, "old");

    let (mut coordinator, mut queued) = lead_one_worker(&master);
    while coordinator.process_log_answer().now_or_never() == Some(true) {}
    let first_key = std::iter::from_fn(|| queued.try_recv().ok()).find_map(|command| match command {
        WorkerCommand::Start {
            task_input: chunkmill_mapreduce_protocol::link::TaskInput::Map { split_key, .. },
            ..
        } => Some(split_key),
        _ => None,
    });
    assert_eq!(first_key.map(|key| key >> 64), Some(2));
    master.finish(job, "new");
    assert!(master.has("/out/new/part-00001") && !master.has("/out/old"));
}

#[test]
fn one_members_jobs_leave_as_many_places_free_as_they_take() {
    let master = TestMaster::new();
    let template = master.record(master.submit("/out", |_| {}).unwrap()).0.plan;
    let flood = |owner: &str| {
        master.with(|Cluster { jobs, dfs, .. }| {
            loop {
                let id = jobs.next_id(context(1));
                let output = format!("/{id}");
                if let Err(refusal) = jobs.check_can_start(owner, &output) {
                    return refusal.to_string();
                }
                let seen = dfs.namespace().inspect_output(&output);
                let plan = JobPlan { owner: owner.to_owned(), output, ..JobPlan::clone(&template) };
                let job = PlannedJob { plan, release: String::new(), boundaries: None, inputs: 0, seen };
                jobs.admit(context(1), id, job, None, Default::default());
            }
        })
    };
    assert!(flood("me").starts_with("1000 jobs are running and 1000 of them are yours"));
    assert!(master.submit("/more", |_| {}).is_err_and(|refusal| refusal.contains("TooManyJobs")));
    assert!(flood("bob").starts_with("1500 jobs are running and 500 of them are yours"));
    assert!(master.with(|cluster| cluster.jobs.check_can_start("cy", "/small")).is_ok());
}
