//! A seeded simulation of jobs.
//!
//! The namespace, the job table, the coordinator, the scheduler, the reducers' choice of what to fetch and the workers'
//! choice of what to merge are the real ones. The tasks, the workers around them, the network and the clock are simulated, and so is consensus: there is one
//! committed log, which leaders take over in turn.

mod attempt;
mod backend;
mod bucket;
mod faults;
pub mod large;
mod links;
mod master;
mod oracle;
mod outputs;
mod pipelines;
mod submission;
#[cfg(test)]
mod tests;
mod users;
mod worker;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use chunkmill_dfs::NodeAddress;
use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use chunkmill_mapreduce_protocol::link::WorkerCommand;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use chunkmill_mapreduce_worker::map_outputs::catalogue::Merge;
use chunkmill_mapreduce_worker::shuffle::pending_fetches::FetchBatch;

use self::faults::FaultProfile;
use self::links::Link;
use self::master::Masters;
use self::oracle::Oracle;
use self::worker::Worker;
use super::event_queue::EventQueue;
use super::{Checked, Summary};

/// Faults and submissions go on for this long. Every job must then end by the deadline.
const FAULT_PERIOD_MS: u64 = 8000;
const DEADLINE_MS: u64 = 300_000;
const TICK_MS: u64 = 200;
const DEAD_AFTER_MS: u64 = 3000;
const LONGEST_DELAY_MS: u64 = 1500;

/// Runs one seed through its faults until the cluster settles. The error names the seed and the broken invariant.
pub fn run(seed: u64) -> Result<Summary, String> {
    let mut world = World::new(seed);
    world.run().map_err(|broken| format!("jobs seed {seed}, at {} ms: {broken}", world.now_ms))?;
    Ok(Summary { fingerprint: world.rng.get_seed(), ..world.summary })
}

/// The port is the node's index.
fn address_of(node: usize) -> NodeAddress {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, node as u16));
    NodeAddress::new(format!("node-{node}"), format!("rack-{}", node % 2), address)
}

#[derive(Debug)]
enum Event {
    Tick,
    Fault,
    Elect,
    Commit,
    Submit {
        user_job: usize,
    },
    Kill {
        user_job: usize,
    },
    Status,
    Restart {
        node: usize,
    },
    /// The node has been silent for `dead-after`, unless it has been heard since.
    Missed {
        node: usize,
    },
    /// The worker gives up this link, if it is still on it, and tries to open another.
    Dial {
        node: usize,
        after: Option<usize>,
    },
    ToLeader {
        link: usize,
        input: CoordinatorInput,
    },
    ToWorker {
        link: usize,
        command: WorkerCommand,
    },
    Fetch {
        node: usize,
        attempt: AttemptId,
    },
    Fetched {
        node: usize,
        attempt: AttemptId,
        batch: FetchBatch,
    },
    Merged {
        node: usize,
        job: JobId,
        listing: u64,
        merge: Merge<u64>,
    },
    TaskEnds {
        node: usize,
        attempt: AttemptId,
    },
}

struct World {
    rng: fastrand::Rng,
    origin: Instant,
    now_ms: u64,
    event_queue: EventQueue<Event>,
    faults: FaultProfile,
    masters: Masters,
    workers: Vec<Worker>,
    links: Vec<Link>,
    oracle: Oracle,
    summary: Summary,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, origin) = (fastrand::Rng::with_seed(seed), Instant::now());
        let workers: Vec<_> = (0..rng.usize(2..=5)).map(|_| Worker::with_slots(rng.u32(1..=3))).collect();
        let mut world = Self {
            origin,
            now_ms: 0,
            event_queue: EventQueue::default(),
            faults: FaultProfile::new(&mut rng, workers.len()),
            masters: Masters::new(&mut rng, origin, workers.len()),
            workers,
            links: Vec::new(),
            oracle: Oracle::default(),
            summary: Summary::default(),
            rng,
        };
        world.draw_user_jobs();
        for event in [Event::Elect, Event::Tick, Event::Status, Event::Fault] {
            world.after(0, event);
        }
        (0..world.workers.len()).for_each(|node| world.after(0, Event::Restart { node }));
        world
    }

    fn run(&mut self) -> Checked {
        let traces = std::env::var_os("CHUNKMILL_TRACE").is_some();
        while let Some((time_ms, event)) = self.event_queue.pop() {
            self.now_ms = time_ms;
            self.summary.events += 1;
            if traces {
                println!("{time_ms} {event:?}");
            }
            let is_tick = matches!(event, Event::Tick);
            self.handle(event)?;
            self.notice_fall();
            self.check_invariants()?;
            if is_tick && !self.is_fault_period() {
                let settled = self.check_settled();
                if settled.is_ok() || self.now_ms > DEADLINE_MS {
                    settled.map_err(|reason| format!("the cluster did not settle: {reason}"))?;
                    if !self.repeat_a_stage()? {
                        return self.check_nothing_is_left();
                    }
                }
            }
        }
        unreachable!("every tick schedules the next")
    }

    fn handle(&mut self, event: Event) -> Checked {
        match event {
            Event::Tick => {
                self.workers.iter_mut().for_each(|worker| worker.disk.delete_obsolete());
                return self.tick();
            }
            Event::Fault => self.inject_fault(),
            Event::Elect => return self.elect(),
            Event::Commit => return self.commit(),
            Event::Submit { user_job } => return self.submit(user_job),
            Event::Kill { user_job } => return self.kill_job(user_job),
            Event::Status => return self.ask_status(),
            Event::Restart { node } => self.restart(node),
            Event::Missed { node } => return self.miss(node),
            Event::Dial { node, after } => self.dial(node, after),
            Event::ToLeader { link, input } => return self.coordinate(self.links[link].term, |c| c.handle(input)),
            Event::ToWorker { link, command } => return self.handle_command(link, command),
            Event::Fetch { node, attempt } => self.fetch(node, attempt),
            Event::Fetched { node, attempt, batch } => self.fetched(node, attempt, batch),
            Event::Merged { node, job, listing, merge } => self.end_merge(node, job, listing, merge),
            Event::TaskEnds { node, attempt } => self.end_task(node, attempt),
        }
        Ok(())
    }

    fn now(&self) -> Instant {
        self.origin + Duration::from_millis(self.now_ms)
    }

    fn is_fault_period(&self) -> bool {
        self.now_ms < FAULT_PERIOD_MS
    }

    fn count(&mut self, what: &'static str) {
        self.summary.count(what);
    }

    fn after(&mut self, delay_ms: u64, event: Event) {
        self.event_queue.add(self.now_ms + delay_ms, event);
    }

    fn within(&mut self, most_ms: u64, event: Event) {
        let delay_ms = self.rng.u64(1..=most_ms);
        self.after(delay_ms, event);
    }
}
