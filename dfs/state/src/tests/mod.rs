//! Tests of the state as a whole, and the driver that they share.

mod audit;
mod copies;
mod invitations;
mod model;
mod objects;
mod quotas;
mod rules;
mod secrets;

use chunkmill_state::{Context, Machine};

use crate::{
    Change, ChangeOutcome, ChunkId, Commit, DfsAnswer, DfsCommand, DfsPath, DfsState, IfExists, Place, Refusal, Uptime,
    WriteId, WriteTarget, WrittenChunk,
};

#[derive(Clone)]
struct Driver {
    state: DfsState,
    context: Context,
}

fn at(path: &str) -> Place {
    DfsPath::parse(path).unwrap().into()
}

impl Driver {
    fn new() -> Self {
        let context = Context { index: 0, time_ms: 1_000, uptime_ms: 1_000, era: 1, generation: 0, random: 0 };
        let mut state = DfsState::default();
        state.begin_era(context);
        Self { state, context }
    }

    fn apply(&mut self, command: DfsCommand) -> DfsAnswer {
        (self.context.index, self.context.uptime_ms) = (self.context.index + 1, self.context.time_ms);
        self.state.apply(self.context, command)
    }

    fn change(&mut self, change: Change) -> DfsAnswer {
        self.apply(DfsCommand::Change { caller: "user".into(), change })
    }

    fn open(&mut self, target: &WriteTarget) -> Result<WriteId, Refusal> {
        match self.apply(DfsCommand::OpenWrite { caller: "user".into(), target: target.clone() })? {
            ChangeOutcome::Write(write) => Ok(write),
            other => panic!("opening a write gave {other:?}"),
        }
    }

    fn commit(&mut self, write: WriteId, target: WriteTarget, lengths: &[u32]) -> Result<Vec<ChunkId>, Refusal> {
        let written = |(number, &length)| WrittenChunk { number, length, crc: 0, nodes: Vec::new() };
        let chunks: Vec<_> = (0..).zip(lengths).map(written).collect();
        let ids = chunks.iter().map(|chunk| write.chunk(chunk.number).unwrap()).collect();
        self.apply(DfsCommand::Commit(Commit { write, target, stamp: 7.into(), chunks })).map(|_| ids)
    }

    fn put(&mut self, place: Place) -> ChunkId {
        let target = WriteTarget { place, if_exists: IfExists::ReplaceFile, replicas: None };
        let write = self.open(&target).unwrap();
        self.commit(write, target, &[10]).unwrap()[0]
    }

    /// Sweeps until nothing is left, and returns the number of steps.
    fn sweep(&mut self) -> usize {
        let mut steps = 0;
        while self.state.namespace.needs_sweep(Uptime(self.context.time_ms)) {
            self.apply(DfsCommand::Sweep).unwrap();
            steps += 1;
        }
        steps
    }
}
