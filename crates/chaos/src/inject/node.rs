//! Faults in what a node holds: flows, bridges, devices, namespaces and files.
//!
//! A command that fails has met another fault, and this one then has no target.

use anyhow::Result;

use super::{Hit, Injector};
use crate::{
    flows::table_of,
    setup::{STATE_DIR, STATE_MIB},
};

impl Injector<'_> {
    fn pick_line(&mut self, text: &str) -> Option<String> {
        self.rng.choice(text.lines().filter(|line| !line.is_empty()).collect::<Vec<_>>()).map(str::to_owned)
    }

    /// The table that the fault names, or that of any flow.
    fn table(&mut self, bridge: &str) -> Option<String> {
        let any = || Some(table_of(&self.rng.choice(self.host.flows(bridge).ok()?)?).to_owned());
        self.fault.part.clone().or_else(any)
    }

    /// Empties a whole table. Taking single flows could open what no agent can keep shut, and this only drops.
    pub(super) fn delete_flows(&mut self, bridge: &str) -> Hit {
        let table = self.table(bridge)?;
        self.host.ofctl(format!("del-flows {bridge} table={table}")).ok()?;
        self.just_hit(format!("table {table}"))
    }

    pub(super) fn add_flows(&mut self, bridge: &str) -> Hit {
        let table = self.table(bridge)?;
        self.host.ofctl(format!("add-flow {bridge} table={table},priority=60000,actions=drop")).ok()?;
        self.just_hit(format!("a drop in table {table}"))
    }

    /// The agent makes its own bridges again. The operator makes a physical one, and the hypervisor plugs guests in.
    pub(super) fn delete_bridge(&mut self, bridge: &str) -> Result<Hit> {
        let deleted = self.host.vsctl(format!("del-br {bridge}")).is_ok();
        self.last();
        match bridge {
            "br-int" => self.cloud.replug(self.host)?,
            "br-phys1" => {
                let add = "--may-exist add-br br-phys1 -- set Bridge br-phys1 datapath_type=netdev \
                           -- --may-exist add-port br-phys1 phys1";
                self.cloud.insist("br-phys1 is made again", || self.host.vsctl(add))?;
            }
            _ => {}
        }
        Ok(deleted.then(String::new))
    }

    pub(super) fn delete_tunnel(&mut self) -> Hit {
        let tunnel = self.pick_line(&self.host.vsctl("--bare --columns=name find Interface type=vxlan").ok()?)?;
        self.host.run(&["ovs-vsctl", "--timeout=60", "del-port", &tunnel]).ok()?;
        self.just_hit(tunnel)
    }

    pub(super) fn delete_device(&mut self) -> Hit {
        let namespace = self.host.netns(&self.rng.choice(self.host.netns_names().ok()?)?);
        let line = self.pick_line(&namespace.run(&["ip", "-brief", "link", "show", "type", "veth"]).ok()?)?;
        let device = line.split(['@', ' ']).next()?;
        namespace.run(&["ip", "link", "delete", device]).ok()?;
        self.just_hit(format!("{device} in {}", namespace.name()))
    }

    pub(super) fn delete_namespace(&mut self) -> Hit {
        let name = self.rng.choice(self.host.netns_names().ok()?)?;
        self.host.run(&["ip", "netns", "delete", &name]).ok()?;
        self.just_hit(name)
    }

    pub(super) fn fill_state(&mut self) -> Result<Hit> {
        let ballast = format!("{STATE_DIR}/ballast-{:08x}", self.rng.u32(..));
        // The limit is twice the file system's size, so this ends by finding it full.
        let filled = self.host.sh(format!("! head -c {}M /dev/zero >{ballast}", 2 * STATE_MIB)).is_ok();
        self.last();
        self.cloud.insist("the state directory has room again", || self.host.run(&["rm", "-f", &ballast]))?;
        Ok(filled.then(String::new))
    }

    pub(super) fn damage_state(&mut self) -> Hit {
        let files = format!("find {STATE_DIR} -type f -size +0 ! -name 'ballast-*' | sort");
        let file = self.pick_line(&self.host.sh(files).ok()?)?;
        let ways = [
            ("emptied", r#": >"$0""#),
            ("cut short", r#"truncate -s $(($(stat -c %s "$0") / 2)) "$0""#),
            ("overwritten", r#"printf '\377\000{garbage\n' 1<>"$0""#),
            ("removed", r#"rm "$0""#),
        ];
        let (word, script) = self.rng.choice(ways)?;
        self.host.run(&["sh", "-ec", &format!(r#"test -f "$0"; {script}"#), &file]).ok()?;
        self.just_hit(format!("{} {word}", &file[STATE_DIR.len() + 1..]))
    }

    pub(super) fn reboot(&mut self) -> Result<Hit> {
        self.cloud.insist("the node goes off", || self.cloud.power_off(self.host))?;
        self.last();
        self.cloud.power_on(self.host)?;
        Ok(Some(String::new()))
    }
}
