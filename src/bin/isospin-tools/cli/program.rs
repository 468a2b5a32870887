//! Where the daemons' program is.

use std::{env, io, path::PathBuf};

use isospin::cli::tools;

/// The `isospin` that has started this program, or else the one beside it.
pub(super) fn isospin() -> io::Result<PathBuf> {
    match env::var_os(tools::STARTED_BY) {
        Some(path) => Ok(path.into()),
        None => Ok(env::current_exe()?.with_file_name("isospin")),
    }
}
