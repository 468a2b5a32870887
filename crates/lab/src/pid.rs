//! Process ids that cannot be mistaken for a later process with the same number.

use std::{fmt, fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
};
use serde::{Deserialize, Serialize};

use crate::eventually;

/// One process of a lab.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pid {
    id: u32,
    start_time: u64,
}

/// What `/proc/PID/stat` says of a process.
pub(crate) struct Stat {
    pub pid: Pid,
    pub parent: u32,
    pub session: u32,
    exited: bool,
}

impl Stat {
    pub fn read(id: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        Some(Self {
            pid: Pid { id, start_time: fields.get(19)?.parse().ok()? },
            parent: fields[1].parse().ok()?,
            session: fields[3].parse().ok()?,
            // A zombie's other threads may still hold its sockets and locks.
            exited: matches!(fields[0], "Z" | "X") && fields[17] == "1",
        })
    }
}

impl Pid {
    /// The process's number.
    pub fn id(self) -> u32 {
        self.id
    }

    /// Whether it has not exited.
    pub fn is_running(self) -> bool {
        Stat::read(self.id).is_some_and(|stat| stat.pid == self && !stat.exited)
    }

    /// Its arguments, joined by spaces; empty once it has exited.
    pub fn command_line(self) -> String {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.id)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_end_matches('\0').replace('\0', " ")
    }

    /// Sends a signal, unless the process has exited.
    pub fn signal(self, signal: Signal) -> Result<()> {
        if !self.is_running() {
            return Ok(());
        }
        match kill(nix::unistd::Pid::from_raw(self.id.cast_signed()), signal) {
            Err(Errno::ESRCH) => Ok(()),
            sent => sent.with_context(|| format!("could not send {signal} to process {self}")),
        }
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(self) -> Result<()> {
        self.signal(Signal::SIGKILL)?;
        self.wait_exit()
    }

    /// Waits until it has exited.
    pub fn wait_exit(self) -> Result<()> {
        eventually(&format!("process {self} exits"), || Ok(!self.is_running()))
    }

    /// Every other process in this one's UTS namespace, which even a daemon does not leave.
    pub(crate) fn housemates(self) -> Vec<Stat> {
        let namespace = |process: &Path| fs::metadata(process.join("ns/uts")).map(|file| file.ino()).ok();
        let Some(home) = namespace(Path::new(&format!("/proc/{}", self.id))).filter(|_| self.is_running()) else {
            return Vec::new();
        };
        let Some(machine) = namespace(Path::new("/proc/1")).or_else(|| namespace(Path::new("/proc/self"))) else {
            return Vec::new();
        };
        if home == machine {
            return Vec::new();
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
            .filter(|(id, path)| *id != self.id && namespace(path) == Some(home))
            .filter_map(|(id, _)| Stat::read(id))
            .collect()
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.id.fmt(f)
    }
}
