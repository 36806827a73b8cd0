//! Ctrl-C and SIGTERM, for commands that have something to tidy before they end.

use std::io;

use anyhow::bail;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Once one of these has been made, neither signal ends the process by itself.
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

    /// Waits for SIGTERM, and lets Ctrl-C pass unheeded.
    pub async fn terminated(&mut self) {
        self.terminate.recv().await;
    }

    /// Does the work, unless a signal comes first: then it drops the work and fails, saying what that leaves.
    pub async fn guard<T>(&mut self, leaves: &str, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            () = self.next() => bail!("interrupted; {leaves}"),
            result = work => result,
        }
    }
}
