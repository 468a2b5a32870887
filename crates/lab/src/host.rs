//! Hosts: a network, mount and UTS namespace with a private `/run`.

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader},
    net::Ipv4Addr,
    ops::Deref,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{ChildStdin, Command, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, bail};

use crate::{
    Namespace, Pid, Signal,
    namespace::search_path,
    pid::Stat,
    spec::{BALANCER_OFFSET, Spec},
    wait_for,
};

/// One machine of a lab. It is also its own [`Namespace`].
#[derive(Clone, Debug)]
pub struct Host {
    namespace: Namespace,
    pub(crate) spec: Arc<Spec>,
}

impl Deref for Host {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Host {
    /// Makes the host, which lasts until the returned pipe closes, or for good once a line is written to it.
    pub(crate) fn create(spec: &Arc<Spec>, name: &str) -> Result<(Self, ChildStdin)> {
        let home = spec.dir.join(name);
        for dir in ["", "etc", "lib", "log", "processes", "run", "run/netns", "run/openvswitch", "tmp"] {
            fs::create_dir(home.join(dir))?;
            // Whatever the umask is, daemons that drop root must reach their files.
            fs::set_permissions(home.join(dir), Permissions::from_mode(if dir == "tmp" { 0o1777 } else { 0o755 }))?;
        }
        fs::write(home.join("etc/hosts"), format!("127.0.0.1 localhost {name}\n"))?;
        fs::write(home.join("etc/resolv.conf"), "")?;

        let log = home.join("log/holder.log");
        let mut holder = Command::new("setsid")
            .args(["unshare", "--net", "--mount", "--uts", "sh", "-c", include_str!("holder.sh"), "isospin-lab"])
            .arg(&spec.dir)
            .arg(name)
            .env("PATH", search_path())
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(&log)?)
            .spawn()
            .context("could not run setsid")?;
        let (stat, leash, stdout) = (Stat::read(holder.id()), holder.stdin.take(), holder.stdout.take());
        thread::spawn(move || holder.wait());
        let ready = stdout.and_then(|stdout| BufReader::new(stdout).lines().next());
        let (Some(stat), Some(leash), Some(Ok(_))) = (stat, leash, ready) else {
            bail!(
                "could not make the namespaces of {name}: {}. The lab needs CAP_SYS_ADMIN and CAP_NET_ADMIN; \
                 in a container, use --privileged",
                fs::read_to_string(&log)?.trim()
            );
        };
        fs::write(home.join("holder"), serde_json::to_vec(&stat.pid)?)?;
        Ok((Self::open(spec, name)?, leash))
    }

    pub(crate) fn open(spec: &Arc<Spec>, name: &str) -> Result<Self> {
        let home = spec.dir.join(name);
        let holder = serde_json::from_slice(&fs::read(home.join("holder"))?)?;
        Ok(Self { namespace: Namespace::of_host(name, holder, home), spec: spec.clone() })
    }

    /// Ends every process on the host, and with them its namespaces.
    pub(crate) fn destroy(&self) -> Result<()> {
        self.kill_everything()?;
        self.holder().kill()
    }

    /// Ends every process on the host, as a power cut does.
    pub fn kill_everything(&self) -> Result<()> {
        // A dying process leaves its namespaces before it has exited, so those once seen are followed to their end.
        let mut left = Vec::new();
        wait_for(&format!("the processes of {} end", self.name()), || {
            left.retain(|pid: &Pid| pid.is_running());
            let new: Vec<_> = self.pids().into_iter().filter(|pid| !left.contains(pid)).collect();
            left.extend(new);
            left.iter().try_for_each(|pid| pid.signal(Signal::SIGKILL))?;
            Ok(left.is_empty().then_some(()))
        })
    }

    /// The host's files: `etc`, `log`, `lib` (its `state_path`), `tmp`, and `run`, which it sees as `/run`.
    pub fn dir(&self) -> &Path {
        &self.namespace.home
    }

    /// Its `state_path`.
    pub fn state_dir(&self) -> PathBuf {
        self.dir().join("lib")
    }

    /// The path of one of its files, as text for a command line or an option.
    pub fn path(&self, relative: &str) -> String {
        self.dir().join(relative).display().to_string()
    }

    /// 1 for `ctl`, 2 for `ctl2`, 11 for `node1`, 221 for `lb1`.
    pub(crate) fn number(&self) -> u8 {
        let digits = self.name().trim_start_matches(char::is_alphabetic).parse().unwrap_or(1);
        let offset = if self.is_balancer() { BALANCER_OFFSET } else { 0 };
        if self.is_node() { 10 + digits } else { offset + digits }
    }

    pub(crate) fn is_node(&self) -> bool {
        self.name().starts_with("node")
    }

    pub(crate) fn is_balancer(&self) -> bool {
        self.name().starts_with("lb")
    }

    /// Its address on the management network.
    pub fn management_ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, 0, self.number())
    }

    /// Every process on the host.
    pub fn pids(&self) -> Vec<Pid> {
        self.holder().housemates().into_iter().map(|stat| stat.pid).collect()
    }

    /// The running copies of `program` whose command line contains `text`, without their forked children.
    pub fn daemons(&self, program: &str, text: &str) -> Vec<Pid> {
        let mut found = self.holder().housemates();
        found.retain(|stat| {
            let line = stat.pid.command_line();
            line.split(' ').next().and_then(|path| path.rsplit('/').next()) == Some(program) && line.contains(text)
        });
        let is_child = |stat: &Stat| found.iter().any(|other| other.pid.id() == stat.parent);
        found.iter().filter(|stat| !is_child(stat)).map(|stat| stat.pid).collect()
    }

    /// Waits until [`daemons`](Self::daemons) finds exactly one: `node.daemon("dnsmasq", network.id())`.
    pub fn daemon(&self, program: &str, text: &str) -> Result<Pid> {
        wait_for(&format!("exactly one {program} for {text} runs on {}", self.name()), || {
            let found = self.daemons(program, text);
            Ok((found.len() == 1).then(|| found[0]))
        })
    }

    /// The last `lines` lines of each of the host's logs, under headings.
    pub fn log_tails(&self, lines: usize) -> String {
        let mut logs: Vec<_> = fs::read_dir(self.dir().join("log")).into_iter().flatten().flatten().collect();
        logs.sort_by_key(fs::DirEntry::file_name);
        let tails = logs.iter().map(|log| (log.file_name(), tail(&log.path(), lines)));
        tails
            .filter(|(_, tail)| !tail.is_empty())
            .map(|(file, tail)| format!("---- {}/{}\n{tail}\n", self.name(), file.display()))
            .collect()
    }
}

/// The last `lines` lines of a file, each cut to a readable length.
pub(crate) fn tail(file: &Path, lines: usize) -> String {
    let bytes = fs::read(file).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let mut last: Vec<&str> =
        text.lines().rev().take(lines).map(|line| &line[..line.floor_char_boundary(500)]).collect();
    last.reverse();
    last.join("\n")
}
