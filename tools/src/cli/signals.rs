//! Ctrl-C and SIGTERM, for commands that have something to tidy before they end.

use std::io;

use anyhow::bail;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Catches both signals. From then on, neither ends the process by itself.
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
}

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Waits for the next signal. Cancel-safe.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }

    /// Waits for SIGTERM, and ignores Ctrl-C.
    pub async fn terminated(&mut self) {
        self.terminate.recv().await;
    }

    /// Does the work, unless a signal comes first: then it drops the work, and fails with `if_interrupted` in its
    /// message.
    pub async fn guard<T>(
        &mut self,
        if_interrupted: &str,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            () = self.next() => bail!("interrupted; {if_interrupted}"),
            result = work => result,
        }
    }
}
