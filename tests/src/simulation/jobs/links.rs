//! The links between workers and leaders. A link keeps order, so a lost message breaks it, and each end learns of
//! that in its own time. What was sent before still arrives, perhaps after the next link has opened.

use chunkmill_mapreduce_master::coordinator::{CoordinatorInput, LinkId};
use chunkmill_mapreduce_protocol::link::{WorkerCommand, WorkerUpdate};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{Checked, Event, World, address_of};

const REDIAL_MS: u64 = 300;

pub(super) struct Link {
    pub node: usize,
    pub term: u64,
    /// Absent once it has broken.
    commands: Option<UnboundedReceiver<WorkerCommand>>,
    /// When the last message in each direction arrives.
    to_leader_ms: u64,
    to_worker_ms: u64,
}

impl Link {
    pub fn is_whole(&self) -> bool {
        self.commands.is_some()
    }
}

impl World {
    pub(super) fn dial(&mut self, node: usize, after: Option<usize>) {
        if !self.workers[node].is_up || self.workers[node].link != after {
            return;
        }
        self.workers[node].link = None;
        let term = self.rng.choice(self.masters.terms()).filter(|_| self.workers[node].reaches_masters(self.now_ms));
        let Some(term) = term else { return self.within(REDIAL_MS, Event::Dial { node, after: None }) };
        let (link, (commands, queued)) = (self.links.len(), unbounded_channel());
        self.links.push(Link { node, term, commands: Some(queued), to_leader_ms: 0, to_worker_ms: 0 });
        self.workers[node].link = Some(link);
        let (registration, at) = (self.registration(node), address_of(node));
        let (id, address) = (LinkId(link as u64), Some(at.address));
        self.send_to_leader(
            link,
            CoordinatorInput::Linked { link: id, node: at.name, rack: at.rack, address, registration, commands },
        );
    }

    pub(super) fn notify(&mut self, node: usize, update: WorkerUpdate) {
        let Some(link) = self.workers[node].link.filter(|&link| self.links[link].is_whole()) else { return };
        if self.message_is_lost() {
            return self.break_link(link);
        }
        self.send_to_leader(link, CoordinatorInput::WorkerUpdate { link: LinkId(link as u64), update });
    }

    fn send_to_leader(&mut self, link: usize, input: CoordinatorInput) {
        let arrival_ms = (self.now_ms + self.delay_ms()).max(self.links[link].to_leader_ms);
        self.links[link].to_leader_ms = arrival_ms;
        self.event_queue.add(arrival_ms, Event::ToLeader { link, input });
    }

    pub(super) fn deliver_commands(&mut self, term: u64) -> Checked {
        for link in 0..self.links.len() {
            while let Link { commands: Some(commands), term: own, .. } = &mut self.links[link]
                && *own == term
            {
                let command = match commands.try_recv() {
                    Err(TryRecvError::Empty) => break,
                    command => command.ok().filter(|_| !self.message_is_lost()),
                };
                let Some(command) = command else {
                    self.break_link(link);
                    break;
                };
                self.check_command(term, &command)?;
                let arrival_ms = (self.now_ms + self.delay_ms()).max(self.links[link].to_worker_ms);
                self.links[link].to_worker_ms = arrival_ms;
                self.event_queue.add(arrival_ms, Event::ToWorker { link, command });
            }
        }
        Ok(())
    }

    pub(super) fn break_links(&mut self, should_break: impl Fn(&Link) -> bool) {
        for link in 0..self.links.len() {
            if self.links[link].is_whole() && should_break(&self.links[link]) {
                self.break_link(link);
            }
        }
    }

    fn break_link(&mut self, link: usize) {
        self.count("broken link");
        self.links[link].commands = None;
        let unaware_ms = self.rng.choice([0, 100, 5000]).unwrap_or_default();
        self.links[link].to_leader_ms = self.links[link].to_leader_ms.max(self.now_ms + unaware_ms);
        self.send_to_leader(link, CoordinatorInput::Unlinked(LinkId(link as u64)));
        self.within(2 * REDIAL_MS, Event::Dial { node: self.links[link].node, after: Some(link) });
    }
}
