//! Keeps two copies of one role from fighting over a host.

use std::{
    io::ErrorKind,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    path::Path,
};

use anyhow::{Context, Result, bail};

use super::{files, imaginary};

/// Held for as long as a role runs. The kernel releases it when the process ends, however that happens.
///
/// It is an abstract socket, so its reach is the network namespace, which is what agents manage: two copies
/// exclude each other even when their state directories differ.
#[derive(Debug)]
pub(crate) struct HostLock {
    _socket: Option<UnixListener>,
}

impl HostLock {
    /// Takes the lock for `role`, and refuses while `stock_program`, which does the same job, is running here.
    pub(crate) fn take(role: &str, stock_program: &str) -> Result<Self> {
        if imaginary::is_on() {
            return Ok(Self { _socket: None });
        }
        let lock = Self::take_beside_stock(role)?;
        if let Some(pid) = find_stock(stock_program) {
            bail!("{stock_program} is running on this host as pid {pid}; stop it before starting the {role} role");
        }
        Ok(lock)
    }

    /// Takes the lock for `role`, whether or not a stock agent is running.
    pub(crate) fn take_beside_stock(role: &str) -> Result<Self> {
        let address = SocketAddr::from_abstract_name(format!("isospin/{role}"))?;
        let socket = match UnixListener::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                bail!(
                    "another isospin already runs the {role} role on this host; \
                     stop it first (`ss -xlp | grep isospin/{role}` shows its pid)"
                )
            }
            bound => bound.with_context(|| format!("could not take the {role} role's lock"))?,
        };
        Ok(Self { _socket: Some(socket) })
    }
}

fn find_stock(program: &str) -> Option<String> {
    let link = |pid: &str, name: &str| std::fs::read_link(format!("/proc/{pid}/{name}")).ok();
    let here = link("self", "ns/net");
    files::names_in(Path::new("/proc")).into_iter().find(|pid| {
        // Stock agents retitle themselves, so the words may be separated by spaces.
        let command = files::salvage(Path::new(&format!("/proc/{pid}/cmdline")));
        command.split(['\0', ' ']).take(2).any(|word| Path::new(word).ends_with(program))
            && link(pid, "exe").is_some_and(|exe| exe.to_string_lossy().contains("python"))
            && link(pid, "ns/net") == here
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_copy_is_refused() {
        let role = format!("test-{}", uuid::Uuid::new_v4());
        let _held = HostLock::take(&role, "no-such-agent").unwrap();
        let refusal = HostLock::take(&role, "no-such-agent").unwrap_err().to_string();
        assert!(refusal.contains("another isospin already runs"), "{refusal}");
    }
}
