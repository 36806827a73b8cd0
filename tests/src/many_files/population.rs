//! Creates the files through the real commands, and assigns their chunks to the simulated nodes.

use std::path::Path;
use std::time::SystemTime;

use chunkmill_common::identity::{Authority, Identity, Role};
use chunkmill_dfs::{ChunkId, DfsPath, IfExists};
use chunkmill_dfs_state::{ChangeOutcome, Commit, DfsCommand, DfsState, WriteTarget, WrittenChunk};
use chunkmill_state::{Context, Machine};

use super::node::{self, RACKS};

/// Holds a tenth of the files. The others lie in folders of a thousand.
pub const LARGE_FOLDER: &str = "/large";
const CHUNK_BYTES: u32 = 64 << 20;

#[derive(Clone, Copy)]
pub struct Shape {
    /// The number of files. Each has one full chunk, with three replicas.
    pub files: u64,
    pub nodes: usize,
}

impl Shape {
    pub fn in_large_folder(self) -> u64 {
        self.files / 10
    }

    /// The path of a file. Names are 20 bytes long, and random.
    pub fn path_of(self, file: u64) -> DfsPath {
        let name = fastrand::Rng::with_seed(file).u64(..);
        let folder =
            if file < self.in_large_folder() { LARGE_FOLDER.to_owned() } else { format!("/data/{:06}", file / 1000) };
        DfsPath::parse(&format!("{folder}/{name:016x}.txt")).unwrap()
    }

    fn draw_holders(self, rng: &mut fastrand::Rng) -> [usize; 3] {
        let are_sound = |&[a, b, c]: &[usize; 3]| a % RACKS != b % RACKS && c != a && c != b;
        std::iter::repeat_with(|| [(); 3].map(|()| rng.usize(..self.nodes))).find(are_sound).unwrap()
    }
}

pub struct Population {
    pub shape: Shape,
    pub dfs: DfsState,
    /// The chunks that each node holds.
    pub replicas: Vec<Vec<ChunkId>>,
}

impl Population {
    /// For the local cluster in this folder.
    pub fn new(shape: Shape, cluster: &Path) -> Self {
        let founders = [("master-1", Role::Master), ("admin", Role::Admin)];
        let founders = founders.map(|(name, role)| Identity { name: name.into(), role });
        let mut dfs = DfsState::bootstrap(Authority::load(cluster).unwrap().into(), founders);
        let time_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let context = Context { index: 0, uptime_ms: 0, time_ms, era: 0x9e37_79b9_7f4a_7c15, generation: 0, random: 0 };
        let mut apply = |command| dfs.apply(context, command).unwrap();
        for number in 0..shape.nodes {
            apply(DfsCommand::RegisterNode(node::address_of(number)));
        }
        let (mut rng, mut replicas) = (fastrand::Rng::with_seed(1), vec![Vec::new(); shape.nodes]);
        for file in 0..shape.files {
            let target = WriteTarget { place: shape.path_of(file).into(), if_exists: IfExists::Refuse, replicas: None };
            let ChangeOutcome::Write(write) =
                apply(DfsCommand::OpenWrite { caller: "admin".into(), target: target.clone() })
            else {
                panic!("opening a write gives its id")
            };
            let chunks = vec![WrittenChunk { number: 0, length: CHUNK_BYTES, crc: rng.u32(..), nodes: Vec::new() }];
            apply(DfsCommand::Commit(Commit { write, target, stamp: rng.u128(..).into(), chunks }));
            shape.draw_holders(&mut rng).into_iter().for_each(|node| replicas[node].extend(write.chunk(0)));
        }
        Self { shape, dfs, replicas }
    }
}
