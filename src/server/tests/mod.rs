//! Tests of the plugins together, on SQLite and without HTTP.

mod events;
mod fixture;
mod generated;
mod isolation;
mod notifications;
mod once;
mod options;
mod phases;
mod policy;
mod policy_files;
