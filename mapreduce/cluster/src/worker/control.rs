//! What the worker and one of its running attempts share.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use chunkmill_job::protocol::Counters;
use tokio::sync::watch;

use super::process::Log;
use crate::clock::now_ms;
use crate::link::Step;
use crate::report::AttemptLog;

pub struct Control {
    pub number: u32,
    pub log: Arc<Log>,
    pub step: watch::Sender<Step>,
    killed: watch::Sender<bool>,
    reported: Mutex<(Counters, Option<String>)>,
    started: (Instant, u64),
}

impl Control {
    pub fn new(number: u32, step: Step) -> Self {
        let (step, killed) = (watch::Sender::new(step), watch::Sender::new(false));
        Self {
            number,
            log: Arc::default(),
            step,
            killed,
            reported: Mutex::default(),
            started: (Instant::now(), now_ms()),
        }
    }

    pub fn kill(&self) {
        self.killed.send_replace(true);
    }

    pub fn is_killed(&self) -> bool {
        *self.killed.borrow()
    }

    pub async fn unless_killed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut killed = self.killed.subscribe();
        tokio::select! {
            biased;
            _ = killed.wait_for(|&killed| killed) => None,
            outcome = work => Some(outcome),
        }
    }

    pub fn report(&self, counters: Counters, status: Option<String>) {
        *self.reported.lock().expect("not poisoned") = (counters, status);
    }

    pub fn reported(&self) -> (Counters, Option<String>) {
        self.reported.lock().expect("not poisoned").clone()
    }

    pub fn summary(&self, task: crate::ids::TaskId, node: &str, outcome: String, text_bytes: usize) -> AttemptLog {
        AttemptLog {
            task: task.to_string(),
            attempt: self.number,
            node: node.to_owned(),
            outcome,
            started_ms: self.started.1,
            seconds: self.started.0.elapsed().as_secs_f64(),
            text: self.log.tail(text_bytes),
        }
    }
}
