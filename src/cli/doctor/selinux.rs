//! Whether SELinux lets the daemons that systemd starts use their files.

use std::path::Path;

use super::finding::Finding;
use crate::host::files;

const MODULE: &str = "isospin";

/// Nothing unless SELinux enforces. `root` is `/` but in tests.
pub(super) fn examine(root: &Path) -> Option<Finding> {
    if files::salvage(&root.join("sys/fs/selinux/enforce")).trim() != "1" {
        return None;
    }
    let children =
        |directory: &Path| Vec::from_iter(files::names_in(directory).iter().map(|name| directory.join(name)));
    let policies = children(&root.join("var/lib/selinux"));
    let mut priorities = policies.iter().flat_map(|policy| children(&policy.join("active/modules")));
    if priorities.any(|priority| priority.join(MODULE).is_dir()) {
        return Some(Finding::ok("selinux", format!("enforcing, with the module {MODULE}")));
    }
    let problem = format!("enforcing without the module {MODULE}, so systemd may not read the daemons' pid files");
    let fix = "run `semodule -i isospin.cil`, with the file from config/selinux or the package's examples";
    Some(Finding::failed("selinux", problem, fix).at_worst_a_warning())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::cli::doctor::finding::Status;

    #[test]
    fn an_enforcing_host_is_told_of_the_module() {
        let root = tempfile::tempdir().unwrap();
        let status = |enforce: &str| {
            files::update(&root.path().join("sys/fs/selinux/enforce"), enforce).unwrap();
            examine(root.path()).map(|finding| finding.status)
        };
        assert_eq!([status("0"), status("1")], [None, Some(Status::Warning)]);
        fs::create_dir_all(root.path().join("var/lib/selinux/targeted/active/modules/400/isospin")).unwrap();
        assert_eq!(status("1"), Some(Status::Ok));
    }
}
