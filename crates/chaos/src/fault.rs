//! The faults, and the words for them.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use isospin_lab::Role;

use crate::{Setup, relay::Mischief};

/// Programs that an agent starts and must start again.
pub(crate) const DAEMONS: [&str; 3] = ["dnsmasq", "radvd", "keepalived"];
pub(crate) const BRIDGES: [&str; 3] = ["br-int", "br-tun", "br-phys1"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Kill,
    Freeze,
    Restart,
    Crash,
    Hang,
    DeleteFlows,
    AddFlows,
    Delete,
    Cut,
    BlackHole,
    Messages(Mischief),
    Fill,
    Damage,
    Reboot,
    Partition,
}

pub(crate) const VERBS: [(&str, Verb); 18] = [
    ("kill", Verb::Kill),
    ("freeze", Verb::Freeze),
    ("restart", Verb::Restart),
    ("crash", Verb::Crash),
    ("hang", Verb::Hang),
    ("delete-flows", Verb::DeleteFlows),
    ("add-flows", Verb::AddFlows),
    ("delete", Verb::Delete),
    ("cut", Verb::Cut),
    ("black-hole", Verb::BlackHole),
    ("lose", Verb::Messages(Mischief::Lose)),
    ("repeat", Verb::Messages(Mischief::Repeat)),
    ("delay", Verb::Messages(Mischief::Delay)),
    ("reorder", Verb::Messages(Mischief::Reorder)),
    ("fill", Verb::Fill),
    ("damage", Verb::Damage),
    ("reboot", Verb::Reboot),
    ("partition", Verb::Partition),
];

impl Verb {
    /// What it can be done to. An actor's path or a table's number may follow after a slash.
    pub(crate) fn objects(self) -> Vec<&'static str> {
        let roles = Role::ALL.map(Role::name);
        match self {
            Self::Kill | Self::Freeze | Self::Restart => {
                let whole: &[&str] = if self == Self::Restart { &[] } else { &["controller"] };
                [&["vswitchd", "ovsdb", "broker", "database"][..], &roles, &DAEMONS, whole].concat()
            }
            Self::Crash | Self::Hang => roles.into(),
            Self::DeleteFlows | Self::AddFlows => BRIDGES.into(),
            Self::Delete => [&BRIDGES[..], &["tunnel", "device", "namespace"]].concat(),
            Self::Cut | Self::BlackHole => vec!["broker", "underlay", "physnet", "database"],
            Self::Messages(_) => vec!["messages"],
            Self::Fill | Self::Damage => vec!["state"],
            Self::Reboot => vec!["node"],
            Self::Partition => vec!["broker", "database", "controller"],
        }
    }

    /// The hosts on which it can be done to `object`.
    pub(crate) fn hosts(self, object: &str, setup: &Setup) -> Vec<String> {
        let first = |count: usize| setup.node_names().into_iter().take(count).collect();
        let is_link = matches!(self, Self::Cut | Self::BlackHole);
        if let Ok(role) = object.parse() {
            let mut hosts = setup.hosts_of(role);
            hosts.retain(|host| !self.hits_an_actor() || !setup.is_stock(role, host));
            return hosts;
        }
        match object {
            // A cluster's hosts reach its nodes directly, through nothing that could be cut or spoil messages.
            "broker" | "database" | "controller" if setup.cluster && !is_link => setup.server_names(),
            "broker" | "database" | "messages" if setup.cluster => Vec::new(),
            _ if object == "controller" || self == Self::Partition => Vec::new(),
            "database" if !setup.has_database_server() => Vec::new(),
            "database" if is_link => setup.server_names().split_off(1),
            "broker" | "messages" if is_link || object == "messages" => {
                [setup.server_names(), setup.node_names()].concat()
            }
            "broker" | "database" => vec!["ctl".into()],
            "vswitchd" | "underlay" => setup.switch_names(),
            "dnsmasq" => setup.hosts_of(Role::Dhcp),
            "radvd" => first(setup.network_nodes().len()),
            "keepalived" => first(if setup.ha { 2 } else { 0 }),
            "device" | "namespace" => setup.hosts_of(Role::L3),
            _ => setup.node_names(),
        }
    }

    pub(crate) fn hits_an_actor(self) -> bool {
        matches!(self, Self::Crash | Self::Hang)
    }

    /// Whether the run undoes it after a while; otherwise undoing it is the cloud's job.
    pub(crate) fn lasts(self, object: &str) -> bool {
        match self {
            Self::Kill => !DAEMONS.contains(&object),
            Self::Delete => object == "br-phys1",
            Self::Freeze | Self::Cut | Self::BlackHole | Self::Messages(_) | Self::Fill => true,
            Self::Reboot | Self::Partition => true,
            _ => false,
        }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(VERBS.iter().find(|(_, verb)| verb == self).map_or("", |(word, _)| word))
    }
}

/// One line of a scenario, such as `1.5 kill vswitchd on node2 for 3`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Fault {
    /// Seconds from the start of its storm.
    pub at: f64,
    pub verb: Verb,
    pub object: String,
    /// What followed the object after a slash.
    pub part: Option<String>,
    pub host: String,
    pub seconds: f64,
}

impl Fault {
    pub(crate) fn kind(&self) -> String {
        format!("{} {}", self.verb, self.object)
    }

    pub(crate) fn is_on_a_controller(&self) -> bool {
        self.host.starts_with("ctl")
    }

    pub(crate) fn check(&self, setup: &Setup) -> Result<()> {
        let hosts = self.verb.hosts(&self.object, setup);
        ensure!(!hosts.is_empty(), "this lab has nowhere to {}", self.kind());
        ensure!(
            hosts.contains(&self.host),
            "this lab can {} on {}, not on {}",
            self.kind(),
            hosts.join(", "),
            self.host
        );
        Ok(())
    }
}

fn seconds(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|number| (0.0..=3600.0).contains(number));
    number.with_context(|| format!("{text:?} is not a number of seconds from 0 to 3600"))
}

impl FromStr for Fault {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> Result<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (at, word, target, host, length) = match words[..] {
            [at, verb, target, "on", host] => (at, verb, target, host, None),
            [at, verb, target, "on", host, "for", length] => (at, verb, target, host, Some(length)),
            _ => bail!("expected `SECONDS VERB OBJECT on HOST [for SECONDS]` or `settle`"),
        };
        let Some(&(_, verb)) = VERBS.iter().find(|(known, _)| *known == word) else {
            bail!("{word:?} is not one of {}", VERBS.map(|(word, _)| word).join(", "))
        };
        let (object, part) = target.split_once('/').map_or((target, None), |(object, part)| (object, Some(part)));
        ensure!(verb.objects().contains(&object), "{verb} takes {}, not {object:?}", verb.objects().join(", "));
        match (verb, part) {
            (_, None) | (Verb::Crash | Verb::Hang, _) => {}
            (Verb::DeleteFlows | Verb::AddFlows, Some(table)) => {
                ensure!(table.parse::<u8>().is_ok_and(|table| table < 254), "{table:?} is not a table's number");
            }
            _ => bail!("{verb} takes nothing after a slash"),
        }
        ensure!(length.is_none() || verb.lasts(object), "`{verb} {object}` is over at once, so it takes no `for`");
        let default = if verb.lasts(object) { 2.0 } else { 0.0 };
        Ok(Self {
            at: seconds(at)?,
            verb,
            object: object.into(),
            part: part.map(str::to_owned),
            host: host.into(),
            seconds: length.map_or(Ok(default), seconds)?,
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let part = self.part.as_ref().map(|part| format!("/{part}")).unwrap_or_default();
        write!(f, "{}{part} on {}", self.kind(), self.host)?;
        if self.verb.lasts(&self.object) { write!(f, " for {}", self.seconds) } else { Ok(()) }
    }
}
