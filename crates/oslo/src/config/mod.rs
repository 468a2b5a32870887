//! oslo.config: its INI dialect, the order in which files and variables override each other, and `$name` substitution.
//!
//! This module yields text and where it came from. Which options exist, and their types, is the caller's business.

mod files;
mod ini;
mod substitute;

use std::{fmt, path::PathBuf};

pub use files::{Source, default_directories, default_files};
pub use substitute::{Reference, SubstitutionError, substitute};

/// The only section whose name is case-sensitive.
pub const DEFAULT: &str = "DEFAULT";

/// Where a value was given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// A line of a file, counted from 1.
    File(PathBuf, usize),
    /// The environment variable of this name.
    Environment(String),
    /// An argument.
    CommandLine,
    /// Nowhere: the value is the program's own.
    Default,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Environment(name) => write!(f, "environment variable {name}"),
            Self::CommandLine => f.write_str("command line"),
            Self::Default => f.write_str("default"),
        }
    }
}

/// One `key = value`, before substitution.
#[derive(Clone, PartialEq, Eq)]
pub struct Assignment {
    /// [`DEFAULT`], or a name in lower case.
    pub section: String,
    /// The option's name as written.
    pub key: String,
    /// The text without its quotes; continuation lines are joined by newlines.
    pub value: String,
    /// Where it was given.
    pub origin: Origin,
}

/// Leaves out the value, which may be a password.
impl fmt::Debug for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {} ({})", self.section, self.key, self.origin)
    }
}

/// A file that cannot be used. No message quotes a line, since it may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The file or directory could not be read.
    #[error("{}: cannot be read: {cause}", path.display())]
    Unreadable {
        /// The file or directory.
        path: PathBuf,
        /// The system's reason.
        cause: std::io::Error,
    },
    /// A line breaks the syntax.
    #[error("{origin}: {reason}")]
    Syntax {
        /// The line.
        origin: Origin,
        /// What is wrong with it.
        reason: &'static str,
    },
}

/// Assignments in layers, each overriding those added before it.
#[derive(Debug, Clone, Default)]
pub struct Config {
    layers: Vec<Vec<Assignment>>,
    files: Vec<PathBuf>,
}

impl Config {
    /// Adds a file, or each `*.conf` of a directory in name order.
    pub fn add_source(&mut self, source: &Source) -> Result<(), FileError> {
        for path in source.files()? {
            let text = files::read_text(&path)?;
            self.add_text(path, &text)?;
        }
        Ok(())
    }

    /// Adds `text` as though it had been read from `path`.
    pub fn add_text(&mut self, path: PathBuf, text: &str) -> Result<(), FileError> {
        self.layers.push(ini::parse(&path, text)?);
        self.files.push(path);
        Ok(())
    }

    /// Adds those of `variables` that have the form `OS_<SECTION>__<OPTION>`.
    pub fn add_environment(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let assignment = |(name, value): (String, String)| {
            let (section, key) = name.strip_prefix("OS_")?.split_once("__")?;
            let (section, key) = (section_name(section), key.to_lowercase());
            Some(Assignment { section, key, value, origin: Origin::Environment(name) })
        };
        self.add_layer(variables.into_iter().filter_map(assignment).collect());
    }

    /// Adds assignments from elsewhere, such as the command line.
    pub fn add_layer(&mut self, assignments: Vec<Assignment>) {
        self.layers.push(assignments);
    }

    /// Forgets the assignments that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&Assignment) -> bool) {
        for layer in &mut self.layers {
            layer.retain(&keep);
        }
    }

    /// The assignment in force for an option that goes by `names`, given as (section, key), current name first.
    ///
    /// The last layer that has any of the names decides. Within it a newer name beats an older one wherever it stands.
    pub fn get(&self, names: &[(&str, &str)]) -> Option<&Assignment> {
        self.layers.iter().rev().find_map(|layer| {
            names.iter().find_map(|&(section, key)| layer.iter().rfind(|a| a.section == section && a.key == key))
        })
    }

    /// Every assignment, overridden or not, in the order read.
    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.layers.iter().flatten()
    }

    /// The files, in the order read.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }
}

/// A section's name as [`Assignment`]s have it.
pub fn section_name(written: &str) -> String {
    if written == DEFAULT { DEFAULT.to_owned() } else { written.to_lowercase() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [(&str, &str); 2] = [("ml2", "new"), ("ml2", "old")];

    fn layered(texts: &[&str]) -> Config {
        let mut config = Config::default();
        for (number, text) in texts.iter().enumerate() {
            config.add_text(format!("{number}.conf").into(), text).unwrap();
        }
        config
    }

    #[test]
    fn the_last_file_wins_even_with_an_old_name() {
        let config = layered(&["[ml2]\nnew = 1", "[ml2]\nold = 2\nold = 3"]);
        let found = config.get(&NAMES).unwrap();
        assert_eq!((found.value.as_str(), found.origin.to_string().as_str()), ("3", "1.conf:3"));
    }

    #[test]
    fn within_a_file_the_new_name_wins() {
        assert_eq!(layered(&["[ml2]\nnew = 1\nold = 2"]).get(&NAMES).unwrap().value, "1");
    }

    #[test]
    fn sections_do_not_inherit_from_default() {
        assert!(layered(&["[DEFAULT]\nnew = 1"]).get(&NAMES).is_none());
    }

    #[test]
    fn variables_override_files() {
        let mut config = layered(&["[ml2]\nnew = 1"]);
        let variables = [("OS_ML2__NEW", "2"), ("OS_DEFAULT__HOST", "h"), ("OS_PASSWORD", "x")];
        config.add_environment(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert_eq!(config.get(&NAMES).unwrap().value, "2");
        assert_eq!(config.get(&[(DEFAULT, "host")]).unwrap().value, "h");
        assert_eq!(config.assignments().count(), 3);
    }
}
