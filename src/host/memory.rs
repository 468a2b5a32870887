//! Giving freed memory back to the machine.

use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(10);

/// Never returns. glibc would keep for good the pages that a burst of work, such as a full pull, has used and freed.
pub(crate) async fn keep_trimmed() {
    loop {
        tokio::time::sleep(PERIOD).await;
        #[cfg(target_env = "gnu")]
        // SAFETY: it may be called at any time, and releases only pages that hold no allocation.
        unsafe {
            nix::libc::malloc_trim(0);
        }
    }
}
