//! Typed RPC methods, and where they are sent.

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

use super::Version;

/// The arguments of one RPC method.
pub trait Method: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
    /// The part of its topic's interface that it is in. Only calls can have one.
    const NAMESPACE: Option<&'static str> = None;
    /// The version that we send: the lowest that every supported release understands.
    const VERSION: Version;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// Makes a struct of arguments a [`Method`]: `method!(TunnelSync, "tunnel_sync", (1, 4), Tunnels)`.
macro_rules! method {
    ($arguments:ty, $name:literal $(in $namespace:expr)?, ($major:literal, $minor:literal), $reply:ty) => {
        impl $crate::msgs::Method for $arguments {
            const NAME: &'static str = $name;
            $(const NAMESPACE: Option<&'static str> = Some($namespace);)?
            const VERSION: $crate::msgs::Version = $crate::msgs::Version($major, $minor);
            type Reply = $reply;
        }
    };
}
pub(crate) use method;

/// Which of a topic's listeners get a message.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Any { topic: String },
    Host { topic: String, host: String },
    Fanout { topic: String },
}

impl Target {
    /// Whichever listener takes it first.
    pub fn any(topic: impl Into<String>) -> Self {
        Self::Any { topic: topic.into() }
    }

    /// The listener on one host.
    pub fn host(topic: impl Into<String>, host: impl Into<String>) -> Self {
        Self::Host { topic: topic.into(), host: host.into() }
    }

    /// Every listener; casts only.
    pub fn fanout(topic: impl Into<String>) -> Self {
        Self::Fanout { topic: topic.into() }
    }
}

/// The broker's name for the target: a queue and its routing key, or a fanout exchange.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any { topic } => f.write_str(topic),
            Self::Host { topic, host } => write!(f, "{topic}.{host}"),
            Self::Fanout { topic } => write!(f, "{topic}_fanout"),
        }
    }
}

/// A cast as a value, which can wait in the outbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notification {
    pub target: Target,
    pub method: String,
    pub version: Version,
    pub args: Box<RawValue>,
    /// The API request that caused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// A [`History`](super::history::History), given as it leaves the outbox.
    #[serde(skip)]
    pub stamp: Option<Box<RawValue>>,
}

impl Notification {
    pub fn new<M: Method>(target: Target, method: &M) -> Self {
        let args = to_raw_value(method).expect("RPC arguments have text keys only");
        Self { target, method: M::NAME.to_owned(), version: M::VERSION, args, request_id: None, stamp: None }
    }

    pub fn with_args(&self, args: Box<RawValue>) -> Self {
        let (target, method, request_id) = (self.target.clone(), self.method.clone(), self.request_id.clone());
        Self { target, method, version: self.version, args, request_id, stamp: None }
    }
}
