//! Tempest and neutron-tempest-plugin from PyPI.
//!
//! `ISOSPIN_TEMPEST_REGEX` chooses the tests, and `ISOSPIN_TEMPEST_VENV` names a virtualenv that has the packages.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use isospin_lab::{Api, Namespace, Result};

const PACKAGES: [&str; 4] = ["keystone==30.0.0", "tempest==47.0.0", "neutron-tempest-plugin==3.3.0", "pyuwsgi"];

pub struct Tempest {
    /// The virtualenv's programs.
    pub bin: String,
    /// The directory of its configuration, output and logs.
    pub work: String,
}

impl Tempest {
    /// Installs the packages if they are missing, and empties `target/tmp/NAME`.
    pub fn prepare(name: &str) -> Result<Self> {
        let work = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        if work.exists() {
            fs::remove_dir_all(&work)?;
        }
        fs::create_dir_all(&work)?;
        Ok(Self { bin: virtualenv()?.join("bin").display().to_string(), work: work.display().to_string() })
    }

    /// In `config`, `WORK` stands for the directory and `EXTENSIONS` for the aliases that the server lists.
    pub fn configure(&self, api: &Api, config: &str, excluded: &str) -> Result<()> {
        let aliases: Vec<String> = api.list("extensions")?.iter().map(|it| it.text("alias").to_owned()).collect();
        let config = config.replace("WORK", &self.work).replace("EXTENSIONS", &aliases.join(","));
        fs::write(format!("{}/tempest.conf", self.work), config)?;
        Ok(fs::write(format!("{}/excluded.txt", self.work), excluded)?)
    }

    /// Runs the chosen tests, or else `every_test`, and prints how each suite fared.
    pub fn run(&self, from: &Namespace, every_test: &str, suites: &[&str]) -> Result<()> {
        let regex = env::var("ISOSPIN_TEMPEST_REGEX").ok().filter(|regex| !regex.is_empty());
        let script = r#"cd "$1"; PATH=$2:$PATH; stestr init
            tempest run --config-file tempest.conf --concurrency 2 --exclude-list excluded.txt --regex "$3" >"$4" 2>&1"#;
        let file = format!("{}/output.txt", self.work);
        println!("Tempest is running; see {file}");
        let regex = regex.as_deref().unwrap_or(every_test);
        let outcome = from.run(&["sh", "-ec", script, "sh", &self.work, &self.bin, regex, &file]);
        let output = fs::read_to_string(file)?;
        output.lines().filter(|line| line.ends_with("FAILED")).for_each(|line| println!("{line}"));
        for suite in suites {
            let results = || output.lines().filter(|line| line.starts_with('{') && line.contains(suite));
            let [passed, skipped, failed] =
                ["... ok", "... SKIPPED", "... FAILED"].map(|end| results().filter(|line| line.contains(end)).count());
            println!("{suite}: {passed} passed, {skipped} skipped, {failed} failed");
        }
        ensure!(output.contains("... ok"), "no test passed:\n{output}");
        outcome.map(drop).context("Tempest failed")
    }
}

fn virtualenv() -> Result<PathBuf> {
    if let Some(venv) = env::var_os("ISOSPIN_TEMPEST_VENV") {
        return Ok(venv.into());
    }
    let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tempest-venv");
    let (stamp, wanted) = (venv.join("installed"), PACKAGES.join(" "));
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&wanted) {
        println!("installing {wanted} into {}", venv.display());
        let made = Command::new("/usr/bin/python3").args(["-m", "venv", "--clear"]).arg(&venv).status()?;
        ensure!(made.success(), "could not make a virtualenv: apt-get install python3-venv");
        let installed = Command::new(venv.join("bin/pip")).args(["install", "--quiet"]).args(PACKAGES).status()?;
        ensure!(installed.success(), "could not install {wanted}");
        fs::write(stamp, wanted)?;
    }
    Ok(venv)
}
