//! What labs with Nova share through the cache: the virtualenv, the guest's image and the databases' schemas.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    Host,
    cache::cached,
    namespace::{output_of, require, search_path},
};

const PACKAGES: [&str; 7] = [
    "keystone==30.0.0",
    "glance==33.0.0",
    "openstack-placement==16.0.0",
    "nova==34.0.0",
    "python-openstackclient",
    "pymysql",
    "pyuwsgi",
];
const PROGRAMS: [(&str, &str); 7] = [
    ("libvirtd", "libvirt-daemon libvirt-daemon-driver-qemu python3-libvirt"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("qemu-img", "qemu-utils"),
    ("cpio", "cpio"),
    ("dropbear", "dropbear-bin"),
    ("ncat", "ncat"),
    ("mariadb-dump", "mariadb-client"),
];

/// The virtualenv that `ISOSPIN_NOVA_VENV` names, or else one from PyPI, which takes a few minutes to install.
pub(crate) fn virtualenv() -> Result<PathBuf> {
    require(&PROGRAMS)?;
    if let Some(venv) = env::var_os("ISOSPIN_NOVA_VENV") {
        let venv = std::path::absolute(venv)?;
        ensure!(venv.join("bin/nova-compute").exists(), "ISOSPIN_NOVA_VENV: {} holds no Nova", venv.display());
        return Ok(venv);
    }
    cached("nova", PACKAGES, |venv| {
        // libvirt's module is the distribution's.
        output_of(Command::new("/usr/bin/python3").args(["-m", "venv", "--system-site-packages"]).arg(venv))?;
        output_of(Command::new(venv.join("bin/pip")).args(["install", "--quiet"]).args(PACKAGES)).map(drop)
    })
}

/// The directory of the guest's `kernel`, `ramdisk` and `disk`.
pub(super) fn image() -> Result<PathBuf> {
    let build = include_str!("guest/image.sh");
    let scripts = [include_str!("guest/init.sh"), include_str!("guest/lease.sh"), include_str!("guest/nc.sh")];
    cached("nova-guest", (build, scripts), |dir| {
        let mut bash = Command::new("bash");
        bash.args(["-c", build, "image.sh"]).args(scripts).env("PATH", search_path()).current_dir(dir);
        output_of(&mut bash).map(drop)
    })
}

/// Makes the services' databases, from a dump once the slow migrations have been run.
pub(super) fn load_schemas(ctl: &Host, venv: &Path) -> Result<()> {
    let script = include_str!("schemas.sh");
    let dump = |dir: &Path| dir.join("dump.sql").display().to_string();
    let mut is_loaded = false;
    let dir = cached("nova-schemas", (script, PACKAGES, venv), |dir| {
        is_loaded = true;
        super::run_script(ctl, venv, script, &[&ctl.path(super::CONFIGURATION), &dump(dir)])
    })?;
    if !is_loaded {
        ctl.run(&["sh", "-ec", r#"mariadb --no-defaults -S /run/mariadb.sock <"$0""#, &dump(&dir)])?;
    }
    Ok(())
}
