//! `isospin check-config` on real files, and the start that it predicts.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::{Command, Output},
};

use serde_json::Value;
use tempfile::TempDir;

const SAMPLES: [(&str, &[&str]); 7] = [
    ("server", &["neutron.conf", "ml2_conf.ini"]),
    ("ovs", &["neutron.conf", "openvswitch_agent.ini"]),
    ("dhcp", &["neutron.conf", "dhcp_agent.ini"]),
    ("l3", &["neutron.conf", "l3_agent.ini"]),
    ("metadata", &["neutron.conf", "metadata_agent.ini"]),
    ("metering", &["neutron.conf", "metering_agent.ini"]),
    ("standalone", &["standalone.conf"]),
];

/// A directory that is both the home and the working directory of the commands run in it.
struct Home(TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| home.write(name, text));
        home
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_isospin"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    fn report(&self, arguments: &str) -> Value {
        json(&mut self.command(&format!("check-config --json {arguments}")))
    }
}

/// Options under which a daemon that started would reach only its own directory and the returned, silent, broker.
fn isolated() -> (TcpListener, String) {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let options = format!(
        "[DEFAULT]\ntransport_url = rabbit://{}\nstate_path = state\nauth_strategy = noauth\nbind_port = 0\n\
         [ovs]\novsdb_connection = unix:db.sock\n[isospin]\nrun_dir = run\novs_run_dir = .\n",
        broker.local_addr().unwrap()
    );
    (broker, options)
}

fn json(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["usable"], output.status.success());
    report
}

fn value<'a>(report: &'a Value, option: &str) -> &'a Value {
    &report["in_effect"].as_array().unwrap().iter().find(|entry| entry["option"] == option).unwrap()["value"]
}

/// Checks each sample after `change`, and returns the values in effect.
fn samples_after(change: fn(&str) -> String) -> Vec<Value> {
    let mut values = Vec::new();
    for (role, files) in SAMPLES {
        let home = Home::with(&[]);
        for name in files {
            let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(name);
            home.write(name, &change(&fs::read_to_string(sample).unwrap()));
        }
        let report = home.report(&format!("{role} --state-path /srv --config-file {}", files.join(" --config-file ")));
        assert_eq!(report["usable"], true, "{role}: {:#}", report["problems"]);
        for remark in report["ignored"].as_array().unwrap() {
            assert!(remark["verdict"] == "other_role" || remark["verdict"] == "overridden", "{role}: {remark}");
        }
        values.extend(report["in_effect"].as_array().unwrap().iter().map(|entry| entry["value"].clone()));
    }
    values
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

#[test]
fn samples_are_usable_with_every_suggestion_switched_on() {
    let uncommented = samples_after(|text| {
        each_line(text, |line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line).to_owned())
    });
    assert_ne!(uncommented, samples_after(str::to_owned));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let untidy = samples_after(|text| {
        let text = each_line(text, |line| match line.split_once(" = ") {
            Some((key, "true")) => format!("{key}=True\r"),
            Some((key, list)) if list.contains(',') => format!("{key} = {},\r", list.replace(',', ", ")),
            Some((key, value)) => format!("{key}: \"{value}\" \r"),
            None => line.to_uppercase() + "\r",
        });
        format!("\u{feff}{text}")
    });
    assert_eq!(untidy, samples_after(str::to_owned));
}

#[test]
fn files_directories_variables_and_arguments_override_in_order() {
    let home = Home::with(&[
        ("a.conf", "[DEFAULT]\nhost = a\ndebug = false"),
        ("d/1.conf", "[DEFAULT]\nhost = d1"),
        ("d/2.conf", "[DEFAULT]\nhost = d2"),
    ]);
    assert_eq!(value(&home.report("ovs --config-file a.conf --config-dir d"), "host"), "d2");
    assert_eq!(value(&home.report("ovs --config-dir=d --config-file=a.conf"), "host"), "a");
    let mut command = home.command("check-config --json ovs --config-file a.conf --debug --use-syslog --log-file=x");
    let report = json(command.env("OS_DEFAULT__HOST", "variable").env("OS_DEFAULT__DEBUG", "no"));
    assert_eq!([value(&report, "host"), value(&report, "debug")], ["variable", "true"]);
}

#[test]
fn agents_find_neutrons_default_files_and_standalone_does_not() {
    let home = Home::with(&[
        (".neutron/neutron.conf", "[DEFAULT]\nhost = general\ndns_domain = example"),
        (".neutron/neutron-dhcp-agent.conf", "[DEFAULT]\nhost = special"),
    ]);
    let report = home.report("dhcp");
    assert_eq!([value(&report, "host"), value(&report, "dns_domain")], ["special", "example"]);
    assert_eq!(home.report("standalone")["files"], serde_json::json!([]));
}

#[test]
fn the_report_for_people_sorts_out_every_line() {
    let home = Home::with(&[(
        "agent.ini",
        "[DEFAULT]\nhost = node1\ntransport_url = rabbit://u:hunter2@mq/\nforce_metadata = true\n\
         [agent]\npolling_interval = 2\nbaremetal_smartnic = True\nextensions = qos,sfc\narp_respnder = on\n\
         [ovs]\nlocal_ip = 10.0.0.256",
    )]);
    let output = home.run("check-config ovs --config-file agent.ini --config-dir .");
    assert_eq!(output.status.code(), Some(1));
    let text = String::from_utf8(output.stdout).unwrap();
    let text: String = text.split_inclusive('\n').filter(|line| !line.contains("their defaults")).collect();
    expectorate::assert_contents("tests/config/report.txt", &text);
}

#[test]
fn an_unsupported_option_stops_the_start() {
    let (_broker, isolated) = isolated();
    let home = Home::with(&[("a.ini", &format!("[agent]\nbaremetal_smartnic = true\n{isolated}"))]);
    let output = home.run("agent ovs --config-file a.ini");
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert!(error.contains("a.ini:2: [agent] baremetal_smartnic: isospin does not support"), "{error}");
    assert!(!home.0.path().join("state").exists());
}

#[test]
fn policy_rules_that_differ_are_listed_and_a_mistake_stops_the_server() {
    let (_broker, isolated) = isolated();
    let home = Home::with(&[
        ("n.conf", &isolated),
        ("policy.yaml", "admin_only: (rule:context_is_admin)\ncreate_network: '!'\n"),
        ("policy.d/strict.json", r#"{"create_network": "role:admin"}"#),
        ("policy.d/.strict.json.swp", "\0"),
        ("more.conf", "[oslo_policy]\npolicy_dirs = policy.d\npolicy_dirs = more.d"),
    ]);
    let report = home.report("server --config-file n.conf");
    assert_eq!(report["usable"], true);
    let [difference] = &report["policy"]["differences"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!([&difference["rule"], &difference["origin"]], ["role:admin", "policy.d/strict.json:1"]);

    home.write("more.d/typo.yaml", "\ncreate_netwrok: role:admin");
    for command in ["server", "doctor server", "check-config server"] {
        let output = home.run(&format!("{command} --config-file n.conf --config-file more.conf"));
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success() && said.contains("more.d/typo.yaml:2: [policy] create_netwrok"), "{said}");
    }
    assert_eq!(home.report("dhcp --config-file n.conf --config-file more.conf")["usable"], true);
}

#[test]
fn a_policy_json_that_is_not_named_is_refused() {
    let (_broker, isolated) = isolated();
    let home = Home::with(&[
        ("n.conf", &isolated),
        ("policy.json", r#"{"create_network": "!"}"#),
        ("named.conf", "[oslo_policy]\npolicy_file = policy.json"),
    ]);
    assert_eq!(home.report("server --config-file n.conf")["usable"], false);
    assert_eq!(home.report("server --config-file n.conf --config-file named.conf")["usable"], true);
}

#[test]
fn a_missing_or_broken_file_is_named() {
    let home = Home::with(&[("broken.conf", "[DEFAULT]\nhost\n")]);
    let error = |file: &str| home.report(&format!("--config-file {file}"))["error"].as_str().unwrap().to_owned();
    assert!(error("absent.conf").starts_with("absent.conf: cannot be read"));
    assert!(error("broken.conf").starts_with("broken.conf:2: expected 'option = value'"));
}
