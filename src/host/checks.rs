//! What a role needs from its host, checked before anything is touched. Each failure names its fix.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::{Group, User},
};
use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::files;

/// The directory exists or can be made, and may be written. `option` is the setting that names it.
pub(crate) fn writable(directory: &Path, option: &str) -> Result<()> {
    let advice = || format!("cannot write to {}; change its owner, or set {option}", directory.display());
    files::create_public_dir(directory).with_context(advice)?;
    may_write(directory).with_context(advice)
}

/// Unlike `access`, it counts the capabilities of a user who is not root.
pub(crate) fn may_write(path: &Path) -> io::Result<()> {
    Ok(accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?)
}

/// A daemon that runs as `nobody`, in group `dip` or nobody's own, can reach files in the directory.
pub(crate) fn reachable_by_nobody(directory: &Path, daemon: &str) -> Result<()> {
    let Ok(Some(nobody)) = User::from_name("nobody") else {
        bail!("{daemon} runs as the user nobody, which does not exist; add it with `useradd --system nobody`");
    };
    let group = Group::from_name("dip").ok().flatten().map_or(nobody.gid, |dip| dip.gid);
    for step in fs::canonicalize(directory)?.ancestors() {
        let found = fs::metadata(step)?;
        let search = match (found.uid() == nobody.uid.as_raw(), found.gid() == group.as_raw()) {
            (true, _) => 0o100,
            (_, true) => 0o010,
            _ => 0o001,
        };
        let (directory, step) = (directory.display(), step.display());
        ensure!(
            found.mode() & search != 0,
            "{daemon} gives up root and could not read {directory}; run `chmod a+x {step}`, or move state_path"
        );
    }
    Ok(())
}

/// Raises the limit on open files as far as allowed, since each namespace holds a few.
pub(crate) fn allow_many_files() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).context("could not raise the limit on open files")
}

/// Whether a time service is keeping the kernel's clock right.
pub(crate) fn clock_is_synchronised() -> bool {
    // SAFETY: `timex` is plain numbers, and with no mode bits set the call only fills it in.
    let state = unsafe { nix::libc::adjtimex(&mut std::mem::zeroed()) };
    (0..nix::libc::TIME_ERROR).contains(&state)
}

#[cfg(test)]
mod tests {
    use std::{fs::Permissions, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn a_private_parent_is_named_with_its_fix() {
        let state = tempfile::tempdir().unwrap();
        fs::set_permissions(state.path(), Permissions::from_mode(0o700)).unwrap();
        let files = state.path().join("dhcp");
        writable(&files, "dhcp_confs").unwrap();
        let refusal = reachable_by_nobody(&files, "dnsmasq").unwrap_err().to_string();
        assert!(refusal.contains(&format!("chmod a+x {}`", state.path().display())), "{refusal}");
    }
}
