//! Resubmits pipeline stages that have succeeded. A stage must run again if and only if its input or
//! output has changed.

use chunkmill_dfs::Removal;
use chunkmill_dfs_state::{Change, DfsCommand};
use chunkmill_mapreduce_master::coordinator::backend::CoordinatorBackend;
use chunkmill_mapreduce_state::hold::place;
use chunkmill_mapreduce_state::{JobAnswer, JobOutcome};

use super::World;
use super::users::{UserJob, input_of, output_of};

impl World {
    /// Returns whether a stage runs again, as a new job that takes over the output.
    pub(super) fn repeat_a_stage(&mut self) -> Result<bool, String> {
        let has_succeeded = |user_job: &UserJob| {
            let is_success = |job| {
                self.masters
                    .backend
                    .peek(|table| matches!(table.get(job)?.outcome()?, JobOutcome::Succeeded).then_some(()))
            };
            user_job.is_stage && !user_job.is_repeated && user_job.job.and_then(is_success).is_some()
        };
        let Some(index) = self.oracle.user_jobs.iter().position(has_succeeded) else { return Ok(false) };
        let user_job = self.oracle.user_jobs[index];
        self.oracle.user_jobs[index].is_repeated = true;
        // Writing the same content again is no change.
        self.write_file(place(None, &input_of(user_job))?, user_job.maps, 0);
        let spec = self.spec(index);
        let id = self.new_request_id();
        match self.masters.backend.submit(id, &spec, usize::MAX) {
            Some(JobAnswer::Unchanged) => self.count("unchanged stage"),
            other => return Err(format!("a stage with nothing changed was answered with {other:?}")),
        }
        let input_stamp = self.change_stage(user_job)?;
        self.oracle.user_jobs.push(UserJob {
            job: None,
            is_repeated: true,
            input_stamp,
            timeout_ms: None,
            is_killed: false,
            ..user_job
        });
        self.count("changed stage");
        self.submit(self.oracle.user_jobs.len() - 1).map(|()| true)
    }

    /// Returns the stamp that its input has afterwards.
    fn change_stage(&mut self, user_job: UserJob) -> Result<u128, String> {
        let (bucket, output) = (self.masters.backend.bucket(), output_of(user_job));
        let change = self.rng.u8(..3);
        match change {
            0 => drop(self.write_file(place(None, &input_of(user_job))?, user_job.maps, 1)),
            1 if user_job.writes_bucket => {
                drop(bucket.lock().objects.insert(format!("{output}/stray"), Default::default()))
            }
            1 => drop(self.write_file(place(None, &format!("{output}/stray"))?, 1, 0)),
            _ if user_job.writes_bucket => drop(bucket.lock().objects.remove(&format!("{output}/part-00000"))),
            _ => {
                let (place, removal) = (place(None, &format!("{output}/part-00000"))?, Removal::default());
                let change = DfsCommand::Change { caller: "user".into(), change: Change::Remove { place, removal } };
                self.apply_to_files(change).map_err(|refusal| refusal.to_string())?;
            }
        }
        Ok((change == 0).into())
    }
}
