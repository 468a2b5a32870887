//! Options of the agents.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    path::{self, PathBuf},
    time::Duration,
};

use isospin_model::TunnelType;
use isospin_ovs::Field;

use super::{
    declare::options,
    role::{OVS, PROXIES, Role, SWITCHED},
    secret::Secret,
    value::{Value, choices},
};

choices! {
    /// An extension of the OVS or L3 agent; both read `[agent] extensions`.
    AgentExtension {
        Qos = "qos",
        Fdb = "fdb",
        Log = "log",
        LocalIp = "local_ip",
        PortForwarding = "port_forwarding",
        FipQos = "fip_qos",
        GatewayIpQos = "gateway_ip_qos",
        ConntrackHelper = "conntrack_helper",
        NdpProxy = "ndp_proxy",
    }
}

options! {
    /// `[agent]`.
    Agent {
        report_interval: Duration = "30", "Seconds between reports to the server.", at_least(1);
        log_agent_heartbeats: bool = "false", "Have the server log each report.";
        availability_zone: String = "nova", "This agent's availability zone.", roles(PROXIES);
        extensions: Vec<AgentExtension> = "", "qos, fdb, log and local_ip (OVS); port_forwarding, fip_qos, gateway_ip_qos, conntrack_helper and ndp_proxy (L3).", roles(&[Role::Ovs, Role::L3]);
        tunnel_types: Vec<TunnelType> = "", "Any of vxlan, gre and geneve.", roles(OVS);
        vxlan_udp_port: u16 = "4789", "The UDP port of VXLAN tunnels.", roles(OVS), at_least(1);
        l2_population: bool = "false", "Take forwarding entries from the server instead of learning them.", roles(OVS);
        arp_responder: bool = "false", "Answer ARP for remote ports locally.", roles(OVS);
        enable_distributed_routing: bool = "false", "Switch for distributed routers. With tunnels it needs l2_population, and turns arp_responder on.", roles(OVS);
        dont_fragment: bool = "true", "Set the DF bit on tunnel packets.", roles(OVS);
        tunnel_csum: bool = "false", "Checksum tunnel packets.", roles(OVS);
        dscp: Option<u8> = "", "The DSCP value of tunnel packets.", roles(OVS), within(0, 63);
        dscp_inherit: bool = "false", "Copy the inner packet's DSCP value to the tunnel packet.", roles(OVS);
        drop_flows_on_start: bool = "false", "Empty the bridges at start, interrupting traffic.", roles(OVS);
        explicitly_egress_direct: bool = "false", "Send unicast straight to its port or uplink.", roles(OVS);
        veth_mtu: u32 = "9000", "The MTU of the veth pairs between bridges.", roles(OVS), within(68, 65535);
    }
}

impl Agent {
    /// A distributed router cannot ask other hosts for an address, so it turns the ARP responder on.
    pub(crate) fn answers_arp(&self) -> bool {
        self.l2_population && (self.arp_responder || self.enable_distributed_routing && !self.tunnel_types.is_empty())
    }
}

/// A field that all packets of a connection agree on, by its name in `ovs-fields(7)`.
impl Value for Field {
    fn parse(text: &str) -> Result<Self, String> {
        use Field::*;
        let fields = [
            EthSrc, EthDst, EthType, TunId, Ipv4Src, Ipv4Dst, Ipv6Src, Ipv6Dst, IpProto, TcpSrc, TcpDst, UdpSrc,
            UdpDst, SctpSrc, SctpDst,
        ];
        let name = match text {
            "dl_src" => "eth_src",
            "dl_dst" => "eth_dst",
            "dl_type" => "eth_type",
            "tunnel_id" => "tun_id",
            "nw_src" => "ip_src",
            "nw_dst" => "ip_dst",
            "ip_proto" => "nw_proto",
            "tp_src" => "tcp_src",
            "tp_dst" => "tcp_dst",
            name => name,
        };
        let expected = || format!("expected one of {}", fields.map(|field| field.to_string()).join(", "));
        fields.into_iter().find(|field| field.to_string() == name).ok_or_else(expected)
    }
}

choices! { DatapathType { System = "system", Netdev = "netdev" } }

options! {
    /// `[ovs]`.
    Ovs {
        integration_bridge: String = "br-int", "The bridge that ports are plugged into.", roles(SWITCHED);
        datapath_type: DatapathType = "system", "system for the kernel's datapath, or netdev.", roles(SWITCHED);
        ovsdb_connection: String = "tcp:127.0.0.1:6640", "unix:PATH or tcp:HOST:PORT of ovsdb-server.", roles(SWITCHED);
        ovsdb_timeout: Duration = "10", "Seconds to wait for ovsdb-server's answer.", roles(SWITCHED), at_least(1);
        tunnel_bridge: String = "br-tun", "The bridge that holds the tunnels.";
        int_peer_patch_port: String = "patch-tun", "The integration bridge's port towards the tunnel bridge.";
        tun_peer_patch_port: String = "patch-int", "The tunnel bridge's port towards the integration bridge.";
        local_ip: Option<IpAddr> = "", "This host's tunnel endpoint.";
        bridge_mappings: BTreeMap<String, String> = "", "physical network:bridge pairs.";
        idc_lb_vxlan_remote_ips: Vec<IpAddr> = "", "The tunnel endpoints of external load balancers, which serve the VIPs.";
        to_idc_lb_hash_fields: Vec<Field> = "ip_src,ip_dst,ipv6_src,ipv6_dst,nw_proto,tcp_src,tcp_dst,udp_src,udp_dst",
            "The packet fields that choose a load balancer.";
        use_veth_interconnection: bool = "false", "Join physical bridges by veth pairs instead of patch ports.";
        of_listen_address: IpAddr = "127.0.0.1", "Where the bridges find the agent, if it cannot open their sockets.";
        of_listen_port: u16 = "6633", "The port at that address.";
        of_request_timeout: Duration = "300", "Seconds to wait for an OpenFlow answer.", at_least(1);
        of_inactivity_probe: Duration = "10", "Seconds of silence before the switch is probed; 0 for never.";
        bridge_mac_table_size: u32 = "50000", "Most MAC addresses that a bridge learns.";
        igmp_snooping_enable: bool = "false", "Send multicast only to ports that have joined its group.";
        igmp_flood: bool = "false", "Send all multicast to the uplinks, even with snooping.";
        igmp_flood_reports: bool = "true", "Send IGMP reports to the uplinks.";
        igmp_flood_unregistered: bool = "false", "Flood multicast that nobody has joined.";
        trunk_enabled: bool = "true", "Join trunks' bridges to the integration bridge.";
        vhostuser_socket_dir: String = "/var/run/openvswitch", "Where vhost-user sockets go; reported to the server.";
        resource_provider_bandwidths: Vec<Capacity<2>> = "", "bridge:egress:ingress in kbit/s, reported for Placement.";
        resource_provider_hypervisors: BTreeMap<String, String> = "", "bridge:hypervisor pairs.";
        resource_provider_default_hypervisor: Option<String> =
            "", "The hypervisor of the other bridges; libvirt's name for this machine if empty.";
        resource_provider_packet_processing_without_direction: Vec<Capacity<1>> = "", "hypervisor:rate in kpps.";
        resource_provider_packet_processing_with_direction: Vec<Capacity<2>> = "", "hypervisor:egress:ingress in kpps.";
        resource_provider_inventory_defaults: BTreeMap<String, f64> =
            "allocation_ratio:1.0,min_unit:1,step_size:1,reserved:0", "Placement's inventory fields for bandwidth.";
        resource_provider_packet_processing_inventory_defaults: BTreeMap<String, f64> =
            "allocation_ratio:1.0,min_unit:1,step_size:1,reserved:0", "Placement's inventory fields for packet rates.";
    }
}

options! {
    /// `[ml2]`, as far as the OVS agent reads it.
    Placement {
        tunnelled_network_rp_name: String = "rp_tunnelled", "Stands for tunnels in resource_provider_bandwidths.";
    }
}

/// `name:amount:...` with `N` amounts, any of which may be left empty; or the name alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Capacity<const N: usize> {
    pub name: String,
    pub amounts: [Option<u64>; N],
}

impl<const N: usize> Value for Capacity<N> {
    fn parse(text: &str) -> Result<Self, String> {
        let Some((name, amounts)) = text.split_once(':') else {
            return Ok(Self { name: text.to_owned(), amounts: [None; N] });
        };
        let amounts: Vec<Option<u64>> = amounts.split(':').map(Value::parse).collect::<Result<_, _>>()?;
        let amounts = amounts.try_into().map_err(|_| format!("expected name{}", ":amount".repeat(N)))?;
        Ok(Self { name: name.trim().to_owned(), amounts })
    }
}

choices! {
    FirewallDriver {
        OpenVswitch = "openvswitch"
            | "neutron.agent.linux.openvswitch_firewall.OVSFirewallDriver"
            | "neutron.agent.linux.openvswitch_firewall:OVSFirewallDriver"
            | "neutron.agent.linux.openvswitch_firewall.firewall.OVSFirewallDriver",
        IptablesHybrid = "iptables_hybrid" | "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver",
        Noop = "noop" | "neutron.agent.firewall.NoopFirewallDriver",
    }
}

/// An ethertype, written in hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ethertype(pub u16);

impl Value for Ethertype {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix("0x").and_then(|digits| u16::from_str_radix(digits, 16).ok());
        number.map(Self).ok_or_else(|| "expected an ethertype such as 0x4008".to_owned())
    }
}

options! {
    /// `[securitygroup]`.
    SecurityGroup {
        enable_security_group: bool = "true", "Whether there are security groups.", roles(&[Role::Server, Role::Ovs]);
        firewall_driver: FirewallDriver = "openvswitch", "openvswitch, iptables_hybrid or noop.";
        permitted_ethertypes: Vec<Ethertype> = "", "Ethertypes let through unfiltered, such as 0x4008.";
    }
}

options! {
    /// `[DEFAULT]` of the DHCP agent.
    Dhcp {
        dhcp_confs: PathBuf = "$state_path/dhcp", "Directory for dnsmasq's files.";
        dhcp_lease_duration: i64 = "86400", "Seconds that a lease lasts; -1 for ever.", at_least(-1);
        dhcp_renewal_time: u32 = "0", "Seconds until guests renew (T1); 0 for half the lease.";
        dhcp_rebinding_time: u32 = "0", "Seconds until guests rebind (T2); 0 for seven eighths of the lease.";
        dhcp_broadcast_reply: bool = "false", "Broadcast DHCP replies.";
        dnsmasq_dns_servers: Vec<String> = "", "DNS servers that dnsmasq forwards to.";
        dnsmasq_local_resolv: bool = "false", "Let dnsmasq forward to the host's resolvers.";
        dnsmasq_txt_record: Option<String> = "", "A TXT record for dnsmasq to serve, as name,text,text.";
        dnsmasq_config_file: Option<PathBuf> = "", "A file of further dnsmasq settings.";
        dnsmasq_base_log_dir: Option<PathBuf> = "", "Directory for a log of each network's DHCP and DNS queries.";
        dnsmasq_lease_max: u64 = "16777216", "Most leases per network.";
        dnsmasq_enable_addr6_list: bool = "false", "Offer all of a port's IPv6 addresses in one host entry.";
        enable_isolated_metadata: bool = "false", "Serve metadata on subnets that have no router.";
        force_metadata: bool = "false", "Serve metadata on every subnet.";
        enable_metadata_network: bool = "false", "Serve a router's metadata from a network in 169.254.0.0/16.";
    }
}

choices! { AgentMode { Legacy = "legacy", Dvr = "dvr", DvrSnat = "dvr_snat", DvrNoExternal = "dvr_no_external" } }
choices! { VrrpAuthType { Pass = "PASS", Ah = "AH" } }

options! {
    /// `[DEFAULT]` of the L3 agent.
    L3Agent {
        agent_mode: AgentMode = "legacy", "legacy, or for distributed routers dvr, dvr_snat or dvr_no_external.";
        handle_internal_only_routers: bool = "true", "Accept routers that have no external gateway.";
        enable_metadata_proxy: bool = "true", "Serve metadata in each router.";
        metadata_port: u16 = "9697", "The port that a router's metadata proxy listens on.", at_least(1);
        ipv6_gateway: Option<IpAddr> = "", "The upstream router's link-local address, where no subnet gives one.";
        ra_confs: PathBuf = "$state_path/ra", "Directory for radvd's files.";
        radvd_user: Option<String> = "", "The user that radvd runs as.";
        min_rtr_adv_interval: u32 = "30", "Fewest seconds between router advertisements.", within(3, 1350);
        max_rtr_adv_interval: u32 = "100", "Most seconds between router advertisements.", within(4, 1800);
        ha_confs_path: PathBuf = "$state_path/ha_confs", "Directory for keepalived's and conntrackd's files.";
        ha_vrrp_advert_int: Duration = "2", "Seconds between VRRP advertisements. Below 1, VRRP version 3 is spoken.", within(0, 255);
        ha_vrrp_auth_type: VrrpAuthType = "PASS", "How VRRP peers prove the password: PASS or AH.";
        ha_vrrp_auth_password: Option<Secret> = "", "The password that an HA router's hosts share.";
        ha_vrrp_health_check_interval: Duration = "0", "Seconds between pings of an HA router's gateway; 0 for none.";
        ha_conntrackd_enabled: bool = "false", "Copy an HA router's tracked connections to its standbys.";
        ha_conntrackd_hashsize: u32 = "32768", "Buckets in conntrackd's caches.", within(1, i32::MAX);
        ha_conntrackd_hashlimit: u32 = "131072", "Most connections in conntrackd's caches.", within(1, i32::MAX);
        ha_conntrackd_socketbuffersize: u32 = "262142", "Bytes of conntrackd's buffer for the kernel's events.", within(1, i32::MAX);
        ha_conntrackd_socketbuffersize_max_grown: u32 = "655355", "Bytes that this buffer may grow to.", within(1, i32::MAX);
        ha_conntrackd_ipv4_mcast_addr: MulticastAddress = "225.0.0.50", "Where conntrackd sends its copies.";
        ha_conntrackd_group: u16 = "3780", "With a router's VRRP id added, the UDP port of those copies.", within(0, 65280);
        ha_conntrackd_sndsocketbuffer: u32 = "24985600", "Bytes of conntrackd's buffer for copies to send.", within(1, i32::MAX);
        ha_conntrackd_rcvsocketbuffer: u32 = "24985600", "Bytes of conntrackd's buffer for copies received.", within(1, i32::MAX);
    }
}

impl L3Agent {
    /// The advertisement interval in hundredths of a second, if it is below the whole seconds of VRRP version 2.
    pub(crate) fn advert_centiseconds(&self) -> Option<u32> {
        let interval = self.ha_vrrp_advert_int;
        (interval.as_secs() == 0).then(|| interval.subsec_millis() / 10)
    }

    /// The options that keepalived or conntrackd could not follow, each with why.
    pub(super) fn ha_refusals(&self) -> Vec<(&'static str, &'static str)> {
        let mut refusals = Vec::new();
        if let Some(centiseconds) = self.advert_centiseconds() {
            if centiseconds == 0 || self.ha_vrrp_advert_int != Duration::from_millis(10) * centiseconds {
                refusals.push(("ha_vrrp_advert_int", "below 1, expected whole hundredths of a second, such as 0.2"));
            }
            if self.ha_vrrp_auth_password.is_some() {
                let reason = "ha_vrrp_advert_int below 1 needs VRRP version 3, which has no passwords";
                refusals.push(("ha_vrrp_auth_password", reason));
            }
        } else if self.ha_vrrp_advert_int.subsec_nanos() != 0 {
            refusals.push(("ha_vrrp_advert_int", "above 1, expected whole seconds"));
        }
        if self.ha_conntrackd_enabled {
            let path = path::absolute(&self.ha_confs_path).unwrap_or_default();
            let path = path.to_string_lossy();
            // A socket's path has at most 107 bytes, and conntrackd's is 52 longer than this.
            if path.len() > 55 || !path.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter))
            {
                let reason = "with ha_conntrackd_enabled, must be at most 55 letters, digits, slashes, dots, _ and -";
                refusals.push(("ha_confs_path", reason));
            }
        }
        refusals
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MulticastAddress(pub Ipv4Addr);

impl Value for MulticastAddress {
    fn parse(text: &str) -> Result<Self, String> {
        let address = text.trim().parse().ok().filter(Ipv4Addr::is_multicast);
        address.map(Self).ok_or_else(|| "expected an IPv4 multicast address".to_owned())
    }
}

choices! { SocketMode { Deduce = "deduce", User = "user", Group = "group", All = "all" } }
choices! { HttpScheme { Http = "http", Https = "https" } }

options! {
    /// `[DEFAULT]` of the metadata agent.
    Metadata {
        metadata_proxy_socket: PathBuf = "$state_path/metadata_proxy", "Where proxies reach the metadata agent.",
            roles(&[Role::Dhcp, Role::L3, Role::Metadata]);
        metadata_proxy_socket_mode: SocketMode = "deduce", "Who may use that socket: user, group, all or deduce.";
        metadata_proxy_user: String = "", "The user of stock's proxies, from which deduce picks the mode.";
        metadata_proxy_group: String = "", "The group of stock's proxies, from which deduce picks the mode.";
        metadata_proxy_shared_secret: Secret = "", "The key that requests to Nova are signed with.";
        nova_metadata_host: String = "127.0.0.1", "The host of Nova's metadata service.", was("nova_metadata_ip");
        nova_metadata_port: u16 = "8775", "Its port.", at_least(1);
        nova_metadata_protocol: HttpScheme = "http", "http or https.";
        nova_metadata_insecure: bool = "false", "Do not verify Nova's certificate.";
        auth_ca_cert: Option<PathBuf> = "", "CA certificates to verify Nova with.";
        nova_client_cert: Option<PathBuf> = "", "The client certificate shown to Nova.";
        nova_client_priv_key: Option<PathBuf> = "", "The client certificate's key.";
    }
}

options! {
    /// `[metadata_rate_limiting]`: limits for each guest address.
    MetadataRateLimiting {
        rate_limit_enabled: bool = "false", "Limit each guest address's metadata requests.";
        ip_versions: Vec<u8> = "4", "The IP versions that are limited.";
        base_window_duration: Duration = "10", "Seconds of the long window.", at_least(1);
        base_query_rate_limit: u32 = "10", "Most requests in the long window.";
        burst_window_duration: Duration = "10", "Seconds of the short window.", at_least(1);
        burst_query_rate_limit: u32 = "10", "Most requests in the short window.";
    }
}
