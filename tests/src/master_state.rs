//! A master's state at scale, built through the real commands and heartbeats, for measuring.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Instant,
};

use chunkmill_common::{codec, replicated::State};
use chunkmill_dfs::{
    ChunkId, DfsPath, IfExists,
    master::{Command, Leader, Namespace},
    protocol::{
        Allocation, Commit, Heartbeat, Outcome, ReplicaState, Session, Vitals, Witnessed, WriteTarget, WrittenChunk,
    },
};

/// A time of today's size, since a snapshot stores small numbers in fewer bytes.
const NOW_MS: u64 = 1_800_000_000_000;
const NODES: usize = 30;
const FILES_PER_FOLDER: u64 = 1000;
const CHUNK_BYTES: u32 = 4096;

/// All that a leading master keeps about its files.
pub struct MasterState {
    pub log: State<Namespace>,
    pub leader: Leader,
    now: Instant,
    sessions: Vec<Option<Session>>,
    sequence: u64,
}

/// What a [`MasterState`] takes.
pub struct Cost {
    /// The growth of the process's resident memory.
    pub memory_bytes: u64,
    pub snapshot_bytes: u64,
}

impl MasterState {
    /// Files of one chunk with three replicas on 30 nodes. They have 20-byte names, made in no order, and lie in
    /// folders of a thousand.
    pub fn with_files(files: u64) -> Self {
        let (mut log, now) = (State::<Namespace>::default(), Instant::now());
        let reign = log.begin_era(NOW_MS, 0x9e37_79b9_7f4a_7c15);
        let leader = Leader::new(now, log.machine(), reign.term, 1);
        let mut state = Self { log, leader, now, sessions: vec![None; NODES], sequence: 0 };
        for node in (0..NODES).chain(0..NODES) {
            state.report(node, Vec::new());
        }
        let mut rng = fastrand::Rng::with_seed(1);
        for folder in 0..files.div_ceil(FILES_PER_FOLDER) {
            let mut sealed = vec![Vec::new(); NODES];
            for _ in 0..FILES_PER_FOLDER.min(files - folder * FILES_PER_FOLDER) {
                let chunk = state.put(&format!("/data/{folder:06}/{:016x}.txt", rng.u64(..)));
                let wanted = Allocation::new(3, CHUNK_BYTES);
                for node in state.leader.place(&wanted) {
                    sealed[usize::from(node.address.port())].push((chunk, ReplicaState::Good));
                }
            }
            sealed.into_iter().enumerate().for_each(|(node, replicas)| state.report(node, replicas));
            while state.leader.tick(now, state.log.machine()) {}
        }
        state
    }

    /// Builds the state and measures it. Nothing else may run in the process meanwhile.
    pub fn measure(files: u64) -> std::io::Result<Cost> {
        let before = resident_bytes()?;
        let state = Self::with_files(files);
        let memory_bytes = resident_bytes()?.saturating_sub(before);
        Ok(Cost { memory_bytes, snapshot_bytes: codec::encode(&state.log).len() as u64 })
    }

    fn apply(&mut self, command: Command) -> Outcome {
        self.log.apply(NOW_MS, 0, None, command).expect("it has no request id").expect("the command is sound")
    }

    fn put(&mut self, path: &str) -> ChunkId {
        let place = DfsPath::parse(path).expect("the path is sound").into();
        let target = WriteTarget { place, if_exists: IfExists::Refuse, replicas: None };
        let Outcome::Write(write) = self.apply(Command::OpenWrite { caller: "user".into(), target: target.clone() })
        else {
            panic!("opening a write gives its id")
        };
        let chunks = vec![WrittenChunk { number: 0, length: CHUNK_BYTES, crc: u32::MAX, nodes: Vec::new() }];
        self.apply(Command::Commit(Commit { write, target, stamp: u128::MAX.into(), chunks }));
        write.chunk(0).expect("a write has a first chunk")
    }

    fn report(&mut self, node: usize, replicas: Vec<(ChunkId, ReplicaState)>) {
        self.sequence += 1;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, node as u16));
        let heartbeat = Heartbeat {
            vitals: Vitals {
                rack: format!("rack-{}", node % 3),
                address,
                incarnation: 1,
                used_bytes: 0,
                free_bytes: 1 << 40,
                equipment: Default::default(),
            },
            witnessed: Witnessed::default(),
            session: self.sessions[node],
            sequence: self.sequence,
            heard: 0,
            replicas,
            complete: true,
            copying: Vec::new(),
            verifying: Vec::new(),
            verified: Vec::new(),
            closed: false,
            payload: Vec::new(),
        };
        loop {
            match self.leader.heartbeat(self.now, self.log.machine(), &format!("node-{node}"), &heartbeat) {
                Ok(reply) => return self.sessions[node] = Some(reply.session),
                Err(command) => drop(self.apply(*command)),
            }
        }
    }
}

fn resident_bytes() -> std::io::Result<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm")?;
    let pages: Option<u64> = statm.split(' ').nth(1).and_then(|pages| pages.parse().ok());
    Ok(pages.ok_or(std::io::ErrorKind::InvalidData)? * rustix::param::page_size() as u64)
}

#[cfg(test)]
mod tests {
    use chunkmill_dfs::Hidden;

    use super::*;

    #[test]
    fn every_file_has_three_locations() {
        let state = MasterState::with_files(1200);
        let files =
            state.log.machine().walk_files(&DfsPath::root().into(), Hidden::Include, None, usize::MAX).unwrap().items;
        assert_eq!(files.len(), 1200);
        assert!(files.iter().all(|file| state.leader.holders(file.extents[0].chunk).len() == 3));
    }
}
