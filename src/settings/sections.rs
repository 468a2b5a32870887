//! `Settings`: every table of options, with its section and the roles that read it.

use super::{
    agents::*,
    common::*,
    cors::Cors,
    declare::settings,
    drivers::*,
    healthcheck::Healthcheck,
    metering::Metering,
    network_log::NetworkLog,
    notifications::Notifications,
    policy::Policy,
    report::{Change, Report},
    role::{AGENTS, ALL, DHCP, L3, METADATA, METERING, NOTIFIERS, OVS, PROXIES, Program, Role, SERVER},
    server::*,
};

settings! {
    common: Common in "DEFAULT" for ALL;
    isospin: Isospin in "isospin" for ALL;
    rabbit: Rabbit in "oslo_messaging_rabbit" for ALL;
    agent: Agent in "agent" for AGENTS;
    ovs: Ovs in "ovs" for OVS;
    placement: Placement in "ml2" for OVS;
    securitygroup: SecurityGroup in "securitygroup" for OVS;
    fdb: Fdb in "fdb" for OVS;
    network_log: NetworkLog in "network_log" for OVS;
    dhcp: Dhcp in "DEFAULT" for DHCP;
    l3: L3Agent in "DEFAULT" for L3;
    metadata: Metadata in "DEFAULT" for METADATA;
    metadata_rate_limiting: MetadataRateLimiting in "metadata_rate_limiting" for PROXIES;
    metering: Metering in "DEFAULT" for METERING;
    notifications: Notifications in "oslo_messaging_notifications" for NOTIFIERS;
    server: Server in "DEFAULT" for SERVER;
    database: Database in "database" for SERVER;
    ml2: Ml2 in "ml2" for SERVER;
    policy: Policy in "oslo_policy" for SERVER;
    quotas: Quotas in "quotas" for SERVER;
    healthcheck: Healthcheck in "healthcheck" for SERVER;
    authtoken: AuthToken in "keystone_authtoken" for SERVER;
    keystone: Account in "keystone_authtoken" for SERVER;
    nova: Account in "nova" for SERVER;
    nova_endpoint: NovaEndpoint in "nova" for SERVER;
    cors: Cors in "cors" for SERVER;
    sriov_driver: SriovDriver in "sriov_driver" for SERVER;
    ironic: Ironic in "ironic" for SERVER;
    ironic_account: Account in "ironic" for SERVER;
}

impl Settings {
    pub(crate) fn has_role(&self, role: Role) -> bool {
        self.program.roles().contains(&role)
    }

    /// The same, but with the brokers of notifications in place of those of RPC.
    pub(crate) fn for_notifications(&self) -> Self {
        let mut own = self.clone();
        if let (Some(url), Some(rabbit)) = (&self.notifications.transport_url, &self.notification_rabbit) {
            (own.common.transport_url, own.rabbit) = (url.clone(), rabbit.clone());
        }
        own
    }

    /// The options whose value in `newer` is another.
    pub(crate) fn changes(&self, newer: &Self) -> Vec<Change> {
        self.report.changes(&newer.report)
    }
}
