//! The ratios that isospin aims for.

use super::{Figure, Results, Unit, median, rounded, worst};
use crate::System;

/// The figures that targets refer to.
pub(crate) mod key {
    pub const PLUG: &str = "plug";
    pub const BURST: &str = "burst";
    pub const SWITCH_RESTART: &str = "switch-restart";
    pub const REPLAY: &str = "replay";
    pub const AGENT_RESTART: &str = "agent-restart";
    pub const PINGS_LOST: &str = "pings-lost";
    pub const DNSMASQ: &str = "dnsmasq";
    pub const NETWORKS: &str = "networks";
    pub const CREATE_PORT: &str = "create-port";
    pub const LIST_PORTS: &str = "list-ports";
    pub const AGENT_MEMORY: &str = "agent-memory";
    pub const MEMORY: &str = "memory";
}

/// How many times its usual a project may wait beside another's load.
pub(super) const TIMES_USUAL: f64 = 3.0;

/// The median and the worst as ratios to the usual median and the usual worst, and whether each is small enough.
pub(super) fn against_usual(figure: &Figure) -> [(String, bool); 2] {
    let ratios =
        [figure.median / median(&figure.usual).unwrap_or_default(), worst(&figure.samples) / worst(&figure.usual)];
    ratios.map(|ratio| (format!("{}x", rounded(ratio)), ratio <= TIMES_USUAL))
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    NoWorseThanOvn,
    TimesStock(f64),
    WithinReplay(f64),
    Zero,
}

impl Target {
    pub(super) fn of(figure: &Figure) -> Option<Self> {
        Some(match figure.key.as_str() {
            key::PLUG | key::BURST | key::AGENT_MEMORY => Self::NoWorseThanOvn,
            key::SWITCH_RESTART => Self::WithinReplay(1.2),
            key::AGENT_RESTART => Self::TimesStock(100.0),
            key::PINGS_LOST => Self::Zero,
            key::DNSMASQ => Self::TimesStock(200.0),
            key::NETWORKS | key::MEMORY => Self::TimesStock(25.0),
            key::CREATE_PORT => Self::TimesStock(50.0),
            key::LIST_PORTS => Self::TimesStock(20.0),
            _ => return None,
        })
    }

    pub(super) fn describe(self, unit: Unit) -> String {
        match (self, unit) {
            (Self::NoWorseThanOvn, Unit::Mib) => "no more than OVN".to_owned(),
            (Self::NoWorseThanOvn, _) => "no slower than OVN".to_owned(),
            (Self::TimesStock(factor), Unit::Mib) => format!("{factor}x less than stock"),
            (Self::TimesStock(factor), _) => format!("{factor}x stock"),
            (Self::WithinReplay(factor), _) => format!("within {factor}x of replay"),
            (Self::Zero, _) => "none".to_owned(),
        }
    }

    /// The ratio reached and whether it is enough, if both sides have been measured.
    pub(super) fn judge(self, results: &Results, key: &str) -> Option<(String, bool)> {
        let ours = results.figure(System::Isospin, key)?;
        let share_of = |system, key| Some(ours.median / results.figure(system, key)?.median);
        Some(match self {
            Self::NoWorseThanOvn => {
                let share = share_of(System::Ovn, key)?;
                (format!("{}x OVN's", rounded(share)), share <= 1.0)
            }
            Self::TimesStock(factor) => {
                let share = share_of(System::Stock, key)?;
                let gain = if ours.unit == Unit::PerSecond { share } else { share.recip() };
                (format!("{}x", rounded(gain)), gain >= factor)
            }
            Self::WithinReplay(factor) => {
                let share = share_of(System::Isospin, key::REPLAY)?;
                (format!("{}x replay's", rounded(share)), share <= factor)
            }
            Self::Zero => (ours.unit.show(ours.median), ours.median == 0.0),
        })
    }
}
