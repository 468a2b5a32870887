//! Daemons inside network namespaces, which outlive the agent and are adopted by the next one.
//!
//! A daemon is started the classic way: it forks, writes its pid file, and its first process exits once it serves.
//! So it has one command line under every [`Backend`], and under stock Neutron too. A wrapper script may instead have
//! another container run it, which must share this process's PID namespace and the daemon's files.

mod arguments;
mod backend;
mod daemons;
mod detached;
mod identity;
mod owners;
mod process;
mod transient;

pub(crate) use daemons::Daemons;
pub(crate) use detached::Detached;
pub(crate) use identity::Daemon;
pub(crate) use process::Process;
pub(crate) use transient::Transient;
