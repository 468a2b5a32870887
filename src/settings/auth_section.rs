//! `auth_section`, by which an account takes its login from another section.

use isospin_oslo::config::{Assignment, Config, section_name};

use super::report::{Remark, Report, Verdict};

const ACCOUNTS: [&str; 3] = ["keystone_authtoken", "nova", "ironic"];

/// Whether an option says who logs in, and where. Those of the connection, such as `cafile`, stay with the account.
fn is_login(key: &str) -> bool {
    let starts = ["user", "project_", "tenant", "default_domain_", "application_credential_"];
    ["auth_type", "auth_url", "password", "system_scope", "trust_id"].contains(&key)
        || starts.iter().any(|start| key.starts_with(start))
}

/// Gives each account the login that it names, in place of its own. Answers with the assignments that were borrowed.
pub(super) fn apply(config: &mut Config, report: &mut Report) -> Vec<Assignment> {
    let (original, mut borrowed) = (config.clone(), Vec::new());
    for account in ACCOUNTS {
        let Some(pointer) = original.get(&[(account, "auth_section")]) else { continue };
        let source = section_name(pointer.value.trim());
        if source.is_empty() || source == account {
            continue;
        }
        let login_in = |section: &str| {
            Vec::from_iter(original.assignments().filter(|it| it.section == section && is_login(&it.key)).cloned())
        };
        let login = login_in(&source);
        if login.is_empty() {
            let reason = format!("[{source}] has no auth_url, user or other option of a login");
            report.problems.push(Remark::on(pointer, Verdict::Invalid, reason));
        }
        for own in login_in(account) {
            report.ignored.push(Remark::on(&own, Verdict::Overridden, format!("auth_section names [{source}]")));
        }
        config.retain(|it| it.section != account || !is_login(&it.key));
        config.add_layer(login.iter().map(|it| Assignment { section: account.to_owned(), ..it.clone() }).collect());
        if !ACCOUNTS.contains(&source.as_str()) {
            borrowed.extend(login);
        }
    }
    borrowed
}
