//! Handing freed memory back. glibc keeps it for reuse, so a node would stay as large as its busiest moment made it.

use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A process that used less CPU time than this between two looks has no use for that memory now.
const IDLE_BELOW: Duration = Duration::from_millis(100);

/// Not for a master, whose heap is large enough for this to hold requests up.
pub(super) async fn give_back_when_idle() {
    loop {
        let before = cpu_time();
        tokio::time::sleep(LOOK_EVERY).await;
        if cpu_time() - before < IDLE_BELOW {
            // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
            #[cfg(target_env = "gnu")]
            unsafe {
                libc::malloc_trim(0)
            };
        }
    }
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for the call, and every Linux has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
