//! Reading all options, and refusing those that are wrong or contradict each other.

use isospin_oslo::config::{Assignment, Config, DEFAULT};

use super::{
    checks,
    reader::{RABBIT, Reader},
    report::ConfigError,
    role::Program,
    sections::Settings,
    server::ServicePlugin,
};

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
    let mut settings = read_once(program, config);
    let own_url = settings.notifications.transport_url.as_ref().filter(|_| settings.notifications.use_broker());
    if let (Some(url), Some(given)) = (own_url, settings.report.find("oslo_messaging_notifications", "transport_url")) {
        // The query of a URL sets options for its own connection only, so they are read again under the other URL.
        let (section, key) = (DEFAULT.to_owned(), given.option.to_owned());
        let (value, origin) = (url.expose().replace('$', "$$"), given.origin.clone());
        let mut config = config.clone();
        config.add_layer(vec![Assignment { section, key, value, origin }]);
        let Settings { rabbit, report, .. } = read_once(program, &config);
        let known = Vec::from_iter(settings.report.problems.iter().map(ToString::to_string));
        let more = report.problems.into_iter().filter(|it| it.section == RABBIT && !known.contains(&it.to_string()));
        settings.report.problems.extend(more);
        settings.notification_rabbit = Some(rabbit);
    }
    settings
}

fn read_once(program: &Program, config: &Config) -> Settings {
    let specs = Settings::specs();
    let reader = Reader::new(program, config, &specs);
    let mut settings = Settings::read(program.clone(), reader);
    if let Some(parameters) = &settings.database.connection_parameters {
        settings.database.connection.extend_query(parameters);
    }
    // As in Neutron, this plugin brings the one that it needs.
    if settings.server.service_plugins.contains(&ServicePlugin::ConntrackHelper) {
        settings.server.service_plugins.push(ServicePlugin::Router);
    }
    let contradictions = checks::contradictions(&settings);
    settings.report.problems.extend(contradictions);
    settings
}
