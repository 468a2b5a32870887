//! The API extensions, and the settings under which each is offered.

use crate::settings::{ExtensionDriver, ServicePlugin, Settings};

/// Extensions that come and go together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feature {
    Core,
    SecurityGroups,
    PortSecurity,
    Dns,
    Qos,
    Segments,
    Router,
    Dvr,
    PortForwarding,
}

impl Feature {
    pub fn is_on(self, settings: &Settings) -> bool {
        let driver = |driver| settings.ml2.extension_drivers.contains(&driver);
        let plugin = |plugin| settings.server.service_plugins.contains(&plugin);
        match self {
            Self::Core => true,
            Self::SecurityGroups => settings.securitygroup.enable_security_group,
            Self::PortSecurity => driver(ExtensionDriver::PortSecurity),
            Self::Dns => driver(ExtensionDriver::Dns),
            Self::Qos => plugin(ServicePlugin::Qos),
            Self::Router => plugin(ServicePlugin::Router),
            Self::Dvr => plugin(ServicePlugin::Router) && settings.server.enable_dvr,
            Self::PortForwarding => plugin(ServicePlugin::Router) && plugin(ServicePlugin::PortForwarding),
            Self::Segments => plugin(ServicePlugin::Segments),
        }
    }
}

/// An alias, and what it adds.
pub(crate) type Extension = (&'static str, &'static str);

const EXTENSIONS: &[(Feature, &[Extension])] = &[
    (
        Feature::Core,
        &[
            ("address-scope", "Address scopes"),
            ("agent", "Agents"),
            ("availability_zone", "Availability zones"),
            ("availability_zone_filter", "Filtering availability zones"),
            ("binding", "Port binding attributes"),
            ("binding-extended", "Several bindings of one port"),
            ("default-subnetpools", "A default subnet pool for each IP version"),
            ("dhcp_agent_scheduler", "Which DHCP agents serve a network"),
            ("empty-string-filtering", "Filtering by an empty value"),
            ("external-net", "External networks"),
            ("extra_dhcp_opt", "Extra DHCP options on ports"),
            ("filter-validation", "Refusal of unknown filters"),
            ("ip-substring-filtering", "Filtering ports by part of an address"),
            ("multi-provider", "Networks of several segments"),
            ("net-mtu", "The MTU of a network"),
            ("net-mtu-writable", "Setting the MTU of a network"),
            ("network-ip-availability", "Counts of used and total addresses"),
            ("network-ip-availability-details", "Counts of addresses inside and outside allocation pools"),
            ("network_availability_zone", "Availability zones of networks"),
            ("pagination", "Pagination"),
            ("port-mac-address-regenerate", "A new random MAC for a port"),
            ("project-id", "project_id beside tenant_id"),
            ("provider", "Provider networks"),
            ("quota-check-limit", "Refusal of a quota below what is in use"),
            ("quota-check-limit-default", "That refusal by default, and force to override it"),
            ("quota_details", "What a project uses of its quotas"),
            ("quotas", "Quotas for each project"),
            ("rbac-address-scope", "Sharing address scopes with chosen projects"),
            ("rbac-policies", "Sharing with chosen projects"),
            ("rbac-subnetpool", "Sharing subnet pools with chosen projects"),
            ("revision-if-match", "If-Match on revision numbers"),
            ("service-type", "Service providers"),
            ("sorting", "Sorting"),
            ("standard-attr-description", "Descriptions"),
            ("standard-attr-revisions", "Revision numbers"),
            ("standard-attr-tag", "Tags"),
            ("standard-attr-timestamp", "Times of creation and change"),
            ("subnet-external-network", "router:external on subnets"),
            ("subnet-service-types", "Subnets reserved for some device owners"),
            ("subnet_allocation", "Subnet pools"),
            ("subnetpool-prefix-ops", "Adding and removing a subnet pool's prefixes"),
            ("tag-creation", "Adding several tags at once"),
            ("tag-ports-during-bulk-creation", "Tags in requests that create ports"),
        ],
    ),
    (
        Feature::SecurityGroups,
        &[
            ("aap-reject-multicast", "Refusal of multicast address pairs"),
            ("address-group", "Address groups"),
            ("allowed-address-pairs", "Allowed address pairs"),
            ("port-security-groups-filtering", "Filtering ports by security group"),
            ("rbac-address-group", "Sharing address groups with chosen projects"),
            ("rbac-security-groups", "Sharing security groups with chosen projects"),
            ("security-group", "Security groups"),
            ("security-groups-normalized-cidr", "The normalized prefix of a rule"),
            ("security-groups-remote-address-group", "Rules that name an address group"),
            ("security-groups-rules-belongs-to-default-sg", "Whether a rule is in a default group"),
            ("security-groups-shared-filtering", "Filtering security groups by shared"),
            ("stateful-security-group", "Stateless security groups"),
        ],
    ),
    (
        Feature::Router,
        &[
            ("auto-allocated-topology", "A network and a router for a project that has none"),
            ("ext-gw-mode", "Gateways with or without source NAT"),
            ("extraroute", "Extra routes on routers"),
            ("extraroute-atomic", "Adding and removing single routes"),
            ("fip-port-details", "The details of a floating IP's port"),
            ("floatingip-pools", "The subnets that floating IPs come from"),
            ("l3-ha", "Highly available routers"),
            ("l3_agent_scheduler", "Which L3 agents serve a router"),
            ("router", "Routers and floating IPs"),
            ("router_availability_zone", "Availability zones of routers"),
        ],
    ),
    (
        Feature::PortForwarding,
        &[
            ("expose-port-forwarding-in-fip", "A floating IP's port forwardings among its attributes"),
            ("floating-ip-port-forwarding", "Port forwarding"),
            ("floating-ip-port-forwarding-description", "Descriptions of port forwardings"),
            ("floating-ip-port-forwarding-detail", "Ids in a floating IP's port forwardings"),
            ("floating-ip-port-forwarding-port-ranges", "Forwarding ranges of ports"),
        ],
    ),
    (
        Feature::Dvr,
        &[
            ("dvr", "Distributed routers"),
            ("router-admin-state-down-before-update", "A router is disabled before distributed changes"),
        ],
    ),
    (Feature::PortSecurity, &[("port-security", "Turning a port's filters off")]),
    (Feature::Dns, &[("dns-integration", "DNS names of ports, and domains of networks")]),
    (
        Feature::Qos,
        &[
            ("qos", "Quality of service"),
            ("qos-bw-limit-direction", "Bandwidth limits in both directions"),
            ("qos-default", "A default QoS policy for each project"),
            ("qos-port-network-policy", "The network's QoS policy on its ports"),
            ("qos-pps", "Packet rate limits"),
            ("qos-rule-type-details", "The parameters of each QoS rule type"),
            ("qos-rule-type-filter", "Listing all QoS rule types"),
            ("qos-rules-alias", "QoS rules by their id alone"),
        ],
    ),
    (
        Feature::Segments,
        &[
            ("ip_allocation", "Whether a port's addresses wait for its host"),
            ("l2_adjacency", "Whether a network is one broadcast domain"),
            ("segment", "Network segments, and subnets on them"),
            ("segments-peer-subnet-host-routes", "Host routes to the subnets of other segments"),
            ("standard-attr-segment", "Standard attributes of segments"),
            ("subnet-segmentid-writable", "Putting an existing subnet on a segment"),
        ],
    ),
];

pub(crate) fn offered(settings: &Settings) -> impl Iterator<Item = Extension> {
    EXTENSIONS.iter().filter(|(feature, _)| feature.is_on(settings)).flat_map(|(_, list)| list.iter().copied())
}
