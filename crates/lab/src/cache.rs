//! What labs install once and share.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{lab::base_dir, namespace::output_of};

/// A directory of the cache, which `fill` fills once for each `recipe`.
pub(crate) fn cached(name: &str, recipe: impl Hash, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let (dir, wanted) = (base_dir()?.join(".cache").join(name), format!("{:x}", hasher.finish()));
    fs::create_dir_all(&dir)?;
    let lock = File::create(dir.with_extension("lock"))?;
    lock.lock()?;
    if fs::read_to_string(dir.join("recipe")).ok().as_ref() != Some(&wanted) {
        eprintln!("making {}", dir.display());
        fs::remove_dir_all(&dir)?;
        fs::create_dir(&dir)?;
        fill(&dir).with_context(|| format!("could not make {}", dir.display()))?;
        fs::write(dir.join("recipe"), wanted)?;
    }
    Ok(dir)
}

/// A virtualenv with these packages from PyPI.
pub fn virtualenv(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cached(name, packages, |venv| {
        output_of(Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(venv))?;
        output_of(Command::new(venv.join("bin/pip")).args(["install", "--quiet"]).args(packages)).map(drop)
    })
}
