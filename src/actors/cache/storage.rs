//! Where the cache's copy is kept.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use futures::{FutureExt, future::BoxFuture};

use crate::host::files;

const PRIVATE: u32 = 0o600;

/// The disk, or the simulation's files in memory.
pub trait Storage: Send + Sync {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// Replaces the file whole, so that it outlasts a power cut.
    fn write(&self, path: &Path, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result<()>;

    /// A file that is absent counts as removed.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Runs work that calls the methods above, where it holds up no actor.
    fn blocking(&self, work: Box<dyn FnOnce() -> Result<()> + Send>) -> BoxFuture<'static, Result<()>>;
}

pub(crate) struct FileSystem;

impl Storage for FileSystem {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn write(&self, path: &Path, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let directory = path.parent().context("the cache has no directory")?;
        files::replace_with(path, PRIVATE, fill)?;
        for written in [path, directory] {
            fs::File::open(written)?.sync_all()?;
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        files::remove(path)
    }

    fn blocking(&self, work: Box<dyn FnOnce() -> Result<()> + Send>) -> BoxFuture<'static, Result<()>> {
        files::blocking(work).boxed()
    }
}
