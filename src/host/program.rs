//! The other programs that isospin runs.

use std::{
    env,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::timeout,
};

use super::{capabilities, files, netns::Netns};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A program, and the Debian package that has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Program {
    pub(crate) name: &'static str,
    pub(crate) package: &'static str,
}

pub(crate) const CONNTRACKD: Program = Program { name: "conntrackd", package: "conntrackd" };
pub(crate) const DNSMASQ: Program = Program { name: "dnsmasq", package: "dnsmasq-base" };
pub(crate) const KEEPALIVED: Program = Program { name: "keepalived", package: "keepalived" };
pub(crate) const NFT: Program = Program { name: "nft", package: "nftables" };
pub(crate) const RADVD: Program = Program { name: "radvd", package: "radvd" };

impl Program {
    /// Where it is installed: on `PATH`, or in the system directories that a user's `PATH` often lacks.
    pub(crate) fn find(self) -> Result<PathBuf> {
        let path = env::var_os("PATH").unwrap_or_default();
        let directories = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
        let runnable = |file: &PathBuf| file.is_absolute() && file.is_file() && access(file, AccessFlags::X_OK).is_ok();
        let found = directories.map(|directory| directory.join(self.name)).find(runnable);
        found.with_context(|| {
            let Self { name, package } = self;
            format!(
                "{name} is not installed; run `apt install {package}`, or add that package to the container's image"
            )
        })
    }

    /// Whether a script stands in for it. Blocks.
    pub(crate) fn is_wrapped(self) -> bool {
        let mut start = [0; 2];
        let file = self.find().ok().and_then(|path| File::open(path).ok());
        file.is_some_and(|mut file| file.read_exact(&mut start).is_ok()) && start == *b"#!"
    }

    /// Whether the daemon writes its own pid file. If not, that is done for it when it has started.
    pub(crate) fn writes_pid_file(self) -> bool {
        self != CONNTRACKD
    }

    /// Whether `word`, the start of a command line, names this program.
    pub(crate) fn is(self, word: &str) -> bool {
        Path::new(word).ends_with(self.name)
    }

    /// Starts it inside `netns` if there is one, with none of this process's environment. `prepare` adds the rest.
    pub(crate) async fn spawn(
        self,
        netns: Option<&Netns>,
        args: Vec<String>,
        prepare: impl FnOnce(&mut Command) -> &mut Command + Send + 'static,
    ) -> Result<Child> {
        // Spawning waits for the program to be loaded.
        let spawn = move || {
            let mut command = Command::new(self.find()?);
            command.args(args).env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).kill_on_drop(true);
            // dnsmasq gives up its privileges only if it starts as root. Otherwise it would face guests with all of
            // ours, and as the user who can read Neutron's passwords. Wrapper scripts expect root too.
            if capabilities::may_become_root() {
                command.uid(0).gid(0);
            }
            prepare(&mut command).spawn().with_context(|| format!("could not run {}", self.name))
        };
        match netns {
            // The child inherits its thread's namespace. Changing it in the child would take a fork, which copies the
            // page tables and makes every page fault afterwards.
            Some(netns) => timeout(TIMEOUT, netns.enter(|| Ok(spawn())))
                .await
                .with_context(|| format!("{} did not start", self.name))??,
            None => files::blocking(spawn).await,
        }
    }

    /// Runs it to its end inside `netns` and returns its output. A failure carries what it complained of.
    pub(crate) async fn run<'a>(
        self,
        netns: impl Into<Option<&'a Netns>>,
        args: &[&str],
        input: &str,
    ) -> Result<String> {
        let args = args.iter().map(|&arg| arg.to_owned()).collect();
        let spawned =
            self.spawn(netns.into(), args, |it| it.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut child = spawned.await?;
        let mut stdin = child.stdin.take().context("the child has no input")?;
        // If the program stops reading, its exit status says why.
        let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
        let finished = timeout(TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 });
        let output = finished.await.with_context(|| format!("{} did not finish", self.name))??;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} failed ({}): {}", self.name, output.status, complaint.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_is_named_with_its_package() {
        let refusal = Program { name: "no-such-daemon", package: "daemons" }.find().unwrap_err();
        let expected =
            "no-such-daemon is not installed; run `apt install daemons`, or add that package to the container's image";
        assert_eq!(refusal.to_string(), expected);
    }
}
