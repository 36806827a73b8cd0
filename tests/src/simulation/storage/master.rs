//! The simulated masters: one committed log, its leader, and perhaps a deposed leader that does not know it yet.

use chunkmill_dfs::Settings;
use chunkmill_dfs_master::Leader;
use chunkmill_dfs_protocol::{Heartbeat, HeartbeatReply};
use chunkmill_dfs_state::{Change, DfsCommand, DfsState, Namespace, Uptime};

use super::commands::HeardNodes;
use super::compaction::Compactor;
use super::log::Log;
use super::{Checked, Event, TICK_MS, World};

/// How long a deposed leader goes on answering.
pub(super) const LINGER_MS: u64 = 2000;

pub(super) struct Masters {
    pub log: Log,
    pub leader: Option<Leader>,
    pub heard: HeardNodes,
    pub compactor: Compactor,
    pub deposed: Option<Deposed>,
}

/// A deposed leader. A real one would fail to confirm its leadership and not answer. This one answers, to test the
/// fencing behind that check.
pub(super) struct Deposed {
    leader: Leader,
    dfs: DfsState,
    since_ms: u64,
}

impl Masters {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        let repair_after = format!("repair-after={}ms", rng.u64(..5000));
        let trash_for = format!("trash-for={}s", rng.u64(..4));
        let settings = Settings::parse(["dead-after=2s", &repair_after, &trash_for]).expect("the settings are sound");
        let mut log = Log::default();
        log.begin_era(0, rng.u64(..));
        let command = DfsCommand::Change { caller: "admin".into(), change: Change::SetSettings(settings) };
        log.apply(0, None, command).expect("any settings are taken");
        Self { log, leader: None, heard: HeardNodes::default(), compactor: Compactor::default(), deposed: None }
    }
}

impl World {
    pub(super) fn namespace(&self) -> &Namespace {
        self.masters.log.machine().namespace()
    }

    /// Applies a command that needs no request id.
    pub(super) fn propose(&mut self, command: DfsCommand) {
        let answer = self.masters.log.apply(self.wall_ms(), None, command);
        assert!(answer.is_ok(), "a leader's own command was refused: {answer:?}");
        self.oracle.namespace_changed();
    }

    pub(super) fn elect(&mut self) {
        let epoch = self.masters.log.begin_era(self.wall_ms(), self.rng.u64(..));
        let seed = self.rng.u64(..);
        self.masters.leader = Some(Leader::new(self.now(), self.masters.log.machine(), epoch.term, seed));
        let awaited = self.masters.log.machine().nodes().known().keys().cloned().collect();
        self.masters.heard = HeardNodes { elected_ms: self.now_ms, awaited, ..HeardNodes::default() };
        self.oracle.leader_changed();
    }

    /// Ends the leader's term, and has another begin after a while.
    pub(super) fn depose(&mut self, lingers: bool) {
        let Some(leader) = self.masters.leader.take() else { return };
        self.masters.compactor = Compactor::default();
        self.masters.deposed =
            lingers.then(|| Deposed { leader, dfs: self.masters.log.machine().clone(), since_ms: self.now_ms });
        let election_ms = self.rng.u64(..1000);
        self.after(election_ms, Event::Elect);
    }

    pub(super) fn tick(&mut self) {
        self.after(TICK_MS, Event::Tick);
        if self.is_fault_phase() && self.rng.u8(..40) == 0 {
            self.masters.log.take_snapshot();
        }
        let (now, wall) = (self.now(), Uptime(self.wall_ms()));
        self.masters.deposed.take_if(|deposed| self.now_ms > deposed.since_ms + LINGER_MS);
        if let Some(deposed) = &mut self.masters.deposed {
            deposed.leader.tick(now, &deposed.dfs);
        }
        let Some(leader) = &mut self.masters.leader else { return };
        leader.tick(now, self.masters.log.machine());
        if let Some(command) = leader.proposal(self.masters.log.machine(), false) {
            let has_moved = leader.balance_progress(self.masters.log.machine()).moved_replicas > 0;
            self.count(match command {
                DfsCommand::Drained(_) => "drained",
                _ if has_moved => "balanced",
                _ => "nothing to balance",
            });
            self.propose(command);
        } else if leader.may_sweep() && self.namespace().needs_sweep(wall) {
            self.propose(DfsCommand::Sweep);
        }
    }

    pub(super) fn serve_heartbeat(&mut self, node: usize, heartbeat: &Heartbeat, sent_ms: u64) -> Checked {
        let (now, name) = (self.now(), self.nodes[node].name.clone());
        if let Some(deposed) = self.masters.deposed.as_mut().filter(|_| self.rng.bool()) {
            let informed_ms = deposed.since_ms;
            if let Ok(reply) = deposed.leader.heartbeat(now, &deposed.dfs, &name, heartbeat) {
                self.count("deposed reply");
                self.reply(node, heartbeat, reply, informed_ms);
            }
            return Ok(());
        }
        let reply = loop {
            let Some(leader) = &mut self.masters.leader else { return Ok(()) };
            match leader.heartbeat(now, self.masters.log.machine(), &name, heartbeat) {
                Ok(reply) => break reply,
                Err(command) => {
                    if !self.namespace().in_safe_mode() && matches!(*command, DfsCommand::NoteForeignMark(_)) {
                        self.oracle.safe_mode_entered_ms = Some(self.now_ms);
                    }
                    self.propose(*command);
                }
            }
        };
        if heartbeat.complete && heartbeat.session == Some(reply.session) {
            self.oracle.leader_told(node, sent_ms, self.now_ms);
        }
        if self.namespace().in_safe_mode() && !self.oracle.was_rolled_back {
            return Err("the master is in safe mode though its log is the latest".to_owned());
        }
        self.check_commands(node, heartbeat, &reply)?;
        // A duplicated heartbeat is answered with commands that were decided when the first copy arrived.
        self.reply(node, heartbeat, reply, sent_ms);
        Ok(())
    }

    fn reply(&mut self, node: usize, heartbeat: &Heartbeat, reply: HeartbeatReply, informed_ms: u64) {
        self.send(
            node,
            Event::Reply { node, incarnation: heartbeat.node_info.incarnation, reply: Box::new(reply), informed_ms },
        );
    }
}
