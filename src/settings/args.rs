//! The arguments that say where the configuration is, as Neutron's programs take them.

use std::{env, path::PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use isospin_oslo::config::{
    Assignment, Config, DEFAULT, FileError, Origin, Source, default_directories, default_files,
};

use super::{load, report::ConfigError, role::Program, sections::Settings};

const PROJECT: &str = "neutron";

/// Arguments that set the `[DEFAULT]` option of their name, with their other spelling and help.
/// Those without help are there because stock unit files pass them.
const VALUED: [(&str, &str, &str); 6] = [
    ("state_path", "state_path", "Keep state in this directory"),
    ("log_file", "logfile", "Log to this file"),
    ("log_dir", "logdir", "Log to a file in this directory"),
    ("log_config_append", "log-config", ""),
    ("log_date_format", "log_date_format", ""),
    ("syslog_log_facility", "syslog_log_facility", ""),
];

/// The same for flags, each of which has a `--no` twin.
const FLAGS: [(&str, &str); 5] =
    [("debug", "Log in detail"), ("use_syslog", ""), ("use_journal", ""), ("use_json", ""), ("watch_log_file", "")];

/// `--config-file`, `--config-dir` and their kin. Written out because the first two interleave.
#[derive(Debug, Clone, Default)]
pub(crate) struct ConfigArgs {
    sources: Vec<Source>,
    overrides: Vec<Assignment>,
}

impl ConfigArgs {
    /// Reads the configuration afresh, and refuses one that `program` cannot run with.
    pub(crate) fn load(&self, program: &Program) -> Result<Settings, ConfigError> {
        self.inspect(program)?.checked()
    }

    /// Like `load`, but leaves wrong and unsupported options in the report, with their defaults in effect.
    pub(crate) fn inspect(&self, program: &Program) -> Result<Settings, FileError> {
        let mut config = Config::default();
        for source in self.default_sources(program).iter().chain(&self.sources) {
            config.add_source(source)?;
        }
        let variables = env::vars_os().map(|(name, value)| (name.into_string(), value.into_string()));
        config.add_environment(variables.filter_map(|(name, value)| name.ok().zip(value.ok())));
        config.add_layer(self.overrides.clone());
        Ok(load::read(program, &config))
    }

    pub(crate) fn names_files(&self) -> bool {
        !self.sources.is_empty()
    }

    fn default_sources(&self, program: &Program) -> Vec<Source> {
        let Program::Roles(roles) = program else { return Vec::new() };
        let programs: Vec<&str> = roles.iter().map(|role| role.stock_program()).collect();
        let home = env::home_dir();
        let mut sources = Vec::new();
        if !self.sources.iter().any(|source| matches!(source, Source::File(_))) {
            sources.extend(default_files(PROJECT, &programs, home.as_deref()));
        }
        if !self.sources.iter().any(|source| matches!(source, Source::Directory(_))) {
            sources.extend(default_directories(PROJECT, &programs, home.as_deref()));
        }
        sources
    }
}

impl clap::Args for ConfigArgs {
    fn augment_args(command: Command) -> Command {
        let named = |id: String, help: &'static str| {
            Arg::new(id.clone()).long(id.replace('_', "-")).help(help).hide(help.is_empty())
        };
        let paths = |id: &str, help| {
            named(id.to_owned(), help).value_name("PATH").value_parser(value_parser!(PathBuf)).action(ArgAction::Append)
        };
        let valued = VALUED
            .map(|(id, alias, help)| named(id.to_owned(), help).alias(alias).value_name("PATH").overrides_with(id));
        let flags = FLAGS.into_iter().flat_map(|(id, help)| {
            let on = named(id.to_owned(), help).short((id == "debug").then_some('d'));
            [on, named(format!("no{id}"), "").overrides_with(id)].map(|flag| flag.action(ArgAction::SetTrue))
        });
        command
            .arg(paths("config_file", "Read this file; later files and directories override earlier ones"))
            .arg(paths("config_dir", "Read each *.conf in this directory, in name order"))
            .args(valued)
            .args(flags)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ConfigArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let positioned = |id, source: fn(PathBuf) -> Source| {
            let paths = matches.get_many::<PathBuf>(id).into_iter().flatten().cloned();
            matches.indices_of(id).into_iter().flatten().zip(paths.map(source))
        };
        let mut sources: Vec<_> =
            positioned("config_file", Source::File).chain(positioned("config_dir", Source::Directory)).collect();
        sources.sort_by_key(|&(position, _)| position);

        let valued =
            VALUED.iter().filter_map(|&(id, ..)| Some((id, matches.get_one::<String>(id)?.replace('$', "$$"))));
        let flags = FLAGS.iter().filter_map(|&(id, _)| {
            let on = matches.get_flag(id);
            (on || matches.get_flag(&format!("no{id}"))).then(|| (id, on.to_string()))
        });
        let overrides = valued.chain(flags).map(|(key, value)| Assignment {
            section: DEFAULT.to_owned(),
            key: key.to_owned(),
            value,
            origin: Origin::CommandLine,
        });
        Ok(Self { sources: sources.into_iter().map(|(_, source)| source).collect(), overrides: overrides.collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
