//! Measures the leader's work to re-replicate a lost node's chunks, in simulated time and with no network.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chunkmill_dfs_master::Leader;
use chunkmill_dfs_protocol::NodeCommand;
use chunkmill_dfs_state::DfsState;
use serde::Serialize;

use super::node::Node;
use super::population::Population;

const ROUND: Duration = Duration::from_millis(400);

/// The results. Times count only what is spent in the leader.
#[derive(Debug, Serialize)]
pub struct RepairFigures {
    pub lost_replicas: usize,
    /// From when the leader gives up on the node until all of its chunks are queued, and the first copy
    /// commands are sent.
    pub planning_seconds: f64,
    /// Until all copies have been started and reported, with every heartbeat meanwhile.
    pub total_seconds: f64,
    /// The share of time that the leader was busy while the node was away but not yet given up.
    pub waiting_share: f64,
    /// Over all other nodes: the fewest and the most copies that one made, and that one was the source of.
    pub taken: [usize; 2],
    pub given: [usize; 2],
}

struct Trial<'a> {
    dfs: &'a DfsState,
    leader: Leader,
    nodes: Vec<Node>,
    now: Instant,
    spent: Duration,
    /// The copy commands, each with the node that carried it out.
    copies: Vec<(String, NodeCommand)>,
}

impl Trial<'_> {
    /// The leader catches up, and every node has one heartbeat answered.
    fn round(&mut self) {
        self.now += ROUND;
        let began = Instant::now();
        while self.leader.tick(self.now, self.dfs) {}
        self.spent += began.elapsed();
        for node in &mut self.nodes {
            let (heartbeat, began) = (node.heartbeat(), Instant::now());
            let reply = self.leader.heartbeat(self.now, self.dfs, &node.address.name, &heartbeat).unwrap();
            self.spent += began.elapsed();
            let commands = node.execute(reply);
            self.copies.extend(commands.into_iter().map(|command| (node.address.name.clone(), command)));
        }
        self.leader.take_events();
    }

    fn until(&mut self, is_over: impl Fn(&Self) -> bool) {
        let deadline = self.now + Duration::from_secs(3600);
        while !is_over(self) {
            assert!(self.now < deadline, "the leader is stuck at {:?}", self.leader.health(self.dfs));
            self.round();
        }
    }
}

pub fn measure(Population { dfs, replicas, .. }: &Population) -> RepairFigures {
    let now = Instant::now();
    let nodes = replicas.iter().enumerate().map(|(number, replicas)| Node::start(number, replicas)).collect();
    let leader = Leader::new(now, dfs, 1, 1);
    let mut trial = Trial { dfs, leader, nodes, now, spent: Duration::ZERO, copies: Vec::new() };
    trial.until(|trial| trial.leader.health(dfs).complete);
    assert!(trial.copies.is_empty(), "a healthy cluster got commands");

    trial.nodes.pop();
    let lost = replicas.last().unwrap();
    let (lost_at, mut waiting) = (trial.now, Duration::ZERO);
    trial.spent = Duration::ZERO;
    while trial.copies.is_empty() {
        waiting += std::mem::take(&mut trial.spent);
        trial.until(|trial| !trial.spent.is_zero());
        assert!(trial.now < now + 2 * dfs.settings().repair_after, "no repair began");
    }
    let (planning_seconds, waiting_share) = (trial.spent.as_secs_f64(), waiting.div_duration_f64(trial.now - lost_at));
    trial.until(|trial| trial.leader.health(dfs).under_replicated == 0);

    let copies = trial.copies.iter().map(|(destination, command)| match command {
        NodeCommand::Copy { chunk, sources, .. } => (*chunk, [destination, &sources[0].name]),
        other => panic!("{other:?} is no repair"),
    });
    let (chunks, ends): (BTreeSet<_>, Vec<_>) = copies.unzip();
    assert!(chunks.iter().eq(lost) && ends.len() == lost.len(), "each lost replica is made again once");
    let [taken, given] = [0, 1].map(|end| {
        let count = |node: &Node| ends.iter().filter(|ends| *ends[end] == node.address.name).count();
        let counts = Vec::from_iter(trial.nodes.iter().map(count));
        [counts.iter().min(), counts.iter().max()].map(|count| *count.unwrap())
    });
    let total_seconds = trial.spent.as_secs_f64();
    RepairFigures { lost_replicas: lost.len(), planning_seconds, total_seconds, waiting_share, taken, given }
}
