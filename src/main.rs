//! OpenStack Neutron's ML2/OVS control plane as supervised actors.

mod actors;
mod api;
mod bus;
mod cli;
mod host;
mod msgs;
mod plan;
mod server;
mod settings;
mod simulation;
mod supervisors;
mod telemetry;

fn main() -> std::process::ExitCode {
    cli::main()
}
