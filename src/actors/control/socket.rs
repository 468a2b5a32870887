//! The control socket. Anyone on the host may read the tree; all else is for root and the daemon's own user.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use isospin_supervision::{CommandError, Life, Observer};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::timeout,
};

use super::{AdminHandlers, Reloader, health::Health};
use crate::{
    host::files,
    msgs::control::{Condition, Overview, Refusal, Request, Response},
    settings::Settings,
    telemetry::logging::LogLevel,
};

const LONGEST_REQUEST: u64 = 64 * 1024;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond this many clients only privileged ones are served, so that others cannot shut an operator out.
const MOST_CLIENTS: usize = 16;

#[derive(Clone)]
pub(crate) struct ControlSocket {
    pub settings: Arc<Settings>,
    pub observer: Observer,
    pub admin_handlers: AdminHandlers,
    pub reloader: Reloader,
}

/// Removes the socket's file when the actor ends.
struct Bound {
    listener: UnixListener,
    path: PathBuf,
}

impl Drop for Bound {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

impl ControlSocket {
    pub(crate) async fn run(self, life: Life) -> Result<()> {
        let bound = life.wait_for("a place for the control socket ([isospin] run_dir)", || self.bind()).await;
        life.note(bound.path.display());
        let mut clients = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = bound.listener.accept() => {
                    let (stream, _) = accepted?;
                    let own = rustix::process::geteuid().as_raw();
                    let privileged = stream.peer_cred().is_ok_and(|peer| [0, own].contains(&peer.uid()));
                    if privileged || clients.len() < MOST_CLIENTS {
                        clients.push(self.serve(stream, privileged));
                    }
                }
                Some(_) = clients.next() => {}
            }
        }
    }

    async fn bind(&self) -> Result<Bound> {
        let options = &self.settings.isospin;
        let name = self.settings.program.name();
        let mut path = options.control_socket.clone().unwrap_or_else(|| options.run_dir.join(format!("{name}.sock")));
        if options.control_socket.is_none() && is_served(&path).await {
            // Several servers may share a host.
            path.set_file_name(format!("{name}-{}.sock", std::process::id()));
        }
        ensure!(!is_served(&path).await, "another process listens on {}", path.display());
        let listen = || {
            path.parent().map_or(Ok(()), files::create_public_dir)?;
            if fs::symlink_metadata(&path).is_ok_and(|found| found.file_type().is_socket()) {
                fs::remove_file(&path)?;
            }
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o666)).map(|()| listener)
        };
        Ok(Bound { listener: listen().with_context(|| path.display().to_string())?, path })
    }

    async fn serve(&self, mut stream: UnixStream, privileged: bool) -> Result<()> {
        let mut line = Vec::new();
        timeout(TIMEOUT, BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_until(b'\n', &mut line)).await??;
        let response = match serde_json::from_slice(&line) {
            Ok(request) if privileged || is_harmless(&request) => self.answer(request).await,
            Ok(_) => Err(Refusal::Forbidden),
            Err(error) => Err(Refusal::Failed(format!("the request is not understood: {error}"))),
        };
        Ok(timeout(TIMEOUT, stream.write_all(&serde_json::to_vec(&response)?)).await??)
    }

    async fn answer(&self, request: Request) -> Response {
        match request {
            Request::Tree { path } => {
                let tree = self.observer.snapshot(&path).map_err(refusal)?;
                let mut restarts = self.observer.restarts();
                restarts.retain(|restart| Path::new(&restart.path).starts_with(&tree.path));
                reply(Overview {
                    pid: std::process::id(),
                    roles: self.settings.program.roles().to_vec(),
                    tree,
                    restarts,
                })
            }
            Request::Health => {
                let (program, health) = (self.settings.program.name(), Health::of(&self.observer));
                reply(Condition { program, can_serve: health.can_serve(), summary: health.to_string() })
            }
            Request::Restart { path, panic: false } => reply(self.observer.restart(&path).map_err(refusal)?),
            Request::Restart { path, panic: true } => reply(self.observer.panic(&path).map_err(refusal)?),
            Request::Hang { path } => reply(self.observer.hang(&path).map_err(refusal)?),
            Request::Inject { path, fault, points_to_pass } => {
                reply(self.observer.inject(&path, fault, points_to_pass).map_err(refusal)?)
            }
            Request::LogLevel { set } => {
                if let Some(level) = set {
                    level.apply();
                }
                reply(LogLevel::current())
            }
            Request::Reload => reply(self.reloader.reload().map_err(|error| Refusal::Failed(format!("{error:#}")))?),
            Request::Ask { question, args } => reply(self.admin_handlers.ask(&question, &args).await),
        }
    }
}

fn is_harmless(request: &Request) -> bool {
    matches!(request, Request::Tree { .. } | Request::Health | Request::LogLevel { set: None })
}

async fn is_served(path: &Path) -> bool {
    UnixStream::connect(path).await.is_ok()
}

fn reply(value: impl Serialize) -> Response {
    serde_json::to_value(value).map_err(|error| Refusal::Failed(error.to_string()))
}

fn refusal(error: CommandError) -> Refusal {
    match error {
        CommandError::NotFound(_) => Refusal::NotFound(error.to_string()),
        _ => Refusal::Failed(error.to_string()),
    }
}
