//! The lab's own RabbitMQ.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpStream},
};

use anyhow::Result;

use crate::{Host, Lab, Process, Proxy, namespace::require, process::Definition};

const PROGRAMS: &str = "/usr/lib/rabbitmq/bin";
const NODE: &str = "rabbit@localhost";
const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 5672);
/// Where a host reaches its proxy.
const LINK_PORT: u16 = 5670;

pub(crate) fn start(ctl: &Host) -> Result<()> {
    let server = format!("{PROGRAMS}/rabbitmq-server");
    require(&[(&server, "rabbitmq-server")])?;
    // The largest message is RabbitMQ 4's default, whichever release is installed.
    fs::write(
        ctl.path("etc/rabbitmq.conf"),
        "listeners.tcp.default = 0.0.0.0:5672\ndefault_user = neutron\ndefault_pass = neutron\n\
         max_message_size = 16777216\nlog.console = true\nlog.console.level = warning\nlog.file = false\n",
    )?;
    fs::write(ctl.path("etc/rabbitmq-plugins"), "[].\n")?;
    let definition = Definition::new(&[server])
        .env("RABBITMQ_NODENAME", NODE)
        .env("RABBITMQ_CONF_ENV_FILE", "/dev/null")
        .env("RABBITMQ_CONFIG_FILE", ctl.path("etc/rabbitmq.conf"))
        .env("RABBITMQ_ADVANCED_CONFIG_FILE", ctl.path("etc/rabbitmq-advanced.config"))
        .env("RABBITMQ_ENABLED_PLUGINS_FILE", ctl.path("etc/rabbitmq-plugins"))
        .env("RABBITMQ_MNESIA_BASE", ctl.path("lib/rabbitmq"))
        .env("RABBITMQ_LOG_BASE", ctl.path("lib/rabbitmq-log"))
        // One scheduler that sleeps when idle.
        .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+S 1:1 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none");
    ctl.define("broker", &definition.with_workers())?.start()
}

fn url(address: SocketAddr) -> String {
    format!("rabbit://neutron:neutron@{address}/")
}

/// A host's `transport_url`.
pub(crate) fn url_for(host: &Host) -> String {
    url(if host.spec.broker_proxies { (Ipv4Addr::LOCALHOST, LINK_PORT).into() } else { ADDRESS })
}

/// Gives each host its proxy. The first host is the broker's.
pub(crate) fn links(hosts: &[Host]) -> Result<Vec<(String, Proxy)>> {
    let target = (Ipv4Addr::LOCALHOST, ADDRESS.port()).into();
    hosts.iter().map(|host| Ok((host.name().into(), Proxy::within_lab(host, LINK_PORT, &hosts[0], target)?))).collect()
}

impl Lab {
    /// RabbitMQ's process. Its user and password are both `neutron`.
    pub fn broker(&self) -> Process {
        self.ctl().process("broker")
    }

    /// Waits until RabbitMQ listens.
    pub fn wait_broker(&self) -> Result<()> {
        let connect = || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, ADDRESS.port())).is_ok());
        self.broker().wait_until("listens", || self.ctl().enter(connect))
    }

    /// The proxy through which a host's roles reach the broker. Panics unless the lab was made with
    /// [`broker_proxies`](crate::Builder::broker_proxies).
    #[track_caller]
    pub fn broker_link(&self, host: &Host) -> &Proxy {
        &self.broker_links.iter().find(|(name, _)| name == host.name()).expect("the lab has broker proxies").1
    }

    /// A new proxy through which this program reaches the broker, and the `transport_url` that uses it.
    pub fn broker_proxy(&self) -> Result<(Proxy, String)> {
        let proxy = Proxy::into_lab(0, self.ctl(), (Ipv4Addr::LOCALHOST, ADDRESS.port()).into())?;
        let url = url(proxy.address());
        Ok((proxy, url))
    }

    /// Runs `rabbitmqctl`, which takes a second of CPU: `lab.rabbitmqctl(&["list_queues", "name", "messages"])`.
    pub fn rabbitmqctl(&self, arguments: &[&str]) -> Result<String> {
        let program = format!("{PROGRAMS}/rabbitmqctl");
        let prefix = ["env", "RABBITMQ_CONF_ENV_FILE=/dev/null", &program, "--node", NODE, "--silent"];
        self.ctl().run(&[&prefix, arguments].concat())
    }
}
