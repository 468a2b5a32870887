//! What one network's guests may ask of a proxy.
//!
//! The network's rate is kept by delaying requests, because cloud-init gives up on an error sooner than on a slow
//! answer. Only the operator's limits per address refuse.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::settings::MetadataRateLimiting;

pub(super) const CONNECTIONS_PER_NETWORK: usize = 256;
/// Also an address's share of the network's rate, since each connection holds one place in the queue.
const CONNECTIONS_PER_ADDRESS: usize = 16;
/// How much unused rate may be saved up.
const BURST: Duration = Duration::from_secs(1);

pub(super) struct Limits {
    connections: BTreeMap<IpAddr, usize>,
    spacing: Duration,
    next_turn: Instant,
    per_address: MetadataRateLimiting,
    /// The base and burst windows of each address that has asked lately.
    windows: BTreeMap<IpAddr, [Window; 2]>,
    next_sweep: Instant,
}

#[derive(Clone, Copy)]
struct Window {
    ends: Instant,
    requests: u32,
}

impl Limits {
    pub(super) fn new(requests_per_second: u32, per_address: MetadataRateLimiting, now: Instant) -> Self {
        Self {
            connections: BTreeMap::new(),
            spacing: Duration::from_secs(1) / requests_per_second,
            next_turn: now,
            per_address,
            windows: BTreeMap::new(),
            next_sweep: now,
        }
    }

    /// Whether the guest may have one more connection, which it then gives back with `close`.
    pub(super) fn open(&mut self, guest: IpAddr) -> bool {
        let open = self.connections.entry(guest).or_default();
        let allowed = *open < CONNECTIONS_PER_ADDRESS;
        *open += usize::from(allowed);
        allowed
    }

    pub(super) fn close(&mut self, guest: IpAddr) {
        if let Some(open @ 2..) = self.connections.remove(&guest) {
            self.connections.insert(guest, open - 1);
        }
    }

    /// How long a request has to wait for its turn; `None` if it is refused.
    pub(super) fn admit(&mut self, guest: IpAddr, now: Instant) -> Option<Duration> {
        self.within_windows(guest, now).then(|| {
            self.next_turn = self.next_turn.max(now) + self.spacing;
            self.next_turn.saturating_duration_since(now + BURST)
        })
    }

    fn within_windows(&mut self, guest: IpAddr, now: Instant) -> bool {
        let limits = &self.per_address;
        if !limits.rate_limit_enabled || !limits.ip_versions.contains(&if guest.is_ipv4() { 4 } else { 6 }) {
            return true;
        }
        if now >= self.next_sweep {
            self.windows.retain(|_, windows| windows.iter().any(|window| window.ends > now));
            self.next_sweep = now + limits.base_window_duration;
        }
        let rules = [
            (limits.base_window_duration, limits.base_query_rate_limit),
            (limits.burst_window_duration, limits.burst_query_rate_limit),
        ];
        let windows = self.windows.entry(guest).or_insert([Window { ends: now, requests: 0 }; 2]);
        let mut allowed = true;
        for (window, (duration, most)) in windows.iter_mut().zip(rules) {
            if window.ends <= now {
                *window = Window { ends: now + duration, requests: 0 };
            }
            window.requests = window.requests.saturating_add(1);
            allowed &= window.requests <= most;
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    fn limits(options: &str, now: Instant) -> Limits {
        let settings = Settings::for_tests(&format!("[metadata_rate_limiting]\n{options}"));
        Limits::new(10, settings.metadata_rate_limiting, now)
    }

    fn guest(number: u8) -> IpAddr {
        [10, 0, 0, number].into()
    }

    #[test]
    fn one_address_cannot_take_all_connections() {
        let mut limits = limits("", Instant::now());
        assert_eq!((0..100).filter(|_| limits.open(guest(1))).count(), CONNECTIONS_PER_ADDRESS);
        assert!(limits.open(guest(2)));
        limits.close(guest(2));
        for _ in 0..CONNECTIONS_PER_ADDRESS {
            limits.close(guest(1));
        }
        assert!(limits.connections.is_empty());
    }

    #[test]
    fn requests_beyond_the_networks_rate_wait_their_turn() {
        let now = Instant::now();
        let mut limits = limits("", now);
        let waits: Vec<u128> = (0..13).map(|n| limits.admit(guest(n), now).unwrap().as_millis()).collect();
        assert_eq!(waits[9..], [0, 100, 200, 300]);
        assert_eq!(limits.admit(guest(1), now + Duration::from_secs(1)), Some(Duration::ZERO));
    }

    #[test]
    fn each_window_limits_each_address_and_is_forgotten() {
        let start = Instant::now();
        let options = "rate_limit_enabled = 1\nbase_query_rate_limit = 4\n\
                       burst_window_duration = 1\nburst_query_rate_limit = 2";
        let mut limits = limits(options, start);
        let mut admitted = |number, second| limits.admit(guest(number), start + Duration::from_secs(second)).is_some();
        let verdicts = [(1, 0), (1, 0), (1, 0), (2, 0), (1, 2), (1, 2), (1, 20)].map(|(n, at)| admitted(n, at));
        assert_eq!(verdicts, [true, true, false, true, true, false, true]);
        assert_eq!(limits.windows.len(), 1);
    }
}
