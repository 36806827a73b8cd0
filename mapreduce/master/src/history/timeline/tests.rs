use chunkmill_mapreduce_protocol::link::{Blame, Failure};
use chunkmill_mapreduce_state::ids::JobId;

use super::*;

fn attempt(task: TaskId, serial: u64) -> AttemptId {
    AttemptId { job: JobId { number: 1, era: 0 }, task, serial }
}

fn read(bytes: i64) -> Counters {
    [("task".to_owned(), [("map_input_bytes".to_owned(), bytes)].into())].into()
}

#[test]
fn bytes_lie_where_they_moved_and_none_is_lost_as_the_steps_grow() {
    let (mut chronicle, attempt) = (Chronicle::default(), attempt(TaskId::map(0), 0));
    chronicle.note(0, Happening::Started { attempt, node: "a" });
    for (at_ms, total) in [(7, 1000), (600_000, 1000), (599_000, 900), (1_200_000, 5_000_003)] {
        chronicle.note(at_ms, Happening::Counted { attempt, counters: &read(total) });
    }
    let steps: Vec<_> = chronicle.rates.of(Flow::Input).collect();
    assert!(steps.len() <= 160);
    assert_eq!((steps[0], steps.iter().sum::<u64>()), (1000, 5_000_003));
    assert!(steps[1..(599_000 / chronicle.rates.step_ms()) as usize].iter().all(|&bytes| bytes == 0));
}

#[test]
fn a_rival_is_a_backup_and_a_retry_is_not() {
    let mut chronicle = Chronicle::default();
    let [first, retry, rival] = [0, 1, 2].map(|serial| attempt(TaskId::map(0), serial));
    chronicle.note(0, Happening::Started { attempt: first, node: "a" });
    let end = End::Failed(Failure::new(Blame::Task, "broken\nin detail"));
    chronicle.note(1, Happening::Ended { attempt: first, end: &end });
    chronicle.note(2, Happening::Started { attempt: retry, node: "b" });
    chronicle.note(3, Happening::Started { attempt: rival, node: "c" });
    chronicle.note(4, Happening::WorkerLost { node: "b", attempts: &[retry], outputs: 0 });
    chronicle.note(5, Happening::Ended { attempt: retry, end: &End::Killed });
    let lanes = chronicle.as_of(9).timeline.lanes.into_values();
    let bars: Vec<_> = lanes.flat_map(|lane| lane.bars).map(|bar| (bar.fate, bar.backup, bar.end_ms)).collect();
    assert_eq!(bars, [(Fate::Failed("broken".into()), false, 1), (Fate::Lost, false, 4), (Fate::Running, true, 9)]);
}

#[test]
fn what_an_adopted_attempt_moved_earlier_makes_no_spike() {
    let (mut chronicle, attempt) = (Chronicle::default(), attempt(TaskId::map(0), 0));
    chronicle.note(0, Happening::Adopted { attempt, node: "a" });
    chronicle.note(10, Happening::Counted { attempt, counters: &read(1 << 30) });
    chronicle.note(20, Happening::Counted { attempt, counters: &read((1 << 30) + 50) });
    assert_eq!(chronicle.rates.of(Flow::Input).sum::<u64>(), 50);
}
