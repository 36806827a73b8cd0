//! A seeded simulation of the file system.
//!
//! The namespace, the record of answered requests, the leader, compaction's plans and origin tables, and the nodes'
//! replica reporters are the real ones. The network, the disks and the clock are simulated, and so is consensus: there
//! is one committed log, which leaders take over in turn.

mod audit;
mod backups;
mod clients;
mod commands;
mod compaction;
mod faults;
mod files;
mod log;
mod master;
mod node;
mod oracle;
mod quotas;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use chunkmill_dfs::ChunkId;
use chunkmill_dfs_protocol::{Heartbeat, HeartbeatReply};

use self::backups::Backups;
use self::clients::{ClientRequest, Write};
use self::files::Contents;
use self::master::Masters;
use self::node::Node;
use self::oracle::Oracle;
use super::event_queue::EventQueue;
use super::{Checked, Summary};

/// Faults and requests go on for this long. The cluster must then settle by the deadline.
const FAULT_PHASE_MS: u64 = 12_000;
const DEADLINE_MS: u64 = 150_000;
const TICK_MS: u64 = 100;
const LONGEST_DELAY_MS: u64 = 1500;

/// Runs one seed through its faults until the cluster settles. The error names the seed and the broken invariant.
pub fn run(seed: u64) -> Result<Summary, String> {
    let mut world = World::new(seed);
    world.run().map_err(|broken| format!("storage seed {seed}, at {} ms: {broken}", world.now_ms))?;
    Ok(Summary { fingerprint: world.rng.get_seed(), ..world.summary })
}

#[derive(Clone)]
enum Event {
    Tick,
    Fault,
    Elect,
    Recover,
    Compact,
    Search,
    BackUp,
    RollBack,
    Release,
    NewRequest,
    ChangeQuota,
    Request {
        request: Box<ClientRequest>,
        tries: u32,
    },
    WriteStep(Box<Write>),
    /// A node's heartbeat is due. It is ignored unless `timer` is the node's latest.
    Beat {
        node: usize,
        timer: u64,
    },
    Heartbeat {
        node: usize,
        heartbeat: Box<Heartbeat>,
        sent_ms: u64,
    },
    Reply {
        node: usize,
        incarnation: u64,
        reply: Box<HeartbeatReply>,
        informed_ms: u64,
    },
    CopyEnds {
        node: usize,
        incarnation: u64,
        chunk: ChunkId,
        sources: Vec<usize>,
    },
    Scrub {
        node: usize,
        chunk: ChunkId,
    },
    Restart {
        node: usize,
    },
}

struct World {
    rng: fastrand::Rng,
    origin: Instant,
    now_ms: u64,
    /// How far the wall clock has jumped.
    clock_skew_ms: u64,
    event_queue: EventQueue<Event>,
    /// The percentage of messages that are lost. As many again are delayed, and as many are duplicated.
    unreliability: u32,
    has_quotas: bool,
    masters: Masters,
    nodes: Vec<Node>,
    contents: Contents,
    backups: Backups,
    oracle: Oracle,
    summary: Summary,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let racks = rng.usize(1..=3);
        let nodes = (0..rng.usize(3..=6)).map(|index| Node::new(index, racks)).collect();
        let mut world = Self {
            origin: Instant::now(),
            now_ms: 0,
            clock_skew_ms: 0,
            event_queue: EventQueue::default(),
            unreliability: rng.choice([0, 3, 15]).unwrap_or_default(),
            has_quotas: seed % 4 == 3,
            masters: Masters::new(&mut rng),
            nodes,
            contents: Contents::default(),
            backups: Backups::default(),
            oracle: Oracle::default(),
            summary: Summary::default(),
            rng,
        };
        for event in [Event::Elect, Event::Tick, Event::NewRequest, Event::Fault, Event::Compact, Event::Search] {
            world.after(0, event);
        }
        (0..world.nodes.len()).for_each(|node| world.after(0, Event::Restart { node }));
        world.after(FAULT_PHASE_MS, Event::Recover);
        if world.has_quotas {
            world.after(0, Event::ChangeQuota);
        }
        // Half the runs take an early backup and roll back late, so that many backups are old when they are restored.
        if world.rng.bool() {
            let (early_ms, late_ms) =
                (world.rng.u64(..FAULT_PHASE_MS / 3), world.rng.u64(FAULT_PHASE_MS * 2 / 3..FAULT_PHASE_MS));
            world.after(early_ms, Event::BackUp);
            world.after(late_ms, Event::RollBack);
        }
        world
    }

    fn run(&mut self) -> Checked {
        while let Some((time_ms, event)) = self.event_queue.pop() {
            self.now_ms = time_ms;
            self.summary.events += 1;
            let is_tick = matches!(event, Event::Tick);
            self.handle(event)?;
            self.check_invariants()?;
            if is_tick && self.now_ms > FAULT_PHASE_MS + 2 * LONGEST_DELAY_MS {
                let settled = self.check_settled();
                if settled.is_ok() || self.now_ms > DEADLINE_MS {
                    settled.map_err(|reason| format!("the cluster did not settle: {reason}"))?;
                    self.check_audit_log()?;
                    return self.check_expected_files().and_then(|()| self.masters.log.check_replays());
                }
            }
        }
        unreachable!("every tick schedules the next")
    }

    fn handle(&mut self, event: Event) -> Checked {
        match event {
            Event::Tick => self.tick(),
            Event::Fault => self.inject_fault(),
            Event::Elect => self.elect(),
            Event::Recover => self.recover(),
            Event::Compact => return self.compact(),
            Event::Search => return self.search(),
            Event::BackUp => self.back_up(),
            Event::RollBack => return self.roll_back(),
            Event::Release => self.release(),
            Event::NewRequest => self.new_request(),
            Event::ChangeQuota => self.change_quota(),
            Event::Request { request, tries } => return self.serve_request(*request, tries),
            Event::WriteStep(write) => self.write_step(*write),
            Event::Beat { node, timer } => self.beat(node, timer),
            Event::Heartbeat { node, heartbeat, sent_ms } => return self.serve_heartbeat(node, &heartbeat, sent_ms),
            Event::Reply { node, incarnation, reply, informed_ms } => {
                return self.execute(node, incarnation, *reply, informed_ms);
            }
            Event::CopyEnds { node, incarnation, chunk, sources } => self.end_copy(node, incarnation, chunk, &sources),
            Event::Scrub { node, chunk } => self.scrub(node, chunk),
            Event::Restart { node } => self.restart(node),
        }
        Ok(())
    }

    fn now(&self) -> Instant {
        self.origin + Duration::from_millis(self.now_ms)
    }

    fn wall_ms(&self) -> u64 {
        self.now_ms + self.clock_skew_ms
    }

    fn is_fault_phase(&self) -> bool {
        self.now_ms < FAULT_PHASE_MS
    }

    fn count(&mut self, what: &'static str) {
        self.summary.count(what);
    }

    fn after(&mut self, delay_ms: u64, event: Event) {
        self.event_queue.add(self.now_ms + delay_ms, event);
    }

    fn add_chunk(&mut self, chunk: ChunkId, bytes: Vec<u8>) {
        self.contents.0.insert(chunk, bytes);
        self.oracle.chunk_written(chunk);
    }

    fn network_fault(&mut self) -> bool {
        self.is_fault_phase() && self.rng.u32(..100) < self.unreliability
    }

    /// Puts a message to or from `node` on the network, which may lose, delay or duplicate it.
    fn send(&mut self, node: usize, message: Event) {
        if !self.nodes[node].is_reachable(self.now_ms) || self.network_fault() {
            return;
        }
        if self.network_fault() {
            let delay_ms = self.rng.u64(..LONGEST_DELAY_MS);
            self.after(delay_ms, message.clone());
        }
        let is_late = self.network_fault() || self.nodes[node].is_slow(self.now_ms);
        let delay_ms = self.rng.u64(1..if is_late { LONGEST_DELAY_MS } else { 10 });
        self.after(delay_ms, message);
    }
}
