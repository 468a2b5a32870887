//! `rabbit://user:password@host:port,.../vhost?option=value`.

use std::{fmt, str::FromStr};

use percent_encoding::percent_decode_str;

/// Why a `transport_url` cannot be used. It quotes no part that could be a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidUrl {
    /// Another driver, or none.
    #[error("it must start with rabbit://; no other messaging driver is supported")]
    Scheme,
    /// The host at this position, counted from 1, cannot be read.
    #[error("its host number {0} is not of the form user:password@host:port (percent-encode / ? and , in passwords)")]
    Host(usize),
}

/// One broker of a cluster.
#[derive(Clone, PartialEq, Eq)]
pub struct BrokerAddress {
    /// A name or an address, without brackets.
    pub host: String,
    /// 5672 unless given, also with TLS.
    pub port: u16,
    /// `guest` unless given.
    pub user: String,
    /// `guest` unless given.
    pub password: String,
}

/// Where the brokers are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TransportUrl {
    /// At least one.
    pub brokers: Vec<BrokerAddress>,
    /// RabbitMQ's virtual host.
    pub vhost: String,
    /// Options that override those of `[oslo_messaging_rabbit]`.
    pub options: Vec<(String, String)>,
}

impl FromStr for TransportUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        let rest = text.strip_prefix("rabbit://").or_else(|| text.strip_prefix("kombu://"));
        let rest = rest.ok_or(InvalidUrl::Scheme)?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, vhost) = rest.split_once('/').unwrap_or((rest, ""));
        let hosts = hosts.trim_end_matches(',');
        let hosts = if hosts.is_empty() { "localhost" } else { hosts }.split(',');
        let brokers = hosts.enumerate().map(|(index, host)| broker(host).ok_or(InvalidUrl::Host(index + 1)));
        let brokers = brokers.collect::<Result<Vec<_>, _>>()?;
        if vhost.contains('@') || query.contains('@') {
            // An unescaped password: what came before it is not a host, and must not be logged as one.
            return Err(InvalidUrl::Host(brokers.len()));
        }
        let options = query.split('&').filter_map(|pair| pair.split_once('='));
        Ok(Self {
            brokers,
            vhost: if vhost.is_empty() { "/".to_owned() } else { decode(vhost) },
            options: options.map(|(key, value)| (decode(key), decode(value))).collect(),
        })
    }
}

fn broker(text: &str) -> Option<BrokerAddress> {
    let (credentials, address) = text.rsplit_once('@').unwrap_or(("guest:guest", text));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (host, port) = match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => address.split_at(address.find(':').unwrap_or(address.len())),
    };
    let port = if port.is_empty() { 5672 } else { port.strip_prefix(':')?.parse().ok()? };
    let usable = !host.is_empty() && !host.contains(char::is_whitespace);
    usable.then(|| BrokerAddress { host: host.to_owned(), port, user: decode(user), password: decode(password) })
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl fmt::Display for BrokerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl fmt::Debug for BrokerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{self}", self.user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_has_its_own_credentials() {
        let url: TransportUrl = "rabbit://a:p%2F@:x@one:5671,b:q@[fd00::1],three/cell%201?ssl=true".parse().unwrap();
        assert_eq!(format!("{:?}", url.brokers), "[a@one:5671, b@[fd00::1]:5672, guest@three:5672]");
        assert_eq!((url.brokers[0].password.as_str(), url.vhost.as_str()), ("p/@:x", "cell 1"));
        assert_eq!(url.options, [("ssl".to_owned(), "true".to_owned())]);
    }

    #[test]
    fn the_shortest_forms_mean_the_local_default_host() {
        for text in ["rabbit://", "rabbit:///", "rabbit://localhost:5672//"] {
            let url: TransportUrl = text.parse().unwrap();
            assert_eq!((format!("{:?}", url.brokers).as_str(), url.vhost.as_str()), ("[guest@localhost:5672]", "/"));
        }
    }

    #[test]
    fn refusals_keep_the_password_to_themselves() {
        assert_eq!("amqp://u:secret@h".parse::<TransportUrl>(), Err(InvalidUrl::Scheme));
        for text in ["rabbit://u:sec/ret@h", "rabbit://u:12/34@h", "rabbit://u:secret@h:port", "rabbit://u:secret@"] {
            assert_eq!(text.parse::<TransportUrl>(), Err(InvalidUrl::Host(1)), "{text}");
        }
    }
}
