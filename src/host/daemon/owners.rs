//! The owners that may have a daemon running, so that a new network's first start need not look at every process.

use std::{cell::RefCell, collections::BTreeSet};

use anyhow::Result;
use tokio::sync::OnceCell;
use uuid::{Uuid, fmt::Hyphenated};

use super::{identity::Daemon, process};
use crate::host::files;

#[derive(Default)]
pub(super) struct Owners {
    /// Every id in any command line before the first start, which covers the daemons of earlier agents.
    inherited: OnceCell<BTreeSet<Uuid>>,
    /// By program, until they are stopped.
    started: RefCell<BTreeSet<(&'static str, Uuid)>>,
}

impl Owners {
    /// Notes a start, and says whether an earlier copy may be running.
    pub(super) async fn note_start(&self, daemon: &Daemon) -> Result<bool> {
        let inherited = self.inherited.get_or_try_init(|| files::blocking(|| Ok(ids_in_command_lines()))).await?;
        let is_first = self.started.borrow_mut().insert((daemon.program.name, daemon.owner));
        Ok(!is_first || inherited.contains(&daemon.owner))
    }

    pub(super) fn note_stop(&self, daemon: &Daemon) {
        self.started.borrow_mut().remove(&(daemon.program.name, daemon.owner));
    }
}

fn ids_in_command_lines() -> BTreeSet<Uuid> {
    process::pids().flat_map(|pid| ids_in(&process::command_line(pid))).collect()
}

fn ids_in(command: &str) -> Vec<Uuid> {
    command.as_bytes().windows(Hyphenated::LENGTH).filter_map(|text| Uuid::try_parse_ascii(text).ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;
    use crate::host::program::{DNSMASQ, RADVD};

    #[tokio::test]
    async fn only_a_first_start_for_an_owner_that_no_process_names_has_no_earlier_copy() {
        let daemon = |program, owner| Daemon { program, owner, pid_file: "pid".into() };
        let (old, new) = (daemon(DNSMASQ, Uuid::new_v4()), daemon(DNSMASQ, Uuid::new_v4()));
        let script = format!("echo; read line # /dhcp/face{}.pid", old.owner);
        let mut earlier =
            Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(earlier.stdout.as_mut().unwrap(), &mut [0]).unwrap();

        let owners = Owners::default();
        assert!(owners.note_start(&old).await.unwrap());
        assert!(!owners.note_start(&new).await.unwrap());
        assert!(owners.note_start(&new).await.unwrap());
        assert!(!owners.note_start(&daemon(RADVD, new.owner)).await.unwrap());
        owners.note_stop(&new);
        assert!(!owners.note_start(&new).await.unwrap());
        earlier.wait().unwrap();
    }
}
