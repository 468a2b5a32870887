//! Named network namespaces, kept where `ip netns` and stock Neutron keep them.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, setns, unshare},
    sys::statfs::{NSFS_MAGIC, fstatfs},
};
use rustix::fs::inotify;
use tokio::{io::unix::AsyncFd, runtime::Handle, sync::oneshot};

use super::files;

const DIRECTORY: &str = "/run/netns";

/// An open network namespace. It stays usable even if its name is removed.
#[derive(Debug, Clone)]
pub(crate) struct Netns {
    name: Arc<str>,
    file: Arc<File>,
}

impl Netns {
    /// The namespace of that name, if there is one.
    pub(crate) async fn open(name: &str) -> Result<Option<Self>> {
        let name = name.to_owned();
        files::blocking(move || Self::open_blocking(&name)).await
    }

    fn open_blocking(name: &str) -> Result<Option<Self>> {
        let file = match File::open(path_of(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(|| format!("could not open namespace {name}"))?,
        };
        // A creation that was cut short leaves a plain file.
        let mounted = fstatfs(&file)?.filesystem_type() == NSFS_MAGIC;
        Ok(mounted.then(|| Self { name: name.into(), file: Arc::new(file) }))
    }

    /// Opens the namespace, creating it first if need be.
    pub(crate) async fn ensure(name: &str) -> Result<Self> {
        if let Some(netns) = Self::open(name).await? {
            return Ok(netns);
        }
        let path = path_of(name);
        let created = on_own_thread(move || {
            share_directory()?;
            File::create(&path)?;
            unshare(CloneFlags::CLONE_NEWNET)?;
            Ok(mount(Some("/proc/thread-self/ns/net"), &path, None::<&str>, MsFlags::MS_BIND, None::<&str>)?)
        });
        created.await.with_context(|| format!("could not create namespace {name}"))?;
        Self::open(name).await?.with_context(|| format!("namespace {name} vanished as it was created"))
    }

    /// A namespace that lasts only as long as this handle.
    pub(crate) async fn nameless() -> Result<Self> {
        let created = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        });
        Ok(Self { name: "".into(), file: Arc::new(created.await.context("could not create a namespace")?) })
    }

    /// Removes the name. The kernel frees the namespace once nothing is left in it.
    pub(crate) async fn remove(name: &str) -> Result<()> {
        let path = path_of(name);
        let removed = files::blocking(move || match umount2(&path, MntFlags::MNT_DETACH) {
            Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => files::remove(&path),
            Err(error) => Err(error.into()),
        });
        removed.await.with_context(|| format!("could not remove namespace {name}"))
    }

    /// What follows `prefix` in the name of each namespace that starts with it. Blocks.
    pub(crate) fn list(prefix: &str) -> Vec<String> {
        let names = files::names_in(Path::new(DIRECTORY));
        names.iter().filter_map(|name| name.strip_prefix(prefix)).map(str::to_owned).collect()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Where it is mounted.
    pub(crate) fn path(&self) -> PathBuf {
        path_of(&self.name)
    }

    /// Whether its name still leads to it.
    pub(crate) async fn is_named(&self) -> Result<bool> {
        let netns = self.clone();
        files::blocking(move || Ok(netns.is_at(&netns.path()))).await
    }

    /// Whether both lead to one namespace.
    pub(crate) fn is(&self, other: &Self) -> bool {
        is_same_file(self.file.metadata(), other.file.metadata())
    }

    /// Whether the process lives in it. Blocks.
    pub(crate) fn contains(&self, pid: u32) -> bool {
        self.is_at(Path::new(&format!("/proc/{pid}/ns/net")))
    }

    fn is_at(&self, path: &Path) -> bool {
        is_same_file(self.file.metadata(), fs::metadata(path))
    }

    /// Runs `work` inside the namespace. Sockets that it opens, tokio's too, stay there and work from any thread.
    pub(crate) async fn enter<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let file = self.file.clone();
        on_own_thread(move || {
            setns(&file, CloneFlags::CLONE_NEWNET)?;
            work()
        })
        .await
    }

    /// Sets kernel parameters, named by their paths under `/proc/sys/net`. Those that this kernel lacks are skipped.
    pub(crate) async fn set_sysctls(&self, values: Vec<(String, &'static str)>) -> Result<()> {
        let set = self.enter(move || {
            values.iter().try_for_each(|(name, value)| match fs::write(format!("/proc/sys/net/{name}"), value) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(io::Error::other(format!("{name}: {error}"))),
                _ => Ok(()),
            })
        });
        set.await.with_context(|| format!("could not set a kernel parameter in {}", self.name))
    }

    /// Those of the kernel parameters that exist and have another value.
    pub(crate) async fn differing_sysctls(
        &self,
        mut values: Vec<(String, &'static str)>,
    ) -> Result<Vec<(String, &'static str)>> {
        let read = self.enter(move || {
            values.retain(|(name, value)| {
                fs::read_to_string(format!("/proc/sys/net/{name}")).is_ok_and(|found| found.trim() != *value)
            });
            Ok(values)
        });
        Ok(read.await?)
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Tells of namespace names that come or go.
pub(crate) struct NameChanges(AsyncFd<OwnedFd>);

impl NameChanges {
    pub(crate) async fn removals() -> Result<Self> {
        Self::watch(inotify::WatchFlags::DELETE).await
    }

    pub(crate) async fn all() -> Result<Self> {
        Self::watch(inotify::WatchFlags::CREATE | inotify::WatchFlags::DELETE).await
    }

    async fn watch(changes: inotify::WatchFlags) -> Result<Self> {
        files::blocking(|| share_directory().with_context(|| format!("could not prepare {DIRECTORY}"))).await?;
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)
            .context("could not watch namespaces; raise the sysctl fs.inotify.max_user_instances")?;
        inotify::add_watch(&events, DIRECTORY, changes)?;
        Ok(Self(super::readable(events)?))
    }

    /// The next names to change. An empty name means that some were missed.
    pub(crate) async fn next(&self) -> io::Result<Vec<String>> {
        let mut ready = self.0.readable().await?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(self.0.get_ref(), &mut buffer);
        let mut names = Vec::new();
        while let Ok(event) = reader.next() {
            names.push(event.file_name().unwrap_or_default().to_string_lossy().into_owned());
        }
        ready.clear_ready();
        Ok(names)
    }
}

fn is_same_file(one: io::Result<fs::Metadata>, other: io::Result<fs::Metadata>) -> bool {
    matches!((one, other), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

fn path_of(name: &str) -> PathBuf {
    Path::new(DIRECTORY).join(name)
}

/// Makes the directory a shared mount point, so that other mount namespaces see names come and go.
fn share_directory() -> io::Result<()> {
    let remount = |source, flags| mount(source, DIRECTORY, None::<&str>, flags | MsFlags::MS_REC, None::<&str>);
    files::create_public_dir(Path::new(DIRECTORY))?;
    if remount(None, MsFlags::MS_SHARED) == Err(Errno::EINVAL) {
        remount(Some(DIRECTORY), MsFlags::MS_BIND)?;
        remount(None, MsFlags::MS_SHARED)?;
    }
    Ok(())
}

/// A namespace belongs to a whole thread, so a pooled thread must never change its own.
async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let (done, result) = oneshot::channel();
    let runtime = Handle::current();
    thread::Builder::new().name("netns".into()).spawn(move || {
        let _runtime = runtime.enter();
        done.send(work()).ok();
    })?;
    result.await.map_err(|_| io::Error::other("work inside a namespace panicked"))?
}
