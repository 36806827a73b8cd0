//! Rates and bars, as a timeline builds them from events.

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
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
    let (mut timeline, attempt) = (JobTimeline::default(), attempt(TaskId::map(0), 0));
    timeline.note(0, TimelineEvent::Started { attempt, node: "a" });
    for (at_ms, total) in [(7, 1000), (600_000, 1000), (599_000, 900), (1_200_000, 5_000_003)] {
        timeline.note(at_ms, TimelineEvent::Counted { attempt, counters: &read(total) });
    }
    let steps: Vec<_> = timeline.rates.of(Flow::Input).collect();
    assert!(steps.len() <= 160);
    assert_eq!((steps[0], steps.iter().sum::<u64>()), (1000, 5_000_003));
    assert!(steps[1..(599_000 / timeline.rates.step_ms()) as usize].iter().all(|&bytes| bytes == 0));
}

#[test]
fn a_concurrent_attempt_is_a_backup_and_a_retry_is_not() {
    let mut timeline = JobTimeline::default();
    let [first, retry, other] = [0, 1, 2].map(|serial| attempt(TaskId::map(0), serial));
    timeline.note(0, TimelineEvent::Started { attempt: first, node: "a" });
    let outcome = AttemptOutcome::Failed(Failure::new(FailureCause::Task, "broken\nin detail"));
    timeline.note(1, TimelineEvent::Ended { attempt: first, outcome: &outcome });
    timeline.note(2, TimelineEvent::Started { attempt: retry, node: "b" });
    timeline.note(3, TimelineEvent::Started { attempt: other, node: "c" });
    timeline.note(4, TimelineEvent::WorkerLost { node: "b", attempts: &[retry], outputs: 0 });
    timeline.note(5, TimelineEvent::Ended { attempt: retry, outcome: &AttemptOutcome::Killed });
    let lanes = timeline.as_of(9).chart.lanes.into_values();
    let bars: Vec<_> = lanes.flat_map(|lane| lane.bars).map(|bar| (bar.state, bar.backup, bar.end_ms)).collect();
    assert_eq!(
        bars,
        [
            (AttemptState::Failed("broken".into()), false, 1),
            (AttemptState::Lost, false, 4),
            (AttemptState::Running, true, 9)
        ]
    );
}

#[test]
fn what_an_adopted_attempt_moved_earlier_makes_no_spike() {
    let (mut timeline, attempt) = (JobTimeline::default(), attempt(TaskId::map(0), 0));
    timeline.note(0, TimelineEvent::Adopted { attempt, node: "a" });
    timeline.note(10, TimelineEvent::Counted { attempt, counters: &read(1 << 30) });
    timeline.note(20, TimelineEvent::Counted { attempt, counters: &read((1 << 30) + 50) });
    assert_eq!(timeline.rates.of(Flow::Input).sum::<u64>(), 50);
}
