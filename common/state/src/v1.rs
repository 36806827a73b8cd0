//! What version 1 stored beside its state machine. It had no uptime, and let things expire by the date.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::answers::Answers;
use crate::{LeaderEpoch, Migrate, NoPrevious, state};

#[derive(Deserialize)]
pub(crate) struct Position<A> {
    index: u64,
    time_ms: u64,
    era: u64,
    epoch: LeaderEpoch,
    restored: bool,
    answers: Answers<A>,
}

impl<A: DeserializeOwned> Migrate for Position<A> {
    const SINCE: u16 = 1;
    type Previous = NoPrevious;

    fn migrate(previous: NoPrevious) -> Self {
        match previous {}
    }
}

impl<A: DeserializeOwned> Migrate for state::LogProgress<A> {
    const SINCE: u16 = 2;
    type Previous = Position<A>;

    fn migrate(Position { index, time_ms, era, epoch, restored, answers }: Position<A>) -> Self {
        Self { version: 1, index, time_ms, uptime_ms: time_ms, era, epoch, restored, answers }
    }
}
