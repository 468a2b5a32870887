//! Our verdicts and oslo.policy's, with Neutron's checks.

use std::{borrow::Cow, collections::HashMap, convert::Infallible};

use fastrand::Rng;
use isospin_lab::{Result, Value, json};
use isospin_oslo::policy::{Check, Question, read_entries, verdict};
use serde_json::Map;

use crate::{
    oracle,
    seeded::{pick, rng, rule},
};

const FILES: usize = 3000;
const QUESTIONS: usize = 12;

/// The last three refer to other rules.
const CHECKS: &[&str] = &[
    "@",
    "!",
    "role:member",
    "role:Admin",
    "role:%(name)s",
    "project_id:%(project_id)s",
    "project_id:%(network:project_id)s",
    "project_id:%(network_project_id)s",
    "project_id:%(security_group:project_id)s",
    "field:networks:shared=True",
    "field:networks:shared=false",
    "field:networks:admin_state_up=1",
    "field:networks:name=admin",
    "field:port:device_owner=~^network:",
    "field:port:device_owner=~(dhcp|comp).+",
    "user_id:%(name)s",
    "user_id:u-%(project_id)s",
    "user_id:100%%",
    "domain_id:None",
    "is_admin:True",
    "is_admin:true",
    "service_roles:service",
    "missing:None",
    "'admin':%(name)s",
    "True:%(shared)s",
    "None:%(device_owner)s",
    "1400:%(mtu)s",
    "rule:inner",
    "rule:default",
    "rule:missing",
];

struct Case<'a> {
    rules: &'a HashMap<String, Check>,
    caller: &'a Value,
    target: &'a Value,
}

impl Question for Case<'_> {
    type Error = Infallible;

    fn rule(&self, name: &str) -> Option<&Check> {
        self.rules.get(name).or(self.rules.get("default"))
    }

    fn credentials(&self) -> &Map<String, Value> {
        self.caller.as_object().unwrap()
    }

    fn attribute(&self, name: &str) -> Result<Option<Cow<'_, Value>>, Infallible> {
        Ok(self.target.get(name).map(Cow::Borrowed))
    }

    fn parent_attribute(&self, parent: &str, name: &str) -> Result<Option<Value>, Infallible> {
        let id = self.target.get(format!("{parent}_id"));
        Ok(id.map(|id| json!({"project_id": id, "shared": id == "blue"})[name].clone()))
    }

    fn ask(&self, _: String) -> Result<bool, Infallible> {
        unreachable!("no rule has a URL")
    }
}

fn file(rng: &mut Rng) -> String {
    let simple = &CHECKS[..CHECKS.len() - 3];
    let mut asked = json!(rule(rng, CHECKS, 7));
    match rng.u8(..10) {
        0 => {
            let list = |rng: &mut Rng| Vec::from_iter((0..rng.u8(..3)).map(|_| *pick(rng, CHECKS)));
            asked = (0..rng.u8(..4)).map(|_| list(rng)).collect();
        }
        1 | 2 => {
            let text = asked.as_str().unwrap().to_owned();
            let mut words = Vec::from_iter(text.split(' '));
            let place = rng.usize(..words.len());
            let others = ["", "(", ")", "not", "and", "or", "@", "admin", "'role:a'", "\n"];
            words[place] = others[rng.usize(..others.len())];
            asked = words.join(" ").into();
        }
        _ => {}
    }
    let mut rules = json!({"asked": asked, "inner": rule(rng, simple, 3)});
    if rng.bool() {
        rules["default"] = rule(rng, simple, 2).into();
    }
    rules.to_string()
}

fn question(rng: &mut Rng) -> (Value, Value) {
    let projects = ["red", "blue"];
    let caller = json!({
        "project_id": pick(rng, &projects),
        "user_id": pick(rng, &["admin", "u-red", "100%"]),
        "roles": Vec::from_iter(["admin", "member", "reader"].into_iter().filter(|_| rng.bool())),
        "service_roles": Vec::from_iter(["service"].into_iter().filter(|_| rng.bool())),
        "is_admin": rng.bool(),
        "domain_id": null,
    });
    let mut target = json!({"project_id": pick(rng, &projects)});
    for (name, values) in [
        ("name", json!(["admin", "MEMBER", ""])),
        ("network_id", json!(projects)),
        ("security_group_id", json!(projects)),
        ("shared", json!([true, false])),
        ("admin_state_up", json!([true, false])),
        ("device_owner", json!(["network:dhcp", "compute:nova", null])),
        ("mtu", json!([1400, 1500])),
    ] {
        if rng.u8(..3) > 0 {
            target[name] = pick(rng, values.as_array().unwrap()).clone();
        }
    }
    (caller, target)
}

/// `None` if a rule does not parse.
fn ours(file: &str, questions: &[(Value, Value)]) -> Option<Vec<bool>> {
    let entries = read_entries(file.as_bytes()).unwrap().into_iter();
    let rules = entries.map(|entry| Some((entry.name, entry.check.ok()?))).collect::<Option<_>>()?;
    questions.iter().map(|(caller, target)| verdict("asked", &Case { rules: &rules, caller, target }).ok()).collect()
}

#[test]
fn verdicts_are_those_of_oslo_policy() -> Result<()> {
    let mut rng = rng();
    let mut case = || (file(&mut rng), Vec::from_iter((0..QUESTIONS).map(|_| question(&mut rng))));
    let cases = Vec::from_iter((0..FILES).map(|_| case()));
    let input = cases.iter().map(|(file, questions)| json!({"file": file, "questions": questions})).collect();
    let theirs: Vec<Option<Vec<bool>>> = serde_json::from_value(oracle("verdicts", &input)?)?;
    assert_eq!(theirs.len(), FILES);
    for ((file, questions), theirs) in cases.iter().zip(&theirs) {
        assert_eq!(&ours(file, questions), theirs, "{file} on {}", json!(questions));
    }
    let count = |wanted| theirs.iter().flatten().flatten().filter(|&&verdict| verdict == wanted).count();
    let (allowed, denied, unparsed) = (count(true), count(false), theirs.iter().filter(|it| it.is_none()).count());
    println!("{allowed} allowed, {denied} denied, {unparsed} files that do not parse");
    assert!(allowed > FILES && denied > FILES && unparsed > FILES / 20);
    Ok(())
}
