//! The threads that carry out a connection's calls.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use tokio::runtime::EnterGuard;

#[derive(Debug, thiserror::Error)]
#[error("this connection belongs to the process that forked this one; call cm.local() or cm.connect() here")]
pub struct Forked;

/// Its threads are gone in a forked process, where it can be neither used nor stopped.
pub struct Runtime {
    threads: ManuallyDrop<tokio::runtime::Runtime>,
    process: u32,
}

impl Runtime {
    pub fn start() -> std::io::Result<Arc<Self>> {
        let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Arc::new(Self { threads: ManuallyDrop::new(threads), process: std::process::id() }))
    }

    pub fn check_process(&self) -> Result<(), Forked> {
        if std::process::id() == self.process { Ok(()) } else { Err(Forked) }
    }

    /// Lets the calling thread start work on these threads.
    pub fn enter(&self) -> Result<EnterGuard<'_>, Forked> {
        self.check_process().map(|()| self.threads.enter())
    }

    pub fn block_on<T>(&self, call: impl Future<Output = T>) -> Result<T, Forked> {
        self.check_process().map(|()| self.threads.block_on(call))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            // SAFETY: nothing uses the runtime after this.
            unsafe { ManuallyDrop::take(&mut self.threads) }.shutdown_background();
        }
    }
}
