//! Reading all options, and refusing those that are wrong or contradict each other.

use isospin_oslo::config::Config;

use super::{checks, reader::Reader, report::ConfigError, role::Program, sections::Settings};

impl Settings {
    /// From files that have been read already.
    pub fn from_config(program: &Program, config: &Config) -> Result<Self, ConfigError> {
        read(program, config).checked()
    }

    /// The defaults of `standalone`, overridden by `text`.
    #[cfg(test)]
    pub(crate) fn for_tests(text: &str) -> Self {
        Self::from_text(&Program::Standalone, text).checked().unwrap()
    }

    #[cfg(test)]
    pub(super) fn from_text(program: &Program, text: &str) -> Self {
        let mut config = Config::default();
        config.add_text("test.conf".into(), text).unwrap();
        read(program, &config)
    }

    pub(crate) fn checked(self) -> Result<Self, ConfigError> {
        if self.report.problems.is_empty() { Ok(self) } else { Err(ConfigError::Options(self.report.problems)) }
    }
}

pub(super) fn read(program: &Program, config: &Config) -> Settings {
    let specs = Settings::specs();
    let reader = Reader::new(program, config, &specs);
    let mut settings = Settings::read(program.clone(), reader);
    let contradictions = checks::contradictions(&settings);
    settings.report.problems.extend(contradictions);
    settings
}
