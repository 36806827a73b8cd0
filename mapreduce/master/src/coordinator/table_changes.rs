//! Keeps the scheduler in step with the replicated state: it starts and stops jobs' phases, and passes on settings.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_dfs::Settings;
use chunkmill_mapreduce_protocol::link::WorkerCommand;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::{JobPhase, JobRecord};

use super::Coordinator;
use super::backend::CoordinatorBackend;
use super::pending_decisions::awaits_tasks;
use super::phase_loader::PhaseLoader;
use crate::history::timeline::TimelineEvent;
use crate::schedule::{ClusterConditions, SchedulerEvent};

impl<S: CoordinatorBackend> Coordinator<S> {
    /// Stops the jobs that have ended, has tasks listed for those that lack them, and begins those that have new ones.
    pub fn follow_table(&mut self, resumed: bool) {
        let phase = |job: &JobRecord| (job.id, (!awaits_tasks(job)).then(|| job.phase()));
        let (table_phases, finishing): (BTreeMap<_, _>, Vec<_>) = self.backend.peek(|table| {
            let (publishing, others): (Vec<_>, Vec<_>) = table.running().partition(|job| job.is_finishing());
            let finishing = publishing.into_iter().chain(table.unclean()).map(|job| job.id);
            (others.into_iter().map(phase).collect(), finishing.collect())
        });
        let known = self.phases.keys().chain(self.loading.keys());
        for job in BTreeSet::from_iter(known.copied().filter(|job| !table_phases.contains_key(job))) {
            // The slots that this frees may go to another ended job, so each job's task inputs stay until it is stopped
            // itself.
            self.schedule(SchedulerEvent::Stop(job));
            self.backend.record_event(job, TimelineEvent::Closed);
            self.backend.discard((self.phases.remove(&job), self.loading.remove(&job)));
            self.links.keys().for_each(|&worker| self.send(worker, WorkerCommand::Close(job)));
        }
        self.follow_conditions();
        finishing.into_iter().for_each(|job| self.decide(job));
        for (job, phase) in table_phases {
            let latest = self.loading.get(&job).map(|next| &next.task_inputs).or(self.phases.get(&job));
            match phase {
                None => self.decide(job),
                Some(_) if phase == latest.map(|task_inputs| JobPhase::Running(task_inputs.kind)) => {}
                Some(_) => self.begin(job, resumed),
            }
        }
        self.release();
    }

    pub(super) fn follow_conditions(&mut self) {
        let Settings { dead_after, drain_grace, preempt_after, .. } = self.backend.settings();
        let drain_states = self.backend.drain_states().into_iter();
        let drain_states = drain_states.map(|(node, departure)| (self.worker_ids.worker(&node), departure)).collect();
        let weights = self.backend.weights();
        let conditions = ClusterConditions { dead_after, drain_grace, drain_states, preempt_after, weights };
        if self.conditions != conditions {
            self.conditions = conditions.clone();
            self.schedule(SchedulerEvent::ClusterConditions(conditions));
        }
    }

    pub(super) fn release(&mut self) {
        let released = self.scheduler.released();
        if self.released != released {
            self.backend.release(released.iter().map(|&worker| self.worker_ids.name(worker).to_owned()).collect());
            self.released = released;
        }
    }

    fn begin(&mut self, job: JobId, resumed: bool) {
        let has_tasks = |record: &&JobRecord| record.summary.is_none() && !awaits_tasks(record);
        let Some(record) = self.backend.peek(|table| table.get(job).filter(has_tasks).cloned()) else { return };
        let (JobPhase::Running(kind) | JobPhase::Listing(kind)) = record.phase();
        let spec = JobSpec::of(&record).expect("this release has read it, to list the tasks");
        self.loading.remove(&job);
        self.load_batch(PhaseLoader::new(&self.backend, record, spec, kind, resumed));
    }

    /// Loads a job again from the job table, after the scheduler has acted on entries that the log did not take.
    pub(super) fn restart_from_log(&mut self, job: JobId) {
        self.begin(job, true);
        while self.load_next_batch() {}
    }

    /// Loads one more batch of a phase that is too large to load at once. Returns whether there was one.
    pub fn load_next_batch(&mut self) -> bool {
        self.loading.pop_first().map(|(_, loader)| self.load_batch(loader)).is_some()
    }

    fn load_batch(&mut self, mut loader: PhaseLoader) {
        let (job, event) = (loader.record.id, loader.step(&self.backend, &mut self.worker_ids));
        if loader.is_done() {
            let PhaseLoader { record, task_inputs, resumed, .. } = loader;
            self.backend.discard(self.phases.insert(job, task_inputs));
            self.backend.record_event(job, TimelineEvent::Began { submitted_ms: record.submitted_ms, resumed });
        } else {
            self.loading.insert(job, loader);
        }
        self.schedule(event);
    }
}
