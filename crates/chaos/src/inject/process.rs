//! Faults in processes and actors.

use std::path::Path;

use anyhow::Result;
use isospin_lab::{Kind, Signal, State};

use super::{Hit, Injector};
use crate::fault::Verb;

impl Injector<'_> {
    pub(super) fn end_process(&mut self, name: &str) -> Result<Hit> {
        let ran = self.cloud.end(self.host, name, self.fault.verb == Verb::Restart)?;
        self.last();
        self.cloud.start(self.host, name)?;
        Ok(ran.then(String::new))
    }

    pub(super) fn freeze(&mut self, name: &str) -> Hit {
        let process = self.host.process(name);
        process.freeze().ok()?;
        self.last();
        // Another fault may have killed it meanwhile.
        process.thaw().ok();
        Some(String::new())
    }

    pub(super) fn signal_daemon(&mut self, program: &str) -> Result<Hit> {
        let Some(pid) = self.rng.choice(self.host.daemons(program, "")) else { return Ok(None) };
        match self.fault.verb {
            Verb::Kill => pid.signal(Signal::SIGKILL)?,
            Verb::Restart => pid.signal(Signal::SIGTERM)?,
            _ => {
                pid.signal(Signal::SIGSTOP)?;
                self.last();
                pid.signal(Signal::SIGCONT)?;
            }
        }
        Ok(self.just_hit(format!("process {pid}")))
    }

    /// Picks a running actor of a role, at or below the path that the fault names.
    pub(super) fn upset_actor(&mut self, role: &str, how: &str) -> Hit {
        let tree = self.host.role_tree(role.parse().ok()?).ok()?;
        let top = Path::new("/").join(role).join(self.fault.part.as_deref().unwrap_or_default());
        let running = tree.iter().filter(|child| child.kind == Kind::Actor && child.state == State::Running);
        let actors: Vec<_> = running.filter(|actor| Path::new(&actor.path).starts_with(&top)).collect();
        let path = &self.rng.choice(actors)?.path;
        let socket = self.host.control_socket(role.parse().ok()?);
        self.start = self.cloud.journal.now();
        // One actor may be idle for long, so the point is counted among all of them.
        if self.fault.part.is_none() && self.rng.u8(..3) > 0 {
            let most = 1 << self.rng.u32(1..=8);
            let (top, points) = (top.to_str()?, self.rng.u32(..most).to_string());
            self.host.isospin(&["restart", how, "--after", &points, top, "--socket", &socket]).ok()?;
            return self.just_hit(format!("{top} after {points} fault points"));
        }
        self.host.isospin(&["restart", how, path, "--socket", &socket]).ok()?;
        self.just_hit(path)
    }
}
