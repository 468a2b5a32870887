//! An instance, driven through Nova's API.

use std::time::Duration;

use anyhow::{Context, ensure};
use isospin_lab::{Api, Lab, Resource, Result, Value, json, wait_within};

/// An emulated processor on a busy machine is slow.
const PATIENCE: Duration = Duration::from_secs(400);

pub struct Instance {
    nova: Api,
    pub id: String,
}

impl Instance {
    /// Boots it as `demo`, with a port that Nova makes, and waits until it has had its lease and its metadata.
    pub fn boot(lab: &Lab, network: &Resource, host: &str) -> Result<Self> {
        let server = json!({"name": "guest", "imageRef": lab.guest_image()?, "flavorRef": "tiny", "host": host, "networks": [{"uuid": network.id()}]});
        let created = lab.compute_api("demo")?.post("/v2.1/servers", json!({"server": server}))?;
        let id = created["server"]["id"].as_str().context("the instance has no id")?.to_owned();
        let instance = Self { nova: lab.compute_api("admin")?, id };
        instance.wait_status("ACTIVE")?;
        instance.wait_booted()?;
        Ok(instance)
    }

    fn path(&self, rest: &str) -> String {
        format!("/v2.1/servers/{}{rest}", self.id)
    }

    fn act(&self, action: Value) -> Result<Value> {
        self.nova.post(&self.path("/action"), action)
    }

    /// Waits until Nova has no task for it, and gives its host.
    fn wait_status(&self, status: &str) -> Result<String> {
        let server = poll("Nova to finish with the instance", || {
            let server = self.nova.get(&self.path(""))?["server"].take();
            Ok((server["OS-EXT-STS:task_state"].is_null() && server["status"] != "BUILD").then_some(server))
        })?;
        ensure!(server["status"] == status, "the instance is {}: {}", server["status"], server["fault"]);
        Ok(server["OS-EXT-SRV-ATTR:host"].as_str().unwrap_or_default().to_owned())
    }

    pub fn console(&self) -> Result<String> {
        Ok(self.act(json!({"os-getConsoleOutput": {}}))?["output"].to_string())
    }

    fn wait_booted(&self) -> Result<()> {
        let console = poll("the guest to be ready", || {
            let console = self.console()?;
            ensure!(console.contains("GUEST ready"), "its console says {console}");
            Ok(Some(console))
        })?;
        ensure!(console.contains("GUEST lease eth0"), "the guest got no lease: {console}");
        ensure!(console.contains(&format!("instance-id={}", self.id)), "the guest got no metadata: {console}");
        Ok(())
    }

    pub fn port_on(&self, lab: &Lab, network: &Resource) -> Result<Resource> {
        let mut ports = lab.api().list(&format!("ports?device_id={}&network_id={}", self.id, network.id()))?;
        ports.pop().context("the instance has no port on the network")
    }

    pub fn live_migrate(&self, host: &str) -> Result<()> {
        self.act(json!({"os-migrateLive": {"host": host, "block_migration": true}}))?;
        let now = self.wait_status("ACTIVE")?;
        ensure!(now == host, "the migration failed, and the instance is still on {now}");
        Ok(())
    }

    /// Resizes it or migrates it cold, confirms that, and gives its new host.
    pub fn restart_elsewhere(&self, action: Value) -> Result<String> {
        self.act(action)?;
        let host = self.wait_status("VERIFY_RESIZE")?;
        self.act(json!({"confirmResize": null}))?;
        poll("the move to be confirmed", || Ok(self.wait_status("ACTIVE").ok()))?;
        self.wait_booted()?;
        Ok(host)
    }

    pub fn attach(&self, network: &Resource) -> Result<()> {
        self.nova.post(&self.path("/os-interface"), json!({"interfaceAttachment": {"net_id": network.id()}})).map(drop)
    }

    pub fn detach(&self, port: &Resource) -> Result<()> {
        self.nova.request("DELETE", &self.path(&format!("/os-interface/{}", port.id())), Value::Null)?.ok().map(drop)
    }

    pub fn delete(self) -> Result<()> {
        self.nova.request("DELETE", &self.path(""), Value::Null)?.ok()?;
        poll("the instance to go", || {
            Ok((self.nova.request("GET", &self.path(""), Value::Null)?.status == 404).then_some(()))
        })
    }
}

/// Asks only every other second, since Nova's answers take the processor from the guests.
pub fn poll<T>(what: &str, mut find: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_within(PATIENCE, what, || {
        std::thread::sleep(Duration::from_secs(2));
        find()
    })
}
