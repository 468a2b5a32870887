//! Unix sockets, and their stand-ins for a switch that lives in memory.

use std::{
    cell::RefCell,
    io,
    path::{Path, PathBuf},
    pin::Pin,
    rc::Rc,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream},
    net::UnixStream,
};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Stream for S {}

type Dial = Rc<dyn Fn(PathBuf) -> Option<DuplexStream>>;

thread_local! {
    static DIAL: RefCell<Option<Dial>> = const { RefCell::new(None) };
}

/// From now on this thread's clients open no Unix socket, and ask `dial` instead. `None` refuses the connection.
pub fn replace_sockets(dial: impl Fn(PathBuf) -> Option<DuplexStream> + 'static) {
    DIAL.set(Some(Rc::new(dial)));
}

pub(crate) async fn open(path: &Path) -> io::Result<Pin<Box<dyn Stream>>> {
    let dialled = DIAL.with_borrow(Option::clone).map(|dial| dial(path.to_owned()));
    Ok(match dialled {
        Some(stream) => Box::pin(stream.ok_or(io::ErrorKind::ConnectionRefused)?),
        None => Box::pin(UnixStream::connect(path).await?),
    })
}
