//! Keystone, Glance, Placement and Nova on `ctl`, and libvirt with emulated guests on every node.

mod identity;
mod install;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub(crate) use self::{identity::admin_token, install::virtualenv};
use crate::{
    API_PORT, Api, Builder, Database, Host, Lab, Process, broker,
    namespace::{output_of, search_path},
    process::Definition,
};

const CTL: &str = "198.18.0.1";
const IDENTITY_PORT: u16 = 5000;
const COMPUTE_PORT: u16 = 8774;
const METADATA_PORT: u16 = 8775;
const PLACEMENT_PORT: u16 = 8778;
const IMAGE_PORT: u16 = 9292;
/// Where `ctl` keeps the services' files.
const CONFIGURATION: &str = "etc/openstack";

/// A WSGI application on `ctl`.
struct Application {
    name: &'static str,
    module: &'static str,
    port: u16,
    threads: &'static str,
}

const KEYSTONE: Application =
    Application { name: "keystone", module: "keystone.wsgi.api", port: IDENTITY_PORT, threads: "1" };
const PLACEMENT: Application =
    Application { name: "placement", module: "placement.wsgi.api", port: PLACEMENT_PORT, threads: "2" };
const GLANCE: Application = Application { name: "glance", module: "glance.wsgi.api", port: IMAGE_PORT, threads: "2" };
const COMPUTE: Application =
    Application { name: "nova-api", module: "nova.wsgi.osapi_compute", port: COMPUTE_PORT, threads: "4" };
const METADATA: Application =
    Application { name: "nova-metadata", module: "nova.wsgi.metadata", port: METADATA_PORT, threads: "2" };

fn url(port: u16) -> String {
    format!("http://{CTL}:{port}")
}

impl Builder {
    /// Adds Keystone, Glance, Placement and Nova to a cloud, with the image `guest` and the flavors `tiny` and `small`.
    /// The database is MariaDB, the API asks for tokens, and [`Lab::api`] is logged in as the admin.
    pub fn nova(self) -> Self {
        self.with(|spec| spec.nova = true)
            .database(Database::MariaDb)
            .with_account("keystone_authtoken", "neutron")
            .with_account("nova", "nova")
            .set("DEFAULT", "auth_strategy", "keystone")
            .set("DEFAULT", "bind_host", "0.0.0.0")
            .set("DEFAULT", "nova_metadata_host", CTL)
            .set("DEFAULT", "notify_nova_on_port_status_changes", "true")
            .set("DEFAULT", "notify_nova_on_port_data_changes", "true")
    }
}

impl Lab {
    /// The `openstack` client of a lab with Nova. On `ctl` it knows the clouds `admin` and `demo`.
    pub fn openstack_client(&self) -> Option<PathBuf> {
        self.spec.nova_venv.as_ref().map(|venv| venv.join("bin/openstack"))
    }

    /// The id of the image `guest`.
    pub fn guest_image(&self) -> Result<String> {
        let found = self.client(IMAGE_PORT, "admin")?.get("/v2/images?name=guest")?;
        Ok(found["images"][0]["id"].as_str().context("Glance has no image named guest")?.to_owned())
    }
}

/// Starts everything, and returns when an instance can be scheduled. None of that needs Neutron yet.
pub(crate) fn start(lab: &Lab, venv: &Path) -> Result<()> {
    let ctl = lab.ctl();
    let (etc, image) = (ctl.path(CONFIGURATION), install::image()?);
    let arguments = [&etc, &ctl.path("lib/glance"), &venv.display().to_string(), &broker::url_for(ctl)];
    run_script(ctl, venv, include_str!("configure.sh"), &arguments.map(String::as_str))?;
    install::load_schemas(ctl, venv)?;
    // A stock server's API does not read `bind_host`.
    lab.server().set_env("API_SOCKET", &format!("0.0.0.0:{API_PORT}"))?;

    for application in [KEYSTONE, PLACEMENT, GLANCE, COMPUTE, METADATA] {
        application.start(ctl, venv)?;
    }
    KEYSTONE.wait(ctl)?;
    identity::populate(lab)?;
    PLACEMENT.wait(ctl)?;
    let config = format!("{etc}/nova.conf");
    launch(ctl, venv, "nova-conductor", &["nova-conductor", "--config-file", &config])?;
    let scheduler = launch(ctl, venv, "nova-scheduler", &["nova-scheduler", "--config-file", &config])?;
    let computes = lab.nodes().map(|node| start_hypervisor(node, venv, &etc)).collect::<Result<Vec<_>>>()?;

    for application in [GLANCE, COMPUTE, METADATA] {
        application.wait(ctl)?;
    }
    add_image(lab, &image)?;
    add_flavors(lab)?;
    for (node, compute) in lab.nodes().zip(computes) {
        let inventory = format!(
            "SELECT 1 FROM inventories JOIN resource_providers p ON p.id = resource_provider_id WHERE p.name = '{}'",
            node.name()
        );
        compute.wait_until("reports to Placement", || Ok(!lab.sql("placement", &inventory)?.is_empty()))?;
    }
    run_script(ctl, venv, r#"nova-manage --config-file "$1" cell_v2 discover_hosts"#, &[&config])?;
    scheduler.wait_log("Starting scheduler node")
}

impl Application {
    fn start(&self, ctl: &Host, venv: &Path) -> Result<()> {
        let (module, socket) = (format!("{}:application", self.module), format!("{CTL}:{}", self.port));
        let etc = ctl.path(CONFIGURATION);
        let files = ["KEYSTONE", "GLANCE", "PLACEMENT", "NOVA"].map(|service| format!("OS_{service}_CONFIG_DIR={etc}"));
        let mut argv = vec!["env"];
        argv.extend(files.iter().map(String::as_str));
        argv.extend(["pyuwsgi", "--module", module.as_str(), "--http-socket", socket.as_str()]);
        argv.extend(["--need-app", "--die-on-term", "--enable-threads", "--threads", self.threads]);
        argv.extend(["--buffer-size", "65535", "--add-header", "Connection: close"]);
        launch(ctl, venv, self.name, &argv).map(drop)
    }

    fn wait(&self, ctl: &Host) -> Result<()> {
        let api = Api::connect(ctl, &url(self.port))?;
        ctl.process(self.name).wait_until("answers", || api.request("GET", "/", Value::Null).map(|_| true))
    }
}

fn start_hypervisor(node: &Host, venv: &Path, etc: &str) -> Result<Process> {
    let (home, address) = (node.dir().display().to_string(), node.management_ip().to_string());
    run_script(node, venv, include_str!("node.sh"), &[&home, &address])?;
    // Guests outlive a stop of libvirtd, so they are not its workers.
    let libvirtd = node.spawn("libvirtd", &["libvirtd", "--listen"])?;
    libvirtd.wait_until("listens", || Ok(node.dir().join("run/libvirt/libvirt-sock").exists()))?;
    let (shared, own) = (format!("{etc}/compute.conf"), node.path("etc/nova.conf"));
    launch(node, venv, "nova-compute", &["nova-compute", "--config-file", &shared, "--config-file", &own])
}

fn add_image(lab: &Lab, files: &Path) -> Result<()> {
    let glance = lab.client(IMAGE_PORT, "admin")?;
    let upload = |name: &str, file: &str, [disk, container]: [&str; 2], mut fields: Value| -> Result<String> {
        fields["name"] = name.into();
        fields["visibility"] = "public".into();
        fields["disk_format"] = disk.into();
        fields["container_format"] = container.into();
        let id = glance.post("/v2/images", fields)?["id"].as_str().context("an image has no id")?.to_owned();
        glance.upload(&format!("/v2/images/{id}/file"), fs::read(files.join(file))?)?;
        Ok(id)
    };
    let boot = json!({
        "kernel_id": upload("guest-kernel", "kernel", ["aki", "aki"], json!({}))?,
        "ramdisk_id": upload("guest-ramdisk", "ramdisk", ["ari", "ari"], json!({}))?,
        "os_command_line": "console=ttyS0 quiet no_timer_check mitigations=off cryptomgr.notests",
    });
    upload("guest", "disk", ["raw", "bare"], boot).map(drop)
}

fn add_flavors(lab: &Lab) -> Result<()> {
    let nova = lab.compute_api("admin")?;
    for (name, ram) in [("tiny", 192), ("small", 256)] {
        nova.post("/v2.1/flavors", json!({"flavor": {"id": name, "name": name, "ram": ram, "vcpus": 1, "disk": 1}}))?;
    }
    Ok(())
}

/// A node's stand-ins for ssh and scp, the virtualenv's programs, and then the machine's.
fn program_path(venv: &Path) -> String {
    format!("/run/nova/bin:{}/bin:{}", venv.display(), search_path())
}

fn launch(host: &Host, venv: &Path, name: &str, argv: &[&str]) -> Result<Process> {
    let process = host.define(name, &Definition::new(argv).env("PATH", program_path(venv)).with_workers())?;
    process.start()?;
    Ok(process)
}

fn run_script(host: &Host, venv: &Path, script: &str, arguments: &[&str]) -> Result<()> {
    let mut bash = host.command("bash")?;
    bash.args(["-c", script, "bash"]).args(arguments).env("PATH", program_path(venv));
    output_of(&mut bash).map(drop).with_context(|| format!("setting Nova up on {}", host.name()))
}
