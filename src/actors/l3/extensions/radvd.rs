//! Each router's radvd.

use std::{
    path::{self, PathBuf},
    rc::Rc,
};

use anyhow::Result;
use futures::future::LocalBoxFuture;
use isospin_model::RouterId;
use isospin_supervision::Child;
use nix::unistd::{User, geteuid};

use super::extension::{Applied, Extension, RouterExtension};
use crate::{
    actors::{
        daemon::{self, DaemonControl, DaemonSpec, Hooks},
        l3::agent::Agent,
    },
    host::{
        checks,
        daemon::{Daemon, Process},
        files,
        netns::Netns,
        program::RADVD,
    },
    plan::router::Router,
};

const ROOT: &str = "root";
const FILE_SUFFIX: &str = ".radvd.conf";

#[derive(Clone)]
pub(crate) struct Radvd {
    agent: Rc<Agent>,
    /// Absolute, because radvd leaves its working directory.
    files: PathBuf,
    /// As in stock, the agent's own unless `radvd_user` is set.
    user: String,
}

struct RouterRadvd {
    radvd: Radvd,
    router: RouterId,
    control: Rc<DaemonControl<NextUser>>,
}

/// The user's arguments, while the radvd that runs may stay without them.
struct NextUser(Vec<String>);

impl Hooks for NextUser {
    type Earlier = ();

    fn start_args(&self) -> &[String] {
        &self.0
    }
}

impl Radvd {
    /// Fails, with the fix, if radvd cannot be run here. Blocks.
    pub(crate) fn new(agent: &Rc<Agent>) -> Result<Self> {
        let settings = &agent.local.settings;
        RADVD.find()?;
        let files = path::absolute(&settings.l3.ra_confs)?;
        checks::writable(&files, "state_path or ra_confs")?;
        files::inherit_owners(&files, &settings.common.state_path);
        let own = || User::from_uid(geteuid()).ok().flatten().map(|user| user.name);
        let user = settings.l3.radvd_user.clone().or_else(own).unwrap_or_else(|| ROOT.to_owned());
        Ok(Self { agent: agent.clone(), files, user })
    }

    fn daemon(&self, router: RouterId) -> Daemon {
        Daemon { program: RADVD, owner: router.0, pid_file: self.agent.pid_files.join(format!("{router}.pid.radvd")) }
    }

    fn file(&self, router: RouterId) -> PathBuf {
        self.files.join(format!("{router}{FILE_SUFFIX}"))
    }

    /// For a configuration that reads `text`.
    async fn spec(&self, router: RouterId, netns: &Netns, text: &str) -> DaemonSpec<NextUser> {
        let (daemon, path) = (self.daemon(router), self.file(router));
        let [file, pid_file] = [&path, &daemon.pid_file].map(|path| path.to_string_lossy().into_owned());
        let mut args = Vec::from(["-C", &file, "-p", &pid_file, "-m", "syslog"].map(String::from));
        // A radvd that ends tells the guests to drop their default route. So one that a stock agent started under the
        // same settings is kept, although that agent ran as another user, and asks for root by leaving `-u` out.
        let is_stocks = |process: Process| {
            let has_right_user = match self.agent.local.settings.l3.radvd_user.as_deref() {
                None => true,
                Some(user) => user == ROOT && !process.runs_with(&["-u".to_owned()]),
            };
            has_right_user && process.runs_with(&args)
        };
        let mut user = vec!["-u".to_owned(), self.user.clone()];
        if !Process::find(&daemon, netns).await.is_some_and(is_stocks) {
            args.append(&mut user);
        }
        let files = [files::Wanted { path, text: text.to_owned(), private_to: None }].into();
        DaemonSpec { netns: netns.clone(), args, files, hooks: NextUser(user) }
    }
}

impl Extension for Radvd {
    fn for_router(&self, router: RouterId) -> Option<Box<dyn RouterExtension>> {
        let control = DaemonControl::new(self.daemon(router), &self.agent.local);
        Some(Box::new(RouterRadvd { radvd: self.clone(), router, control }))
    }

    fn routers_on_host(&self) -> LocalBoxFuture<'_, Vec<String>> {
        let directory = self.files.clone();
        Box::pin(async move {
            let names = files::blocking(move || Ok(files::names_in(&directory))).await.unwrap_or_default();
            names.iter().filter_map(|name| name.strip_suffix(FILE_SUFFIX)).map(str::to_owned).collect()
        })
    }

    fn problems<'a>(
        &'a self,
        router: RouterId,
        netns: &'a Netns,
        plan: &'a Router,
        stands_by: bool,
    ) -> LocalBoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async move {
            let Some(text) = plan.radvd.as_ref().filter(|_| !stands_by) else { return Ok(Vec::new()) };
            let spec = self.spec(router, netns, text).await;
            daemon::differences(&self.daemon(router), netns, &spec.args, spec.files).await
        })
    }
}

impl RouterExtension for RouterRadvd {
    fn children(&self) -> Vec<Child> {
        vec![self.control.child()]
    }

    fn update<'a>(&'a self, applied: &'a Applied<'a>) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            match applied.plan.radvd.as_ref().filter(|_| !applied.progress.stands_by) {
                Some(_) if applied.progress.awaited.is_some() => {}
                Some(text) => self.control.set(self.radvd.spec(self.router, applied.netns, text).await),
                None => self.remove(Some(applied.netns)).await?,
            }
            Ok(())
        })
    }

    fn remove<'a>(&'a self, netns: Option<&'a Netns>) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let file = self.radvd.file(self.router);
            if self.control.may_be_running().await? || files::any_exists(vec![file.clone()]).await? {
                self.control.stop(netns).await?;
                files::discard(file).await?;
            }
            Ok(())
        })
    }
}
