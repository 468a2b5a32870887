//! Giving freed memory back to the machine.

use std::time::Duration;

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

const PERIOD: Duration = Duration::from_secs(10);
/// In less CPU time than this little has been freed, and trimming would be much of an idle daemon's work.
const LEAST_WORK: Duration = Duration::from_millis(20);

/// glibc would give nearly every thread a heap of its own, and keep it for good. An agent's other threads do little, and
/// of a server's no more run at once than there are cores.
pub(crate) fn limit_heaps(is_server: bool) {
    let heaps = if is_server { 2 * std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    #[cfg(target_env = "gnu")]
    // SAFETY: it only limits the heaps that are made from now on.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, heaps as i32);
    }
}

/// Never returns. glibc would keep for good the pages that a burst of work, such as a full pull, has used and freed.
pub(crate) async fn keep_trimmed() {
    let mut trimmed_at = Duration::ZERO;
    loop {
        tokio::time::sleep(PERIOD).await;
        if cpu_time() < trimmed_at + LEAST_WORK {
            continue;
        }
        #[cfg(target_env = "gnu")]
        // SAFETY: it may be called at any time, and releases only pages that hold no allocation.
        unsafe {
            nix::libc::malloc_trim(0);
        }
        trimmed_at = cpu_time();
    }
}

fn cpu_time() -> Duration {
    let micros =
        getrusage(UsageWho::RUSAGE_SELF).map_or(0, |used| (used.user_time() + used.system_time()).num_microseconds());
    Duration::from_micros(micros.unsigned_abs())
}
