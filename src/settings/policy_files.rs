//! isospin has Neutron's default policy built in. Starting beside a file that changes it would grant the wrong rights.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::sections::Settings;

/// The files that stock Neutron would take rules from, each with the option that leads to it.
pub(super) fn with_rules(settings: &Settings) -> Vec<(&'static str, PathBuf)> {
    let places: Vec<&Path> = settings.report.files.iter().filter_map(|file| file.parent()).collect();
    let everywhere = |name: &Path| {
        places
            .iter()
            .map(|place| place.join(name))
            .chain(name.is_absolute().then(|| name.to_owned()))
            .collect::<Vec<_>>()
    };
    let policy = &settings.policy;
    let mut found: Vec<_> = everywhere(&policy.policy_file).into_iter().map(|file| ("policy_file", file)).collect();
    if policy.policy_file == Path::new("policy.yaml") {
        // Older releases fall back to this name.
        found.extend(everywhere(Path::new("policy.json")).into_iter().map(|file| ("policy_file", file)));
    }
    for directory in policy.policy_dirs.iter().flat_map(|directory| everywhere(directory)) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        found.extend(visible.map(|entry| ("policy_dirs", entry.path())));
    }
    found.sort();
    found.dedup();
    found.retain(|(_, file)| file.is_file() && has_rules(file));
    found
}

/// A file that cannot be read might have rules, so it counts.
fn has_rules(file: &Path) -> bool {
    let Ok(text) = fs::read_to_string(file) else { return true };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with('#'));
    lines.flat_map(str::chars).any(|c| !"{}-. ".contains(c))
}
