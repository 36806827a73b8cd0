//! Tunes what glibc does with a daemon's freed memory.

use std::time::Duration;

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// A process that used less CPU time than this between two checks is idle, and does not need its freed memory.
const IDLE_BELOW: Duration = Duration::from_millis(100);

/// glibc sets small freed blocks aside, and merges them all during some later allocation. After another thread has
/// freed a large job's million paths, that would stop the thread that answers requests.
pub(super) fn merge_freed_blocks_at_once() {
    // SAFETY: it changes a setting of the allocator, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0)
    };
}

/// An S3 upload frees all its buffers at the end of each part. glibc would hand them to the kernel, and the next part
/// would fault every page in again. This lets each thread's heap keep 32 MiB.
pub fn keep_freed_buffers() {
    // SAFETY: these change settings of the allocator, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20)
    };
}

/// glibc keeps freed memory for reuse, so a node would stay as large as its busiest moment made it.
/// Not for a master, whose heap is large enough for this to hold requests up.
pub(super) async fn give_back_when_idle() {
    loop {
        let before = cpu_time();
        tokio::time::sleep(CHECK_EVERY).await;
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
