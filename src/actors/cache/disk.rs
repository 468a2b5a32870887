//! Keeps a copy of the cache on disk, for a host that boots while its server is away.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use isospin_supervision::{Child, Life};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, SetOnce},
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{Cache, lock};
use crate::{
    host::{files, imaginary},
    plan::cache::Saved,
    settings::Settings,
};

/// The switch adds this to its controller's inactivity probe. Stock writes whole seconds there at each start, so the
/// value tells, even after a reboot, whether another agent has run.
pub(crate) const OWN_PROBE_MS: u64 = 1;

/// Raised whenever an older isospin would misread the file, or this one an older file.
const FORMAT: u32 = 1;
/// Changes come in bursts; this is the least wait for one to end.
const SETTLE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
const LAST_SAVE_WITHIN: Duration = Duration::from_millis(300);
const PRIVATE: u32 = 0o600;

#[derive(Serialize, Deserialize)]
struct File<T> {
    format: u32,
    host: String,
    cache: T,
}

pub(super) struct Disk {
    path: PathBuf,
    host: String,
    found: Mutex<Option<Saved>>,
    /// Until then a save would overwrite what has not been loaded yet.
    recalled: SetOnce<()>,
    stale: AtomicBool,
    went_stale: Notify,
    /// A write outlives an incarnation that is stopped, and must not meet the next one.
    writing: Arc<tokio::sync::Mutex<()>>,
}

fn path(settings: &Settings) -> PathBuf {
    settings.common.state_path.join("isospin/ovs-cache.json")
}

/// Removes the disk copy.
pub(crate) fn discard(settings: &Settings) -> anyhow::Result<()> {
    files::remove(&path(settings))
}

impl Disk {
    pub(super) fn open(settings: &Settings) -> Self {
        let (path, host) = (path(settings), settings.common.host.clone());
        let found = read(&path, &host).inspect_err(|error| warn!("ignoring {}: {error:#}", path.display()));
        Self {
            found: Mutex::new(found.ok().flatten()),
            path,
            host,
            recalled: SetOnce::new(),
            stale: AtomicBool::new(false),
            went_stale: Notify::new(),
            writing: Arc::default(),
        }
    }

    pub(super) fn take(&self, trusted: bool) -> Option<Saved> {
        self.recalled.set(()).ok()?;
        let found = lock(&self.found).take()?;
        if trusted {
            return Some(found);
        }
        // At once, because the switch is about to erase the evidence.
        match files::remove(&self.path) {
            Ok(()) => info!("removed {}, since another agent has run", self.path.display()),
            Err(error) => warn!("{error:#}"),
        }
        None
    }

    pub(super) fn mark_stale(&self) {
        self.stale.store(true, Ordering::Relaxed);
        self.went_stale.notify_one();
    }
}

fn read(path: &Path, host: &str) -> anyhow::Result<Option<Saved>> {
    let imagined = imaginary::with_files(|files| files.get(path).cloned().ok_or(ErrorKind::NotFound.into()));
    let text = match imagined.unwrap_or_else(|| fs::read(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let file: File<&serde_json::value::RawValue> = serde_json::from_slice(&text).context("it is damaged")?;
    ensure!(file.format == FORMAT, "its format is {}, not {FORMAT}", file.format);
    ensure!(file.host == host, "it was written for the host {:?}", file.host);
    serde_json::from_str(file.cache.get()).map(Some).context("it is damaged")
}

fn write(path: &Path, file: &File<Saved>) -> anyhow::Result<()> {
    let text = serde_json::to_vec(file)?;
    if imaginary::with_files(|files| files.insert(path.to_owned(), text.clone())).is_some() {
        return Ok(());
    }
    let directory = path.parent().context("the cache has no directory")?;
    files::create_public_dir(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    files::replace(path, &text, PRIVATE)?;
    for written in [path, directory] {
        fs::File::open(written)?.sync_all()?;
    }
    Ok(())
}

pub(super) fn child(cache: &Cache) -> Child {
    let cache = cache.clone();
    Child::task("cache", move |life| run(cache.clone(), life)).stops_within(LAST_SAVE_WITHIN)
}

async fn run(cache: Cache, life: Life) -> anyhow::Result<()> {
    let disk = &cache.0.disk;
    let mut pause = SETTLE;
    loop {
        let stale = async {
            disk.recalled.wait().await;
            while !disk.stale.load(Ordering::Relaxed) {
                disk.went_stale.notified().await;
            }
            sleep(pause).await;
        };
        tokio::select! {
            biased;
            () = life.stopping() => break,
            () = stale => {}
        }
        let started = Instant::now();
        match save(&cache).await {
            Ok(()) => {
                life.ready();
                // However large the cache, saving takes a small share of the time.
                pause = SETTLE.max(started.elapsed() * 10).min(RETRY);
            }
            Err(error) => {
                life.waiting(format_args!("a disk that takes the cache: {error:#}"));
                pause = RETRY;
            }
        }
        life.note(format_args!("{} objects", cache.state().size()));
    }
    if disk.recalled.initialized() && disk.stale.load(Ordering::Relaxed) { save(&cache).await } else { Ok(()) }
}

async fn save(cache: &Cache) -> anyhow::Result<()> {
    let disk = &cache.0.disk;
    let turn = disk.writing.clone().lock_owned().await;
    disk.stale.store(false, Ordering::Relaxed);
    let (path, file) =
        (disk.path.clone(), File { format: FORMAT, host: disk.host.clone(), cache: cache.state().save() });
    let written = files::blocking(move || {
        let _turn = turn;
        // An outdated copy could allow what has been revoked since.
        write(&path, &file).inspect_err(|_| drop(files::remove(&path)))
    });
    written.await.inspect_err(|_| disk.mark_stale())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::cache::HostState;

    #[test]
    fn only_a_whole_file_of_this_format_and_host_is_read() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("isospin/ovs-cache.json");
        assert_eq!(read(&path, "a").unwrap(), None);

        let saved = HostState::default().save();
        write(&path, &File { format: FORMAT, host: "a".into(), cache: saved.clone() }).unwrap();
        assert_eq!(read(&path, "a").unwrap(), Some(saved));
        assert_eq!(read(&path, "b").unwrap_err().to_string(), "it was written for the host \"a\"");

        let text = fs::read_to_string(&path).unwrap();
        fs::write(&path, &text[..text.len() - 1]).unwrap();
        assert_eq!(read(&path, "a").unwrap_err().to_string(), "it is damaged");
        fs::write(&path, r#"{"format": 2, "host": "a", "cache": "of another shape"}"#).unwrap();
        assert_eq!(read(&path, "a").unwrap_err().to_string(), "its format is 2, not 1");
    }
}
