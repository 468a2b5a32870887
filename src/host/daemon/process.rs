//! Running copies of a daemon, held by pidfd so that a reused pid is never mistaken for one.

use std::{
    fs,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::{
    io::unix::AsyncFd,
    time::{sleep, timeout},
};

use super::identity::Daemon;
use crate::host::{files, netns::Netns, program::Program, readable};

const PID_FILE_TIMEOUT: Duration = Duration::from_secs(3);
/// A wrapper may return while the container that it asked for is still starting.
const WRAPPED_TIMEOUT: Duration = Duration::from_secs(30);
const ROUNDS: [(Signal, Duration); 3] = [
    (Signal::TERM, Duration::from_secs(1)),
    (Signal::KILL, Duration::from_secs(5)),
    (Signal::KILL, Duration::from_secs(5)),
];

/// One live process of a daemon.
#[derive(Debug)]
pub(crate) struct Process {
    program: Program,
    pid: u32,
    args: Vec<String>,
    pidfd: AsyncFd<OwnedFd>,
}

impl Process {
    /// The process that the daemon's pid file names, if it is that daemon and lives in `netns`.
    pub(crate) async fn find(daemon: &Daemon, netns: &Netns) -> Option<Self> {
        let (daemon, netns) = (daemon.clone(), netns.clone());
        let find = move || {
            let pid = files::salvage(&daemon.pid_file).split_whitespace().next()?.parse().ok()?;
            Self::open(pid, &daemon).filter(|_| netns.contains(pid))
        };
        files::blocking(move || Ok(find())).await.ok().flatten()
    }

    /// The process of a daemon that has just forked, and may not have written its pid file yet.
    pub(crate) async fn started(daemon: &Daemon, netns: &Netns) -> Result<Self> {
        let program = daemon.program;
        let is_wrapped = files::blocking(move || Ok(program.is_wrapped())).await?;
        let found = timeout(if is_wrapped { WRAPPED_TIMEOUT } else { PID_FILE_TIMEOUT }, async {
            loop {
                if !program.writes_pid_file() {
                    write_pid_file(daemon, netns).await?;
                }
                match Self::find(daemon, netns).await {
                    Some(process) => break Ok(process),
                    None => sleep(Duration::from_millis(10)).await,
                }
            }
        });
        let otherwise = if is_wrapped { ", or its wrapper runs it outside this PID namespace" } else { "" };
        found.await.ok().with_context(|| format!("{} ended as soon as it started{otherwise}", program.name))?
    }

    /// Sends SIGTERM to the process that a pid file names, if its command line has all these words. Blocks.
    pub(crate) fn terminate_named(pid_file: &Path, words: &[&str]) {
        let Some(pid) =
            files::salvage(pid_file).trim().parse::<i32>().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw)
        else {
            return;
        };
        let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty()) else { return };
        let command = command_line(pid.as_raw_pid().unsigned_abs());
        if words.iter().all(|word| command.contains(word)) {
            pidfd_send_signal(pidfd, Signal::TERM).ok();
        }
    }

    fn open(pid: u32, daemon: &Daemon) -> Option<Self> {
        // The pidfd comes first: what is read afterwards then belongs to this process, or the process is gone.
        let pidfd = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        Some(Self { program: daemon.program, pid, args: arguments(pid, daemon)?, pidfd: readable(pidfd).ok()? })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether it was started with these arguments, in any order, and with none that is out of date.
    pub(crate) fn runs_with(&self, args: &[String]) -> bool {
        super::arguments::agree(self.program, &self.args, args)
    }

    /// Asks it to read its files again. If it has died, [`Self::ended`] says so.
    pub(crate) fn reload(&self) {
        self.signal(Signal::HUP);
    }

    pub(crate) async fn ended(&self) {
        self.pidfd.readable().await.ok();
    }

    fn signal(&self, signal: Signal) {
        pidfd_send_signal(self.pidfd.get_ref(), signal).ok();
    }
}

/// Ends every process of the daemon. A child that outlived its parent would keep the ports that a new copy needs.
pub(super) async fn end_all(daemon: &Daemon, netns: Option<&Netns>) -> Result<()> {
    for (signal, patience) in ROUNDS {
        let processes = copies(daemon, netns).await?;
        if processes.is_empty() {
            return Ok(());
        }
        for process in processes.iter() {
            process.signal(signal);
        }
        timeout(patience, join_all(processes.iter().map(Process::ended))).await.ok();
    }
    match copies(daemon, netns).await?.first() {
        Some(process) => bail!("{} (pid {}) survives SIGKILL", daemon.program.name, process.pid),
        None => Ok(()),
    }
}

/// Names the copy that has detached itself. The others are clients, which share its program and its configuration.
async fn write_pid_file(daemon: &Daemon, netns: &Netns) -> Result<()> {
    let copies = copies(daemon, Some(netns)).await?;
    let Some(process) = copies.iter().find(|process| process.runs_with(&["-d".to_owned()])) else { return Ok(()) };
    let (path, pid) = (daemon.pid_file.clone(), process.pid.to_string());
    files::blocking(move || files::replace(&path, pid.as_bytes(), files::PUBLIC)).await
}

async fn copies(daemon: &Daemon, netns: Option<&Netns>) -> Result<Vec<Process>> {
    let (sought, netns) = (daemon.clone(), netns.cloned());
    let found = files::blocking(move || {
        let is_copy = |&pid: &u32| {
            arguments(pid, &sought).is_some_and(|args| {
                netns.as_ref().is_some_and(|netns| netns.contains(pid)) || shares_pid_file(pid, &args, &sought)
            })
        };
        Ok(pids().filter(is_copy).filter_map(|pid| Process::open(pid, &sought)).collect())
    });
    found.await
}

/// Blocks.
pub(super) fn pids() -> impl Iterator<Item = u32> {
    files::names_in(Path::new("/proc")).into_iter().filter_map(|name| name.parse().ok())
}

/// With a zero after each word. Blocks.
pub(super) fn command_line(pid: u32) -> String {
    files::salvage(Path::new(&format!("/proc/{pid}/cmdline")))
}

/// The arguments of the process, if it runs the daemon's program for the daemon's owner.
fn arguments(pid: u32, daemon: &Daemon) -> Option<Vec<String>> {
    let command = command_line(pid);
    let mut words = command.split('\0').filter(|word| !word.is_empty());
    let is_ours = daemon.program.is(words.next()?) && command.contains(&daemon.owner.to_string());
    is_ours.then(|| words.map(str::to_owned).collect())
}

/// Finds a copy whose namespace has lost its name. The same path in another container is another file.
fn shares_pid_file(pid: u32, args: &[String], daemon: &Daemon) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let Some(directory) = daemon.pid_file.ancestors().skip(1).find(|directory| directory.exists()) else {
        return false;
    };
    // Any user can imitate a command line, but not in a network namespace of the host's own user namespace.
    let shares = |kind: &str| {
        let [its, ours] = [pid.to_string(), "self".to_owned()].map(|pid| format!("/proc/{pid}/ns/{kind}"));
        identity(its.as_ref()) == identity(ours.as_ref())
    };
    let names_our_file = |arg: &String| match daemon.program.writes_pid_file() {
        true => arg.ends_with(&*daemon.pid_file.to_string_lossy()),
        false => Path::new(arg).parent() == daemon.pid_file.parent(),
    };
    shares("user")
        && !shares("net")
        && args.iter().any(names_our_file)
        && identity(Path::new(&format!("/proc/{pid}/root{}", directory.display()))) == identity(directory)
}
