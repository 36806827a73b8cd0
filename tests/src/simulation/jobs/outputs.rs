//! The map outputs on a simulated worker's disk. The real catalogue finds them, and decides which to merge.

use std::collections::BTreeMap;

use chunkmill_mapreduce_protocol::link::{JobDescription, WorkerUpdate};
use chunkmill_mapreduce_state::ids::{JobId, MapOutputId};
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};
use chunkmill_mapreduce_worker::map_outputs::catalogue::{Catalogue, Merge, MergePolicy};

use super::{Event, World};

/// Scaled down to jobs of a few tasks, whose outputs are a byte each.
const POLICY: MergePolicy =
    MergePolicy { large_segment_bytes: 2, read_bytes: 2, max_outputs: 3, min_outputs: 2, min_readers: 1 };

#[derive(Clone)]
pub(super) struct Output {
    pub success: AttemptSuccess,
    pub name: MapOutputId,
    /// Stand-ins for the output's bytes, which its name ought to identify: how the map came out, and what it read.
    pub version: u64,
    pub input_stamp: u128,
    pub is_corrupt: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Folder {
    OfJob(JobId),
    Kept(u128),
}

/// It outlasts a crash.
#[derive(Default)]
pub(super) struct Disk {
    /// By a number that no later file gets.
    files: BTreeMap<u64, (Folder, Vec<Output>)>,
    next_file: u64,
    /// Files that are about to be deleted. A crash leaves them.
    pub obsolete: Vec<u64>,
}

fn cache_key(description: &JobDescription) -> Option<u128> {
    description.output_cache.map(|cache| cache.cache_key)
}

pub(super) fn have_same_folders(a: &JobDescription, b: &JobDescription) -> bool {
    (a.reducers, cache_key(a)) == (b.reducers, cache_key(b))
}

impl Disk {
    pub fn outputs_mut(&mut self) -> impl Iterator<Item = &mut Output> {
        self.files.values_mut().flat_map(|(_, outputs)| outputs)
    }

    pub fn wipe(&mut self) {
        self.files.clear();
    }

    pub fn has_files_of_jobs(&self) -> bool {
        self.files.values().any(|(folder, _)| matches!(folder, Folder::OfJob(_)))
    }

    pub fn remove_folders(&mut self, has_ended: impl Fn(JobId) -> bool) {
        self.files.retain(|_, (folder, _)| !matches!(*folder, Folder::OfJob(job) if has_ended(job)));
    }

    pub fn delete_obsolete(&mut self) {
        self.obsolete.drain(..).for_each(|file| drop(self.files.remove(&file)));
    }

    fn write(&mut self, folder: Folder, outputs: Vec<Output>) -> u64 {
        self.next_file += 1;
        self.files.insert(self.next_file, (folder, outputs));
        self.next_file
    }

    fn discard(&mut self, files: Vec<u64>) {
        let is_of_job = |file: &u64| matches!(self.files.get(file), Some((Folder::OfJob(_), _)));
        self.obsolete.extend(files.into_iter().filter(is_of_job));
    }

    /// What a job finds when it is opened. Merged files come first, as on a real worker.
    pub fn list(&mut self, description: &JobDescription) -> (Catalogue<u64>, Vec<AttemptSuccess>) {
        let folders = [Some(Folder::OfJob(description.job)), cache_key(description).map(Folder::Kept)];
        let listed = self.files.iter().filter(|(_, (folder, _))| folders.contains(&Some(*folder)));
        let mut listed = Vec::from_iter(listed.map(|(&file, (_, outputs))| (file, outputs.clone())));
        listed.sort_by_key(|(_, outputs)| outputs.len() == 1);
        let (mut catalogue, mut successes) = (Catalogue::new(POLICY, description.reducers), Vec::new());
        for (file, outputs) in listed {
            let names = outputs.iter().map(|output| output.name).collect();
            self.discard(catalogue.insert(file, names, outputs.len() as u64));
            successes.extend(outputs.into_iter().map(|output| output.success));
        }
        (catalogue, successes)
    }
}

impl World {
    pub(super) fn add_output(&mut self, node: usize, output: Output) {
        let (worker, job, name) = (&mut self.workers[node], output.success.attempt.job, output.name);
        let open = worker.jobs.get_mut(&job).expect("its attempt runs");
        let file =
            worker.disk.write(cache_key(&open.description).map_or(Folder::OfJob(job), Folder::Kept), vec![output]);
        worker.disk.discard(open.catalogue.insert(file, vec![name], 1));
    }

    /// Whatever lies where the catalogue says. The oracle finds out if it is another output.
    pub(super) fn output(&self, node: usize, job: JobId, name: MapOutputId) -> Option<&Output> {
        let worker = &self.workers[node];
        let (file, position) = worker.jobs.get(&job)?.catalogue.find(name)?;
        Some(&worker.disk.files.get(file)?.1[position])
    }

    pub(super) fn note_fetch(&mut self, node: usize, job: JobId, names: &[MapOutputId], maps_have_ended: bool) {
        let Some(open) = self.workers[node].jobs.get_mut(&job) else { return };
        names.iter().for_each(|&name| open.catalogue.note_fetch(name));
        let (listing, merges) = (open.listing, std::iter::from_fn(|| open.catalogue.next_merge(maps_have_ended)));
        for merge in Vec::from_iter(merges) {
            self.within(300, Event::Merged { node, job, listing, merge });
        }
    }

    pub(super) fn end_merge(&mut self, node: usize, job: JobId, listing: u64, merge: Merge<u64>) {
        let (is_full, worker) = (self.now_ms < self.workers[node].full_until_ms, &mut self.workers[node]);
        let Some(open) = worker.jobs.get_mut(&job).filter(|open| open.listing == listing && !is_full) else {
            return self.count("merge cut short");
        };
        let mut outputs = Vec::new();
        for (name, file) in &merge.sources {
            match worker.disk.files.get(file).map(|(_, outputs)| &outputs[0]) {
                Some(output) if !output.is_corrupt => outputs.push(output.clone()),
                Some(_) => {
                    self.count("merge found damage");
                    return self.lose_output(node, job, *name);
                }
                None => return,
            }
        }
        let merged = worker.disk.write(Folder::OfJob(job), outputs);
        worker.disk.discard(open.catalogue.finish_merge(merge, merged));
        let is_kept = open.description.output_cache.is_some();
        self.count(if is_kept { "merge of kept outputs" } else { "merge" });
    }

    pub(super) fn lose_output(&mut self, node: usize, job: JobId, name: MapOutputId) {
        self.count("damaged output");
        let worker = &mut self.workers[node];
        let Some(open) = worker.jobs.get_mut(&job) else { return };
        if let Some(file) = open.catalogue.remove(name) {
            worker.disk.files.remove(&file);
        }
        let is_it = |success: &AttemptSuccess| matches!(success.output, TaskOutput::MapOutput { name: other, .. } if other == name);
        open.finished.retain(|success| !is_it(success));
        self.notify(node, WorkerUpdate::OutputLost { job, name });
    }
}
