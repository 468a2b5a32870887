//! Named background processes on a host. Their state is in files, so any program can pick them up.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::{Host, PATIENCE, Pid, Signal, host::tail, pid::Stat, wait_for, wait_within};

/// How to start a process.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Whether its workers share its signals and its end. Daemons that it has detached never do.
    pub has_workers: bool,
}

impl Definition {
    pub fn new(argv: &[impl AsRef<str>]) -> Self {
        Self { argv: argv.iter().map(|word| word.as_ref().into()).collect(), ..Self::default() }
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    pub fn with_workers(self) -> Self {
        Self { has_workers: true, ..self }
    }
}

/// A program on a host that can be started, stopped, killed and frozen. Its output goes to `log/NAME.log`.
#[derive(Clone, Debug)]
pub struct Process {
    host: Host,
    name: String,
}

impl Host {
    /// The process of that name: `standalone`, `server`, `ovs`, `dhcp`, `l3`, `metadata`, `ovsdb`, `vswitchd`,
    /// `broker`, `database`, or one from [`spawn`](Self::spawn).
    pub fn process(&self, name: &str) -> Process {
        Process { host: self.clone(), name: name.into() }
    }

    /// Starts any program in the background, under a name.
    pub fn spawn(&self, name: &str, argv: &[impl AsRef<str>]) -> Result<Process> {
        let process = self.define(name, &Definition::new(argv))?;
        process.start()?;
        Ok(process)
    }

    pub(crate) fn define(&self, name: &str, definition: &Definition) -> Result<Process> {
        let process = self.process(name);
        fs::write(process.file("json"), serde_json::to_vec(definition)?)?;
        Ok(process)
    }

    /// Every process that has been defined on the host, running or not.
    pub fn processes(&self) -> Vec<Process> {
        let files = fs::read_dir(self.dir().join("processes")).into_iter().flatten().flatten();
        let mut names: Vec<String> =
            files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.into())).collect();
        names.sort();
        names.iter().map(|name| self.process(name)).collect()
    }
}

impl Process {
    /// Its name on its host.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn title(&self) -> String {
        format!("{} on {}", self.name, self.host.name())
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.host.dir().join(format!("processes/{}.{extension}", self.name))
    }

    pub(crate) fn definition(&self) -> Result<Definition> {
        let bytes = fs::read(self.file("json")).with_context(|| format!("there is no {}", self.title()))?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// Sets an environment variable for its next start.
    pub fn set_env(&self, name: &str, value: &str) -> Result<()> {
        self.host.define(&self.name, &self.definition()?.env(name, value)).map(drop)
    }

    /// Starts it, and returns at once.
    pub fn start(&self) -> Result<()> {
        ensure!(!self.is_running(), "{} already runs", self.title());
        let definition = self.definition()?;
        let log = File::options().create(true).append(true).open(self.log_file())?;
        let mut command = self.host.command("setsid")?;
        command.args(&definition.argv).envs(&definition.env);
        let mut child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        let pid = Stat::read(child.id()).context("a new process is missing from /proc")?.pid;
        fs::write(self.file("pid"), serde_json::to_vec(&pid)?)?;
        let status_file = self.file(&format!("{pid}.status"));
        thread::spawn(move || fs::write(status_file, child.wait()?.into_raw().to_string()));
        Ok(())
    }

    fn last_pid(&self) -> Option<Pid> {
        serde_json::from_slice(&fs::read(self.file("pid")).ok()?).ok()
    }

    /// Its id, or an error with the end of its log if it is not running.
    pub fn pid(&self) -> Result<Pid> {
        match self.last_pid() {
            Some(pid) if pid.is_running() => Ok(pid),
            _ => bail!("{} is not running. Its log ends:\n{}", self.title(), tail(&self.log_file(), 20)),
        }
    }

    /// Whether it runs, frozen or not.
    pub fn is_running(&self) -> bool {
        self.last_pid().is_some_and(Pid::is_running)
    }

    /// The process and, if it has workers, its session and its descendants.
    pub fn family(&self) -> Result<Vec<Pid>> {
        let Some(leader) = self.last_pid() else { return Ok(Vec::new()) };
        let mut family = vec![leader];
        if self.definition()?.has_workers {
            let mut others = self.host.holder().housemates();
            others.retain(|stat| stat.pid != leader);
            while let Some(index) = others
                .iter()
                .position(|stat| stat.session == leader.id() || family.iter().any(|pid| pid.id() == stat.parent))
            {
                family.push(others.swap_remove(index).pid);
            }
        }
        Ok(family)
    }

    /// Sends a signal, such as SIGHUP.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.pid()?;
        self.family()?.iter().try_for_each(|pid| pid.signal(signal))
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// Sends SIGKILL, if it runs, and waits for the exit.
    pub fn kill(&self) -> Result<()> {
        let family = self.family()?;
        family.iter().try_for_each(|pid| pid.signal(Signal::SIGKILL))?;
        family.into_iter().try_for_each(Pid::wait_exit)
    }

    /// Sends SIGTERM, if it runs, and waits for the exit. A program with workers is killed after 5 s, as stock
    /// Neutron's OVS agent never exits; for any other, not exiting is an error.
    pub fn stop(&self) -> Result<()> {
        let Some(pid) = self.last_pid() else { return Ok(()) };
        pid.signal(Signal::SIGTERM)?;
        if !self.definition()?.has_workers {
            return pid.wait_exit().with_context(|| format!("stopping {}", self.title()));
        }
        wait_within(Duration::from_secs(5), "an exit", || Ok((!pid.is_running()).then_some(()))).ok();
        self.kill()
    }

    /// [`stop`](Self::stop), then [`start`](Self::start).
    pub fn restart(&self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    /// [`kill`](Self::kill), then [`start`](Self::start).
    pub fn crash_and_start(&self) -> Result<()> {
        self.kill()?;
        self.start()
    }

    /// Waits for the exit of a process that this program started.
    pub fn exit_status(&self) -> Result<ExitStatus> {
        let pid = self.last_pid().with_context(|| format!("{} was never started", self.title()))?;
        wait_for(&format!("{} exits", self.title()), || {
            Ok(Some(ExitStatus::from_raw(fs::read_to_string(self.file(&format!("{pid}.status")))?.parse()?)))
        })
    }

    /// Where its output goes.
    pub fn log_file(&self) -> PathBuf {
        self.host.dir().join(format!("log/{}.log", self.name))
    }

    /// Everything that it has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file()).unwrap_or_default()).into()
    }

    /// Waits until its log contains `text`.
    pub fn wait_log(&self, text: &str) -> Result<()> {
        self.wait_until(&format!("logs {text:?}"), || Ok(self.log().contains(text)))
    }

    /// Waits until `check` is true, and fails at once if the process exits first.
    pub fn wait_until(&self, what: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
        // Python, Erlang and the databases are slow to start on a busy machine.
        let limit = if self.definition()?.has_workers { 5 * PATIENCE } else { PATIENCE };
        wait_within(limit, &format!("{} {what}", self.title()), || match (self.pid(), check()) {
            (_, Ok(true)) => Ok(Some(Ok(()))),
            (Err(exited), _) => Ok(Some(Err(exited))),
            (_, not_yet) => not_yet.map(|_| None),
        })?
    }
}
