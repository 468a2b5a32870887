//! Flows, groups and meters, and changes to them.

use std::fmt;

use super::{
    action::{Action, Actions, write_timeouts},
    field::OfPort,
    matching::Match,
};

/// What identifies a flow: adding another with the same key replaces it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowKey {
    pub table: u8,
    pub priority: u16,
    pub matches: Match,
}

/// An entry in a flow table.
///
/// ```
/// use isospin_ovs::{Action, Flow, Match, OfPort};
///
/// let flow = Flow::new(0, 3, Match::new().in_port(OfPort(1)).vlan(100), [Action::set_vlan(7), Action::Goto(60)]);
/// assert_eq!(
///     flow.to_string(),
///     "table=0,priority=3,in_port=1,dl_vlan=100 actions=set_field:0x1007->vlan_vid,goto_table:60"
/// );
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    pub table: u8,
    pub priority: u16,
    pub matches: Match,
    pub actions: Vec<Action>,
    pub cookie: u64,
    /// Seconds without a packet until the flow goes; 0 for never.
    pub idle_timeout: u16,
    /// Seconds until the flow goes; 0 for never.
    pub hard_timeout: u16,
}

impl Flow {
    /// A permanent flow with cookie 0. Without actions it drops.
    pub fn new(table: impl Into<u8>, priority: u16, matches: Match, actions: impl IntoIterator<Item = Action>) -> Self {
        let actions = actions.into_iter().collect();
        Self { table: table.into(), priority, matches, actions, cookie: 0, idle_timeout: 0, hard_timeout: 0 }
    }

    /// The same flow with another cookie.
    pub fn with_cookie(self, cookie: u64) -> Self {
        Self { cookie, ..self }
    }

    /// What identifies the flow on its bridge.
    pub fn key(&self) -> FlowKey {
        FlowKey { table: self.table, priority: self.priority, matches: self.matches.clone() }
    }

    /// Whether the flow is only a clause of conjunctions, so that it can be merged with another of the same key.
    pub fn is_conjunctive(&self) -> bool {
        matches!(self.actions.first(), Some(Action::Conjunction { .. }))
    }
}

/// How a group chooses among its buckets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupKind {
    /// Every bucket gets a copy.
    All = 0,
    /// One live bucket, by hash.
    Select = 1,
    /// The only bucket.
    Indirect = 2,
    /// The first live bucket.
    FastFailover = 3,
}

/// One choice within a group.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket {
    /// The bucket's share in a select group; 0 in any other.
    pub weight: u16,
    /// The port that must be live for the bucket to be chosen.
    pub watch: Option<OfPort>,
    pub actions: Vec<Action>,
}

/// A set of alternative or parallel action lists that flows refer to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    pub id: u32,
    pub kind: GroupKind,
    pub buckets: Vec<Bucket>,
}

/// What a meter counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MeterUnit {
    Kilobits,
    Packets,
}

/// A rate above which packets are dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Meter {
    pub id: u32,
    pub unit: MeterUnit,
    /// Units per second.
    pub rate: u32,
    /// Units that may pass at once; 0 leaves it to the switch.
    pub burst: u32,
}

/// One change to a bridge.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// Adds a flow, or replaces the one with its key.
    Add(Flow),
    /// Removes the flow with this key, if there is one.
    Remove(FlowKey),
    /// Removes the flows of a table (or all tables) whose cookie equals `cookie` under `mask`, and whose conditions
    /// include `matches`.
    RemoveAll { table: Option<u8>, cookie: u64, mask: u64, matches: Match },
    /// Adds or replaces a group. It must come before the flows that use it.
    SetGroup(Group),
    /// Removes a group and the flows that use it.
    RemoveGroup(u32),
    /// Adds or replaces a meter, just before the bundle, which cannot hold it.
    SetMeter(Meter),
    /// Removes a meter and the flows that use it, just after the bundle.
    RemoveMeter(u32),
}

/// A change to the flow tables, as a monitor sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FlowEvent {
    /// The flow was added or modified.
    Set(Flow),
    /// The flow was deleted or timed out.
    Removed(Flow),
    /// Events came faster than they were taken, and some were dropped.
    Missed,
}

fn write_key(f: &mut fmt::Formatter<'_>, priority: u16, matches: &Match) -> fmt::Result {
    write!(f, ",priority={priority}")?;
    if *matches == Match::new() { Ok(()) } else { write!(f, ",{matches}") }
}

impl fmt::Display for FlowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table={}", self.table)?;
        write_key(f, self.priority, &self.matches)
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.cookie != 0 {
            write!(f, "cookie={:#x},", self.cookie)?;
        }
        write!(f, "table={}", self.table)?;
        write_timeouts(f, self.idle_timeout, self.hard_timeout)?;
        write_key(f, self.priority, &self.matches)?;
        write!(f, " actions={}", Actions(&self.actions))
    }
}

impl fmt::Debug for FlowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group_id={},type={}", self.id, ["all", "select", "indirect", "ff"][self.kind as usize])?;
        for bucket in &self.buckets {
            f.write_str(",bucket=")?;
            if self.kind == GroupKind::Select {
                write!(f, "weight:{},", bucket.weight)?;
            }
            write!(f, "{bucket}")?;
        }
        Ok(())
    }
}

/// Without its weight, which only some groups may state.
impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.watch.map_or(Ok(()), |port| write!(f, "watch_port:{port},"))?;
        write!(f, "actions={}", Actions(&self.actions))
    }
}

impl fmt::Display for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, rate, .. } = self;
        let unit = if self.unit == MeterUnit::Kilobits { "kbps" } else { "pktps" };
        match self.burst {
            0 => write!(f, "meter={id},{unit},bands=type=drop,rate={rate}"),
            burst => write!(f, "meter={id},{unit},burst,bands=type=drop,rate={rate},burst_size={burst}"),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(flow) => write!(f, "flow {flow}"),
            Self::Remove(key) => write!(f, "the removal of flow {key}"),
            Self::RemoveAll { table, cookie, mask, matches } => {
                let table = table.map(|table| format!("table={table},")).unwrap_or_default();
                write!(f, "the removal of flows {table}cookie={cookie:#x}/{mask:#x},{matches}")
            }
            Self::SetGroup(group) => write!(f, "{group}"),
            Self::RemoveGroup(id) => write!(f, "the removal of group {id}"),
            Self::SetMeter(meter) => write!(f, "{meter}"),
            Self::RemoveMeter(id) => write!(f, "the removal of meter {id}"),
        }
    }
}
