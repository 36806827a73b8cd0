//! The real coordinator and its log, with everything that they do timed.

use std::collections::BTreeMap;
use std::time::Instant;

use chunkmill_common::rpc::RequestId;
use chunkmill_dfs::NodeAddress;
use chunkmill_mapreduce::JobReport;
use chunkmill_mapreduce_master::coordinator::backend::CoordinatorBackend;
use chunkmill_mapreduce_master::coordinator::{Coordinator, CoordinatorInput, LinkId};
use chunkmill_mapreduce_protocol::link::{WorkerCommand, WorkerRegistration};
use chunkmill_mapreduce_protocol::spec::{JobSpec, SubmitOptions};
use chunkmill_mapreduce_state::JobCommand;
use chunkmill_mapreduce_state::hold::place;
use chunkmill_task::protocol::{Description, Splitting};
use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::Shape;
use crate::simulation::jobs::backend::{CHUNK_BYTES, Placement, SimulatedBackend};

const CHUNKS_PER_FILE: u32 = 100;

/// The wall-clock time that the events of one kind took.
#[derive(Debug, Default, Serialize)]
pub struct Cost {
    pub count: u64,
    pub total_ms: f64,
    pub longest_ms: f64,
}

pub(super) struct Leader {
    pub backend: SimulatedBackend,
    pub costs: BTreeMap<&'static str, Cost>,
    coordinator: Coordinator<SimulatedBackend>,
    /// The commands for all workers, each with the index of its worker.
    commands: SelectAll<BoxStream<'static, (usize, WorkerCommand)>>,
}

impl Leader {
    pub fn new(rng: &mut fastrand::Rng, placement: Placement) -> Self {
        let backend = SimulatedBackend::new(rng, Instant::now(), &[], placement);
        Self {
            coordinator: Coordinator::new(backend.clone()),
            backend,
            costs: BTreeMap::new(),
            commands: SelectAll::new(),
        }
    }

    pub fn link(&mut self, index: usize, node: NodeAddress, registration: WorkerRegistration) {
        let (commands, mut queued) = mpsc::unbounded_channel();
        self.commands.push(
            stream::poll_fn(move |context| queued.poll_recv(context)).map(move |command| (index, command)).boxed(),
        );
        let (link, address) = (LinkId(index as u64), Some(node.address));
        self.take(
            "notice",
            CoordinatorInput::Linked { link, node: node.name, rack: node.rack, address, registration, commands },
        );
    }

    pub fn submit(&mut self, shape: Shape) {
        for first in (0..shape.maps).step_by(CHUNKS_PER_FILE as usize) {
            let file = place(None, &format!("/in/{first}")).expect("the path is sound");
            assert!(self.backend.write_file(0, file, CHUNKS_PER_FILE.min(shape.maps - first), 0));
        }
        let description = Description {
            name: "simulated".to_owned(),
            default_reducers: Some(shape.reducers),
            ranged: false,
            splitting: Splitting::Anywhere,
            gather: true,
            positional: false,
        };
        let (inputs, output) = (vec!["/in".to_owned()], "/out".to_owned());
        let options =
            SubmitOptions { inputs, output, split_bytes: Some(CHUNK_BYTES.into()), ..SubmitOptions::default() };
        let spec = JobSpec { description, shipped_files: Vec::new(), options };
        self.timed("start", |leader| leader.backend.submit(RequestId::new(1, 0), &spec, usize::MAX));
        self.timed("start", |leader| leader.coordinator.follow_table(false));
        self.commit();
        while self.timed("start", |leader| leader.coordinator.load_next_batch()) {}
    }

    pub fn take(&mut self, kind: &'static str, input: CoordinatorInput) {
        self.timed(kind, |leader| leader.coordinator.handle(input));
        self.commit();
    }

    pub fn tick(&mut self) {
        self.timed("tick", |leader| leader.coordinator.tick());
        self.commit();
    }

    pub fn report(&mut self) -> JobReport {
        let job = self.backend.peek(|table| table.all().next().expect("the job was admitted").id);
        let (reply, mut answer) = oneshot::channel();
        self.take("report", CoordinatorInput::Ask { job, reply });
        answer.try_recv().expect("the job is known").0
    }

    pub fn next_command(&mut self) -> Option<(usize, WorkerCommand)> {
        self.commands.next().now_or_never()?
    }

    fn commit(&mut self) {
        let kind_of = |command: &JobCommand| match command {
            JobCommand::Tasks { .. } => "start",
            JobCommand::CommitAttempt { .. } => "entry",
            _ => "end",
        };
        let next = |backend: &SimulatedBackend| backend.view().proposed.front().map(|(command, _)| kind_of(command));
        while let Some(kind) = next(&self.backend) {
            self.timed(kind, |Self { backend, coordinator, .. }| {
                backend.commit_one(backend.now_ms());
                while coordinator.process_log_answer().now_or_never() == Some(true) {}
                coordinator.follow_table(false);
            });
        }
    }

    fn timed<T>(&mut self, kind: &'static str, work: impl FnOnce(&mut Self) -> T) -> T {
        let started = Instant::now();
        let outcome = work(self);
        let (took_ms, cost) = (started.elapsed().as_secs_f64() * 1000.0, self.costs.entry(kind).or_default());
        *cost =
            Cost { count: cost.count + 1, total_ms: cost.total_ms + took_ms, longest_ms: cost.longest_ms.max(took_ms) };
        outcome
    }
}
