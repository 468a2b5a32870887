//! Whether a running daemon's command line is the wanted one.
//!
//! It may hold more than was asked for: a wrapper script adds flags, such as one to stay in the foreground of another
//! container, and so does a stock agent in debug mode. A restart would not remove the former, and costs traffic.

use crate::host::program::{DNSMASQ, Program};

/// The options that dnsmasq gets only for some networks or settings, so that one too many is out of date.
const DNSMASQ_OPTIONAL: [&str; 9] = [
    "--dhcp-broadcast",
    "--dhcp-option-force",
    "--dhcp-range",
    "--domain",
    "--log-dhcp",
    "--log-facility",
    "--log-queries",
    "--no-resolv",
    "--server",
];

pub(super) fn agree(program: Program, running: &[String], wanted: &[String]) -> bool {
    let optional: &[&str] = if program == DNSMASQ { &DNSMASQ_OPTIONAL } else { &[] };
    let is_stale = |arg: &String| {
        let option = arg.split_once('=').map_or(arg.as_str(), |(option, _)| option);
        optional.contains(&option) && !wanted.contains(arg)
    };
    // What comes before the first of ours is a wrapper's, whatever it is.
    let mut given = running.iter().skip_while(|arg| !wanted.contains(arg));
    wanted.iter().all(|arg| running.contains(arg)) && !given.any(is_stale)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::program::{KEEPALIVED, RADVD};

    fn agrees(program: Program, running: &str, wanted: &str) -> bool {
        let words = |line: &str| line.split(' ').map(str::to_owned).collect::<Vec<_>>();
        agree(program, &words(running), &words(wanted))
    }

    #[test]
    fn added_flags_are_no_reason_for_a_restart() {
        assert!(agrees(KEEPALIVED, "-n -l -D -P -f conf -D", "-P -f conf"));
        assert!(agrees(RADVD, "-n -C conf -u neutron", "-C conf"));
        assert!(agrees(DNSMASQ, "-k --log-dhcp --pid-file=pid --no-hosts --log-async", "--no-hosts --pid-file=pid"));
    }

    #[test]
    fn a_missing_or_outdated_argument_is() {
        assert!(!agrees(RADVD, "-C conf -u neutron", "-C conf -u radvd"));
        assert!(!agrees(DNSMASQ, "-k --pid-file=pid", "--pid-file=pid --dhcp-range=a"));
        assert!(!agrees(DNSMASQ, "-k --pid-file=pid --dhcp-range=a --dhcp-range=b", "--pid-file=pid --dhcp-range=a"));
    }
}
