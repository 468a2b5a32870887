//! Security group logs: the `Log` object, and stock agents' calls on the topic `logging-plugin`.

use isospin_model::{LogId, PortId, SecurityGroupId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Version, method};

/// The topic, and the namespace of its methods.
pub(crate) const TOPIC: &str = "logging-plugin";
pub(crate) const LOG_OBJECT: (&str, Version) = ("Log", Version(1, 0));
pub(crate) const LOG_PUSHES: &str = "neutron-vo-Log-1.0";
/// The one `resource_type` that isospin logs.
pub(crate) const SECURITY_GROUP: &str = "security_group";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum LogEvent {
    Accept,
    Drop,
    All,
}

/// The data of a `Log` object.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct Log {
    pub id: LogId,
    pub project_id: Option<String>,
    pub resource_type: String,
    pub resource_id: Option<SecurityGroupId>,
    pub target_id: Option<PortId>,
    pub event: LogEvent,
    pub enabled: bool,
}

/// Answers with each log that covers the port.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetSgLogInfoForPort {
    pub resource_type: Option<String>,
    pub port_id: PortId,
}
method!(GetSgLogInfoForPort, "get_sg_log_info_for_port" in TOPIC, (1, 1), Vec<Value>);

/// Answers with the ports that each of the logs covers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GetSgLogInfoForLogResources {
    pub log_resources: Vec<NamedLog>,
}
method!(GetSgLogInfoForLogResources, "get_sg_log_info_for_log_resources" in TOPIC, (1, 1), Vec<Value>);

/// A log as it was pushed, which may be out of date.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NamedLog {
    pub id: LogId,
}
