//! Finding and decoding files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::FileError;

/// A `--config-file` or a `--config-dir`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// One file.
    File(PathBuf),
    /// Each `*.conf` in a directory.
    Directory(PathBuf),
}

impl Source {
    pub(super) fn files(&self) -> Result<Vec<PathBuf>, FileError> {
        match self {
            Self::File(path) => Ok(vec![path.clone()]),
            Self::Directory(path) => conf_files(path).map_err(unreadable(path)),
        }
    }
}

/// The files read when no `--config-file` is given: `<project>.conf`, then each `<program>.conf`.
pub fn default_files(project: &str, programs: &[&str], home: Option<&Path>) -> Vec<Source> {
    search(project, programs, home, "conf").into_iter().map(Source::File).collect()
}

/// The directories read when no `--config-dir` is given: `<project>.conf.d`, then each `<program>.conf.d`.
pub fn default_directories(project: &str, programs: &[&str], home: Option<&Path>) -> Vec<Source> {
    search(project, programs, home, "conf.d").into_iter().map(Source::Directory).collect()
}

fn search(project: &str, programs: &[&str], home: Option<&Path>, extension: &str) -> Vec<PathBuf> {
    let personal = home.into_iter().flat_map(|home| [home.join(format!(".{project}")), home.to_owned()]);
    let places: Vec<PathBuf> = personal.chain([Path::new("/etc").join(project), "/etc".into()]).collect();
    std::iter::once(project)
        .chain(programs.iter().copied())
        .filter_map(move |name| {
            places.iter().map(|place| place.join(format!("{name}.{extension}"))).find(|path| path.exists())
        })
        .collect()
}

fn conf_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.as_encoded_bytes();
        if name.ends_with(b".conf") && !name.starts_with(b".") {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Decodes leniently, so that a stray byte in a comment is harmless; the parser refuses one anywhere else.
pub(super) fn read_text(path: &Path) -> Result<String, FileError> {
    let bytes = fs::read(path).map_err(unreadable(path))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> FileError {
    |cause| FileError::Unreadable { path: path.to_owned(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_gives_its_visible_conf_files_in_name_order() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["20.conf", "10.conf", "30.ini", ".40.conf", "50.conf.bak"] {
            fs::write(directory.path().join(name), "").unwrap();
        }
        let files = Source::Directory(directory.path().to_owned()).files().unwrap();
        assert_eq!(files, ["10.conf", "20.conf"].map(|name| directory.path().join(name)));
    }

    #[test]
    fn each_default_file_comes_from_the_first_place_that_has_it() {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join(".unheard-of")).unwrap();
        let found = [".unheard-of/unheard-of.conf", "its-agent.conf"].map(|name| home.path().join(name));
        for path in found.iter().chain([&home.path().join("unheard-of.conf")]) {
            fs::write(path, "").unwrap();
        }
        assert_eq!(default_files("unheard-of", &["its-agent"], Some(home.path())), found.map(Source::File));
    }

    #[test]
    fn utf16_is_recognised_by_its_mark() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}[é]".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
        assert_eq!(read_text(file.path()).unwrap(), "[é]");
    }
}
