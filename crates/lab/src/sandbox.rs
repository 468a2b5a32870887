//! A real Open vSwitch whose devices are make-believe, for tests of flows that need no guests.

use std::{
    fs,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

const START_DEADLINE: Duration = Duration::from_secs(60);

/// `ovsdb-server` and `ovs-vswitchd` on the dummy datapath, in a directory of their own, until dropped.
///
/// It needs no privileges and touches no network device. The bridge `br0` is there from the start, without flows.
pub struct Sandbox {
    directory: PathBuf,
    daemons: Vec<Child>,
}

impl Sandbox {
    /// Starts the daemons and gives `br0` the ports `p1` to `pN`, numbered likewise.
    pub fn start(ports: u32) -> Result<Self> {
        let directory = std::env::temp_dir().join(format!("isospin-sandbox-{:08x}", fastrand::u32(..)));
        fs::create_dir(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
        let mut sandbox = Self { directory, daemons: Vec::new() };
        sandbox.run("ovsdb-tool", &["create"])?;
        sandbox.spawn("ovsdb-server", &["--remote=punix:db.sock"], "db.sock")?;
        sandbox.run("ovs-vsctl", &["--retry", "--no-wait", "init"])?;
        let dummy = ["--enable-dummy=override", "--disable-system", "--disable-system-route"];
        sandbox.spawn("ovs-vswitchd", &dummy, "ovs-vswitchd.ctl")?;
        let port = |number| format!(" -- add-port br0 p{number} -- set Interface p{number} ofport_request={number}");
        let ports: String = (1..=ports).map(port).collect();
        sandbox.shell(&format!("ovs-vsctl add-br br0 -- set-fail-mode br0 secure{ports}"))?;
        Ok(sandbox)
    }

    /// A file of the switch, such as `db.sock`, `br0.mgmt` or `ovs-vswitchd.ctl`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Runs one of Open vSwitch's tools on this switch, and returns its output.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let output = self.command(program).args(arguments).output().with_context(|| missing(program))?;
        ensure!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Like [`Sandbox::run`], for a command whose words hold no spaces.
    pub fn shell(&self, line: &str) -> Result<String> {
        let words: Vec<_> = line.split_whitespace().collect();
        let (program, arguments) = words.split_first().context("an empty command")?;
        self.run(program, arguments)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"].map(|name| (name, &self.directory)));
        command.env("OVS_CTL_TIMEOUT", START_DEADLINE.as_secs().to_string()).stdin(Stdio::null());
        command
    }

    fn spawn(&mut self, program: &str, arguments: &[&str], socket: &str) -> Result<()> {
        let mut command = self.command(program);
        command.args(arguments).args(["-vconsole:off", "-vsyslog:off", "--log-file"]).stderr(Stdio::null());
        self.daemons.push(command.arg(format!("--unixctl={program}.ctl")).spawn().with_context(|| missing(program))?);
        let started = Instant::now();
        while !self.path(socket).exists() {
            ensure!(started.elapsed() < START_DEADLINE, "{program} did not open {socket}");
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}

fn missing(program: &str) -> String {
    format!("cannot run {program}; install openvswitch-switch")
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
        let _ = fs::remove_dir_all(&self.directory);
    }
}
