//! Where ovsdb-server listens.

use std::{fmt, path::PathBuf, str::FromStr};

const DEFAULT_PORT: u16 = 6640;

/// An address in Open vSwitch's notation: `unix:PATH` or `tcp:HOST[:PORT]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoint {
    Unix(PathBuf),
    Tcp { host: String, port: u16 },
}

/// Text that is not an [`Endpoint`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a supported OVSDB address; use unix:PATH or tcp:HOST:PORT")]
pub struct InvalidEndpoint(String);

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, InvalidEndpoint> {
        let endpoint = match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Some(Self::Unix(path.into())),
            Some(("tcp", address)) => tcp(address),
            _ => None,
        };
        endpoint.ok_or_else(|| InvalidEndpoint(text.to_owned()))
    }
}

fn tcp(address: &str) -> Option<Endpoint> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok()?),
        _ => (address, DEFAULT_PORT),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    (!host.is_empty()).then(|| Endpoint::Tcp { host: host.to_owned(), port })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp { host, port } if host.contains(':') => write!(f, "tcp:[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "tcp:{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_open_vswitch_writes_them() {
        let read = |text: &str| text.parse::<Endpoint>().ok().map(|endpoint| endpoint.to_string());
        for text in ["unix:/run/openvswitch/db.sock", "tcp:127.0.0.1:6641", "tcp:[::1]:6640"] {
            assert_eq!(read(text).as_deref(), Some(text));
        }
        assert_eq!(read("tcp:[::1]").as_deref(), Some("tcp:[::1]:6640"));
        for text in ["", "unix:", "tcp:", "tcp:localhost:x", "ssl:127.0.0.1:6640", "/run/db.sock"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
