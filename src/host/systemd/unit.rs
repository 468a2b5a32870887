//! What systemd says of one service.

use std::{collections::HashMap, fmt};

use nix::sys::signal::Signal;
use zbus::OwnedVariant;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct UnitState {
    /// Empty until systemd has answered.
    active_state: String,
    load_state: String,
    result: String,
    main_pid: u32,
    main_status: i32,
}

impl UnitState {
    pub(super) fn update(&mut self, properties: HashMap<String, OwnedVariant>) {
        for (name, value) in properties {
            match name.as_str() {
                "ActiveState" => self.active_state = value.try_into().unwrap_or_default(),
                "LoadState" => self.load_state = value.try_into().unwrap_or_default(),
                "Result" => self.result = value.try_into().unwrap_or_default(),
                "MainPID" => self.main_pid = value.try_into().unwrap_or_default(),
                "ExecMainStatus" => self.main_status = value.try_into().unwrap_or_default(),
                _ => {}
            }
        }
    }

    pub(crate) fn exists(&self) -> bool {
        !self.active_state.is_empty() && (self.load_state != "not-found" || self.is_active())
    }

    pub(crate) fn is_active(&self) -> bool {
        matches!(self.active_state.as_str(), "active" | "reloading")
    }

    pub(crate) fn runs(&self, pid: u32) -> bool {
        self.main_pid == pid
    }
}

/// Reads on from the unit's name: "failed: killed by SIGKILL".
impl fmt::Display for UnitState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.result.as_str(), Signal::try_from(self.main_status)) {
            ("success" | "", _) if self.main_pid == 0 && self.is_active() => f.write_str("ended"),
            ("success" | "", _) => write!(f, "is {}", self.active_state),
            ("signal" | "core-dump", Ok(signal)) => write!(f, "failed: killed by {signal}"),
            ("exit-code", _) if self.main_status != 0 => write!(f, "failed: exit status {}", self.main_status),
            (result, _) => write!(f, "failed: {result}"),
        }
    }
}
