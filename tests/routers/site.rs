//! A router between tenant networks and the lab's outside host.

use std::net::{IpAddr, TcpListener, TcpStream};

use isospin_lab::{Guest, Host, Lab, Namespace, OUTSIDE_IP, Resource, Result, eventually, json, wait_for};

pub struct Site {
    pub lab: Lab,
    pub external: Resource,
    pub router: Resource,
}

impl Site {
    pub fn new(lab: Lab) -> Result<Self> {
        let api = lab.api();
        let flat =
            json!({"router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
        let external = api.create("networks", flat)?;
        let pool = json!([{"start": "198.18.2.10", "end": "198.18.2.250"}]);
        let subnet = json!({"enable_dhcp": false, "gateway_ip": OUTSIDE_IP, "allocation_pools": pool});
        api.subnet(&external, "198.18.2.0/24", subnet)?;
        let router = api.create("routers", json!({"external_gateway_info": {"network_id": external.id()}}))?;
        Ok(Self { lab, external, router })
    }

    pub fn node(&self) -> &Host {
        self.lab.node(1)
    }

    pub fn namespace(&self) -> Namespace {
        self.node().netns(&format!("qrouter-{}", self.router.id()))
    }

    /// A network behind the router, without port security, so that only the router decides what passes.
    pub fn network(&self, cidr: &str) -> Result<Resource> {
        let network = self.lab.api().network_with(cidr, json!({"port_security_enabled": false}))?;
        self.attach(self.lab.api().show(&network)?["subnets"][0].as_str().unwrap_or_default())?;
        Ok(network)
    }

    pub fn attach(&self, subnet: &str) -> Result<()> {
        self.lab
            .api()
            .put(&format!("{}/add_router_interface", self.router.path()), json!({"subnet_id": subnet}))
            .map(drop)
    }

    pub fn floating_ip(&self, guest: Option<&Guest>) -> Result<(Resource, IpAddr)> {
        let fields =
            json!({"floating_network_id": self.external.id(), "port_id": guest.map(|guest| guest.port().id())});
        let floating = self.lab.api().create("floatingips", fields)?;
        let address = floating.text("floating_ip_address").parse()?;
        Ok((floating, address))
    }

    pub fn gateway_ip(&self) -> Result<IpAddr> {
        let router = self.lab.api().show(&self.router)?;
        Ok(serde_json::from_value(router["external_gateway_info"]["external_fixed_ips"][0]["ip_address"].clone())?)
    }

    pub fn wait_verified(&self) -> Result<()> {
        eventually("verify finds no difference", || self.node().isospin(&["verify"]).map(|_| true))
    }
}

/// Connects from `client` to `target` until that reaches `port` of `server`, and returns whom the server saw.
pub fn seen_as(client: &Namespace, target: (IpAddr, u16), server: &Namespace, port: u16) -> Result<IpAddr> {
    // A child that another test has just forked holds the last listener until it execs.
    let listener = wait_for("the port is free", || server.enter(|| Ok(Some(TcpListener::bind(("::", port))?))))?;
    listener.set_nonblocking(true)?;
    wait_for(&format!("{} reaches {target:?}", client.name()), || {
        let _connection =
            client.enter(|| Ok(TcpStream::connect_timeout(&target.into(), std::time::Duration::from_secs(1))?))?;
        Ok(Some(listener.accept()?.1.ip().to_canonical()))
    })
}
