//! What a feed gives, and what a replay makes of it.

use std::sync::Arc;

use bytes::Bytes;
use chunkmill_common::codec;
use chunkmill_common::rpc::RequestId;
use chunkmill_state::{Machine, Time};

use super::List;
use crate::applier::{Applier, LiveState};
use crate::raft::{LoggedCommand, Proposal};
use crate::{ChangeFeed, FeedEnded, FeedReplay, Redaction};

type Command = <List as Machine>::Command;

struct Leader(Arc<LiveState<List>>);

impl Leader {
    fn new() -> Self {
        let leader = Self(Arc::new(LiveState::new(())));
        leader.begin_era();
        leader
    }

    fn begin_era(&self) {
        self.0
            .apply(Proposal::Era { machine: List::FORMAT.header(), time_ms: 1, era: chunkmill_common::random() })
            .unwrap();
    }

    /// Each number is also its request's id.
    fn log(&self, numbers: &[u64], padding: &[u8]) {
        let logged = |&number: &u64| {
            let command = codec::encode(&(number, Bytes::copy_from_slice(padding))).into();
            LoggedCommand { id: Some(RequestId::new(1, number)), random: number, command }
        };
        let (epoch, digest) = (self.0.state().epoch(), self.0.digest().unwrap());
        let time = Time::at(self.0.uptime_ms() + 7);
        self.0.apply(Proposal::Batch { epoch, time, digest, commands: numbers.iter().map(logged).collect() }).unwrap();
    }

    fn feed(&self, command: fn(&List, Command) -> Option<Command>) -> (FeedReplay<List>, ChangeFeed<List>) {
        let epoch = self.0.state().epoch();
        let (snapshot, feed) = ChangeFeed::open(self.0.clone(), epoch, Redaction { machine: |_| {}, command }).unwrap();
        let mut bytes = Vec::new();
        snapshot.write(&mut bytes).unwrap();
        (FeedReplay::from_snapshot(&bytes[..]).unwrap(), feed)
    }
}

#[test]
fn a_replay_reaches_the_leaders_state_without_secrets_or_repeated_requests() {
    let leader = Leader::new();
    leader.log(&[1, 2], b"");
    let (mut replay, mut feed) = leader.feed(|_, (number, _)| Some((number, Bytes::new())));
    leader.log(&[2], b"");
    leader.log(&[], b"");
    assert!(feed.is_empty());
    leader.log(&[3, 1, 3, 4], b"secret");
    leader.log(&[], b"");
    for piece in feed.take(|_| ()).unwrap().0 {
        assert!(!piece.windows(6).any(|bytes| bytes == b"secret"));
        replay.apply(&piece).unwrap();
    }
    assert_eq!(replay.finish().machine().0, [1, 2, 3, 4]);
}

#[test]
fn a_replay_that_comes_to_another_state_says_so() {
    let leader = Leader::new();
    let (mut replay, mut feed) = leader.feed(|_, (number, padding)| Some((number + 1, padding)));
    leader.log(&[1], b"");
    let failure = feed.take(|_| ()).unwrap().0.iter().find_map(|piece| replay.apply(piece).err());
    assert!(failure.unwrap().to_string().contains("another state"));
}

#[test]
fn a_feed_comes_in_bounded_pieces_and_ends_when_it_falls_behind_or_its_epoch_does() {
    let (leader, large) = (Leader::new(), vec![0; 600 << 10]);
    let ((_, mut slow), (_, mut quick)) = (leader.feed(|_, _| None), leader.feed(|_, _| None));
    for numbers in [[1, 2, 3, 4], [5, 6, 7, 8]] {
        leader.log(&numbers, &large);
        assert!(quick.take(|_| ()).unwrap().0.iter().all(|piece| piece.len() < 1 << 20));
    }
    assert_eq!(slow.take(|_| ()), Err(FeedEnded::Behind));
    leader.begin_era();
    assert_eq!(quick.take(|_| ()), Err(FeedEnded::Deposed));
}
