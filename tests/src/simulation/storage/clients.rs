//! Simulated clients: they write, pack, append to, rename, copy and remove a few files, retry, and die.

use chunkmill_common::rpc::RequestId;
use chunkmill_dfs::{DfsPath, IfExists, Place, Removal};
use chunkmill_dfs_protocol::Allocation;
use chunkmill_dfs_state::{
    Change, ChangeOutcome, Commit, DfsCommand, PackCommit, PackedFile, WriteTarget, WrittenChunk,
};

use super::audit::audited_paths;
use super::node::index_at;
use super::{Checked, Event, World};

const NAMES: u8 = 12;
/// Most appends go to the first few names. Nothing else changes the very first, so that any backup must bring it back.
const LOGS: u8 = 2;
/// In a run with quotas, two names of three lie in these folders.
pub(super) const FOLDERS: [&str; 2] = ["/q", "/r"];
const CHUNK_BYTES: usize = 100;
const RETRY_MS: u64 = 300;
const TRIES: u32 = 5;

#[derive(Clone)]
pub(super) struct ClientRequest {
    pub number: u64,
    pub command: DfsCommand,
}

#[derive(Clone)]
pub(super) struct Write {
    commit: Commit,
    /// The files in the write. Empty unless it is a pack.
    files: Vec<PackedFile>,
    /// What has yet to be stored.
    unsent: Vec<u8>,
    /// The nodes on which writing the current chunk has failed.
    avoid: Vec<String>,
}

fn place_of(name: u8, has_quotas: bool) -> Place {
    let folder = FOLDERS.get(usize::from(name % 3)).filter(|_| has_quotas && name > 0).unwrap_or(&"");
    DfsPath::parse(&format!("{folder}/{name}")).expect("the path is sound").into()
}

impl World {
    fn random_bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.rng.fill(&mut bytes);
        bytes
    }

    pub(super) fn new_request(&mut self) {
        if !self.is_fault_phase() {
            return;
        }
        let pause_ms = self.rng.u64(..450);
        self.after(pause_ms, Event::NewRequest);
        let (place, to, if_exists) = (
            place_of(self.rng.u8(1..NAMES), self.has_quotas),
            place_of(self.rng.u8(1..NAMES), self.has_quotas),
            IfExists::ReplaceFile,
        );
        // With one replica, corruption would lose data through no fault of the master's.
        let (caller, replicas) = ("user".to_owned(), self.rng.u8(2..=3));
        let open = |place, if_exists| {
            let target = WriteTarget { place, if_exists, replicas: Some(replicas) };
            DfsCommand::OpenWrite { caller: caller.clone(), target }
        };
        let change = match self.rng.u8(..14) {
            0 => Change::Rename { from: place, to, if_exists },
            1 => Change::Copy { from: place, to, if_exists },
            2..4 => Change::Remove { place, removal: Removal::default().skip_trash(self.rng.bool()) },
            4..6 => Change::SetReplicas { place, replicas, after: None },
            6..9 => {
                let log = if self.rng.u8(..4) == 0 { place } else { place_of(self.rng.u8(..LOGS), self.has_quotas) };
                return (0..self.rng.u8(1..5)).for_each(|_| self.ask(open(log.clone(), IfExists::Append)));
            }
            _ => return self.ask(open(place, if_exists)),
        };
        self.ask(DfsCommand::Change { caller, change });
    }

    pub(super) fn ask(&mut self, command: DfsCommand) {
        let request = Box::new(ClientRequest { number: self.event_queue.added, command });
        self.after(1, Event::Request { request, tries: 0 });
    }

    pub(super) fn serve_request(&mut self, request: ClientRequest, tries: u32) -> Checked {
        let (now, wall_ms) = (self.now(), self.wall_ms());
        let id = Some(RequestId::new(1, request.number));
        let mut answer = None;
        if let Some(leader) = &mut self.masters.leader {
            if let DfsCommand::Commit(commit)
            | DfsCommand::CommitAndOpen(commit, _)
            | DfsCommand::CommitPack(PackCommit { commit, .. }) = &request.command
            {
                leader.note_written(now, commit);
            }
            let given = self.masters.log.apply(wall_ms, id, request.command.clone());
            if self.oracle.answered(&request, &given)? {
                self.count("repeated request");
            } else {
                self.check_quota_answer(&request.command, &given)?;
                if given.is_ok() {
                    let changed = self.oracle.files.apply(&request.command, &self.contents);
                    self.oracle.files.audited.extend(audited_paths(&request.command));
                    changed.iter().for_each(|path| self.backups.note_change(path));
                }
            }
            answer = Some(given).filter(|_| !self.network_fault());
        }
        match (answer, request.command) {
            (None, command) if tries < TRIES && self.is_fault_phase() => {
                self.after(
                    RETRY_MS,
                    Event::Request { request: Box::new(ClientRequest { command, ..request }), tries: tries + 1 },
                );
            }
            (Some(Ok(ChangeOutcome::Write(write))), DfsCommand::OpenWrite { target, .. }) => {
                let commit = Commit { write, target, stamp: 0.into(), chunks: Vec::new() };
                let write = self.make_up_write(commit);
                self.after(1, Event::WriteStep(Box::new(write)));
            }
            // The other spares are left to expire.
            (Some(Ok(ChangeOutcome::Write(write))), DfsCommand::CommitAndOpen(Commit { target, .. }, _))
                if self.rng.bool() =>
            {
                self.count("spare write");
                let target = WriteTarget { place: place_of(self.rng.u8(1..NAMES), self.has_quotas), ..target };
                let write = self.make_up_write(Commit { write, target, stamp: 0.into(), chunks: Vec::new() });
                let pause_ms = self.rng.u64(..1000);
                self.after(pause_ms, Event::WriteStep(Box::new(write)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Makes a random write: an appended record, a file of whole chunks, or a pack.
    fn make_up_write(&mut self, commit: Commit) -> Write {
        let mut write = Write { commit, files: Vec::new(), unsent: Vec::new(), avoid: Vec::new() };
        if write.commit.target.if_exists == IfExists::Append {
            self.count("append");
            let length = self.rng.usize(..20);
            write.unsent = self.random_bytes(length);
        } else if self.rng.u8(..3) > 0 {
            let length = self.rng.usize(..4) * CHUNK_BYTES;
            write.unsent = self.random_bytes(length);
        } else {
            self.count("pack");
            let count = self.rng.usize(2..7);
            for name in self.rng.choose_multiple(LOGS..NAMES, count) {
                let length = self.rng.usize(..40);
                let bytes = self.random_bytes(length);
                let (head, tail) = bytes.split_at(length.min(CHUNK_BYTES - write.unsent.len() % CHUNK_BYTES));
                let parts = [head, tail].into_iter().filter(|part| !part.is_empty());
                let parts = parts.map(|part| (part.len() as u32, crc32fast::hash(part))).collect();
                write.files.push(PackedFile { path: place_of(name, self.has_quotas).path, stamp: 0.into(), parts });
                write.unsent.extend(bytes);
            }
        }
        write
    }

    /// Sends one chunk down one chain of replicas, or commits the write.
    pub(super) fn write_step(&mut self, mut write: Write) {
        if self.rng.u8(..20) == 0 || !self.is_fault_phase() {
            return self.count("abandoned write");
        }
        if write.unsent.is_empty() {
            let Write { commit, files, .. } = write;
            let command = if !files.is_empty() {
                DfsCommand::CommitPack(PackCommit { commit, files })
            } else if self.rng.bool() {
                let settings = self.masters.log.machine().write_settings(&commit.target);
                DfsCommand::CommitAndOpen(commit, settings)
            } else {
                DfsCommand::Commit(commit)
            };
            return self.ask(command);
        }
        let (now, replicas) = (self.now(), write.commit.target.replicas.unwrap_or_default());
        let bytes = write.unsent[..write.unsent.len().min(CHUNK_BYTES)].to_vec();
        let (length, crc) = (bytes.len() as u32, crc32fast::hash(&bytes));
        let wanted = Allocation { avoid: write.avoid.clone(), ..Allocation::new(replicas, length) };
        match self.masters.leader.as_mut().and_then(|leader| leader.allocate(now, self.masters.log.machine(), &wanted))
        {
            None => {}
            Some(Err(_)) => return self.count("refused write"),
            Some(Ok(chain)) => {
                let number = write.commit.chunks.len() as u32;
                let chunk = write.commit.write.chunk(number).expect("a write has more ids than this");
                self.add_chunk(chunk, bytes);
                if let Some(broken) = chain.iter().find(|node| !self.store(index_at(node.address), chunk)) {
                    write.avoid.push(broken.name.clone());
                } else {
                    let nodes = chain.into_iter().map(|node| node.name).collect();
                    write.commit.chunks.push(WrittenChunk { number, length, crc, nodes });
                    write.unsent.drain(..length as usize);
                    write.avoid.clear();
                }
            }
        }
        let pause_ms = self.rng.choice([1, 30, 300]).unwrap_or_default();
        self.after(pause_ms, Event::WriteStep(Box::new(write)));
    }
}
