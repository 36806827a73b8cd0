//! Simulated clients: they write, rename, copy and remove a few files, retry when they hear nothing, and die.

use chunkmill_common::replicated::Time;
use chunkmill_common::rpc::RequestId;
use chunkmill_dfs::{
    DfsPath, IfExists, Place, Removal,
    master::Command,
    protocol::{Allocation, Change, Commit, Outcome, WriteTarget, WrittenChunk},
};

use super::{Bug, Checked, Event, World, node::index_at};

const NAMES: u8 = 8;
pub(super) const CHUNK_BYTES: u32 = 1000;
const RETRY_MS: u64 = 300;
const TRIES: u32 = 5;

#[derive(Clone)]
pub(super) struct Request {
    pub number: u64,
    pub command: Command,
}

#[derive(Clone)]
pub(super) struct Write {
    commit: Commit,
    chunks_left: u32,
    /// The nodes that failed the chunk in hand.
    avoid: Vec<String>,
}

impl World {
    fn random_place(&mut self) -> Place {
        DfsPath::parse(&format!("/{}", self.rng.u8(..NAMES))).expect("the path is sound").into()
    }

    pub(super) fn new_request(&mut self) {
        if !self.is_storm() {
            return;
        }
        let pause_ms = self.rng.u64(..600);
        self.after(pause_ms, Event::NewRequest);
        let (place, to, if_exists) = (self.random_place(), self.random_place(), IfExists::ReplaceFile);
        // With one copy, rot would lose data through no fault of the master's.
        let (caller, replicas) = ("user".to_owned(), self.rng.u8(2..=3));
        let change = match self.rng.u8(..10) {
            0 => Change::Rename { from: place, to, if_exists },
            1 => Change::Copy { from: place, to, if_exists },
            2 => Change::Remove { place, removal: Removal::default().skip_trash(self.rng.bool()) },
            3 | 4 => Change::SetReplicas { place, replicas, after: None },
            _ => {
                return self.ask(Command::OpenWrite {
                    caller,
                    target: WriteTarget { place, if_exists, replicas: Some(replicas) },
                });
            }
        };
        self.ask(Command::Change { caller, change });
    }

    fn ask(&mut self, command: Command) {
        let request = Box::new(Request { number: self.agenda.added, command });
        self.after(1, Event::Request { request, tries: 0 });
    }

    pub(super) fn serve_request(&mut self, request: Request, tries: u32) -> Checked {
        let (now, wall_ms) = (self.now(), self.wall_ms());
        let id = (!self.has(Bug::RequestsHaveNoId)).then(|| RequestId::new(1, request.number));
        let mut answer = None;
        if let Some(leader) = &mut self.masters.leader {
            if let Command::Commit(commit) = &request.command {
                leader.expect(now, commit);
            }

            let given = self
                .masters
                .log
                .apply(Time::at(wall_ms), 0, id, request.command.clone())
                .map_err(|error| error.to_string())?;
            if self.oracle.answered(&request, &given)? {
                self.count("repeated request");
            }
            answer = Some(given).filter(|_| !self.mishap());
        }
        match (answer, request.command) {
            (None, command) if tries < TRIES && self.is_storm() => {
                self.after(
                    RETRY_MS,
                    Event::Request { request: Box::new(Request { command, ..request }), tries: tries + 1 },
                );
            }
            (Some(Ok(Outcome::Write(write))), Command::OpenWrite { target, .. }) => {
                let commit = Commit { write, target, stamp: 0.into(), chunks: Vec::new() };
                let write = Write { commit, chunks_left: self.rng.u32(..4), avoid: Vec::new() };
                self.after(1, Event::WriteStep(Box::new(write)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Sends one chunk down one chain, or commits.
    pub(super) fn write_step(&mut self, mut write: Write) {
        if self.rng.u8(..20) == 0 || !self.is_storm() {
            return self.count("abandoned write");
        }
        if write.chunks_left == 0 {
            return self.ask(Command::Commit(write.commit));
        }
        let (now, replicas) = (self.now(), write.commit.target.replicas.unwrap_or_default());
        let wanted = Allocation { avoid: write.avoid.clone(), ..Allocation::new(replicas, CHUNK_BYTES) };
        match self.masters.leader.as_mut().and_then(|leader| leader.allocate(now, self.masters.log.machine(), &wanted))
        {
            None => {}
            Some(Err(_)) => return self.count("refused write"),
            Some(Ok(chain)) => {
                let number = write.commit.chunks.len() as u32;
                let chunk = write.commit.write.chunk(number).expect("a write has more ids than this");
                if let Some(broken) = chain.iter().find(|node| !self.store(index_at(node.address), chunk)) {
                    write.avoid.push(broken.name.clone());
                } else {
                    let nodes = chain.into_iter().map(|node| node.name).collect();
                    write.commit.chunks.push(WrittenChunk { number, length: CHUNK_BYTES, crc: 0, nodes });
                    write.chunks_left -= 1;
                    write.avoid.clear();
                }
            }
        }
        let pause_ms = self.rng.choice([1, 30, 300]).unwrap_or_default();
        self.after(pause_ms, Event::WriteStep(Box::new(write)));
    }
}
