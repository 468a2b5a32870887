//! How a router's radvd is run.

use std::path::PathBuf;

use isospin_model::RouterId;

use super::agent::{Agent, ROOT};
use crate::{
    actors::daemon::{DaemonSpec, Hooks},
    host::{
        daemon::{Daemon, Process},
        files,
        netns::Netns,
        program::RADVD,
    },
};

/// The user's arguments, while the radvd that runs may stay without them.
pub(super) struct NextUser(Vec<String>);

impl Hooks for NextUser {
    type Earlier = ();

    fn start_args(&self) -> &[String] {
        &self.0
    }
}

impl Agent {
    pub(super) fn radvd(&self, router: RouterId) -> Daemon {
        Daemon { program: RADVD, owner: router.0, pid_file: self.pid_files.join(format!("{router}.pid.radvd")) }
    }

    pub(super) fn radvd_file(&self, router: RouterId) -> PathBuf {
        self.radvd_files.join(format!("{router}.radvd.conf"))
    }

    /// For a configuration that reads `text`.
    pub(super) async fn radvd_spec(&self, router: RouterId, netns: Netns, text: String) -> DaemonSpec<NextUser> {
        let (daemon, path) = (self.radvd(router), self.radvd_file(router));
        let [file, pid_file] = [&path, &daemon.pid_file].map(|path| path.to_string_lossy().into_owned());
        let mut args = Vec::from(["-C", &file, "-p", &pid_file, "-m", "syslog"].map(String::from));
        // A radvd that ends tells the guests to drop their default route. So one that a stock agent started under the
        // same settings is kept, although that agent ran as another user, and asks for root by leaving `-u` out.
        let is_stocks = |process: Process| {
            let has_right_user = match self.site.settings.l3.radvd_user.as_deref() {
                None => true,
                Some(user) => user == ROOT && !process.runs_with(&["-u".to_owned()]),
            };
            has_right_user && process.runs_with(&args)
        };
        let mut user = vec!["-u".to_owned(), self.radvd_user.clone()];
        if !Process::find(&daemon, &netns).await.is_some_and(is_stocks) {
            args.append(&mut user);
        }
        DaemonSpec {
            netns,
            args,
            files: [files::Wanted { path, text, private_to: None }].into(),
            hooks: NextUser(user),
        }
    }
}
