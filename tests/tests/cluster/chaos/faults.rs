//! Chooses and inflicts faults. They overlap, but never destroy more than the cluster promises to survive.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use chunkmill_tests::{Cluster, Damage};
use fastrand::Rng;

const MAX_MASTERS_OUT: usize = 1;
const MAX_NODES_OUT: usize = 2;
/// With the pauses between faults, an outage ends before `dead-after` at times, and after it at others.
const LONGEST_PAUSE_MS: u64 = 700;

pub struct Faults<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    members: Vec<String>,
    /// The processes that are killed or stopped, from the earliest on.
    out: VecDeque<(String, Outage)>,
    /// A chunk may have been acknowledged with two copies, so only one replica of each is ever damaged.
    damaged: HashSet<OsString>,
    tally: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Outage {
    Killed,
    Stopped,
}

fn role_of(name: &str) -> &str {
    name.split('-').next().unwrap()
}

impl<'a> Faults<'a> {
    pub fn new(cluster: &'a Cluster, rng: Rng) -> Self {
        let (out, damaged, tally) = Default::default();
        Self { cluster, rng, members: cluster.members(), out, damaged, tally }
    }

    pub fn count(&self) -> u64 {
        self.tally.values().sum()
    }

    pub fn step(&mut self) {
        std::thread::sleep(Duration::from_millis(self.rng.u64(..LONGEST_PAUSE_MS)));
        if self.rng.bool() {
            self.end_outage(0);
        }
        match self.rng.u32(..50) {
            0 => self.kill_everything(),
            1..20 => self.take_out(Outage::Killed),
            20..32 => self.take_out(Outage::Stopped),
            32..42 => self.damage("rotten replica", Damage::Rot),
            _ => self.damage("cut replica", Damage::Cut),
        }
    }

    pub fn heal(&mut self) {
        while !self.out.is_empty() {
            self.end_outage(0);
        }
    }

    fn take_out(&mut self, outage: Outage) {
        let name = self.rng.choice(&self.members).unwrap().clone();
        let role = role_of(&name);
        let most = if role == "master" { MAX_MASTERS_OUT } else { MAX_NODES_OUT };
        let peers: Vec<_> = (0..self.out.len()).filter(|&index| role_of(&self.out[index].0) == role).collect();
        if let Some(&itself) = peers.iter().find(|&&index| self.out[index].0 == name) {
            self.end_outage(itself);
        } else if peers.len() == most {
            self.end_outage(peers[0]);
        }
        match outage {
            Outage::Killed => self.cluster.kill(&name),
            Outage::Stopped => self.cluster.pause(&name),
        }
        self.note(&format!("{} {role}", if outage == Outage::Killed { "killed" } else { "stopped" }), &name);
        self.out.push_back((name, outage));
    }

    fn end_outage(&mut self, index: usize) {
        match self.out.remove(index) {
            Some((name, Outage::Killed)) => self.cluster.restart(&name),
            Some((name, Outage::Stopped)) => self.cluster.resume(&name),
            None => {}
        }
    }

    fn kill_everything(&mut self) {
        self.heal();
        self.cluster.kill_all();
        self.note("killed cluster", "all");
        self.members.iter().for_each(|name| self.cluster.restart(name));
    }

    /// It is not counted if there is no replica to damage, or the cluster has just deleted it.
    fn damage(&mut self, kind: &str, damage: fn(u64) -> Damage) {
        let (lot, damage) = (self.rng.usize(..), damage(self.rng.u64(..100)));
        let mut files: Vec<_> = self.members.iter().flat_map(|name| self.cluster.replica_files(name)).collect();
        files.retain(|file| !self.damaged.contains(file.file_name().unwrap()));
        if let Some(file) = files.get(lot % files.len().max(1))
            && damage.inflict(file).is_ok()
        {
            self.damaged.insert(file.file_name().unwrap().to_owned());
            self.note(kind, &file.to_string_lossy());
        }
    }

    fn note(&mut self, kind: &str, victim: &str) {
        *self.tally.entry(kind.to_owned()).or_default() += 1;
        println!("fault {}: {kind}: {victim}", self.count());
    }
}

impl fmt::Display for Faults<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<_> = self.tally.iter().map(|(kind, count)| format!("{kind}: {count}")).collect();
        write!(f, "{} faults ({})", self.count(), kinds.join(", "))
    }
}
