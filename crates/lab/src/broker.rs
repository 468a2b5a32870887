//! The lab's own RabbitMQ: one node, or a cluster with a node on each controller.

use std::{
    env,
    fs::{self, Permissions},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{
    Host, Lab, Process, Proxy,
    cluster::CONTROLLERS,
    namespace::search_path,
    process::Definition,
    spec::{Spec, controller_name},
};

const PORT: u16 = 5672;
/// Where a host reaches its proxy.
const LINK_PORT: u16 = 5670;
/// One scheduler that sleeps when idle.
const ERLANG_ARGUMENTS: &str = "+S 1:1 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none";
/// How many nodes run, and the members of Raft groups and streams that are not at work on theirs.
const CLUSTER_HEALTH: &str = "\
    Nodes = rabbit_nodes:all_running(),
    Raft = [{Node, Member} || Node <- Nodes, Member <- rpc:call(Node, ets, tab2list, [ra_state]),
                              not lists:member(element(2, Member), [leader, follower])],
    Streams = [{Node, Id} || Queue <- rabbit_amqqueue:list(), amqqueue:get_type(Queue) =:= rabbit_stream_queue,
                             Id <- [maps:get(name, amqqueue:get_type_state(Queue))],
                             {Node, {undefined, _}} <- maps:to_list(element(2, rabbit_stream_coordinator:members(Id)))],
    {length(Nodes), Raft ++ Streams}.";

/// An installation of RabbitMQ.
struct Programs {
    /// The directory of its own scripts, without the packages' wrappers, which change the user or `HOME`.
    scripts: PathBuf,
    /// A `PATH` that finds the Erlang installed with it.
    path: String,
}

impl Programs {
    /// The one under `ISOSPIN_RABBITMQ`, or else the first on `PATH`.
    fn find() -> Result<Self> {
        if let Some(prefix) = env::var_os("ISOSPIN_RABBITMQ") {
            let found = Self::beside(std::path::absolute(prefix)?.join("bin"));
            return found.context("ISOSPIN_RABBITMQ must name a directory that holds lib/rabbitmq");
        }
        let found = env::split_paths(&search_path()).find_map(Self::beside);
        found.context("the lab needs rabbitmq-server: apt-get install rabbitmq-server")
    }

    fn beside(bin: PathBuf) -> Option<Self> {
        // conda-forge's layout, and Debian's.
        let layouts = ["../lib/rabbitmq/sbin", "../lib/rabbitmq/bin"].map(|layout| bin.join(layout));
        let scripts = layouts.into_iter().find(|scripts| scripts.join("rabbitmq-server").exists())?;
        Some(Self { scripts, path: format!("{}:{}", bin.display(), search_path()) })
    }

    fn script(&self, name: &str) -> String {
        self.scripts.join(name).display().to_string()
    }
}

/// The addresses of the broker's nodes.
fn nodes(spec: &Spec) -> impl Iterator<Item = Ipv4Addr> + use<> {
    let count = if spec.broker_cluster { CONTROLLERS as u8 } else { 1 };
    (1..=count).map(|number| Ipv4Addr::new(198, 18, 0, number))
}

/// What both the server and `rabbitmqctl` need to know on a host.
fn environment(host: &Host, programs: &Programs) -> [(&'static str, String); 4] {
    let is_cluster = host.spec.broker_cluster;
    let name = if is_cluster { host.management_ip().to_string() } else { "localhost".into() };
    [
        ("PATH", programs.path.clone()),
        ("RABBITMQ_NODENAME", format!("rabbit@{name}")),
        ("RABBITMQ_USE_LONGNAME", is_cluster.to_string()),
        ("RABBITMQ_CONF_ENV_FILE", "/dev/null".into()),
    ]
}

/// Starts every node. The first is on `ctl`.
pub(crate) fn start(ctl: &Host) -> Result<()> {
    let programs = Programs::find()?;
    for number in 1..=nodes(&ctl.spec).count() {
        start_node(&Host::open(&ctl.spec, &controller_name(number))?, &programs)?;
    }
    Ok(())
}

fn start_node(host: &Host, programs: &Programs) -> Result<()> {
    // The largest message is RabbitMQ 4's default, whichever release is installed.
    let mut config = format!(
        "listeners.tcp.default = 0.0.0.0:{PORT}\ndefault_user = neutron\ndefault_pass = neutron\n\
         max_message_size = 16777216\nlog.console = true\nlog.console.level = warning\nlog.file = false\n",
    );
    let mut erlang = ERLANG_ARGUMENTS.to_owned();
    if host.spec.broker_cluster {
        config += "cluster_partition_handling = pause_minority\n";
        config += "cluster_formation.peer_discovery_backend = classic_config\n";
        for (index, address) in nodes(&host.spec).enumerate() {
            config += &format!("cluster_formation.classic_config.nodes.{index} = rabbit@{address}\n");
        }
        // By default the others wait 60 s for a silent node, and then 7 s at each attempt to reach it again.
        config += "net_ticktime = 3\n";
        erlang += " -kernel net_setuptime 1";
        // A queue that has lost its leader with its node waits this long, by default 5 s, before it elects another.
        fs::write(host.path("etc/rabbitmq-advanced.config"), "[{aten, [{poll_interval, 1000}]}].\n")?;
        // The host's `HOME` is `lib`.
        let cookie = host.path("lib/.erlang.cookie");
        fs::write(&cookie, "lab")?;
        fs::set_permissions(&cookie, Permissions::from_mode(0o400))?;
    }
    fs::write(host.path("etc/rabbitmq.conf"), config)?;
    fs::write(host.path("etc/rabbitmq-plugins"), "[].\n")?;
    let mut definition = Definition::new(&[programs.script("rabbitmq-server")])
        .env("RABBITMQ_CONFIG_FILE", host.path("etc/rabbitmq.conf"))
        .env("RABBITMQ_ADVANCED_CONFIG_FILE", host.path("etc/rabbitmq-advanced.config"))
        .env("RABBITMQ_ENABLED_PLUGINS_FILE", host.path("etc/rabbitmq-plugins"))
        .env("RABBITMQ_MNESIA_BASE", host.path("lib/rabbitmq"))
        .env("RABBITMQ_LOG_BASE", host.path("lib/rabbitmq-log"))
        .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", erlang);
    definition.env.extend(environment(host, programs).map(|(name, value)| (name.to_owned(), value)));
    host.define("broker", &definition.with_workers())?.start()
}

fn url(addresses: impl IntoIterator<Item = SocketAddr>) -> String {
    let brokers = Vec::from_iter(addresses.into_iter().map(|address| format!("neutron:neutron@{address}")));
    format!("rabbit://{}/", brokers.join(","))
}

/// A host's `transport_url`.
pub(crate) fn url_for(host: &Host) -> String {
    if host.spec.broker_proxies {
        return url([SocketAddr::from((Ipv4Addr::LOCALHOST, LINK_PORT))]);
    }
    url(nodes(&host.spec).map(|address| SocketAddr::from((address, PORT))))
}

/// Gives each host its proxy. The first host is the broker's.
pub(crate) fn links(hosts: &[Host]) -> Result<Vec<(String, Proxy)>> {
    let target = (Ipv4Addr::LOCALHOST, PORT).into();
    hosts.iter().map(|host| Ok((host.name().into(), Proxy::within_lab(host, LINK_PORT, &hosts[0], target)?))).collect()
}

impl Lab {
    /// RabbitMQ's process, or that of a cluster's first node. Its user and password are both `neutron`.
    pub fn broker(&self) -> Process {
        self.ctl().process("broker")
    }

    /// The hosts of the broker's nodes. On each, the process is called `broker`.
    pub fn broker_hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts()[1..].iter().take(nodes(&self.spec).count())
    }

    /// Waits until RabbitMQ listens, and the nodes of a cluster have found each other.
    pub fn wait_broker(&self) -> Result<()> {
        let connect = || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, PORT)).is_ok());
        for host in self.broker_hosts() {
            host.process("broker").wait_until("listens", || host.enter(connect))?;
        }
        if self.spec.broker_cluster {
            // Each question starts an Erlang machine, which takes a core for a second.
            let is_whole = || self.check_brokers().map(|()| true).inspect_err(|_| sleep(Duration::from_secs(4)));
            self.broker().wait_until("is in a whole cluster", is_whole)?;
        }
        Ok(())
    }

    /// Fails unless the first node of a cluster sees all three at work, with every replica. Until then the cluster
    /// cannot lose another node.
    pub fn check_brokers(&self) -> Result<()> {
        let health = self.rabbitmqctl(&["eval", CLUSTER_HEALTH])?;
        let health = String::from_iter(health.split_whitespace());
        ensure!(health == format!("{{{CONTROLLERS},[]}}"), "RabbitMQ's running nodes and idle replicas are {health}");
        Ok(())
    }

    /// The proxy through which a host's roles reach the broker. Panics unless the lab was made with
    /// [`broker_proxies`](crate::Builder::broker_proxies).
    #[track_caller]
    pub fn broker_link(&self, host: &Host) -> &Proxy {
        &self.broker_links.iter().find(|(name, _)| name == host.name()).expect("the lab has broker proxies").1
    }

    /// A new proxy through which this program reaches the broker, and the `transport_url` that uses it.
    pub fn broker_proxy(&self) -> Result<(Proxy, String)> {
        let proxy = Proxy::into_lab(0, self.ctl(), (Ipv4Addr::LOCALHOST, PORT).into())?;
        let url = url([proxy.address()]);
        Ok((proxy, url))
    }

    /// Runs `rabbitmqctl`, which takes a second of CPU: `lab.rabbitmqctl(&["list_queues", "name", "messages"])`.
    pub fn rabbitmqctl(&self, arguments: &[&str]) -> Result<String> {
        let (programs, mut command) = (Programs::find()?, vec!["env".to_owned()]);
        command.extend(environment(self.ctl(), &programs).map(|(name, value)| format!("{name}={value}")));
        command.extend([format!("RABBITMQ_CTL_ERL_ARGS={ERLANG_ARGUMENTS}"), programs.script("rabbitmqctl")]);
        command.extend(["--silent"].iter().chain(arguments).map(|&word| word.to_owned()));
        self.ctl().run(&command)
    }
}
