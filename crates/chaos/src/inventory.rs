//! Everything that the hosts hold, as lines of text that two starts from one API state must share.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result};
use isospin_lab::{Host, Role, Snapshot, State, Value};

use crate::{
    cloud::Cloud,
    fault::{BRIDGES, DAEMONS},
    flows::{self, Names},
    report::Sample,
    setup::STATE_DIR,
};

/// How many more descriptors than before a process may hold: connections come and go, and a server's pools fill.
/// The AMQP library starts a runtime with four when a connection is first lost, and keeps it.
const SPARE_DESCRIPTORS: u64 = 8;
const SPARE_SERVER_DESCRIPTORS: u64 = 32;

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    /// How often each line was found.
    facts: BTreeMap<String, usize>,
    descriptors: BTreeMap<String, u64>,
    /// An actor that is not at work.
    pub trouble: Option<String>,
}

impl Inventory {
    pub(crate) fn take(cloud: &Cloud) -> Result<Self> {
        let mut inventory = Self::default();
        // The metadata proxy of a highly available router listens only where the router is active. So its socket counts
        // as a fact of the router, which must have exactly one, and not among the descriptors of that node's agent.
        let mut elected = BTreeMap::<String, u64>::new();
        for node in cloud.lab.nodes() {
            let own = [switch(node)?, devices(node)?, daemons(node), files(node)?];
            // Which copy of a highly available router is active is not the API's choice, but only one may be.
            let (following, own): (Vec<_>, Vec<_>) =
                own.concat().into_iter().partition(|fact| cloud.setup.ha && follows_active_router(fact));
            inventory.add(node.name(), own);
            inventory.add("a node", following.into_iter().filter(|fact| !fact.starts_with("file")));
            for name in node.netns_names()? {
                inventory.add(node.name(), [format!("namespace {name}")]);
                let is_shared =
                    cloud.setup.ha && name.starts_with(if cloud.setup.distributed { "snat-" } else { "qrouter-" });
                inventory.add(if is_shared { "a node" } else { node.name() }, namespace(node, &name)?);
                if is_shared {
                    let listeners = listeners(node, &name)?;
                    *elected.entry(process_name(node, Role::L3)).or_default() += listeners.len() as u64;
                    inventory.add("a node", listeners);
                }
            }
        }
        for process in processes(cloud)? {
            let name = &process.sample.process;
            for actor in process.tree.iter() {
                let state = format!("actor {} is {}", actor.path, actor.state.as_str());
                // A member may wait for good, as a disabled port does. Then it must do so after a fresh start too.
                let may_wait = actor.in_group && actor.state == State::Waiting;
                if !may_wait && actor.state != State::Running {
                    let why = actor.waiting_for.clone().or(actor.last_exit.as_ref().map(ToString::to_string));
                    inventory.trouble = Some(format!("{name}: {state}: {}", why.unwrap_or_default()));
                }
                inventory.add(name, [state]);
            }
            let descriptors = process.sample.descriptors.saturating_sub(elected.get(name).copied().unwrap_or(0));
            inventory.descriptors.insert(process.sample.process, descriptors);
        }
        Ok(inventory)
    }

    /// Adds the queues that isospin answers for: stock Neutron's outlive it by half an hour.
    pub(crate) fn with_queues(mut self, cloud: &Cloud) -> Result<Self> {
        if cloud.setup.cluster {
            // Streams keep their messages, and the private quorum queues of a killed server last until they expire.
            let names = cloud.lab.rabbitmqctl(&["list_queues", "name"])?;
            self.add("the broker", names.lines().filter(|name| !name.contains(":isospin-server:")).filter_map(queue));
        } else if cloud.setup.stock.is_empty() {
            let queues = cloud.lab.rabbitmqctl(&["list_queues", "name", "messages_ready"])?;
            self.add("the broker", queues.lines().filter_map(queue));
        }
        Ok(self)
    }

    fn add(&mut self, place: &str, facts: impl IntoIterator<Item = String>) {
        for fact in facts {
            *self.facts.entry(format!("{place}: {fact}")).or_default() += 1;
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.facts.len()
    }

    /// What this has that `reference` has not, and the other way round.
    pub(crate) fn differences(&self, reference: &Self) -> Vec<String> {
        let beyond = |one: &Self, other: &Self, word: &str| -> Vec<_> {
            let more = one.facts.iter().filter(|(fact, count)| other.facts.get(*fact).unwrap_or(&0) < count);
            more.map(|(fact, _)| format!("{word} on {fact}")).collect()
        };
        let mut differences = [beyond(self, reference, "extra"), beyond(reference, self, "missing")].concat();
        for (process, &count) in &self.descriptors {
            let spare = if process.starts_with("server") { SPARE_SERVER_DESCRIPTORS } else { SPARE_DESCRIPTORS };
            let usual = reference.descriptors.get(process).filter(|&usual| count > usual + spare);
            differences.extend(usual.map(|usual| format!("{process} holds {count} descriptors, not {usual}")));
        }
        differences
    }
}

/// radvd, and the flows that lead to a port's own address.
fn follows_active_router(fact: &str) -> bool {
    fact.contains("radvd")
        || ["br-int flow table=63,", "br-int flow table=68,"].iter().any(|table| fact.starts_with(table))
}

/// A private queue's name ends in 32 random digits. Notifications wait for a listener, and the lab has none.
fn queue(line: &str) -> Option<String> {
    let (name, waiting) = line.split_once('\t').unwrap_or((line, "0"));
    let stem = name.rsplit_once('_').filter(|(_, end)| end.len() == 32).map_or(name, |(stem, _)| stem);
    (name != "notifications.info").then(|| format!("queue {stem} with {waiting} messages"))
}

/// The rows of a table of OVSDB, with the cells in the order of `columns`.
fn rows(node: &Host, table: &str, columns: &str) -> Result<Vec<Vec<Value>>> {
    let mut listed: Value =
        serde_json::from_str(&node.vsctl(format!("--format=json --columns={columns} list {table}"))?)?;
    Ok(serde_json::from_value(listed["data"].take())?)
}

fn text(cell: &Value) -> String {
    cell.as_str().map_or_else(|| cell.to_string(), str::to_owned)
}

fn switch(node: &Host) -> Result<Vec<String>> {
    let (mut facts, mut tags) = (Vec::new(), BTreeMap::new());
    let ports = rows(node, "Port", "name,tag,other_config")?;
    for port in &ports {
        let network = port[2][1].as_array().into_iter().flatten().find(|pair| pair[0] == "net_uuid");
        let tag = port[1].as_u64().filter(|&tag| tag < 4095);
        tags.extend(tag.zip(network.map(|pair| format!("net-{:.8}", text(&pair[1])))));
    }
    let interfaces = rows(node, "Interface", "name,ofport,type,options")?;
    for bridge in rows(node, "Bridge", "name,fail_mode")? {
        let (bridge, mode) = (text(&bridge[0]), text(&bridge[1]));
        facts.push(format!("bridge {bridge} {mode}"));
        if !BRIDGES.contains(&bridge.as_str()) {
            continue;
        }
        let mut numbers = BTreeMap::new();
        for name in node.vsctl(format!("list-ports {bridge}"))?.lines() {
            let row = |rows: &[Vec<Value>]| rows.iter().find(|row| row[0] == name).cloned().context("a port is new");
            let (port, interface) = (row(&ports)?, row(&interfaces)?);
            let tag = port[1].as_u64().map(|tag| tags.get(&tag).cloned().unwrap_or_else(|| tag.to_string()));
            numbers.extend(interface[1].as_u64().map(|number| (number, name.to_owned())));
            facts.push(format!(
                "{bridge} port {name} {} {} {}",
                text(&interface[2]),
                interface[3][1],
                tag.unwrap_or_default()
            ));
        }
        let names = Names { ports: &numbers, tags: &tags, is_integration: bridge == "br-int" };
        let written = node.flows(&bridge)?.into_iter().filter(|flow| !flows::is_learned(flow));
        facts.extend(written.flat_map(|flow| names.facts(&flow)).map(|fact| format!("{bridge} flow {fact}")));
        if bridge == "br-tun" {
            let groups = node.ofctl("--no-names dump-groups br-tun")?;
            let parts = groups.lines().filter(|line| line.contains("group_id=")).flat_map(|line| line.split("bucket="));
            facts.extend(parts.map(|part| format!("{bridge} group {}", names.translate(part))));
        }
    }
    Ok(facts)
}

fn devices(node: &Host) -> Result<Vec<String>> {
    let listed = node.run(&["ip", "-brief", "link", "show", "type", "veth"])?;
    Ok(listed.lines().filter_map(|line| Some(format!("device {}", line.split(['@', ' ']).next()?))).collect())
}

/// Each daemon, known by the first of its files under the state directory.
fn daemons(node: &Host) -> Vec<String> {
    let all = DAEMONS
        .iter()
        .chain(&["haproxy"])
        .flat_map(|name| node.daemons(name, "").into_iter().map(move |pid| (name, pid)));
    all.map(|(name, pid)| {
        let line = pid.command_line();
        format!(
            "process {name} {}",
            line.split([' ', '=']).find(|word| word.starts_with(STATE_DIR)).unwrap_or_default()
        )
    })
    .collect()
}

/// The files of networks and routers, and the lines of those that tell dnsmasq and radvd what to say.
fn files(node: &Host) -> Result<Vec<String>> {
    let script = format!(
        "cd {STATE_DIR}
         find . -mindepth 2 -maxdepth 2 -name '*-*-*-*-*'
         find . -type f '(' -name host -o -name addn_hosts -o -name opts -o -name '*.radvd.conf' ')' -exec grep -aH . {{}} + || true"
    );
    Ok(node.sh(script)?.lines().map(|line| format!("file {line}")).collect())
}

fn namespace(node: &Host, name: &str) -> Result<Vec<String>> {
    let script = "ip -oneline address show scope global | awk '{print \"address\", $2, $4}'
                  ip -brief link | awk '{sub(/@.*/, \"\", $1); print \"device\", $1, $2}'
                  { ip -4 route show table all type unicast; ip -6 route; } | sed 's/ expires [0-9]*sec//; s/^/route /'
                  ip rule | sed 's/^[0-9]*:./rule /'
                  nft --stateless list ruleset 2>/dev/null | sed '/set retranslated {/,/^.}/d; s/^[[:space:]]*/nft /'";
    // Each copy of a highly available router has a device of its own for keepalived's address.
    let script = format!(r"{{ {script}; }} | sed -E '/169\.254\.0\./ s/ha-[0-9a-f-]+/ha/'");
    // The addresses between a distributed router and its way out are the host's own choice.
    let script =
        format!(r"{{ {script}; }} | sed -E 's/169\.254\.(6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7])\.[0-9]+/link/g'");
    // So are the tables that have one of those addresses for their number.
    let script = format!(r"{{ {script}; }} | sed -E 's/(table|lookup) 28520(1[2-9]|2[0-8])[0-9]{{3}}\b/\1 link/'");
    // Each metering counter has a name of its own.
    let script = format!(r"{{ {script}; }} | sed -E 's/(label_[0-9a-f]{{32}})_[0-9a-f]+/\1/'");
    Ok(node.netns(name).sh(script)?.lines().map(|line| format!("in {name}: {}", line.trim_end())).collect())
}

fn listeners(node: &Host, namespace: &str) -> Result<Vec<String>> {
    let addresses = node.netns(namespace).sh("ss --no-header --listening --tcp --numeric | awk '{print $4}'")?;
    Ok(addresses.lines().map(|address| format!("in {namespace}: listener {address}")).collect())
}

fn process_name(host: &Host, role: Role) -> String {
    format!("{role} on {}", host.name())
}

pub(crate) struct Process {
    pub sample: Sample,
    pub tree: Snapshot,
}

/// isospin's processes.
pub(crate) fn processes(cloud: &Cloud) -> Result<Vec<Process>> {
    let read = |(host, role): (&Host, Role)| {
        let pid = host.role(role).pid()?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let memory =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok());
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64;
        let tree = host.role_tree(role)?;
        let sample = Sample {
            at: cloud.journal.now(),
            process: process_name(host, role),
            memory_kib: memory.context("/proc does not say how much memory is used")?,
            descriptors,
            actors: tree.iter().count() as u64,
        };
        Ok(Process { sample, tree })
    };
    cloud.isospin_roles().map(read).collect()
}
