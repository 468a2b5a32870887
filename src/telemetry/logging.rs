//! Where log lines go, in which form, and how many of them.

use std::{
    env,
    fs::{File, OpenOptions},
    io::{self, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, PoisonError, RwLock},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracing::{Level, Metadata};
use tracing_subscriber::{
    Layer,
    filter::filter_fn,
    fmt::{self, MakeWriter, writer::BoxMakeWriter},
    layer::SubscriberExt,
};

use super::{
    journal,
    structured::{Fields, Structured},
};
use crate::settings::{LogFormat, Settings};

static LEVEL: RwLock<LogLevel> = RwLock::new(LogLevel::Info);
static LOG_FILE: OnceLock<LogFile> = OnceLock::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl LogLevel {
    pub(crate) fn configured(settings: &Settings) -> Self {
        if settings.common.debug { Self::Debug } else { Self::Info }
    }

    pub(crate) fn current() -> Self {
        *LEVEL.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn apply(self) {
        *LEVEL.write().unwrap_or_else(PoisonError::into_inner) = self;
        tracing::callsite::rebuild_interest_cache();
    }
}

impl From<LogLevel> for Level {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::ERROR,
            LogLevel::Warn => Self::WARN,
            LogLevel::Info => Self::INFO,
            LogLevel::Debug => Self::DEBUG,
            LogLevel::Trace => Self::TRACE,
        }
    }
}

pub(crate) fn start(settings: &Settings) -> Result<()> {
    LogLevel::configured(settings).apply();
    let path = log_path(settings);
    let coloured = path.is_none() && io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    let writer = match &path {
        Some(path) => {
            let opened = LogFile { path: path.clone(), file: RwLock::new(open(path)?) };
            let log = LOG_FILE.get_or_init(|| opened);
            BoxMakeWriter::new(|| log.file.read().unwrap_or_else(PoisonError::into_inner).clone())
        }
        None => BoxMakeWriter::new(io::stderr),
    };
    let layer = match settings.isospin.log_format {
        LogFormat::Json => Structured(move |fields: &Fields, level| {
            drop(writer.make_writer().write_all(fields.json_line(level).as_bytes()))
        })
        .boxed(),
        LogFormat::Journal => journal::open()
            .map(Structured)
            .context("[isospin] log_format is journal, but journald does not answer")?
            .boxed(),
        LogFormat::Auto
            if path.is_none()
                && stderr_is_the_journal()
                && let Ok(journal) = journal::open().map(Structured) =>
        {
            journal.boxed()
        }
        LogFormat::Auto | LogFormat::Text => {
            let lines = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
            lines.compact().with_ansi(coloured).boxed()
        }
    };
    // Not `try_init`, which would bring every record of the `log` crate here only to be dropped.
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer.with_filter(filter_fn(is_wanted))),
    )?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{}", panic.to_string().replace('\n', " "))));
    Ok(())
}

/// Moves on to a new file after log rotation.
pub(crate) fn reopen() -> Result<()> {
    if let Some(log) = LOG_FILE.get() {
        *log.file.write().unwrap_or_else(PoisonError::into_inner) = open(&log.path)?;
    }
    Ok(())
}

/// Other crates are never heard: in detail they print frames with tokens in them, and their errors reach us as values.
/// Spans stay on at every level, because an actor's span is made once and must still be there when the level is raised.
fn is_wanted(metadata: &Metadata<'_>) -> bool {
    let level = Level::from(LogLevel::current());
    let level = if metadata.is_span() { level.max(Level::INFO) } else { level };
    metadata.target().starts_with("isospin") && *metadata.level() <= level
}

/// The variable is inherited, so it counts only if it describes this process's own standard error.
fn stderr_is_the_journal() -> bool {
    let stderr = rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stderr.is_ok_and(|stderr| env::var("JOURNAL_STREAM") == Ok(stderr))
}

fn log_path(settings: &Settings) -> Option<PathBuf> {
    let common = &settings.common;
    match (&common.log_dir, &common.log_file) {
        (Some(directory), Some(file)) => Some(directory.join(file)),
        (Some(directory), None) => Some(directory.join(format!("isospin-{}.log", settings.program.name()))),
        (None, file) => file.clone(),
    }
}

struct LogFile {
    path: PathBuf,
    file: RwLock<Arc<File>>,
}

fn open(path: &Path) -> Result<Arc<File>> {
    let file = OpenOptions::new().create(true).append(true).mode(0o640).open(path);
    Ok(Arc::new(file.with_context(|| format!("could not open the log file {}", path.display()))?))
}
