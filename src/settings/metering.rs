//! Options of the metering agent.

use std::time::Duration;

use super::{declare::options, value::choices};

choices! {
    MeteringDriver {
        Iptables = "iptables" | "neutron.services.metering.drivers.iptables.iptables_driver.IptablesMeteringDriver",
        Noop = "noop" | "neutron.services.metering.drivers.noop.noop_driver.NoopMeteringDriver",
    }
}

options! {
    /// `[DEFAULT]` of the metering agent.
    Metering {
        driver: MeteringDriver = "noop", "iptables to count, which isospin does with nftables, or noop to count nothing.";
        measure_interval: Duration = "30", "Seconds between readings of the counters.", at_least(1);
        report_interval: Duration = "300", "Seconds between notifications of what has been counted.", at_least(1);
        granular_traffic_data: bool = "false", "Notify by label, router and project, and by the label with each of those.";
    }
}
