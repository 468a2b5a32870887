//! Files that another process may read at any moment. Those calls that are not `async` block.

use std::{
    ffi::OsStr,
    fs::{self, File, OpenOptions, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::libc;
use rustix::fs::{Mode, OFlags, openat};

/// For files that a daemon reads after it has given up root.
pub(crate) const PUBLIC: u32 = 0o644;
/// For what a daemon only reads. radvd refuses a file that its own user can write.
const READ_ONLY: u32 = 0o444;
const OWNER_ONLY: u32 = 0o600;

/// A file as a daemon should find it.
pub(crate) struct Wanted {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    /// It holds a secret, which only root and the owner of this directory may read.
    pub(crate) private_to: Option<PathBuf>,
}

impl Wanted {
    /// Says whether the contents changed.
    pub(crate) fn update(&self) -> Result<bool> {
        let is_stale = self.fault().is_some();
        if is_stale {
            replace(&self.path, self.text.as_bytes(), if self.private_to.is_some() { OWNER_ONLY } else { READ_ONLY })?;
        }
        if let Some(model) = &self.private_to {
            make_private(&self.path, model)?;
        }
        Ok(is_stale)
    }

    /// What is wrong with the file on disk.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        let is_open = || fs::metadata(&self.path).is_ok_and(|found| found.mode() & 0o077 != 0);
        if !holds(&self.path, &self.text) {
            Some("is out of date")
        } else {
            (self.private_to.is_some() && is_open()).then_some("is readable by other users")
        }
    }
}

/// Closes a file to all but root and the owner of `model`, as which a stock agent that returns must read it.
pub(crate) fn make_private(path: &Path, model: &Path) -> Result<()> {
    let change = || {
        // That owner may have put a link here.
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        if file.metadata()?.nlink() == 1 {
            file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
            fs::metadata(model).and_then(|model| fchown(&file, Some(model.uid()), Some(model.gid()))).ok();
        }
        io::Result::Ok(())
    };
    change().with_context(|| format!("could not close {} to other users", path.display()))
}

/// Adds to a file that only its owner may read. It is opened each time, so it may be rotated at any moment.
pub(crate) fn append_private(path: &Path, contents: &[u8]) -> Result<()> {
    let append = || {
        // Stock Neutron's account may own the directory, and so put a link or a pipe here.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let mut file = OpenOptions::new().append(true).create(true).mode(OWNER_ONLY).custom_flags(flags).open(path)?;
        let found = file.metadata()?;
        if !found.is_file() || found.nlink() > 1 {
            return Err(io::Error::other("it is not a regular file with one name"));
        }
        if found.mode() & 0o077 != 0 {
            file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        }
        // A stock agent that returns must be able to open it.
        if let Some(Ok(directory)) = path.parent().filter(|_| found.len() == 0).map(File::open) {
            inherit_owner(&directory, &file).ok();
        }
        file.write_all(contents)
    };
    append().with_context(|| format!("could not append to {}", path.display()))
}

/// Replaces the file in one step, so that a reader sees the old contents or the new and never a part.
///
/// Nothing is synced to disk: a reader must cope with an empty file after a power cut.
pub(crate) fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    replace_with(path, mode, &|file| file.write_all(contents))
}

/// [`replace`], for contents that are too large to gather first.
pub(crate) fn replace_with(path: &Path, mode: u32, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace_by_draft(path, mode, &|file| fill(file))
}

/// [`replace`], for a file that only its owner may read, and that a power cut must leave with these contents.
pub(crate) fn replace_durably(path: &Path, contents: &[u8]) -> Result<()> {
    replace_by_draft(path, OWNER_ONLY, &|file| file.write_all(contents).and_then(|()| file.sync_all()))?;
    let directory = path.parent().unwrap_or(path);
    File::open(directory)
        .and_then(|it| it.sync_all())
        .with_context(|| format!("could not sync {}", directory.display()))
}

fn replace_by_draft(path: &Path, mode: u32, fill: &dyn Fn(&mut File) -> io::Result<()>) -> Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        path.parent().map_or(Ok(()), create_public_dir)?;
        // Stock Neutron's account owns the state directory, so a draft found there may be a link to anything.
        absent_is_fine(fs::remove_file(&draft))?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        fill(&mut file)?;
        fs::rename(&draft, path)
    };
    write().with_context(|| format!("could not write {}", path.display()))
}

/// Replaces a public file unless it already has these contents, and says whether it did.
pub(crate) fn update(path: &Path, contents: &str) -> Result<bool> {
    if holds(path, contents) {
        return Ok(false);
    }
    replace(path, contents.as_bytes(), PUBLIC).map(|()| true)
}

/// Gives a file to the owner of `model`, if that can be done. A stock agent that returns does not run
/// as root, and must be able to write it.
pub(crate) fn own_like(path: &Path, model: &Path) {
    fs::metadata(model).and_then(|model| lchown(path, Some(model.uid()), Some(model.gid()))).ok();
}

/// Whether the file exists with exactly these contents.
pub(crate) fn holds(path: &Path, contents: &str) -> bool {
    fs::read(path).is_ok_and(|found| found == contents.as_bytes())
}

/// Whether the file was written after `other` was.
pub(crate) fn is_newer(path: &Path, other: &Path) -> bool {
    let written = |path| fs::metadata(path).and_then(|found| found.modified()).ok();
    written(path) > written(other)
}

/// The text of a file that may be missing or damaged; whatever cannot be read is left out.
pub(crate) fn salvage(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Removes a file, or a directory with all in it, if it exists.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    absent_is_fine(removed).with_context(|| format!("could not remove {}", path.display()))
}

/// The names in a directory; none if it does not exist.
pub(crate) fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Creates a directory and its missing parents so that anyone may enter them, whatever the umask.
///
/// Each gets its parent's owner: a stock agent that returns runs as the owner of `state_path`, and writes in them.
pub(crate) fn create_public_dir(path: &Path) -> io::Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_public_dir)?;
    match fs::create_dir(path) {
        Ok(()) => {
            let (parent, directory) = open_with_parent(path)?;
            directory.set_permissions(Permissions::from_mode(0o755))?;
            inherit_owner(&parent, &directory).ok();
            Ok(())
        }
        Err(_) if path.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}

/// Does for existing directories what [`create_public_dir`] does for new ones, if they are root's: for those that
/// lead from `state_path` to `directory`, and for those directly in it.
pub(crate) fn inherit_owners(directory: &Path, state_path: &Path) {
    let state_path = std::path::absolute(state_path).unwrap_or_else(|_| state_path.to_owned());
    let is_below = |path: &&Path| path.starts_with(&state_path) && *path != state_path;
    let mut paths: Vec<_> = directory.ancestors().take_while(is_below).map(Path::to_owned).collect();
    paths.reverse();
    paths.extend(names_in(directory).iter().map(|name| directory.join(name)));
    for path in paths {
        open_with_parent(&path).and_then(|(parent, directory)| inherit_owner(&parent, &directory)).ok();
    }
}

/// Opens a directory through its parent. The parent's owner may put a link in its place, which is refused.
fn open_with_parent(path: &Path) -> io::Result<(File, File)> {
    let path = std::path::absolute(path)?;
    let parent = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path.parent().unwrap_or(&path))?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = openat(&parent, path.file_name().unwrap_or(OsStr::new(".")), flags, Mode::empty())?;
    Ok((parent, directory.into()))
}

fn inherit_owner(parent: &File, child: &File) -> io::Result<()> {
    let model = parent.metadata()?;
    if model.uid() != 0 && child.metadata()?.uid() == 0 {
        fchown(child, Some(model.uid()), Some(model.gid()))?;
    }
    Ok(())
}

/// So that a hung file system holds no actor for ever.
const BLOCKING_TIMEOUT: Duration = Duration::from_secs(180);

/// Runs file work, or a long computation, off the thread that the actors share.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let done = tokio::time::timeout(BLOCKING_TIMEOUT, isospin_supervision::spawn_blocking(work)).await;
    done.with_context(|| format!("a file or the kernel did not answer in {BLOCKING_TIMEOUT:?}"))??
}

/// [`remove`], off the thread that the actors share.
pub(crate) async fn discard(path: PathBuf) -> Result<()> {
    blocking(move || remove(&path)).await
}

/// Whether any of the paths exists, asked off the thread that the actors share.
pub(crate) async fn any_exists(paths: Vec<PathBuf>) -> Result<bool> {
    blocking(move || Ok(paths.iter().any(|path| path.exists()))).await
}

fn absent_is_fine(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_file_is_closed_to_others_and_is_never_a_link() {
        let directory = tempfile::tempdir().unwrap();
        let [path, soft, hard] = ["log", "soft", "hard"].map(|name| directory.path().join(name));
        replace(&path, b"one\n", PUBLIC).unwrap();
        append_private(&path, b"two\n").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, OWNER_ONLY);
        std::os::unix::fs::symlink(&path, &soft).unwrap();
        assert!(append_private(&soft, b"three\n").is_err());
        fs::hard_link(&path, &hard).unwrap();
        assert!(append_private(&hard, b"four\n").is_err());
        assert_eq!(salvage(&path), "one\ntwo\n");
    }

    #[test]
    fn update_writes_only_what_differs_and_leaves_no_draft() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join("dhcp/network/host");
        assert!(update(&path, "one\n").unwrap());
        assert!(!update(&path, "one\n").unwrap());
        assert!(update(&path, "two\n").unwrap());
        assert_eq!(salvage(&path), "two\n");
        assert_eq!(names_in(path.parent().unwrap()), ["host"]);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, PUBLIC);
    }
}
