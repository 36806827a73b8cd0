//! A master for tests, with a real namespace and job table and a log that is applied at once.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chunkmill_dfs::{ChunkId, IfExists, NodeAddress, Removal, Settings};
use chunkmill_dfs_state as dfs;
use chunkmill_dfs_state::{Change, ChangeOutcome, Commit, WriteTarget, WrittenChunk};
use chunkmill_mapreduce_master::commit::plan_publication;
use chunkmill_mapreduce_master::coordinator::backend::{CommandError, CoordinatorBackend};
use chunkmill_mapreduce_master::coordinator::{Coordinator, CoordinatorInput};
use chunkmill_mapreduce_master::file_tree::FileTree;
use chunkmill_mapreduce_master::plan::plan_tasks;
use chunkmill_mapreduce_master::schedule::LinkId;
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, WorkerCommand, WorkerRegistration};
use chunkmill_mapreduce_protocol::report::AttemptLog;
use chunkmill_mapreduce_protocol::spec::{JobSpec, SubmitOptions};
use chunkmill_mapreduce_state::hold::{attempt_place, place};
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{
    AttemptCommit, AttemptSuccess, Attempts, Cluster, ClusterAnswer, ClusterCommand, DraftId, JobAnswer, JobCommand,
    JobOutcome, JobRecord, JobTable, LocalityLevel, SubmissionCommand, TaskOutput,
};
use chunkmill_state::{Context, Machine};
use chunkmill_task::protocol::{Description, Splitting};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use crate::DfsTree;
use crate::submission::{SubmissionLog, submit};

/// A master whose log is applied at once. Its input is two files, so every job has two maps and no reduces.
#[derive(Clone)]
pub struct TestMaster(Arc<Mutex<(Cluster, u64)>>);

pub fn context(index: u64) -> Context {
    Context { index, time_ms: index, uptime_ms: index, era: 1, generation: 0, random: index }
}

impl TestMaster {
    pub fn new() -> Self {
        let mut cluster = Cluster::default();
        cluster.begin_era(context(1));
        for path in ["/in/a", "/in/b"] {
            cluster.dfs.namespace_mut().create_empty_file(&place(None, path).unwrap(), IfExists::Refuse).unwrap();
        }
        Self(Arc::new(Mutex::new((cluster, 1))))
    }

    pub fn pass(&self, time: Duration) {
        self.0.lock().unwrap().1 += time.as_millis() as u64;
    }

    pub fn with<R>(&self, act: impl FnOnce(&mut Cluster) -> R) -> R {
        act(&mut self.0.lock().unwrap().0)
    }

    pub fn apply(&self, command: JobCommand) -> JobAnswer {
        let ClusterAnswer::Job(answer) = self.apply_any(ClusterCommand::Job(command)) else { unreachable!() };
        answer
    }

    pub fn apply_any(&self, command: ClusterCommand) -> ClusterAnswer {
        let (cluster, index) = &mut *self.0.lock().unwrap();
        *index += 1;
        cluster.apply(context(*index), command)
    }

    fn apply_to_files(&self, command: dfs::DfsCommand) -> ChangeOutcome {
        let ClusterAnswer::Dfs(answer) = self.apply_any(ClusterCommand::Dfs(command)) else { unreachable!() };
        answer.unwrap()
    }

    pub fn put(&self, path: &str) -> ChunkId {
        let target =
            WriteTarget { place: place(None, path).unwrap(), if_exists: IfExists::ReplaceFile, replicas: None };
        let open = dfs::DfsCommand::OpenWrite { caller: "me".into(), target: target.clone() };
        let ChangeOutcome::Write(write) = self.apply_to_files(open) else { unreachable!() };
        let chunks = vec![WrittenChunk { number: 0, length: 10, crc: 0, nodes: Vec::new() }];
        self.apply_to_files(dfs::DfsCommand::Commit(Commit { write, target, stamp: 1.into(), chunks }));
        write.first_chunk()
    }

    pub fn remove(&self, path: &str, skip_trash: bool) {
        let (place, removal) = (place(None, path).unwrap(), Removal::default().skip_trash(skip_trash));
        self.change(Change::Remove { place, removal });
    }

    pub fn change(&self, change: Change) {
        self.apply_to_files(dfs::DfsCommand::Change { caller: "me".into(), change });
        while self.with(|cluster| cluster.dfs.namespace().needs_sweep(cluster.dfs.namespace().uptime())) {
            self.apply_to_files(dfs::DfsCommand::Sweep);
        }
    }

    pub fn record(&self, job: JobId) -> (JobRecord, JobSpec) {
        let record = self.with(|cluster| cluster.jobs.get(job).unwrap().clone());
        (record.clone(), JobSpec::of(&record).unwrap())
    }

    pub fn publication(&self, job: JobId) -> JobCommand {
        let (record, spec) = self.record(job);
        match self.with(|cluster| plan_publication(&DfsTree(&cluster.dfs), &record, &spec, "")) {
            Ok(publication) => {
                JobCommand::Publish { job, attempts: Attempts::default(), publication: publication.into() }
            }
            Err(error) => JobCommand::End { job, outcome: JobOutcome::failure(error.to_string()), attempts: None },
        }
    }

    pub fn submit(&self, output: &str, change: impl FnOnce(&mut SubmitOptions)) -> Result<JobId, String> {
        self.submit_amid(output, change, |_| {})
    }

    pub fn submit_as(&self, owner: &str, output: &str) -> JobId {
        self.submit_for(owner, output, |_| {}, |_| {}).unwrap()
    }

    /// `interfere` is called before each entry of the submission.
    pub fn submit_amid(
        &self,
        output: &str,
        change: impl FnOnce(&mut SubmitOptions),
        interfere: impl Fn(&SubmissionCommand),
    ) -> Result<JobId, String> {
        self.submit_for("me", output, change, interfere)
    }

    /// The job's tasks are listed too.
    pub fn submit_for(
        &self,
        owner: &str,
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
        let Some(Ok(answer)) = submit(&InterferingLog(self, interfere), DraftId(0), owner, &spec, None).now_or_never()
        else {
            unreachable!()
        };
        let JobAnswer::Submitted(job) = answer else { return Err(format!("{answer:?}")) };
        self.task_entries(job).into_iter().for_each(|entry| drop(self.apply(entry)));
        Ok(job)
    }

    pub fn task_entries(&self, job: JobId) -> Vec<JobCommand> {
        let (record, spec) = self.record(job);
        self.with(|cluster| plan_tasks((&cluster.jobs, &DfsTree(&cluster.dfs), None), &record, &spec, 1)).unwrap()
    }

    pub fn finish(&self, job: JobId, folder: &str) {
        self.run_maps(job, folder);
        self.apply(self.publication(job));
    }

    /// Each map writes one part file into `folder` of the output.
    pub fn run_maps(&self, job: JobId, folder: &str) {
        self.run_maps_as(job, folder, TaskOutput::PartFile);
    }

    pub fn run_maps_as(&self, job: JobId, folder: &str, output: TaskOutput) {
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

    pub fn has(&self, path: &str) -> bool {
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

pub fn lead_one_worker(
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

pub fn success(job: JobId, task: TaskId, output: TaskOutput, files: Vec<String>) -> AttemptSuccess {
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
