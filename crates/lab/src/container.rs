//! Agents as Kolla and OpenStack-Helm run them, made of namespaces because a lab has no container engine.
//!
//! Each runs as `neutron` in a mount namespace of its own. isospin gets the capabilities of its role from its file, as in
//! the image, and no others; a stock agent gets sudo and rootwrap.

use std::{fs, str::FromStr};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    Flavor, Host, Lab, Role,
    namespace::{require, search_path},
    process::Definition,
    spec::Shape,
};

/// Says which installer's containers a node has.
const MARK: &str = "etc/containers";

/// Whose containers to imitate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Installer {
    /// The DHCP and L3 agents share the host's PID namespace, and wrapper scripts have their daemons run outside their
    /// containers, in the foreground. The other agents have PID namespaces of their own.
    Kolla,
    /// Every agent has a PID namespace of its own, and its daemons are killed when it ends.
    Helm,
}

impl Installer {
    fn name(self) -> &'static str {
        match self {
            Self::Kolla => "kolla",
            Self::Helm => "helm",
        }
    }
}

impl FromStr for Installer {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "kolla" => Ok(Self::Kolla),
            "helm" => Ok(Self::Helm),
            _ => bail!("{name:?} is not one of kolla, helm"),
        }
    }
}

impl Role {
    /// The capabilities that its container is given, as `setpriv` names them.
    pub fn capabilities(self) -> Vec<&'static str> {
        let namespaces =
            ["net_admin", "net_raw", "sys_admin", "dac_override", "setuid", "setgid", "kill", "sys_ptrace"];
        match self {
            Self::Ovs => vec!["net_admin", "net_raw"],
            Self::Dhcp => [&namespaces[..], &["net_bind_service"]].concat(),
            Self::L3 => namespaces.into(),
            Self::Metering => vec!["net_admin", "sys_admin", "dac_override"],
            Self::Server | Self::Metadata => Vec::new(),
        }
    }
}

impl Lab {
    /// Runs a node's agents in containers. It comes between [`prepare`](crate::Builder::prepare) and
    /// [`start`](Self::start).
    pub fn use_containers(&self, node: &Host, installer: Installer) -> Result<()> {
        ensure!(self.spec.shape == Shape::Cloud, "containers need a lab with a broker");
        require(&[("setcap", "libcap2-bin"), ("setpriv", "util-linux")])?;
        node.add_neutron_user()?;
        node.run(&["sh", "-c", include_str!("image.sh"), "image", &node.path(".."), &node.isospin_path()])?;
        if installer == Installer::Kolla {
            let engine = node.spawn("engine", &["sh", "-c", include_str!("engine.sh"), "engine", &node.path("bin")])?;
            engine.wait_until("takes requests", || Ok(node.dir().join("run/engine").exists()))?;
        }
        if !self.spec.kernel_datapath {
            node.hand_over_control_socket()?;
        }
        fs::write(node.path(MARK), installer.name())?;
        self.define_roles()
    }
}

impl Host {
    /// The command line that runs isospin in a new container of the role's kind, with these capabilities.
    pub fn isospin_container(&self, role: Role, capabilities: &[&str]) -> Result<Vec<String>> {
        let installer = self.installer().with_context(|| format!("{} has no containers", self.name()))?;
        let added: String = capabilities.iter().map(|name| format!(",+{name}")).collect();
        let user = ["setpriv", "--reuid=neutron", "--regid=neutron", "--init-groups", "--inh-caps=-all"];
        let rest = [format!("--bounding-set=-all{added}"), self.path("../isospin")];
        Ok(container(installer, role).into_iter().chain(user.map(String::from)).chain(rest).collect())
    }

    /// Moves an agent into a container, if this node has them.
    pub(crate) fn contain(&self, role: Role, flavor: Flavor, definition: &mut Definition) -> Result<()> {
        let Some(installer) = self.installer() else { return Ok(()) };
        definition.argv = match flavor {
            Flavor::Isospin => {
                [self.isospin_container(role, &role.capabilities())?, definition.argv.split_off(1)].concat()
            }
            Flavor::Stock => {
                ensure!(self.spec.rootwrap, "stock agents in containers need a lab with rootwrap");
                [container(installer, role), definition.argv.clone()].concat()
            }
        };
        if installer == Installer::Kolla {
            let path = definition.env.remove("PATH").unwrap_or_else(search_path);
            definition.env.insert("PATH".into(), format!("{}:{path}", self.path("bin")));
        }
        definition.has_workers = true;
        Ok(())
    }

    fn installer(&self) -> Option<Installer> {
        fs::read_to_string(self.path(MARK)).ok()?.parse().ok()
    }

    /// The userspace datapath cannot be run without ovs-vswitchd's control socket. OpenStack-Helm gives that to
    /// `neutron` in the same way, though only once. The bridges' sockets stay closed.
    fn hand_over_control_socket(&self) -> Result<()> {
        self.sh("chown neutron /run/openvswitch/ovs-vswitchd.*.ctl")?;
        let chown = "chown neutron /run/openvswitch/ovs-vswitchd.$$.ctl 2>/dev/null";
        let script = format!("for _ in $(seq 3000); do {chown} && break; sleep 0.02; done & exec \"$@\"");
        let mut definition = self.vswitchd().definition()?;
        definition.argv.splice(..0, ["sh", "-c", script.as_str(), "vswitchd"].map(String::from));
        self.define("vswitchd", &definition).map(drop)
    }
}

/// What goes before a command to run it in a container. Only `/run/netns` is a shared mount, and so stays shared.
fn container(installer: Installer, role: Role) -> Vec<String> {
    // Without a limit, `timeout` only passes signals on to its process group.
    let mut argv = vec!["env", "--chdir=/", "timeout", "0", "unshare", "--mount", "--propagation=unchanged"];
    if installer == Installer::Helm || !matches!(role, Role::Dhcp | Role::L3) {
        // The shell is the container's init.
        argv.extend(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", r#""$@"; exit"#, "init"]);
    }
    argv.into_iter().map(String::from).collect()
}
