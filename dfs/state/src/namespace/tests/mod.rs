//! Tests of the namespace, and the driver that they share.

mod copies;
mod model;
mod objects;
mod rules;
mod secrets;

use chunkmill_state::{Context, Machine};

use super::{Answer, Command, Namespace};
use crate::{
    Change, ChunkId, Commit, DfsPath, IfExists, Outcome, Place, Refusal, Uptime, WriteId, WriteTarget, WrittenChunk,
};

#[derive(Clone)]
struct Driver {
    namespace: Namespace,
    context: Context,
}

fn at(path: &str) -> Place {
    DfsPath::parse(path).unwrap().into()
}

impl Driver {
    fn new() -> Self {
        let context = Context { index: 0, time_ms: 1_000, uptime_ms: 1_000, era: 1, generation: 0, random: 0 };
        let mut namespace = Namespace::default();
        namespace.begin_era(context);
        Self { namespace, context }
    }

    fn apply(&mut self, command: Command) -> Answer {
        (self.context.index, self.context.uptime_ms) = (self.context.index + 1, self.context.time_ms);
        self.namespace.apply(self.context, command)
    }

    fn change(&mut self, change: Change) -> Answer {
        self.apply(Command::Change { caller: "user".into(), change })
    }

    fn open(&mut self, target: &WriteTarget) -> Result<WriteId, Refusal> {
        match self.apply(Command::OpenWrite { caller: "user".into(), target: target.clone() })? {
            Outcome::Write(write) => Ok(write),
            other => panic!("opening a write gave {other:?}"),
        }
    }

    fn commit(&mut self, write: WriteId, target: WriteTarget, lengths: &[u32]) -> Result<Vec<ChunkId>, Refusal> {
        let written = |(number, &length)| WrittenChunk { number, length, crc: 0, nodes: Vec::new() };
        let chunks: Vec<_> = (0..).zip(lengths).map(written).collect();
        let ids = chunks.iter().map(|chunk| write.chunk(chunk.number).unwrap()).collect();
        self.apply(Command::Commit(Commit { write, target, stamp: 7.into(), chunks })).map(|_| ids)
    }

    fn put(&mut self, place: Place) -> ChunkId {
        let target = WriteTarget { place, if_exists: IfExists::ReplaceFile, replicas: None };
        let write = self.open(&target).unwrap();
        self.commit(write, target, &[10]).unwrap()[0]
    }

    /// Sweeps until nothing is left, and returns the number of steps.
    fn sweep(&mut self) -> usize {
        let mut steps = 0;
        while self.namespace.needs_sweep(Uptime(self.context.time_ms)) {
            self.apply(Command::Sweep).unwrap();
            steps += 1;
        }
        steps
    }
}
