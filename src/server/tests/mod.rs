//! Tests of the plugins together, on SQLite and without HTTP.

mod fixture;
mod generated;
mod isolation;
mod notifications;
mod once;
mod phases;
mod policy;
mod policy_files;
