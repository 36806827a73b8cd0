//! Gives workers and racks the small numbers by which the scheduler knows them.

use std::collections::HashMap;

use crate::schedule::{RackId, WorkerHost, WorkerId};

#[derive(Default)]
pub struct WorkerIds {
    workers: HashMap<String, WorkerId>,
    names: Vec<String>,
    racks: HashMap<String, RackId>,
}

impl WorkerIds {
    pub fn worker(&mut self, name: &str) -> WorkerId {
        self.workers.get(name).copied().unwrap_or_else(|| {
            let id = WorkerId(self.names.len() as u32);
            self.names.push(name.to_owned());
            self.workers.insert(name.to_owned(), id);
            id
        })
    }

    pub fn host(&mut self, name: &str, rack: &str) -> WorkerHost {
        let next = RackId(self.racks.len() as u32);
        let rack = self.racks.get(rack).copied().unwrap_or_else(|| *self.racks.entry(rack.to_owned()).or_insert(next));
        WorkerHost { worker: self.worker(name), rack }
    }

    pub fn name(&self, worker: WorkerId) -> &str {
        &self.names[worker.0 as usize]
    }
}
