//! Decides, with no I/O, which of the task processes that wait for another run of their job are kept.

use std::time::{Duration, Instant};

use chunkmill_mapreduce_state::ids::JobId;

/// Long enough to span the shuffle between a job's maps and its reduces.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Ending a process blocks, so the methods return those that are to be ended.
pub struct IdleProcesses<Process> {
    /// The one that has waited longest comes first.
    waiting: Vec<(JobId, Instant, Process)>,
}

impl<Process> Default for IdleProcesses<Process> {
    fn default() -> Self {
        Self { waiting: Vec::new() }
    }
}

impl<Process> IdleProcesses<Process> {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Process> {
        self.waiting.iter().map(|(_, _, process)| process)
    }

    pub fn with_jobs(&self) -> impl Iterator<Item = (JobId, &Process)> {
        self.waiting.iter().map(|(job, _, process)| (*job, process))
    }

    /// Adds a process, and keeps at most `most`.
    pub fn add(&mut self, now: Instant, job: JobId, process: Process, most: usize) -> Vec<Process> {
        self.waiting.push((job, now, process));
        self.remove_oldest(self.waiting.len().saturating_sub(most))
    }

    /// The job's process that was used last, of those that fit.
    pub fn take(&mut self, job: JobId, fits: impl Fn(&Process) -> bool) -> Option<Process> {
        let index = self.waiting.iter().rposition(|(own, _, process)| *own == job && fits(process))?;
        Some(self.waiting.remove(index).2)
    }

    pub fn remove_job(&mut self, job: JobId) -> Vec<Process> {
        self.waiting.extract_if(.., |(own, _, _)| *own == job).map(|(_, _, process)| process).collect()
    }

    pub fn remove_if(&mut self, must_go: impl Fn(&Process) -> bool) -> Vec<Process> {
        self.waiting.extract_if(.., |(_, _, process)| must_go(process)).map(|(_, _, process)| process).collect()
    }

    pub fn remove_expired(&mut self, now: Instant) -> Vec<Process> {
        self.remove_oldest(self.waiting.iter().take_while(|(_, since, _)| now >= *since + IDLE_TIMEOUT).count())
    }

    /// Keeps the latest ones that together hold at most `spare_bytes` of memory.
    pub fn shrink_to(&mut self, spare_bytes: u64, bytes_of: impl Fn(&Process) -> u64) -> Vec<Process> {
        let spare_after = |spare: &mut u64, (_, _, process): &(_, _, Process)| {
            spare.checked_sub(bytes_of(process)).map(|rest| *spare = rest)
        };
        self.remove_oldest(self.waiting.len() - self.waiting.iter().rev().scan(spare_bytes, spare_after).count())
    }

    pub fn remove_all(&mut self) -> Vec<Process> {
        self.remove_oldest(self.waiting.len())
    }

    fn remove_oldest(&mut self, count: usize) -> Vec<Process> {
        self.waiting.drain(..count).map(|(_, _, process)| process).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_processes_serve_only_their_job_and_go_oldest_first() {
        let [first, second] = [1, 2].map(|number| JobId { number, era: 0 });
        let (start, mut idle) = (Instant::now(), IdleProcesses::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let ended = [(first, 10), (first, 20), (second, 30), (first, 40), (second, 50), (second, 60)]
            .map(|(job, process)| idle.add(at(process), job, process, 5));
        assert_eq!(ended.concat(), [10]);
        assert_eq!([(); 2].map(|()| idle.take(first, |&process| process != 20)), [Some(40), None]);
        assert_eq!(idle.remove_expired(at(25) + IDLE_TIMEOUT), [20]);
        assert_eq!(idle.shrink_to(139, |&process| process), [30]);
        assert!(idle.remove_job(first).is_empty() && idle.remove_job(second) == [50, 60] && idle.is_empty());
    }
}
