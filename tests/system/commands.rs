use std::{
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use isospin_lab::{Lab, Result, Value, eventually, json, wait_for};

use crate::ISOSPIN;

/// A lab that is run by the command line, and taken down even if the test fails.
struct Named(String);

impl Named {
    fn new(purpose: &str) -> Self {
        Self(format!("{purpose}-{}", std::process::id()))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(ISOSPIN);
        command.args(["lab", "--name", &self.0]).args(line.split(' '));
        command
    }

    fn run(&self, line: &str) -> Result<String> {
        let Output { status, stdout, stderr } = self.command(line).output()?;
        anyhow::ensure!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        Ok(String::from_utf8(stdout)?.trim().into())
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let said = self.run(line).expect_err(line).to_string();
        assert!(said.contains(cause), "{said}");
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        self.run("down").ok();
    }
}

#[test]
fn a_lab_is_run_from_the_command_line() -> Result<()> {
    let named = Named::new("commands");
    named.refuses("env", "isospin lab up");
    named.run("up --api-port 0 --set DEFAULT.dns_domain=lab.test")?;
    named.refuses("up --api-port 0", "exists");

    let variables = named.run("env")?;
    let url = variables.split_whitespace().find_map(|word| word.strip_prefix("OS_ENDPOINT=")).unwrap();
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let versions: Value = client.get(url).send()?.json()?;
    assert_eq!(versions["versions"][0]["links"][0]["href"], format!("{url}/v2.0/"));

    let lab = Lab::open(&named.0)?;
    let network = lab.api().network("198.19.0.0/24")?;
    lab.api().subnet(&network, "fd19::/64", json!({"enable_dhcp": false}))?;
    lab.api().port_with(&network, json!({"name": "a"}))?;
    let b = lab.api().port(&network)?;
    let guest = named.run("guest a")?;
    named.run(&format!("guest {}", b.id()))?;
    assert_eq!(b.ips().len(), 2);
    for ip in b.ips() {
        eventually("a pings b", || named.run(&format!("exec a ping -c1 -W1 {ip}")).map(|_| true))?;
    }
    assert_eq!(named.command(&format!("exec {guest} timeout 0.01 sleep 9")).status()?.code(), Some(124));
    assert!(named.run("exec node1 isospin tree")?.contains("dnsmasq"));

    named.run("kill node1 dnsmasq")?;
    assert_eq!(named.run("guest a")?, guest);
    named.run("kill node1 vswitchd")?;
    assert!(named.run("status")?.contains("vswitchd    stopped"));
    named.run("start node1 vswitchd")?;

    named.refuses("guest nobody", "no port has the name nobody");
    named.refuses("guest a --node 2", "no host node2");
    named.refuses("exec node9 true", "no host or guest is named node9");
    named.refuses("stop node1 sshd", "it has ovsdb, standalone, vswitchd");

    let pids: Vec<_> = lab.hosts().iter().flat_map(|host| host.pids()).collect();
    named.run("down")?;
    assert!(pids.len() >= 5, "{pids:?}");
    assert!(
        !pids.iter().any(|pid| pid.is_running()),
        "{:?}",
        Vec::from_iter(pids.iter().map(|pid| pid.command_line()))
    );
    assert!(!lab.dir().exists());
    assert!(client.get(url).send().is_err());
    Ok(())
}

#[test]
fn a_lab_whose_maker_is_killed_clears_itself_away() -> Result<()> {
    let named = Named::new("killed");
    let mut maker = named.command("up --nodes 1 --api-port 0").stderr(Stdio::null()).spawn()?;
    let (dir, pids): (PathBuf, Vec<_>) = wait_for("the lab's broker is starting", || {
        let lab = Lab::open(&named.0)?;
        Ok(Some((lab.dir().into(), vec![lab.broker().pid()?, lab.node(1).vswitchd().pid()?])))
    })?;
    maker.kill()?;
    maker.wait()?;
    eventually("nothing of the lab is left", || Ok(!dir.exists() && !pids.iter().any(|pid| pid.is_running())))
}

#[test]
fn a_lab_that_cannot_start_says_why_and_leaves_nothing() -> Result<()> {
    let named = Named::new("refused");
    named.refuses("up --api-port 0 --set ovs.datapath_type=wooden", "datapath_type");
    named.refuses("up --nodes 1 --stock ovs@2", "no node 2");
    named.refuses("up --nodes 1 --stock nova", "server, ovs, dhcp, l3, metadata");
    named.refuses("up --nodes 1 --stock ovs --release latest", "not a release");
    named.refuses("status", "no lab is named");
    Named("../etc".into()).refuses("down", "letters, digits");

    let said = |wrapper: &[&str]| -> Result<String> {
        let up = [ISOSPIN, "lab", "--name", &named.0, "up", "--api-port", "0"];
        Ok(String::from_utf8(Command::new(wrapper[0]).args(&wrapper[1..]).args(up).output()?.stderr)?)
    };
    assert!(said(&["setpriv", "--bounding-set=-sys_admin"])?.contains("CAP_SYS_ADMIN"));
    assert!(said(&["unshare", "--user"])?.contains("sudo"));
    named.refuses("status", "no lab is named");
    Ok(())
}
