use std::{borrow::Cow, convert::Infallible};

use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::*;

/// A member of `red`, and a port of `blue` on a shared network of `red`.
struct Example {
    rule: Check,
    owner: Check,
    credentials: Value,
    target: Value,
}

impl Question for Example {
    type Error = Infallible;

    fn rule(&self, name: &str) -> Option<&Check> {
        [("asked", &self.rule), ("sg_owner", &self.owner)].into_iter().find(|it| it.0 == name).map(|it| it.1)
    }

    fn credentials(&self) -> &Map<String, Value> {
        self.credentials.as_object().unwrap()
    }

    fn attribute(&self, name: &str) -> Result<Option<Cow<'_, Value>>, Infallible> {
        Ok(self.target.get(name).map(Cow::Borrowed))
    }

    fn parent_attribute(&self, parent: &str, name: &str) -> Result<Option<Value>, Infallible> {
        Ok(json!({"network": {"project_id": "red", "shared": true}})[parent].get(name).cloned())
    }

    fn ask(&self, url: String) -> Result<bool, Infallible> {
        Ok(url == "http://judge/a%2Fb" || url.ends_with("%2E"))
    }
}

fn allows(rule: &str) -> bool {
    let example = Example {
        rule: parse(rule).unwrap(),
        owner: parse("project_id:%(security_group:project_id)s").unwrap(),
        credentials: json!({"roles": ["member"], "project_id": "red", "user_id": "u", "is_admin": false}),
        target: json!({"project_id": "blue", "name": "a/b", "dots": "..", "up": true, "mtu": 1500, "host": null, "role": "MEMBER"}),
    };
    verdict("asked", &example).unwrap()
}

#[test]
fn rules_that_allow() {
    for rule in [
        "",
        "role:Member",
        "role:%(role)s",
        "@ or ! and !",
        "NOT ! And (( ! OR @ ))",
        "project_id:%(network:project_id)s",
        "not rule:sg_owner",
        "field:networks:shared=True",
        "field:ports:up=true and field:ports:mtu=1500 and field:ports:name=~a/",
        "user_id:u and is_admin:False",
        "'a/b':%(name)s and True:%(up)s and None:%(host)s and 1500:%(mtu)s",
        "http://judge/%(name)s",
    ] {
        assert!(allows(rule), "{rule}");
    }
}

#[test]
fn rules_that_deny() {
    for rule in [
        "!",
        "role:admin",
        "(@ or !) and !",
        "not @ and !",
        "rule:missing",
        "project_id:%(project_id)s",
        "project_id:%(security_group:project_id)s or @",
        "field:ports:name=~b",
        "field:ports:host=None",
        "user_id:%(missing)s",
        "not http://judge/%(missing)s",
    ] {
        assert!(!allows(rule), "{rule}");
    }
}

#[test]
fn a_rule_that_does_not_parse_says_why() {
    for (rule, cause) in [
        (" ", "ends where a check is expected"),
        ("role:a or", "ends where a check is expected"),
        ("role:a role:b", "expected `and` or `or` before `role:b`"),
        ("(role:a", "not closed"),
        ("role:a)", "no opening one"),
        ("admin_only", "`admin_only` is not a check"),
        ("role: admin", "the name is missing"),
        ("'role:a'", "quoted text"),
        ("project_id:%(project_id)", "%(attribute)s"),
        ("field:shared=True", "field:COLLECTION:ATTRIBUTE=VALUE"),
        ("field:ports:name=~(?!a).", "look-around"),
        ("http://u:secret@judge/%2", "in the URL,"),
        (&"(".repeat(100_000), "nested more than 32"),
        (&"not ".repeat(100_000), "nested more than 32"),
    ] {
        let reason = parse(rule).unwrap_err();
        assert!(reason.contains(cause) && !reason.contains("secret"), "{reason}");
    }
}

fn read(bytes: impl AsRef<[u8]>) -> Vec<(String, Check)> {
    let entries = read_entries(bytes.as_ref()).unwrap();
    entries.into_iter().map(|entry| (entry.name, entry.check.unwrap())).collect()
}

#[test]
fn files_are_read_as_people_save_them() {
    let expected = [("a:b".to_owned(), parse("role:x or role:y and role:z").unwrap())];
    let plain = "# caf\u{e9}\n\"a:b\": \"role:x or role:y and role:z\"\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16), expected);
    assert_eq!(read(b"# caf\xe9\na:b: role:x or role:y and role:z"), expected);
    for text in [
        plain,
        &format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        "---\na:b: role:x or\n  role:y and role:z # why\n...\n",
        "a:b: >\n  role:x or\n  (role:y and role:z)\n",
        "{\n\t\"a:b\":\t\"role:x or role:y and role:z\",\n}",
        r#"{"a:b":[["role:x"],[],["role:y","role:z"]]}"#,
    ] {
        assert_eq!(read(text), expected, "{text}");
    }
    assert_eq!(read("a: &same role:x\nb: *same")[1].1, parse("role:x").unwrap());
    for empty in ["", "\u{feff}", "\r\n", "# only\n#\"a\": \"!\"", "---\n", "{}", "null"] {
        assert_eq!(read(empty), [], "{empty}");
    }
}

#[test]
fn a_file_that_is_no_map_of_rules_gives_the_line() {
    for (text, line, cause) in [
        ("a: b:c\nd: @\n", 2, "neither YAML nor JSON"),
        ("\ncreate_network:role:admin", 2, "expected lines such as"),
        ("a: '@'\nb:\n  c: d", 3, "must be text"),
        ("a: [[[b]]]", 1, "must be text"),
        ("a: '@'\n---\nb: '!'", 3, "second YAML document"),
        ("a: '@'\n\0b: '!'", 2, "zero byte"),
    ] {
        let error = read_entries(text.as_bytes()).unwrap_err();
        assert!(error.line == line && error.reason.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_missing_rule_is_not_taken_for_the_empty_one() {
    for entry in read_entries(b"a:\nb: !\nc: null\nd: ! role:x\n").unwrap() {
        assert!(entry.check.unwrap_err().contains("with the quotes"));
    }
}

#[test]
fn a_url_is_shown_without_its_secrets() {
    let entries = read_entries(b"\na: (@ and  https://u:secret@judge/path?key=secret)").unwrap();
    assert_eq!((entries[0].line, entries[0].shown.as_str()), (2, "(@ and https://****@judge/path?****)"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_text_makes_the_reader_panic(text in r#"([ab]: )?(and |or |not |role:|field:|http://|[-()%s:=~'"@!?&*\[\]{},é \n]){0,20}"#) {
        _ = parse(&text);
        _ = read_entries(text.as_bytes());
    }
}

#[test]
fn an_attribute_cannot_climb_a_urls_path() {
    assert!(!allows("http://judge/a/%(dots)s"));
}

#[test]
fn white_space_counts_towards_what_anchors_repeat() {
    let file = format!("a: &a '{}@'\nb: [{}]", " ".repeat(100_000), "*a,".repeat(20));
    assert!(read_entries(file.as_bytes()).is_err_and(|error| error.reason.contains("too large")));
}
