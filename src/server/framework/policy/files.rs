//! Finding and reading `[oslo_policy] policy_file` and `policy_dirs`.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use crate::settings::{Program, Settings};

/// Neutron's sample, with every rule and its comments, has a twentieth of this.
const LARGEST_FILE: u64 = 2 << 20;

/// What the files held at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Files {
    /// Later ones override earlier ones. Each has its contents, or why they cannot be read.
    pub(super) read: Vec<(PathBuf, Result<Vec<u8>, String>)>,
    /// Each file or directory that is passed over, with the one of the same name that is found first.
    pub(super) shadowed: Vec<(PathBuf, PathBuf)>,
    /// The usual directory, if it was wanted and this user may not enter it.
    pub(super) closed: Option<PathBuf>,
    /// A `policy.json` that older releases of Neutron would read for want of a `policy.yaml`, and newer ones would not.
    pub(super) fallback: Option<(PathBuf, Result<Vec<u8>, String>)>,
}

impl Files {
    /// A file or directory that does not exist has no rules. This blocks.
    pub fn read(settings: &Settings) -> Self {
        let (options, mut files) = (&settings.policy, Self::default());
        match files.find(settings, &options.policy_file) {
            Some(path) => files.read.push(contents(path)),
            None if settings.report.is_given("oslo_policy", "policy_file") => {}
            None => files.fallback = files.find(settings, Path::new("policy.json")).map(contents),
        }
        for name in &options.policy_dirs {
            let Some(directory) = files.find(settings, name) else { continue };
            match listing(&directory) {
                Ok(paths) => files.read.extend(paths.into_iter().map(contents)),
                Err(error) => files.read.push((directory, Err(error.to_string()))),
            }
        }
        files
    }

    #[cfg(test)]
    pub fn of(text: &str) -> Self {
        Self { read: vec![("policy.yaml".into(), Ok(text.into()))], ..Self::default() }
    }

    /// Looks beside the configuration files, from the last to the first.
    fn find(&mut self, settings: &Settings, name: &Path) -> Option<PathBuf> {
        let beside = settings.report.files.iter().rev().filter_map(|file| file.parent());
        let mut usual = Some(Path::new("/etc/neutron")).filter(|_| settings.program != Program::Standalone);
        let closed = usual.take_if(|place| place.join(".").try_exists().is_err());
        let paths = beside.chain(usual).map(|place| place.join(name)).chain(name.is_absolute().then(|| name.into()));
        // What cannot be looked at may have rules, so it counts as found, and then as unreadable.
        let is_absent = |path: &PathBuf| path.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        let mut found = paths.filter(|path| !is_absent(path));
        let Some(first) = found.next() else {
            self.closed = closed.map(Path::to_owned);
            return None;
        };
        for other in found.filter(|other| other.canonicalize().ok() != first.canonicalize().ok()) {
            if !self.shadowed.iter().any(|(known, _)| *known == other) {
                self.shadowed.push((other, first.clone()));
            }
        }
        Some(first)
    }
}

/// In the order of their names, without hidden files and directories.
fn listing(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.path().is_dir() {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn contents(path: PathBuf) -> (PathBuf, Result<Vec<u8>, String>) {
    let read = || {
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() && path != Path::new("/dev/null") {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        if File::open(&path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
            return Err(io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20)));
        }
        Ok(bytes)
    };
    let bytes = read().map_err(|error| error.to_string());
    (path, bytes)
}
