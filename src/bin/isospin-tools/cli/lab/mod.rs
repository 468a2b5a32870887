//! `isospin lab`: a cloud in network namespaces.

mod guest;
mod processes;
mod up;

use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::process::CommandExt,
    process::ExitCode,
};

use anyhow::{Context, Result};
use isospin_lab::{Guest, Lab};

#[derive(Debug, clap::Args)]
pub(crate) struct LabCommand {
    /// The lab's name; several can run at once
    #[arg(long, global = true, env = "ISOSPIN_LAB", default_value = "default")]
    name: String,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Debug, clap::Subcommand)]
enum Verb {
    Up(Box<up::Up>),
    /// Print the variables that point the openstack client at the lab, for `eval`
    Env,
    Guest(guest::Plug),
    /// Run a program on a host or in a guest
    Exec {
        /// A host (node1, ctl, fabric, outside), a guest, or the name of a guest's port
        place: String,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    #[command(flatten)]
    Process(processes::Verb),
    /// End the lab's processes and remove its namespaces and files
    Down,
    #[command(hide = true)]
    ForwardApi,
}

impl LabCommand {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let open = || Lab::open(&self.name);
        match self.verb {
            Verb::Up(up) => up.run(&self.name)?,
            Verb::Env => print_variables(&open()?)?,
            Verb::Guest(plug) => plug.run(&open()?)?,
            Verb::Exec { place, command } => exec(&open()?, &place, &command)?,
            Verb::Process(verb) => verb.run(&open()?)?,
            Verb::Down if Lab::remove(&self.name)? => eprintln!("the lab {} is down", self.name),
            Verb::Down => eprintln!("no lab is named {}", self.name),
            Verb::ForwardApi => up::forward_api(&open()?)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_variables(lab: &Lab) -> Result<()> {
    let url = fs::read_to_string(lab.dir().join(up::API_URL_FILE)).context("the lab is still starting")?;
    // With these set, the client would talk to some other cloud.
    writeln!(io::stdout(), "unset OS_CLOUD OS_AUTH_URL")?;
    let login = match lab.openstack_client() {
        Some(_) => format!("OS_AUTH_TYPE=admin_token OS_TOKEN={}", lab.token("admin")?),
        None => "OS_AUTH_TYPE=none".to_owned(),
    };
    Ok(writeln!(io::stdout(), "export {login} OS_ENDPOINT={url} ISOSPIN_LAB={}", lab.name())?)
}

/// Becomes the program, so that its exit status and signals are the caller's to see.
fn exec(lab: &Lab, place: &str, command: &[OsString]) -> Result<()> {
    let by_port = || lab.namespace(&Guest::name_for(&guest::find_port(lab, place)?)?);
    let namespace = lab.namespace(place).or_else(|unknown| by_port().map_err(|_| unknown))?;
    let program: OsString = match lab.openstack_client() {
        _ if command[0] == "isospin" => super::program::isospin()?.into(),
        Some(client) if command[0] == "openstack" => client.into(),
        _ => command[0].clone(),
    };
    Err(namespace.command(program)?.args(&command[1..]).exec()).context("could not run nsenter")
}
