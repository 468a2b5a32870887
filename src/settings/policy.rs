//! Options of the server's policy. The server reads the files that they name.

use std::{path::PathBuf, time::Duration};

use super::{declare::options, value::choices};

choices! { RemoteContentType { Form = "application/x-www-form-urlencoded", Json = "application/json" } }

options! {
    /// `[oslo_policy]`.
    Policy {
        policy_file: PathBuf = "policy.yaml", "Rules that override the defaults, beside the configuration files.";
        policy_dirs: Vec<PathBuf> = "policy.d", "Directories of such files, read after it.", repeatable();
        policy_default_rule: String = "default", "The rule that stands in for a missing one.";
        enforce_new_defaults: bool = "true", "If false, the defaults from before the member and reader roles allow too.";
        remote_timeout: Duration = "60", "Seconds for all of a request's http: checks.", within(1, 3600);
        remote_content_type: RemoteContentType = "application/x-www-form-urlencoded", "How http: checks are sent.";
        remote_ssl_verify_server_crt: bool = "false", "Verify the certificates of the servers of https: checks.";
        remote_ssl_ca_crt_file: Option<PathBuf> = "", "The CAs to verify them with, in place of the system's.";
        remote_ssl_client_crt_file: Option<PathBuf> = "", "The certificate to show to those servers.";
        remote_ssl_client_key_file: Option<PathBuf> = "", "Its key, unless that is in the same file.";
    }
}

impl Policy {
    /// Whether the options alone override no rule.
    pub(crate) fn has_default_rules(&self) -> bool {
        self.enforce_new_defaults && self.policy_default_rule == "default"
    }
}
