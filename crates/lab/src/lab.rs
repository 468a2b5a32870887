//! A running lab: making it, finding it again and taking it down.

use std::{
    env,
    fs::{self, Permissions},
    io::{ErrorKind, Write},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::ChildStdin,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Uid;

use crate::{
    Api, Database, Host, Namespace, Proxy, Stock, broker, config, database, eventually, haproxy,
    namespace::require,
    nova,
    spec::{Spec, controller_name, node_name},
    topology,
};

/// A cloud in network namespaces. Start from [`Lab::standalone`], [`Lab::cloud`], [`Lab::api_only`] or
/// [`Lab::switches`].
///
/// Dropping it takes it down; `ISOSPIN_LAB_KEEP=1` keeps its files. Unless it was given a name, it first prints the
/// ends of its logs, which a test shows only if it fails.
pub struct Lab {
    pub(crate) spec: Arc<Spec>,
    hosts: Vec<Host>,
    /// Pipes to the hosts' holders, for as long as this value owns the lab.
    leashes: Vec<ChildStdin>,
    pub(crate) api: OnceLock<Api>,
    pub(crate) broker_links: Vec<(String, Proxy)>,
    exposed: Mutex<Vec<Proxy>>,
}

/// The directory of all labs and of stock Neutron's cache: `ISOSPIN_LAB_DIR`, or `/var/tmp/isospin-lab`.
pub(crate) fn base_dir() -> Result<PathBuf> {
    ensure!(Uid::effective().is_root(), "the lab makes network namespaces, which needs root: run this with sudo");
    let base = std::path::absolute(env::var_os("ISOSPIN_LAB_DIR").unwrap_or_else(|| "/var/tmp/isospin-lab".into()))?;
    if !base.exists() {
        fs::create_dir_all(&base).with_context(|| format!("could not make {}", base.display()))?;
        fs::set_permissions(&base, Permissions::from_mode(0o755))?;
    }
    // Root runs the commands and signals the processes that are recorded there.
    let metadata = fs::symlink_metadata(&base)?;
    ensure!(
        metadata.is_dir() && metadata.uid() == 0 && metadata.mode() & 0o022 == 0,
        "{} must be a directory that only root can write to; set ISOSPIN_LAB_DIR to use another",
        base.display()
    );
    Ok(base)
}

fn lab_dir(name: &str) -> Result<PathBuf> {
    // The limit keeps the paths of Unix sockets within 108 bytes.
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    ensure!(plain && (1..=24).contains(&name.len()), "a lab's name is 1 to 24 letters, digits, - or _, not {name:?}");
    Ok(base_dir()?.join(name))
}

impl Lab {
    fn empty(spec: Spec) -> Self {
        let (hosts, leashes, api, broker_links, exposed) = Default::default();
        Self { spec: Arc::new(spec), hosts, leashes, api, broker_links, exposed }
    }

    pub(crate) fn create(mut spec: Spec) -> Result<Self> {
        spec.dir = lab_dir(&spec.name)?;
        if spec.database == Database::Galera {
            spec.servers = spec.servers.max(spec.database.hosts());
        }
        require(&[("ip", "iproute2"), ("nsenter", "util-linux"), ("unshare", "util-linux")])?;
        if spec.switches && spec.nodes > 0 {
            require(&[("ovs-vswitchd", "openvswitch-switch"), ("ethtool", "ethtool"), ("busybox", "busybox")])?;
        }
        if !spec.stock_roles.is_empty() {
            spec.stock = Some(Stock::install(spec.stock_release.as_deref())?);
        }
        if spec.nova {
            spec.nova_venv = Some(nova::virtualenv()?);
        }
        match fs::create_dir(&spec.dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("the lab {0} exists; take it down with `isospin lab --name {0} down`", spec.name)
            }
            made => made.with_context(|| format!("could not make {}", spec.dir.display()))?,
        }
        fs::set_permissions(&spec.dir, Permissions::from_mode(0o755))?;
        fs::write(spec.dir.join("lab.json"), serde_json::to_vec_pretty(&spec)?)?;

        let mut lab = Self::empty(spec);
        for name in lab.spec.hosts() {
            let (host, leash) = Host::create(&lab.spec, &name).inspect_err(|_| drop(lab.destroy()))?;
            lab.hosts.push(host);
            lab.leashes.push(leash);
        }
        lab.equip()?;
        Ok(lab)
    }

    fn equip(&mut self) -> Result<()> {
        topology::wire(self)?;
        let has_database = self.spec.database != Database::Sqlite;
        // The slow starters go first, and are waited for last.
        if self.spec.broker {
            broker::start(self.ctl())?;
        }
        if has_database {
            database::start(self)?;
        }
        self.balancers().try_for_each(|balancer| self.equip_balancer(balancer))?;
        for host in self.hosts[1..].iter().filter(|host| !host.is_balancer()) {
            config::write(host)?;
            if host.is_node() && self.spec.switches {
                host.install_switch()?;
            }
        }
        self.define_roles()?;
        if self.spec.broker_proxies {
            self.broker_links = broker::links(&self.hosts[1..])?;
        }
        if has_database {
            database::initialise(self)?;
        }
        if self.spec.haproxy {
            haproxy::start(self)?;
        }
        if self.spec.broker {
            self.wait_broker()?;
        }
        if let Some(venv) = &self.spec.nova_venv {
            nova::start(self, venv)?;
        }
        Ok(())
    }

    /// Finds a lab by name. Dropping the result leaves the lab up.
    pub fn open(name: &str) -> Result<Self> {
        let dir = lab_dir(name)?;
        ensure!(dir.exists(), "no lab is named {name}; start it with `isospin lab up`");
        let load = || {
            let mut lab = Self::empty(serde_json::from_slice(&fs::read(dir.join("lab.json"))?)?);
            lab.hosts = lab.spec.hosts().iter().map(|host| Host::open(&lab.spec, host)).collect::<Result<_>>()?;
            lab.hosts.iter().try_for_each(|host| host.ensure_up())?;
            anyhow::Ok(lab)
        };
        load().with_context(|| {
            format!("the lab {name} is not running; clear it away with `isospin lab --name {name} down`")
        })
    }

    /// Takes down whatever is left of a lab, even after a reboot, and says whether there was anything.
    pub fn remove(name: &str) -> Result<bool> {
        let dir = lab_dir(name)?;
        let Ok(entries) = fs::read_dir(&dir) else { return Ok(false) };
        let mut lab = Self::empty(Spec { dir, ..Spec::default() });
        lab.hosts =
            entries.flatten().filter_map(|entry| Host::open(&lab.spec, entry.file_name().to_str()?).ok()).collect();
        lab.destroy().map(|()| true)
    }

    /// Leaves the lab up after this program ends.
    pub fn detach(mut self) -> Result<()> {
        self.leashes.iter_mut().try_for_each(|leash| leash.write_all(b"stay\n"))?;
        self.leashes.clear();
        Ok(())
    }

    fn destroy(&self) -> Result<()> {
        self.hosts.iter().rev().try_for_each(Host::destroy)?;
        if env::var_os("ISOSPIN_LAB_KEEP").is_some() {
            eprintln!("the lab's files are kept in {}", self.dir().display());
            return Ok(());
        }
        // The exit status of a process that has just been killed may still be on its way into the directory.
        eventually(&format!("{} is removed", self.dir().display()), || {
            Ok(!self.dir().exists() || fs::remove_dir_all(self.dir()).map(|()| true)?)
        })
    }

    /// The lab's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Its files, with a directory for each host.
    pub fn dir(&self) -> &Path {
        &self.spec.dir
    }

    /// Every host, the fabric first.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The host of that name.
    pub fn host(&self, name: &str) -> Result<&Host> {
        self.hosts.iter().find(|host| host.name() == name).with_context(|| {
            format!("the lab {} has no host {name}; it has {}", self.name(), self.spec.hosts().join(", "))
        })
    }

    /// A node, counted from 1. Panics if there is no such node.
    #[track_caller]
    pub fn node(&self, number: usize) -> &Host {
        self.host(&node_name(number)).expect("the node is part of the lab")
    }

    /// Every node.
    pub fn nodes(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.is_node())
    }

    /// The host of the broker, the database and the first server. Panics if the lab has none of them.
    #[track_caller]
    pub fn ctl(&self) -> &Host {
        self.host(&controller_name(1)).expect("the lab has a controller")
    }

    /// The host that holds the wires: capture on `underlay` or `physnet1`, or take `node2-tun` down.
    pub fn fabric(&self) -> &Host {
        &self.hosts[0]
    }

    /// The machine at [`OUTSIDE_IP`](crate::OUTSIDE_IP) on `physnet1`, which stands for the internet.
    pub fn outside(&self) -> Namespace {
        self.fabric().netns("outside")
    }

    /// A host, a guest or `outside`, by name.
    pub fn namespace(&self, name: &str) -> Result<Namespace> {
        if let Ok(host) = self.host(name) {
            return Ok(Namespace::clone(host));
        }
        let guests = self.fabric().netns_names()?;
        let all = [self.spec.hosts(), guests.clone()].concat().join(", ");
        ensure!(guests.iter().any(|guest| guest == name), "no host or guest is named {name}; there are {all}");
        Ok(self.fabric().netns(name))
    }

    /// Makes a host's loopback `port` reachable from this program, at the returned address, while this value lives.
    pub fn expose(&self, host: &Host, port: u16) -> Result<SocketAddr> {
        let proxy = Proxy::into_lab(0, host, (Ipv4Addr::LOCALHOST, port).into())?;
        let address = proxy.address();
        self.exposed.lock().unwrap_or_else(PoisonError::into_inner).push(proxy);
        Ok(address)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.leashes.is_empty() {
            return;
        }
        if !self.spec.named {
            for host in &self.hosts {
                eprint!("{}", host.log_tails(40));
            }
        }
        if let Err(error) = self.destroy() {
            eprintln!("could not take the lab {} down: {error:#}", self.name());
        }
    }
}
