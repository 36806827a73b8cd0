//! Ends the process when a background task that a daemon cannot work without panics.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

/// Runs `work`, and ends the process if it panics. Peers route around a process that has exited, and its supervisor
/// restarts it. Neither happens for a broken process that still holds its port.
pub async fn exit_on_panic<T>(name: &str, work: impl Future<Output = T>) -> T {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| {
        tracing::error!("{name} has panicked, so this process ends; start it again, and please report the bug");
        std::process::exit(1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const IS_CHILD: &str = "CHUNKMILL_TEST_PANICS";

    /// The test runs itself again as the daemon, which would carry on and pass if only its task ended.
    #[tokio::test]
    async fn a_panic_ends_the_process() {
        if std::env::var_os(IS_CHILD).is_some() {
            return drop(tokio::spawn(exit_on_panic("the work", async { panic!("a bug") })).await);
        }
        let mut daemon = std::process::Command::new(std::env::current_exe().unwrap());
        daemon.arg("a_panic_ends_the_process").env(IS_CHILD, "1");
        assert_eq!(daemon.output().unwrap().status.code(), Some(1));
    }
}
