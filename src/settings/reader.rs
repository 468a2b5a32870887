//! From layered text to `Settings`, noting where each value came from.

use std::{path::PathBuf, ptr};

use isospin_oslo::config::{Assignment, Config, DEFAULT, Origin, SubstitutionError, substitute};

use super::{
    auth_section,
    defaults::STANDALONE,
    foreign,
    report::{InEffect, Remark, Report, Verdict},
    role::{Program, SERVER},
    spec::Spec,
    value::{MASK, Value, has_comment},
};

pub(super) const RABBIT: &str = "oslo_messaging_rabbit";

pub(super) struct Reader<'a> {
    program: &'a Program,
    config: Config,
    specs: &'a [Spec],
    next: usize,
    report: Report,
    /// What an `auth_section` has taken from a section that nothing else reads.
    borrowed: Vec<Assignment>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(program: &'a Program, config: &Config, specs: &'a [Spec]) -> Self {
        let mut reader =
            Self { program, config: config.clone(), specs, next: 0, report: Report::default(), borrowed: Vec::new() };
        reader.apply_transport_query();
        if program.has_any(SERVER) {
            reader.borrowed = auth_section::apply(&mut reader.config, &mut reader.report);
        }
        reader
    }

    /// The value of the next option; its default if it is wrong or belongs to another role.
    pub(super) fn next_option<T: Value>(&mut self) -> T {
        let spec = &self.specs[self.next];
        self.next += 1;
        let (section, option) = spec.names[0];
        let relevant = self.program.has_any(spec.roles);
        let mut given = self.config.get(&spec.names).filter(|_| relevant).cloned();
        if let Some(last) = given.as_mut().filter(|_| spec.repeatable) {
            let all = self.config.assignments().filter(|a| a.section == section && a.key == option);
            last.value = all.map(|assignment| assignment.value.as_str()).collect::<Vec<_>>().join(",");
        }
        let given = given.unwrap_or_else(|| Assignment {
            section: section.to_owned(),
            key: option.to_owned(),
            value: self.default(spec),
            origin: Origin::Default,
        });
        match self.convert::<T>(spec, &given.value) {
            Ok((value, text, shown)) => {
                if relevant {
                    let Spec { help, reloadable, .. } = *spec;
                    let (origin, unmasked) = (given.origin, text.into());
                    let entry = InEffect { section, option, value: shown, origin, help, reloadable, unmasked };
                    self.report.in_effect.push(entry);
                }
                value
            }
            Err(reason) => {
                // A default can only be spoilt by an option that it refers to, which has its own remark.
                if given.origin != Origin::Default {
                    self.report.problems.push(Remark::on(&given, Verdict::of_refusal(&reason), reason));
                }
                T::parse(spec.default).expect("every declared default is valid")
            }
        }
    }

    /// Accounts for the assignments that no option took.
    pub(super) fn finish(mut self) -> Report {
        self.report.files = self.config.files().to_vec();
        for assignment in self.config.assignments().filter(|&assignment| !self.borrowed.contains(assignment)) {
            let name = (assignment.section.as_str(), assignment.key.as_str());
            let spec = self.spec(name);
            let winner = self.config.get(spec.map_or(&[name][..], |spec| &spec.names)).unwrap_or(assignment);
            let repeatable = spec.map_or(foreign::REPEATABLE.contains(&name), |spec| spec.repeatable);
            let (verdict, reason) = match spec {
                _ if !repeatable && !ptr::eq(winner, assignment) => {
                    (Verdict::Overridden, format!("overridden by {}", winner.origin))
                }
                Some(spec) if self.program.has_any(spec.roles) => continue,
                Some(spec) => foreign::other_role(spec.roles),
                None => foreign::judge(assignment, self.program, self.specs),
            };
            let refused = matches!(verdict, Verdict::Unsupported | Verdict::Invalid);
            let list = if refused { &mut self.report.problems } else { &mut self.report.ignored };
            list.push(Remark::on(assignment, verdict, reason));
        }
        self.report
    }

    /// The value, text that differs only if the value does, and text that may be shown.
    fn convert<T: Value>(&self, spec: &Spec, written: &str) -> Result<(T, String, String), String> {
        let (text, borrows_secret) = self.resolve(written, spec.names[0].0).map_err(|error| match error {
            SubstitutionError::Unknown(_) if T::SECRET => {
                "what follows a $ in it names no option; write $$ for a dollar sign".to_owned()
            }
            error => error.to_string(),
        })?;
        let masked = borrows_secret && !T::SECRET;
        let value = T::parse(&text).and_then(|value| within_bounds(spec, &text).map(|()| value));
        match value {
            Ok(value) => {
                let shown = T::show(&text);
                Ok(if T::SECRET {
                    (value, text, shown)
                } else if masked {
                    (value, text, MASK.to_owned())
                } else {
                    (value, shown.clone(), shown)
                })
            }
            Err(reason) if T::SECRET => Err(reason),
            Err(_) if masked => Err("is wrong once the secret that it refers to is filled in".to_owned()),
            Err(reason) => Err(explain(&text, &reason)),
        }
    }

    /// Substitutes, and says whether a secret was drawn in.
    fn resolve(&self, written: &str, section: &str) -> Result<(String, bool), SubstitutionError> {
        let mut secret = false;
        let text = substitute(written, section, &mut |reference| {
            let name = (reference.section, reference.key);
            let Some(spec) = self.spec(name) else { return Some(self.config.get(&[name])?.value.clone()) };
            secret |= spec.secret;
            Some(self.config.get(&spec.names).map_or_else(|| self.default(spec), |given| given.value.clone()))
        })?;
        Ok((text, secret))
    }

    fn spec(&self, name: (&str, &str)) -> Option<&Spec> {
        self.specs.iter().find(|spec| spec.names.contains(&name))
    }

    fn default(&self, spec: &Spec) -> String {
        let standalone = *self.program == Program::Standalone;
        let privileged = nix::unistd::geteuid().is_root();
        match spec.names[0] {
            (DEFAULT, "host") => nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            (DEFAULT, "bind_host") if self.lacks_authentication() => "127.0.0.1".to_owned(),
            (DEFAULT, "state_path") if standalone => {
                let personal = personal_state_directory().filter(|_| !privileged);
                personal.unwrap_or_else(|| "/var/lib".into()).join("isospin").to_string_lossy().replace('$', "$$")
            }
            ("isospin", "run_dir") if standalone && !privileged => "$state_path/run".to_owned(),
            name => {
                let own = STANDALONE.iter().find(|&&(section, key, _)| standalone && (section, key) == name);
                own.map_or(spec.default, |&(.., value)| value).to_owned()
            }
        }
    }

    fn lacks_authentication(&self) -> bool {
        self.resolve("$auth_strategy", DEFAULT).is_ok_and(|(strategy, _)| strategy.trim() == "noauth")
    }

    /// The query of `transport_url` overrides `[oslo_messaging_rabbit]`.
    fn apply_transport_query(&mut self) {
        let Some(given) = self.config.get(&[(DEFAULT, "transport_url")]) else { return };
        let Ok((url, _)) = self.resolve(&given.value, DEFAULT) else { return };
        let Some((_, query)) = url.rsplit('@').next().and_then(|place| place.split_once('?')) else { return };
        let overrides = form_urlencoded::parse(query.as_bytes()).map(|(key, value)| Assignment {
            section: RABBIT.to_owned(),
            key: key.into_owned(),
            value: value.replace('$', "$$"),
            origin: given.origin.clone(),
        });
        let overrides = overrides.collect();
        self.config.add_layer(overrides);
    }
}

fn personal_state_directory() -> Option<PathBuf> {
    std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".local/state")))
}

fn within_bounds(spec: &Spec, text: &str) -> Result<(), String> {
    match (&spec.bounds, f64::parse(text)) {
        (Some(bounds), Ok(number)) if !bounds.contains(&number) => Err(if bounds.end().is_finite() {
            format!("expected {} to {}", bounds.start(), bounds.end())
        } else {
            format!("expected {} or more", bounds.start())
        }),
        _ => Ok(()),
    }
}

fn explain(text: &str, reason: &str) -> String {
    let mut lines = text.lines();
    let first = lines.next().unwrap_or_default();
    // The swallowed line may set a password, so neither it nor a reason that could quote it is shown.
    if lines.any(|line| line.contains('=') || line.contains(": ")) {
        "the indented line below continues this value; remove the indent if it is an option".to_owned()
    } else if has_comment(first) {
        format!("{text:?}: {reason} (a comment needs a line of its own)")
    } else {
        format!("{text:?}: {reason}")
    }
}
