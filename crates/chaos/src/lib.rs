//! Breaks a lab on purpose, and checks from outside that it heals.
//!
//! A run is a [`Schedule`] of storms. In a storm faults overlap while a workload writes to the API and guests send
//! packets, and one project works at its quotas; after it the cloud must settle. The checks know only what an operator
//! could see: the API, packets, `ovs-ofctl`, `ip`, `/proc` and logs. They share no code with the planners, so they judge
//! stock Neutron as well.

mod checks;
mod client;
mod cloud;
mod failover;
mod fault;
mod flows;
mod heavy;
mod inject;
mod inventory;
mod journal;
mod neighbour;
mod page;
mod policy;
mod probe;
mod relay;
mod report;
mod run;
mod schedule;
mod setup;
mod traffic;
mod undisturbed;
mod workload;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use report::Report;
pub use run::Run;
pub use schedule::Schedule;
pub use setup::Setup;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
