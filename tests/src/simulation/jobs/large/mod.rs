//! One job at the size of the MapReduce paper's, while workers die.
//!
//! The namespace, the job table, the coordinator and the scheduler are the real ones. The workers and the clock are
//! simulated. Messages arrive at once and are not encoded, and an entry is committed as soon as it is proposed.

mod leader;
mod output_locations;
mod worker;

use std::collections::{BTreeMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use chunkmill_dfs::NodeAddress;
use chunkmill_mapreduce::{JobReport, JobState};
use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use chunkmill_mapreduce_master::coordinator::backend::CoordinatorBackend;
use chunkmill_mapreduce_state::ids::{AttemptId, TaskId};
use serde::Serialize;

use self::leader::Leader;
use self::output_locations::KnownLocations;
use self::worker::Worker;
use super::attempt::COUNTER_GROUP;
use crate::simulation::event_queue::EventQueue;
pub use leader::Cost;

const TICK_MS: u64 = 50;
const STATUS_EVERY_MS: u64 = 1000;
/// From a worker's death until reducers report fetch failures.
const FETCH_FAILURE_AFTER_MS: u64 = 2000;
const DEADLINE_MS: u64 = 3_600_000;

#[derive(Clone, Copy)]
pub struct Shape {
    pub workers: usize,
    pub racks: usize,
    pub maps: u32,
    pub reducers: u32,
}

#[derive(Debug, Serialize)]
pub struct Figures {
    pub report: JobReport,
    pub deaths: usize,
    /// The number of messages that tell workers where map outputs are.
    pub place_messages: u64,
    pub place_bytes: u64,
    /// By the kind of event.
    pub costs: BTreeMap<&'static str, Cost>,
}

enum Event {
    Tick,
    Status,
    Heartbeat {
        node: usize,
    },
    Fetched {
        node: usize,
        attempt: AttemptId,
    },
    TaskEnds {
        node: usize,
        attempt: AttemptId,
    },
    /// `holder` is the leader's number for a worker that has died.
    FetchFailures {
        holder: u32,
    },
    Missed {
        node: usize,
    },
}

struct World {
    shape: Shape,
    rng: fastrand::Rng,
    now_ms: u64,
    event_queue: EventQueue<Event>,
    leader: Leader,
    workers: Vec<Worker>,
    locations: KnownLocations,
    /// The workers to kill, each with the number of tasks that succeed before it dies. The next to die is at the end.
    to_kill: Vec<(u32, usize)>,
    succeeded: HashSet<TaskId>,
}

/// Panics unless the job succeeds with every task counted once.
pub fn run(shape: Shape, seed: u64) -> Figures {
    let mut world = World::new(shape, seed);
    let report = loop {
        let (time_ms, event) = world.event_queue.pop().expect("every tick schedules the next");
        assert!(time_ms < DEADLINE_MS, "the job does not end: {:?}", world.leader.report());
        world.now_ms = time_ms;
        world.leader.backend.set_clock(time_ms);
        world.handle(event);
        while let Some((node, command)) = world.leader.next_command() {
            world.handle_command(node, command);
        }
        if world.leader.backend.peek(|table| table.running().next().is_none()) {
            break world.leader.report();
        }
    };
    assert_eq!(report.state, JobState::Succeeded, "{:?}", report.error);
    assert_eq!((report.maps_done, report.reduces_done), (shape.maps, shape.reducers));
    assert_eq!(report.counter(COUNTER_GROUP, "tasks"), i64::from(shape.maps + shape.reducers));
    Figures {
        report,
        deaths: world.workers.iter().filter(|worker| !worker.is_up).count(),
        place_messages: world.locations.messages,
        place_bytes: world.locations.bytes,
        costs: world.leader.costs,
    }
}

impl Shape {
    /// The port is the node's index.
    fn address_of(self, node: usize) -> NodeAddress {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, node as u16));
        NodeAddress::new(format!("node-{node}"), format!("rack-{}", node % self.racks), address)
    }

    /// Places a chunk's replicas: on one node, and on two in another rack.
    fn draw_holders(self, rng: &mut fastrand::Rng) -> [usize; 3] {
        let (first, per_rack) = (rng.usize(..self.workers), self.workers / self.racks);
        let (rack, row) = ((first + rng.usize(1..self.racks)) % self.racks, rng.usize(..per_rack));
        [first, row * self.racks + rack, (row + rng.usize(1..per_rack)) % per_rack * self.racks + rack]
    }

    /// One worker in twenty dies at some point of the maps, a whole rack half-way, and a few during the reduces.
    fn draw_deaths(self, rng: &mut fastrand::Rng) -> Vec<(u32, usize)> {
        let mut deaths = Vec::from_iter((0..self.workers).step_by(self.racks).map(|node| (self.maps / 2, node)));
        deaths.extend((0..self.workers / 20).map(|_| (rng.u32(..self.maps), rng.usize(..self.workers))));
        deaths.extend(
            (0..self.workers.div_ceil(200)).map(|_| (self.maps + rng.u32(..self.reducers), rng.usize(..self.workers))),
        );
        deaths.sort_unstable_by(|a, b| b.cmp(a));
        deaths
    }
}

impl World {
    fn new(shape: Shape, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let nodes = Vec::from_iter((0..shape.workers).map(|node| Arc::new(shape.address_of(node))));
        let placement = move |rng: &mut fastrand::Rng| shape.draw_holders(rng).map(|node| nodes[node].clone()).into();
        let mut world = Self {
            shape,
            now_ms: 0,
            event_queue: EventQueue::default(),
            leader: Leader::new(&mut rng, Arc::new(placement)),
            workers: (0..shape.workers).map(|_| Worker::new(&mut rng)).collect(),
            locations: KnownLocations::new(shape.maps),
            to_kill: shape.draw_deaths(&mut rng),
            succeeded: HashSet::new(),
            rng,
        };
        (0..shape.workers).for_each(|node| world.join(node));
        world.leader.submit(shape);
        world.after(0, Event::Tick);
        world.after(0, Event::Status);
        world
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick => {
                self.leader.tick();
                self.after(TICK_MS, Event::Tick);
            }
            Event::Status => {
                self.leader.report();
                self.after(STATUS_EVERY_MS, Event::Status);
            }
            Event::Heartbeat { node } => self.beat(node),
            Event::Fetched { node, attempt } => self.end_shuffle(node, attempt),
            Event::TaskEnds { node, attempt } => self.end_task(node, attempt),
            Event::FetchFailures { holder } => {
                (0..self.workers.len()).for_each(|node| self.report_fetch_failures(node, holder))
            }
            Event::Missed { node } => {
                self.leader.take("death", CoordinatorInput::Dead(self.shape.address_of(node).name))
            }
        }
        while let Some((_, node)) = self.to_kill.pop_if(|(tasks, _)| *tasks as usize <= self.succeeded.len()) {
            self.kill(node);
        }
    }

    fn kill(&mut self, node: usize) {
        self.workers[node].die();
        if let Some(holder) = self.locations.lose(node) {
            self.after(FETCH_FAILURE_AFTER_MS, Event::FetchFailures { holder });
        }
        self.after(self.leader.backend.settings().dead_after.as_millis() as u64, Event::Missed { node });
    }

    fn after(&mut self, delay_ms: u64, event: Event) {
        self.event_queue.add(self.now_ms + delay_ms, event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_job_outlives_its_workers_with_maps_at_their_data_and_few_messages() {
        let shape = Shape { workers: 50, racks: 10, maps: 5000, reducers: 125 };
        let figures = run(shape, 1);
        let JobReport { locality, attempts, seconds, .. } = figures.report;
        assert!(figures.deaths > 5 && attempts.lost > 250, "{figures:?}");
        assert!(locality.node >= shape.maps / 100 * 98, "{figures:?}");
        // The rate of location messages is bounded, whatever the numbers of maps and reduces are.
        assert!(figures.place_messages < 200 * seconds as u64, "{figures:?}");
    }
}
