//! How commands find and talk to the daemons on this host.

use std::{
    io::{ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

use crate::{
    host::files,
    msgs::control::{Answer, Question, Refusal, Request},
};

/// Longer than a daemon waits for its roles to answer.
const TIMEOUT: Duration = Duration::from_secs(40);

/// Which daemons a command is for.
#[derive(Debug, Clone, clap::Args)]
pub(crate) struct Daemons {
    /// Talk to the daemon at this control socket, or to all whose sockets are in this directory
    #[arg(long, value_name = "PATH", env = "ISOSPIN_SOCKET", default_value = "/run/isospin")]
    socket: PathBuf,
}

/// What one daemon replied.
pub(crate) struct Reply<T> {
    pub socket: PathBuf,
    pub outcome: Result<T, Refusal>,
}

impl Daemons {
    /// One answer from each role on this host that takes the question.
    pub(crate) fn ask<Q: Question>(&self, question: &Q) -> Result<Vec<Answer<Q::Answer>>> {
        let request = Request::Ask { question: Q::NAME.to_owned(), args: serde_json::to_value(question)? };
        let replies = self.send::<Vec<_>>(&request)?.into_iter().map(|reply| reply.outcome);
        Ok(replies.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    /// Sends the request to each daemon. It is an error if none runs.
    pub(crate) fn send<T: DeserializeOwned>(&self, request: &Request) -> Result<Vec<Reply<T>>> {
        let mut replies = Vec::new();
        for socket in self.sockets() {
            let outcome = match UnixStream::connect(&socket) {
                // A daemon that was killed leaves its socket behind.
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => continue,
                connected => connected.map_err(Into::into).and_then(|stream| exchange(stream, request)),
            };
            let failed = |error| Err(Refusal::Failed(format!("{}: {error:#}", socket.display())));
            replies.push(Reply { outcome: outcome.unwrap_or_else(failed), socket });
        }
        ensure!(
            !replies.is_empty(),
            "no isospin daemon listens at {}; start one, or pass --socket",
            self.socket.display()
        );
        Ok(replies)
    }

    /// Like `send`, for a request that names a path: leaves out the daemons that do not have it.
    pub(crate) fn send_to_owners<T: DeserializeOwned>(&self, request: &Request) -> Result<Vec<Reply<T>>> {
        let (mut others, owners): (Vec<_>, Vec<_>) =
            self.send(request)?.into_iter().partition(|reply| matches!(reply.outcome, Err(Refusal::NotFound(_))));
        match others.pop() {
            Some(Reply { outcome: Err(not_found), .. }) if owners.is_empty() => Err(not_found.into()),
            _ => Ok(owners),
        }
    }

    pub(crate) fn at(socket: PathBuf) -> Self {
        Self { socket }
    }

    /// A daemon that runs as another user than root has a directory of its own, one level down.
    fn sockets(&self) -> Vec<PathBuf> {
        if !self.socket.is_dir() {
            return vec![self.socket.clone()];
        }
        let within = |directory: &Path| -> Vec<_> {
            files::names_in(directory).iter().map(|name| directory.join(name)).collect()
        };
        let entries =
            within(&self.socket).into_iter().flat_map(|path| if path.is_dir() { within(&path) } else { vec![path] });
        let mut sockets: Vec<_> = entries.filter(|path| path.extension().is_some_and(|end| end == "sock")).collect();
        sockets.sort();
        sockets
    }
}

fn exchange<T: DeserializeOwned>(mut stream: UnixStream, request: &Request) -> Result<Result<T, Refusal>> {
    let patience = if matches!(request, Request::Ask { .. }) { TIMEOUT } else { TIMEOUT / 4 };
    stream.set_read_timeout(Some(patience))?;
    writeln!(stream, "{}", serde_json::to_string(request)?)?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => anyhow!("no answer within {patience:?}; the daemon is frozen or overloaded"),
        _ => error.into(),
    })?;
    ensure!(!reply.is_empty(), "the daemon hung up without answering");
    serde_json::from_slice(&reply).context("the answer is not understood; is the daemon another version?")
}
