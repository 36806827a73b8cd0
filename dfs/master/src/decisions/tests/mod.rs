//! Scenarios of storage failures, run on a real leader and real reporters with no network between them.

mod balancer;
mod compaction_limits;
mod drain;
mod duplicate_processes;
mod garbage_collection;
mod mixed_releases;
mod placement;
mod re_replication;
mod scratch_space;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::{
    Allocation, Heartbeat, HeartbeatReply, LastLeader, NodeCommand, NodeInfo, ReplicaReporter, ReplicaState,
};
use chunkmill_dfs_state::{
    Change, ChangeOutcome, ChunkId, Commit, DfsCommand, DfsPath, DfsState, IfExists, Place, Refusal, Settings,
    Timestamp, WriteTarget, WrittenChunk,
};
use chunkmill_state::{ReplicatedState, Time};

use super::{Leader, NodeEvent};

const CHUNK_BYTES: u32 = 1 << 20;
const STEP: Duration = Duration::from_millis(500);
const SECOND: Duration = Duration::from_secs(1);

struct TestNode {
    reporter: ReplicaReporter,
    node_info: NodeInfo,
    good: BTreeSet<ChunkId>,
    /// Those of `good` that a check would find damaged.
    rotten: BTreeSet<ChunkId>,
    /// Those of `good` whose check fails without showing damage.
    unreadable: BTreeSet<ChunkId>,
    is_running: bool,
    /// Copy commands that have not been executed yet.
    copying: Vec<ChunkId>,
}

struct Scenario {
    log: ReplicatedState<DfsState>,
    leader: Leader,
    now: Instant,
    wall: Timestamp,
    eras: u64,
    nodes: Vec<TestNode>,
    /// Every command that a node accepted.
    commands: Vec<(usize, NodeCommand)>,
    copies_hang: bool,
    jobs_run: bool,
    chunk_bytes: u32,
}

fn at(path: &str) -> Place {
    DfsPath::parse(path).unwrap().into()
}

fn name(node: usize) -> String {
    format!("node-{node}")
}

impl Scenario {
    /// One node for each letter, which names its rack. Nodes are dead after 10 s, and replaced after 60 s.
    fn with_racks(racks: &str) -> Self {
        let node = |(index, rack): (u16, char)| TestNode {
            reporter: ReplicaReporter::new(LastLeader::default(), []),
            node_info: NodeInfo {
                rack: rack.into(),
                address: (Ipv4Addr::LOCALHOST, index).into(),
                incarnation: 1,
                folder: 1,
                used_bytes: 0,
                free_bytes: 1 << 40,
                resources: Default::default(),
            },
            good: BTreeSet::new(),
            rotten: BTreeSet::new(),
            unreadable: BTreeSet::new(),
            is_running: true,
            copying: Vec::new(),
        };
        let (log, now) = (ReplicatedState::<DfsState>::default(), Instant::now());
        let leader = Leader::new(now, log.machine(), 0, 0);
        let nodes = (0..).zip(racks.chars()).map(node).collect();
        let mut scenario = Self {
            log,
            leader,
            now,
            wall: Timestamp::default(),
            eras: 0,
            nodes,
            commands: Vec::new(),
            copies_hang: false,
            jobs_run: false,
            chunk_bytes: CHUNK_BYTES,
        };
        scenario.elect();
        scenario.change(Change::SetSettings(Settings::parse(["repair-after=60s", "trash-for=30s"]).unwrap()));
        scenario.pass(2 * SECOND);
        scenario
    }

    /// Starts a new leader, and returns the old one.
    fn elect(&mut self) -> Leader {
        self.eras += 1;
        let epoch = self.log.begin_era(self.wall.unix_ms(), self.eras);
        std::mem::replace(&mut self.leader, Leader::new(self.now, self.log.machine(), epoch.term, self.eras))
    }

    fn apply(&mut self, command: DfsCommand) -> ChangeOutcome {
        self.log.apply(Time::at(self.wall.unix_ms()), 0, None, command).unwrap().unwrap()
    }

    fn change(&mut self, change: Change) {
        self.apply(DfsCommand::Change { caller: "admin".into(), change });
    }

    fn set_replicas(&mut self, replicas: u8) {
        let mut after = None;
        loop {
            let change = Change::SetReplicas { place: at("/"), replicas, after };
            let ChangeOutcome::MoreAfter(path) = self.apply(DfsCommand::Change { caller: "admin".into(), change })
            else {
                return;
            };
            after = Some(path);
        }
    }

    /// Writes a chunk to these nodes, and returns the commit that would make it a file of three copies.
    fn write(&mut self, path: &str, nodes: &[usize]) -> (ChunkId, Commit) {
        let target = WriteTarget { place: at(path), if_exists: IfExists::Refuse, replicas: None };
        let ChangeOutcome::Write(write) =
            self.apply(DfsCommand::OpenWrite { caller: "user".into(), target: target.clone() })
        else {
            panic!("no write was opened")
        };
        let chunk = write.chunk(0).unwrap();
        nodes.iter().for_each(|&node| self.note(node, chunk, ReplicaState::Good));
        let written = WrittenChunk {
            number: 0,
            length: self.chunk_bytes,
            crc: 0,
            nodes: nodes.iter().copied().map(name).collect(),
        };
        (chunk, Commit { write, target, stamp: 0.into(), chunks: vec![written] })
    }

    fn put(&mut self, path: &str, nodes: &[usize]) -> ChunkId {
        let (chunk, commit) = self.write(path, nodes);
        self.leader.note_written(self.now, &commit);
        self.apply(DfsCommand::Commit(commit));
        chunk
    }

    fn note(&mut self, node: usize, chunk: ChunkId, state: ReplicaState) {
        let node = &mut self.nodes[node];
        node.reporter.note(chunk, state);
        match state {
            ReplicaState::Good => node.good.insert(chunk),
            _ => node.good.remove(&chunk),
        };
    }

    fn allocate(&mut self, near: Option<usize>, avoid: &[usize]) -> Option<Result<Vec<usize>, Refusal>> {
        let avoid = avoid.iter().copied().map(name).collect();
        let wanted = Allocation { near: near.map(name), avoid, ..Allocation::new(3, CHUNK_BYTES) };
        let chain = self.leader.allocate(self.now, self.log.machine(), &wanted)?;
        Some(chain.map(|chain| chain.iter().map(|node| node.address.port().into()).collect()))
    }

    fn restart(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        node.reporter = ReplicaReporter::new(
            node.reporter.last_leader(),
            node.good.iter().map(|chunk| (*chunk, ReplicaState::Good)),
        );
        node.node_info.incarnation += 1;
        node.is_running = true;
    }

    /// Brings a heartbeat to the leader, and returns the reply without delivering it.
    fn ask(&mut self, index: usize) -> HeartbeatReply {
        let node = &mut self.nodes[index];
        let used_bytes = node.good.len() as u64 * chunkmill_dfs_protocol::disk_space::file_bytes(self.chunk_bytes);
        let heartbeat = node.reporter.heartbeat(NodeInfo { used_bytes, ..node.node_info.clone() }, Vec::new());
        self.answer(index, &heartbeat)
    }

    fn answer(&mut self, index: usize, heartbeat: &Heartbeat) -> HeartbeatReply {
        loop {
            match self.leader.heartbeat(self.now, self.log.machine(), &name(index), heartbeat) {
                Ok(reply) => return reply,
                Err(command) => drop(self.apply(*command)),
            }
        }
    }

    fn beat(&mut self, index: usize) {
        let reply = self.ask(index);
        for command in self.nodes[index].reporter.receive(reply).expect("the node accepts its leader") {
            match command {
                NodeCommand::Copy { chunk, .. } => self.nodes[index].copying.push(chunk),
                NodeCommand::Delete { chunk } => drop(self.nodes[index].good.remove(&chunk)),
                NodeCommand::Verify { chunk } => {
                    if self.nodes[index].rotten.remove(&chunk) {
                        self.note(index, chunk, ReplicaState::Quarantined);
                    }
                    let node = &mut self.nodes[index];
                    node.reporter.check_ended(chunk, node.good.contains(&chunk) && !node.unreadable.contains(&chunk));
                }
            }
            self.commands.push((index, command));
        }
        while !self.copies_hang
            && let Some(chunk) = self.nodes[index].copying.pop()
        {
            if self.nodes.iter().any(|source| source.is_running && source.good.contains(&chunk)) {
                self.note(index, chunk, ReplicaState::Good);
            }
            self.nodes[index].reporter.copy_ended(chunk);
        }
    }

    fn tick(&mut self) {
        while self.leader.tick(self.now, self.log.machine()) {}
        if self.leader.may_sweep()
            && self.log.machine().namespace().needs_sweep(chunkmill_dfs_state::Uptime(self.wall.unix_ms()))
        {
            self.apply(DfsCommand::Sweep);
        }
        if let Some(command) = self.leader.proposal(self.log.machine(), self.jobs_run) {
            self.apply(command);
        }
    }

    fn pass(&mut self, span: Duration) {
        for _ in 0..span.as_millis() / STEP.as_millis() {
            (self.now, self.wall) = (self.now + STEP, self.wall + STEP);
            for node in 0..self.nodes.len() {
                if self.nodes[node].is_running {
                    self.beat(node);
                }
            }
            self.tick();
        }
    }

    /// The running nodes with a good replica on their disks.
    fn holders(&self, chunk: ChunkId) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&node| self.nodes[node].is_running && self.nodes[node].good.contains(&chunk))
            .collect()
    }

    /// Lets time pass, making sure at each step that these chunks keep three copies, and two racks if they have them.
    fn pass_guarding(&mut self, span: Duration, chunks: &[ChunkId]) {
        let racks = |cluster: &Self, chunk| {
            BTreeSet::from_iter(cluster.holders(chunk).into_iter().map(|node| &cluster.nodes[node].node_info.rack))
                .len()
        };
        let before: Vec<usize> = chunks.iter().map(|chunk| racks(self, *chunk).min(2)).collect();
        for _ in 0..span.as_millis() / STEP.as_millis() {
            self.pass(STEP);
            for (&chunk, &least) in chunks.iter().zip(&before) {
                assert!(self.holders(chunk).len() >= 3 && racks(self, chunk) >= least, "{:?}", self.holders(chunk));
            }
        }
    }

    fn deletions(&self) -> Vec<(usize, ChunkId)> {
        self.commands
            .iter()
            .filter_map(
                |(node, command)| {
                    if let NodeCommand::Delete { chunk } = command { Some((*node, *chunk)) } else { None }
                },
            )
            .collect()
    }
}

#[test]
fn a_restart_is_announced_as_a_death_and_a_late_heartbeat_changes_nothing() {
    let mut cluster = Scenario::with_racks("a");
    let node = &mut cluster.nodes[0];
    let late = node.reporter.heartbeat(node.node_info.clone(), vec![1]);
    cluster.leader.take_events();
    cluster.restart(0);
    cluster.pass(SECOND);
    cluster.leader.heartbeat(cluster.now, cluster.log.machine(), &name(0), &late).unwrap();
    let events = cluster.leader.take_events();
    assert!(
        matches!(events[..], [NodeEvent::Dead { incarnation: 1, .. }, NodeEvent::Up { incarnation: 2, .. }]),
        "{events:?}"
    );
}

#[test]
fn a_leader_that_was_paused_declares_no_node_dead() {
    let mut cluster = Scenario::with_racks("aaa");
    cluster.leader.take_events();
    cluster.now += 60 * SECOND;
    cluster.tick();
    assert_eq!(cluster.leader.take_events(), []);
}

#[test]
fn a_lookup_waits_for_reports_and_then_fails_at_once() {
    let mut cluster = Scenario::with_racks("aaa");
    let (kept, lost) = (cluster.put("/kept", &[0]), cluster.put("/lost", &[2]));
    cluster.nodes[2].is_running = false;
    cluster.elect();
    let copies = |cluster: &Scenario, chunk| Some(cluster.leader.locate(cluster.log.machine(), chunk)?.nodes.len());
    cluster.pass(5 * SECOND);
    assert_eq!((copies(&cluster, kept), copies(&cluster, lost)), (Some(1), None));
    assert_eq!(cluster.commands, [], "nothing is repaired while reports may come");
    cluster.pass(7 * SECOND);
    assert_eq!((copies(&cluster, kept), copies(&cluster, lost)), (Some(2), Some(0)));
    let health = cluster.leader.health(cluster.log.machine());
    assert_eq!((health.under_replicated, health.missing), (1, 1));
}

#[test]
fn a_node_that_restarts_without_its_replicas_is_not_credited_with_them() {
    let mut cluster = Scenario::with_racks("aaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.pass(SECOND);
    cluster.nodes[0].good.clear();
    // Exactly enough sessions to bring their one-byte count round, with no chance for the leader to tidy up.
    for _ in 0..256 {
        cluster.restart(0);
        cluster.beat(0);
        cluster.beat(0);
    }
    assert_eq!(cluster.leader.holders(chunk).len(), 2);
}
