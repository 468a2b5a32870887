//! A real systemd in namespaces of its own, with the Debian package installed.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use isospin_lab::{eventually, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

const TOP: &str = env!("CARGO_MANIFEST_DIR");

static PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut build = Command::new(format!("{TOP}/scripts/build-deb"));
    build.args(["--binary", env!("CARGO_BIN_EXE_isospin"), "--into", env!("CARGO_TARGET_TMPDIR")]);
    output(&mut build).unwrap().into()
});

fn output(command: &mut Command) -> Result<String> {
    let done = command.output().with_context(|| format!("could not run {command:?}"))?;
    let (stdout, stderr) = (String::from_utf8_lossy(&done.stdout), String::from_utf8_lossy(&done.stderr));
    ensure!(done.status.success(), "{:?} failed: {stdout}{stderr}", command.get_args().last().unwrap_or_default());
    Ok(stdout.trim().to_owned())
}

pub struct Machine {
    directory: TempDir,
    cgroup: PathBuf,
    outer: Child,
    init: String,
    /// A test's error returns through here, not by a panic, so the journal is shown unless the test says it passed.
    passed: bool,
}

impl Machine {
    pub fn run(test: impl FnOnce(&Machine) -> Result<()>) -> Result<()> {
        let mut machine = Self::boot()?;
        machine.install()?;
        test(&machine)?;
        machine.passed = true;
        Ok(())
    }

    fn boot() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "the systemd tests need root");
        let directory = tempfile::Builder::new().prefix("isospin-systemd-").tempdir()?;
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755))?;
        let cgroups = output(Command::new("findmnt").args(["-fnt", "cgroup2", "-o", "TARGET"]))?;
        let cgroup = Path::new(&cgroups).join(directory.path().file_name().unwrap());
        let outer = Command::new("sh")
            .arg(format!("{TOP}/tests/systemd/boot.sh"))
            .arg(directory.path())
            .arg(&cgroup)
            .spawn()?;
        let children = format!("/proc/{0}/task/{0}/children", outer.id());
        let mut machine = Self { directory, cgroup, outer, init: String::new(), passed: false };
        eventually("systemd's bus", || Ok(machine.directory.path().join("run/dbus/system_bus_socket").exists()))?;
        machine.init = fs::read_to_string(children)?.trim().to_owned();
        machine.until("busctl status org.freedesktop.systemd1")?;
        Ok(machine)
    }

    fn install(&self) -> Result<()> {
        fs::copy(&*PACKAGE, self.directory.path().join("run/isospin.deb"))?;
        // This systemd reads no directory that holds the outer machine's units, so the package's are linked in.
        self.sh(
            "dpkg -i /run/isospin.deb && ln -s /lib/systemd/system/isospin* /etc/units/ && systemctl daemon-reload",
        )?;
        Ok(())
    }

    pub fn sh(&self, script: &str) -> Result<String> {
        let mut command = Command::new("nsenter");
        command
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin")
            .args(["-t", &self.init, "-a", "bash", "-eo", "pipefail", "-c", script]);
        output(&mut command)
    }

    /// Repeats the script until it succeeds.
    pub fn until(&self, script: &str) -> Result<String> {
        let mut complaint = String::new();
        wait_for(script, || Ok(self.sh(script).map_err(|error| complaint = error.to_string()).ok())).context(complaint)
    }

    /// Repeats the script until it prints `text`, among other things.
    pub fn until_says(&self, script: &str, text: &str) -> Result<()> {
        let mut said = String::new();
        let found = eventually(&format!("{script} to say {text:?}"), || {
            said = self.sh(script).unwrap_or_else(|error| error.to_string());
            Ok(said.contains(text))
        });
        found.context(said)
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        fs::write(self.directory.path().join("run/draft"), text)?;
        self.sh(&format!("install -D -m 644 /run/draft {path}")).map(drop)
    }

    pub fn property(&self, unit: &str, name: &str) -> Result<String> {
        self.sh(&format!("systemctl show --value -p {name} {unit}"))
    }

    /// One place in the tree, as JSON.
    pub fn actor(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str::<Value>(&self.sh(&format!("isospin tree --json {path}"))?)?["tree"].take())
    }

    pub fn api(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let url = format!("http://127.0.0.1:9696/v2.0/{path}");
        let body = if body.is_null() { String::new() } else { format!("--json '{body}'") };
        let reply = self.sh(&format!("curl -sS --fail-with-body -X {method} {body} {url}"))?;
        Ok(serde_json::from_str(&reply).unwrap_or_default())
    }

    pub fn create(&self, kind: &str, body: Value) -> Result<Value> {
        Ok(self.api("POST", &format!("{kind}s"), &json!({kind: body}))?[kind].take())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if !self.passed {
            let story = self.sh("journalctl | grep -v ovs-vswitchd.*ovs | tail -n 40; isospin tree | grep -v ' running  [^[]*$' || true");
            eprintln!("{}", story.unwrap_or_else(|error| error.to_string()));
        }
        self.outer.kill().ok();
        self.outer.wait().ok();
        let emptied = || Ok(fs::read_to_string(self.cgroup.join("cgroup.events"))?.contains("populated 0"));
        if self.cgroup.exists() && eventually("the machine's processes to end", emptied).is_ok() {
            output(Command::new("find").arg(&self.cgroup).args(["-depth", "-type", "d", "-delete"])).ok();
        }
    }
}
