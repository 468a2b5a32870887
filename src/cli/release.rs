//! `isospin release`.

use std::{
    fs,
    io::{Write, stdout},
    process::ExitCode,
};

use anyhow::{Context, Result};

use crate::{
    actors::{dhcp, l3, metering, namespace, switch},
    host::{capabilities, files, lock::HostLock},
    settings::{ConfigArgs, Program, Role, Settings},
};

/// After going back to a stock agent, remove what is left of isospin
#[derive(Debug, clap::Args)]
pub(super) struct Release {
    /// The roles that were handed back
    #[arg(value_name = "ROLE", value_delimiter = ',', default_value = "ovs")]
    roles: Vec<Role>,
    /// Go ahead even if no stock agent has taken over, which cuts the host's traffic
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    config: ConfigArgs,
}

impl Release {
    pub(super) fn run(self) -> Result<ExitCode> {
        capabilities::assume(&self.roles)?;
        let settings = self.config.load(&Program::Roles(self.roles.clone()))?;
        for &role in &self.roles {
            let removed = actix::System::new().block_on(self.release(role, &settings));
            let removed = removed.with_context(|| format!("could not release the {role} role"))?;
            for what in &removed {
                writeln!(stdout(), "{role}: removed {what}")?;
            }
            if removed.is_empty() {
                writeln!(stdout(), "{role}: nothing was left")?;
            }
        }
        // These go only if they are empty, so another role that still runs keeps its files.
        for directory in [&settings.common.state_path.join("isospin"), &settings.isospin.run_dir] {
            fs::remove_dir(directory).ok();
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn release(&self, role: Role, settings: &Settings) -> Result<Vec<String>> {
        let _lock = HostLock::take_beside_stock(role.as_str(), &settings.common.state_path)?;
        match role {
            Role::Ovs => switch::release::release(settings, self.force).await,
            Role::Dhcp => namespace::release(&[dhcp::NAMESPACE_PREFIX], settings, self.force).await,
            Role::L3 => {
                let removed = namespace::release(&l3::NAMESPACE_PREFIXES, settings, self.force).await?;
                files::remove(&l3::holders::directory(settings)).map(|()| removed)
            }
            Role::Metering => metering::release(settings).await,
            Role::Server | Role::Metadata => Ok(Vec::new()),
        }
    }
}
