//! Imports run down the layers, and no files import each other in a circle.

mod modules;

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    path::Path,
};

use modules::Imports;

/// The layers, highest first. Each covers the modules inside it that no earlier one does.
const LAYERS: &[&str] = &[
    "cli",
    "supervisors",
    "actors",
    "server::tests",
    "server::registry",
    PLUGINS,
    "server::records",
    "server::framework",
    "api",
    "host",
    "msgs::actors",
    "plan",
    "bus",
    "msgs",
    "telemetry",
    "settings",
];

/// Each plugin is a layer of its own, above those that come before it in the registry.
const PLUGINS: &str = "server::plugins";

fn sources() -> Imports {
    modules::imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs"))
}

fn layers() -> Vec<String> {
    let registry = include_str!("../../src/server/registry.rs");
    let lines = registry.lines().filter_map(|line| line.trim().strip_prefix("plugins::")?.strip_suffix("::PLUGIN,"));
    let plugins = lines.rev().map(|name| format!("{PLUGINS}::{name}"));
    let mut layers = Vec::from_iter(LAYERS.iter().map(|&layer| layer.to_owned()));
    let position = LAYERS.iter().position(|&layer| layer == PLUGINS).unwrap();
    layers.splice(position..=position, plugins);
    layers
}

fn is_in(file: &str, module: &str) -> bool {
    file.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn upward_imports(imports: &Imports, layers: &[String]) -> Vec<String> {
    let layer_of = |file: &str| layers.iter().position(|layer| is_in(file, layer));
    let mut faults = Vec::new();
    for (file, imported) in imports {
        for other in imported {
            if let (Some(own), Some(theirs)) = (layer_of(file), layer_of(other))
                && theirs < own
            {
                faults.push(format!("{file} imports {other}"));
            }
        }
    }
    faults
}

/// The shortest way from a file back to itself, as `a -> b -> a`.
fn circle_through(imports: &Imports, start: &str) -> Option<String> {
    let mut ways = BTreeMap::from([(start, start.to_owned())]);
    let mut next = VecDeque::from([start]);
    while let Some(file) = next.pop_front() {
        for other in &imports[file] {
            let way = format!("{} -> {other}", ways[file]);
            if other == start {
                return Some(way);
            }
            if !ways.contains_key(other.as_str()) {
                ways.insert(other, way);
                next.push_back(other);
            }
        }
    }
    None
}

#[test]
fn imports_run_down_the_layers() {
    let (imports, layers) = (sources(), layers());
    let faults = upward_imports(&imports, &layers);
    assert!(faults.is_empty(), "{faults:#?}");

    // The crate's root and these two only name what is inside them.
    for file in imports.keys().filter(|file| !["", "server", PLUGINS].contains(&file.as_str())) {
        assert!(
            layers.iter().any(|layer| is_in(file, layer)),
            "{file} is in no layer, or its plugin not in the registry"
        );
    }
}

#[test]
fn agents_import_nothing_of_the_server() {
    for (file, imported) in sources().iter().filter(|(file, _)| is_in(file, "actors") && !is_in(file, "actors::server"))
    {
        let of_server = |other: &&String| ["server", "api", "actors::server"].iter().any(|part| is_in(other, part));
        assert_eq!(imported.iter().find(of_server), None, "{file}");
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let tools = modules::imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/bin/isospin-tools/main.rs"));
    for imports in [sources(), tools] {
        let circles = Vec::from_iter(imports.keys().filter_map(|file| circle_through(&imports, file)));
        assert!(circles.is_empty(), "{circles:#?}");
    }
}

#[test]
fn imports_are_found_through_re_exports_and_in_macros() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("low")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod high; mod low;"),
        ("high.rs", "use crate::low; pub fn top() { println!(\"{}\", low::one()); }"),
        ("low/mod.rs", "mod first; mod second; pub use first::*; pub use second::two;"),
        ("low/first.rs", "use super::two; pub fn one() {} mod tests { use super::*; }"),
        ("low/second.rs", "pub fn two() { crate::high::top() }"),
    ] {
        fs::write(directory.path().join(file), text).unwrap();
    }
    let imports = modules::imports(&directory.path().join("lib.rs"));
    assert_eq!(circle_through(&imports, "high").unwrap(), "high -> low::first -> low::second -> high");
    assert!(imports["low"].is_empty());
    assert_eq!(upward_imports(&imports, &["high".to_owned(), "low".to_owned()]), ["low::second imports high"]);

    fs::write(directory.path().join("low/mod.rs"), "mod first; mod second; pub use second::two; fn own() { two() }")
        .unwrap();
    assert_eq!(Vec::from_iter(&modules::imports(&directory.path().join("lib.rs"))["low"]), ["low::second"]);
}
