//! Opening a connection to one broker.

use std::{
    net::Shutdown,
    sync::{Arc, OnceLock},
    time::Duration,
};

use isospin_oslo::messaging::BrokerAddress;
use lapin::{
    Connection, ConnectionProperties,
    tcp::{AsyncTcpStream, RustlsConnector},
    uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo, SASLMechanism},
};
use socket2::{SockRef, Socket};

use super::tls;
use crate::{
    bus::link::Identity,
    settings::{self, LoginMethod},
};

pub(super) struct Dialer {
    vhost: String,
    tls: Option<RustlsConnector>,
    login: SASLMechanism,
    heartbeat: u16,
}

/// Resets a connection's socket when it is dropped. lapin would wait for a silent broker to answer its goodbye, and the
/// kernel would deliver old messages once a partition is over.
#[derive(Default)]
pub(super) struct SocketGuard(Arc<OnceLock<Socket>>);

impl Drop for SocketGuard {
    fn drop(&mut self) {
        if let Some(socket) = self.0.get() {
            // These fail only if the connection has ended already.
            _ = socket.set_linger(Some(Duration::ZERO));
            _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Dialer {
    pub(super) fn new(vhost: String, options: &settings::Rabbit) -> anyhow::Result<Self> {
        Ok(Self {
            vhost,
            tls: options.ssl.then(|| tls::connector(options)).transpose()?,
            login: match options.rabbit_login_method {
                LoginMethod::AmqPlain => SASLMechanism::AMQPlain,
                LoginMethod::Plain => SASLMechanism::Plain,
                LoginMethod::External => SASLMechanism::External,
            },
            heartbeat: options.heartbeat_timeout_threshold.as_secs().try_into().unwrap_or(u16::MAX),
        })
    }

    pub(super) async fn dial(
        &self,
        broker: &BrokerAddress,
        identity: &Identity,
    ) -> lapin::Result<(Connection, SocketGuard)> {
        let BrokerAddress { host, port, user, password } = broker.clone();
        let uri = AMQPUri {
            scheme: AMQPScheme::AMQP,
            authority: AMQPAuthority { userinfo: AMQPUserInfo { username: user, password }, host, port },
            vhost: self.vhost.clone(),
            query: AMQPQueryString {
                heartbeat: Some(self.heartbeat),
                auth_mechanism: Some(self.login),
                ..AMQPQueryString::default()
            },
        };
        let properties = ConnectionProperties::default().with_connection_name(identity.0.as_str().into());
        let (runtime, tls) = (lapin::runtime::default_runtime()?, self.tls.clone());
        let guard = SocketGuard::default();
        let (reactor, socket) = (runtime.clone(), guard.0.clone());
        let open = move |AMQPUri { authority: AMQPAuthority { host, port, .. }, .. }, _| {
            let (reactor, tls, socket) = (reactor.clone(), tls.clone(), socket.clone());
            async move {
                let plain = AsyncTcpStream::connect(&reactor, reactor.to_socket_addrs((host.clone(), port))).await?;
                if let AsyncTcpStream::Plain(stream) = &plain {
                    _ = socket.set(SockRef::from(stream.get_ref()).try_clone()?);
                }
                Ok(match tls {
                    Some(tls) => plain.into_rustls(&tls, &host).await?,
                    None => plain,
                })
            }
        };
        Ok((Connection::connector(uri, runtime, open, properties).await?, guard))
    }
}
