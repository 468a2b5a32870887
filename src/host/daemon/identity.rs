//! What tells one daemon from another.

use std::path::PathBuf;

use uuid::Uuid;

use crate::host::program::Program;

/// Which daemon is meant, whether or not it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Daemon {
    pub(crate) program: Program,
    /// The network or router that it serves. Its command line contains this id.
    pub(crate) owner: Uuid,
    pub(crate) pid_file: PathBuf,
}
