//! The user `neutron`, as which packages and containers run the agents.

use std::path::Path;

use anyhow::Result;

use crate::{Host, namespace::require};

impl Host {
    /// Adds the user and group `neutron` to this host alone, gives them its `state_path`, and returns the user's id.
    pub fn add_neutron_user(&self) -> Result<u32> {
        Ok(self
            .run(&["sh", "-c", include_str!("account.sh"), "account", &self.dir().display().to_string()])?
            .parse()?)
    }

    /// Sets up sudo and rootwrap as a package does, and returns what goes before a command to run it as `neutron`.
    pub(crate) fn install_rootwrap(&self, venv: &Path) -> Result<Vec<String>> {
        require(&[("sudo", "sudo"), ("setpriv", "util-linux")])?;
        self.add_neutron_user()?;
        let [home, venv] = [self.dir(), venv].map(|path| path.display().to_string());
        self.run(&["sh", "-c", include_str!("rootwrap.sh"), "rootwrap", &home, &venv])?;
        // The caller's working directory may be closed to that user.
        let prefix = ["env", "--chdir=/", "setpriv", "--reuid=neutron", "--regid=neutron", "--init-groups"];
        Ok(prefix.map(String::from).into())
    }
}
