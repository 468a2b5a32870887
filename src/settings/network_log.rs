//! Options of the OVS agent's `log` extension.

use std::path::PathBuf;

use super::declare::options;

options! {
    /// `[network_log]`.
    NetworkLog {
        rate_limit: u32 = "100", "Packets that this host logs in a second.", within(100, 100_000);
        burst_limit: u32 = "25", "Packets that it may log at once.", within(25, 100_000);
        local_output_log_base: Option<PathBuf> = "", "The file for the packets' lines. Without it they go to the agent's log.";
    }
}
