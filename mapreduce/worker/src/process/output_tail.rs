//! The end of what a task prints on its standard output and standard error.

use std::collections::VecDeque;
use std::sync::Mutex;

/// How much of the end of a task's output is kept.
pub const LOG_BYTES: usize = 256 << 10;

/// The end of what a task has printed.
#[derive(Debug, Default)]
pub struct OutputTail(Mutex<VecDeque<u8>>);

impl OutputTail {
    pub(super) fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock().expect("not poisoned");
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(LOG_BYTES);
        kept.drain(..excess);
    }

    pub fn tail(&self, bytes: usize) -> String {
        let mut kept = self.0.lock().expect("not poisoned");
        let kept = kept.make_contiguous();
        String::from_utf8_lossy(&kept[kept.len().saturating_sub(bytes)..]).into_owned()
    }
}
