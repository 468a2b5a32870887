//! Turns files into rules, and refuses those that would not be enforced as they are meant.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use isospin_oslo::{
    config::Origin,
    policy::{Entry, read_entries},
};
use serde::Serialize;

use super::{
    built_in::BuiltIn,
    files::Files,
    mistakes::Judge,
    rules::{Rules, parse_default},
};
use crate::settings::{Remark, Settings, Verdict};

/// Looking for near misses takes time for each.
const MOST_RULES: usize = 5000;

/// What the files mean.
#[derive(Default, Serialize)]
pub(crate) struct Review {
    pub files: Vec<PathBuf>,
    /// The rules in force that are not the default.
    pub differences: Vec<Difference>,
    #[serde(skip)]
    pub ignored: Vec<Remark>,
    /// With any of these, the files must not be used.
    #[serde(skip)]
    pub problems: Vec<Remark>,
    /// `None` if nothing is overridden.
    #[serde(skip)]
    pub(super) rules: Option<Rules>,
}

#[derive(Serialize)]
pub(crate) struct Difference {
    pub name: String,
    pub rule: String,
    /// `None` for a name that has no default.
    pub default: Option<String>,
    pub origin: String,
}

/// The last entry of each name.
type Given<'a> = BTreeMap<String, (&'a Path, Entry)>;

pub(crate) fn review(built_in: &BuiltIn, settings: &Settings, files: &Files) -> Review {
    let mut review = Review { files: files.read.iter().map(|(path, _)| path.clone()).collect(), ..Review::default() };
    review.unread(files);
    let given = review.entries(files);
    if !review.problems.is_empty() || (given.is_empty() && settings.policy.has_default_rules()) {
        return review;
    }
    let checks = given.iter().filter_map(|(name, (_, entry))| Some((name.as_str(), entry.check.as_ref().ok()?)));
    let checks = BTreeMap::from_iter(checks);
    let rules = match Rules::new(built_in, &settings.policy, &checks) {
        Ok(rules) => rules,
        Err(fault) => {
            // The defaults alone have no fault, so a file's rule is on the way or is referred to from it.
            let culprit = fault.way.iter().find_map(|name| given.get(name)).or(given.values().next());
            let origin = culprit.map_or(Origin::Default, |(path, entry)| at(path, entry.line));
            let name = culprit.map_or("policy_default_rule", |(_, entry)| &entry.name);
            review.add(remark(origin, name, Verdict::Invalid, fault.reason));
            return review;
        }
    };
    let judge = Judge::new(built_in, &rules, &checks, &settings.policy.policy_default_rule);
    for (name, (path, entry)) in &given {
        let (origin, check, default) = (at(path, entry.line), checks[name.as_str()], judge.defaults.get(name.as_str()));
        let is_default = default.is_some_and(|default| parse_default(default) == *check);
        let of_name = if is_default { None } else { judge.name(name) };
        if !is_default && of_name.is_none() {
            let (rule, default, origin) = (entry.shown.clone(), default.cloned(), origin.to_string());
            review.differences.push(Difference { name: name.clone(), rule, default, origin });
        }
        let of_checks = check.leaves().into_iter().filter_map(|leaf| judge.check(name, leaf));
        for (verdict, reason) in of_name.into_iter().chain(of_checks.take(5)) {
            review.add(remark(origin.clone(), name, verdict, reason));
        }
    }
    review.rules = Some(rules);
    review
}

fn at(path: &Path, line: usize) -> Origin {
    Origin::File(path.to_owned(), line)
}

fn remark(origin: Origin, name: &str, verdict: Verdict, reason: impl Into<String>) -> Remark {
    let option = name.chars().take(200).flat_map(char::escape_debug).collect();
    Remark { section: "policy".to_owned(), option, origin, verdict, reason: reason.into() }
}

impl Review {
    fn add(&mut self, remark: Remark) {
        let is_problem = matches!(remark.verdict, Verdict::Invalid | Verdict::Unsupported);
        if is_problem { &mut self.problems } else { &mut self.ignored }.push(remark);
    }

    fn unread(&mut self, files: &Files) {
        for (path, first) in &files.shadowed {
            let reason = format!("it is not read, because {} is found first", first.display());
            self.add(remark(at(path, 1), "file", Verdict::Unknown, reason));
        }
        if let Some(path) = &files.closed {
            let reason = "this user may not enter it, so any policy files there are not read";
            self.add(remark(at(path, 1), "file", Verdict::Unknown, reason));
        }
        let is_empty = |bytes: &Vec<u8>| read_entries(bytes).is_ok_and(|entries| entries.is_empty());
        if let Some((path, _)) = files.fallback.as_ref().filter(|(_, bytes)| !bytes.as_ref().is_ok_and(is_empty)) {
            let reason = "only older releases of Neutron read it unasked; name it in [oslo_policy] policy_file, or \
                          remove it";
            self.add(remark(at(path, 1), "file", Verdict::Invalid, reason));
        }
    }

    fn entries<'a>(&mut self, files: &'a Files) -> Given<'a> {
        let mut given = Given::new();
        for (path, bytes) in &files.read {
            let entries = match bytes {
                Ok(bytes) => read_entries(bytes).map_err(|error| (error.line, error.reason)),
                Err(reason) => Err((1, format!("cannot be read: {reason}"))),
            };
            let entries = entries.and_then(|entries| match entries.get(MOST_RULES.saturating_sub(given.len())) {
                Some(entry) => Err((entry.line, format!("the files have more than {MOST_RULES} rules"))),
                None => Ok(entries),
            });
            let entries = entries.unwrap_or_else(|(line, reason)| {
                self.add(remark(at(path, line), "file", Verdict::Invalid, reason));
                Vec::new()
            });
            for entry in entries {
                let origin = at(path, entry.line);
                if let Err(reason) = &entry.check {
                    self.add(remark(origin.clone(), &entry.name, Verdict::Invalid, reason));
                }
                if let Some((path, earlier)) = given.insert(entry.name.clone(), (path, entry)) {
                    let reason = format!("given again at {origin}");
                    self.add(remark(at(path, earlier.line), &earlier.name, Verdict::Overridden, reason));
                }
            }
        }
        given
    }
}
