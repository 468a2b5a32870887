//! What plugins are built on: transactions and their phases, REST and RPC conventions, policy, quotas and the outbox.
//! It names no resource.

mod catalog;
mod context;
mod database;
mod enforce;
mod jobs;
mod meta;
pub(crate) mod objects;
pub(crate) mod outbox;
mod phases;
mod plugin;
pub(crate) mod policy;
pub(crate) mod quotas;
pub(crate) mod rest;
pub(crate) mod rpc;
mod server;
mod store_errors;

pub(crate) use catalog::Catalog;
pub(crate) use context::Context;
pub(crate) use database::Database;
pub(crate) use enforce::{Parent, disallowed};
pub(crate) use jobs::{ItemFailure, PeriodicJob, WorkItem};
pub(crate) use meta::{Access, Grant, Meta, Record, key_if_set, records};
pub(crate) use phases::{AfterCommit, Changes, Hook, Notifier, run_hooks};
pub(crate) use plugin::{Alias, Plugin, ServiceType};
pub(crate) use server::Server;
