//! The tables and columns that we follow, as `ovs-vswitchd.conf.db(5)` describes them.

use std::{
    collections::{BTreeMap, BTreeSet},
    marker::PhantomData,
};

use serde_json::Value;

use super::datum::{Datum, Id, Map};
use crate::OfPort;

/// A row of one table.
pub trait Row: Clone + Default {
    /// The table's name.
    const TABLE: &'static str;
    /// The columns that the replica holds.
    const COLUMNS: &'static [&'static str];

    /// An empty row.
    fn with_id(id: Id) -> Self;

    /// The row's unique name, in the tables that have one.
    fn name(&self) -> Option<&str>;

    /// Applies a monitor's difference to one column. `None` if it is not of the column's type.
    fn patch(&mut self, column: &str, difference: &Value) -> Option<()>;
}

/// A column of table `R` that holds a `T`.
pub struct Column<R, T> {
    pub(super) name: &'static str,
    types: PhantomData<fn() -> (R, T)>,
}

impl<R, T> Clone for Column<R, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, T> Copy for Column<R, T> {}

macro_rules! tables {
    ($(
        $(#[$doc:meta])*
        $row:ident $table:literal $(named by $key:ident)? { $($field:ident $constant:ident: $kind:ty,)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub struct $row {
            pub id: Id,
            $(pub $field: $kind,)*
        }

        impl $row {
            $(
                #[doc = concat!("The `", stringify!($field), "` column.")]
                pub const $constant: Column<Self, $kind> = Column { name: column_name!($field), types: PhantomData };
            )*
        }

        impl Row for $row {
            const TABLE: &'static str = $table;
            const COLUMNS: &'static [&'static str] = &[$(column_name!($field)),*];

            fn with_id(id: Id) -> Self {
                Self { id, ..Self::default() }
            }

            fn name(&self) -> Option<&str> {
                None $(.or(Some(self.$key.as_str())))?
            }

            fn patch(&mut self, column: &str, difference: &Value) -> Option<()> {
                match column {
                    $(column_name!($field) => self.$field.patch(Datum::from_json(difference)?),)*
                    _ => {}
                }
                Some(())
            }
        }
    )*};
}

/// `type` is a keyword, so its field is called `kind`.
macro_rules! column_name {
    (kind) => {
        "type"
    };
    ($field:ident) => {
        stringify!($field)
    };
}

tables! {
    /// The one row that describes the whole switch.
    OpenVswitch "Open_vSwitch" {
        bridges BRIDGES: BTreeSet<Id>,
        next_cfg NEXT_CFG: i64,
        cur_cfg CUR_CFG: i64,
        ovs_version OVS_VERSION: Option<String>,
        datapath_types DATAPATH_TYPES: BTreeSet<String>,
        iface_types IFACE_TYPES: BTreeSet<String>,
        other_config OTHER_CONFIG: Map,
        external_ids EXTERNAL_IDS: Map,
    }

    /// A bridge.
    Bridge "Bridge" named by name {
        name NAME: String,
        ports PORTS: BTreeSet<Id>,
        controller CONTROLLER: BTreeSet<Id>,
        flow_tables FLOW_TABLES: BTreeMap<u32, Id>,
        protocols PROTOCOLS: BTreeSet<String>,
        fail_mode FAIL_MODE: Option<String>,
        datapath_type DATAPATH_TYPE: String,
        datapath_id DATAPATH_ID: Option<String>,
        mcast_snooping_enable MCAST_SNOOPING_ENABLE: bool,
        other_config OTHER_CONFIG: Map,
        external_ids EXTERNAL_IDS: Map,
    }

    /// A port of a bridge: one interface, or a bond of several.
    Port "Port" named by name {
        name NAME: String,
        interfaces INTERFACES: BTreeSet<Id>,
        tag TAG: Option<u16>,
        trunks TRUNKS: BTreeSet<u16>,
        vlan_mode VLAN_MODE: Option<String>,
        qos QOS: Option<Id>,
        other_config OTHER_CONFIG: Map,
        external_ids EXTERNAL_IDS: Map,
    }

    /// A network device, patch or tunnel.
    Interface "Interface" named by name {
        name NAME: String,
        kind KIND: String,
        options OPTIONS: Map,
        ofport OFPORT: Option<i64>,
        error ERROR: Option<String>,
        bfd BFD: Map,
        bfd_status BFD_STATUS: Map,
        ifindex IFINDEX: Option<i64>,
        mac MAC: Option<String>,
        mtu_request MTU_REQUEST: Option<u32>,
        ingress_policing_rate INGRESS_POLICING_RATE: i64,
        ingress_policing_burst INGRESS_POLICING_BURST: i64,
        external_ids EXTERNAL_IDS: Map,
    }

    /// An OpenFlow controller of a bridge.
    Controller "Controller" {
        target TARGET: String,
        connection_mode CONNECTION_MODE: Option<String>,
        inactivity_probe INACTIVITY_PROBE: Option<i64>,
        max_backoff MAX_BACKOFF: Option<i64>,
    }

    /// How many flows one of a bridge's OpenFlow tables holds, and what happens to one more.
    FlowTable "Flow_Table" {
        flow_limit FLOW_LIMIT: Option<u32>,
        overflow_policy OVERFLOW_POLICY: Option<String>,
        groups GROUPS: BTreeSet<String>,
    }

    /// How a port shapes what it sends. The row stays when no port refers to it.
    Qos "QoS" {
        kind KIND: String,
        queues QUEUES: BTreeMap<u32, Id>,
        other_config OTHER_CONFIG: Map,
        external_ids EXTERNAL_IDS: Map,
    }

    /// One class of traffic within a [`Qos`]. The row stays when nothing refers to it.
    Queue "Queue" {
        other_config OTHER_CONFIG: Map,
        external_ids EXTERNAL_IDS: Map,
    }
}

impl Controller {
    /// The `type` column, `primary` or `service`. The replica does not hold it.
    pub const KIND: Column<Self, Option<String>> = Column { name: "type", types: PhantomData };
}

impl Interface {
    /// The OpenFlow number, unless it is not assigned yet or the device could not be opened.
    pub fn number(&self) -> Option<OfPort> {
        match self.ofport? {
            0xfffe => Some(OfPort::LOCAL),
            number => u32::try_from(number).ok().filter(|&number| number > 0).map(OfPort),
        }
    }
}
